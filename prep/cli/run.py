"""`prep run`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep.cli.common import (
    DEFAULT_PIPELINE,
    AsJson,
    Output,
    Overrides,
    PipelineFile,
    Workers,
    parse_overrides,
)
from prep.cli.report import FailOn, print_error_rates, print_findings
from prep.cli.terminal import hours, print_json, print_notes, print_table, printable

if TYPE_CHECKING:
    from prep.runner.build import Result


def run(
    pipeline: PipelineFile = Path(DEFAULT_PIPELINE),
    output: Output = None,
    workers: Workers = None,
    overrides: Overrides = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Preview this many rows of each split.")] = None,
    executor: Annotated[str, typer.Option(metavar="local|ray", help="Where media is decoded.")] = "local",
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Ray's head. By default RAY_ADDRESS, or this machine's.")
    ] = None,
    fail_on: FailOn = None,
    as_json: AsJson = False,
) -> None:
    """Build and publish a version."""
    from prep.api import running
    from prep.report.gate import enforce, gate_names

    gates = gate_names(fail_on)
    # What a user's stage prints must not end up in the result.
    with redirect_stdout(sys.stderr):
        result = running.run(
            pipeline,
            output=output,
            workers=workers,
            overrides=parse_overrides(overrides),
            limit=limit,
            executor=executor,
            address=address,
        )
    print_notes(result.notes)
    for export in result.exports:
        print_notes(export.notes)
    if as_json:
        print_json(asdict(result))
    else:
        _print_summary(result)
    enforce(gates, result.findings, sum(split["rejected"] for split in result.splits.values()))


def _print_summary(result: "Result") -> None:
    state = "Preview" if result.preview else "Published" if result.new else "Up to date:"
    decoded = [f"{media} of {count:,} rows" for media, count in result.decoded.items() if count]
    print(f"{state} {result.name}@{result.version} (decoded {' and '.join(decoded) or 'nothing'})\n")
    rows = [
        [name, *(f"{split[count]:,}" for count in ("read", "kept", "rejected")), hours(split["seconds"])]
        for name, split in result.splits.items()
    ]
    print_table(["split", "read", "kept", "rejected", "hours"], rows, right=range(1, 5))
    _print_recordings(result)
    reasons = [
        [reason, name, f"{count:,}"]
        for name, split in result.splits.items()
        for reason, count in split["reasons"].items()
    ]
    if reasons:
        print()
        print_table(["rejected as", "split", "rows"], reasons, right=[2])
        print(f"Each is listed in {printable(str(result.path / 'rejected.jsonl'))}")
    print_error_rates(result.error_rates)
    print_findings(result.findings, result.report)
    if result.exports:
        from prep.cli.export import print_export

        print()
        for export in result.exports:
            print_export(export)
    print(f"\nLoad it in Python with prep.load({str(result.path)!r})")


def _print_recordings(result: "Result") -> None:
    found = {name: split["recordings"] for name, split in result.splits.items() if "recordings" in split}
    rows = [
        [name, f"{each['count']:,}", *map(hours, (each["seconds"], each["kept"], each["rejected"], each["not_speech"]))]
        for name, each in found.items()
    ]
    if rows:
        print()
        print_table(["split", "recordings", "hours", "kept", "rejected", "not speech"], rows, right=range(1, 6))
    if unmeasured := sum(each["unmeasured"] for each in found.values()):
        print(f"The length of {unmeasured:,} recording(s) could not be read. They count as far as their rows go.")

"""`prep report`."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep.cli.common import DEFAULT_PIPELINE, AsJson, Workers
from prep.cli.terminal import print_json, print_table, printable
from prep.core.errors import PrepError

if TYPE_CHECKING:
    from prep.report.examples import Media
    from prep.report.findings import Flagged, Report
    from prep.report.mix import Draws
    from prep.store.version_info import CorpusErrorRates
    from prep.store.versions import Version

FailOn = Annotated[
    list[str] | None,
    typer.Option(metavar="CHECK", help="Exit with 1 if this check flags a row. Also error, warning, any or rejected."),
]
_DIFF_SIGNS = {"equal": "{}", "missing": "[-{}-]", "added": "{{+{}+}}"}
_LONGEST_TEXT = 300


def report(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="VERSION|MANIFEST...", help=f"Or a corpus's folder. By default {DEFAULT_PIPELINE}."),
    ] = None,
    fail_on: FailOn = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the page here.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="List every flagged row, for a spreadsheet.")] = None,
    decode: Annotated[bool, typer.Option(help="Decode and measure the media of manifests.")] = True,
    sample_rate: Annotated[
        int, typer.Option(min=1000, max=384000, metavar="HZ", help="The rate that a manifest's audio is judged at.")
    ] = 16000,
    store: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The store that holds NAME@ID, or caches a manifest's measures.")
    ] = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Check a version or manifests for what would spoil a training run."""
    from prep.config.reads import pipeline_reads
    from prep.guard.files import OutputFile
    from prep.guard.places import check_store
    from prep.report.gate import enforce, gate_names
    from prep.store.publish import REPORT

    gates, inputs = gate_names(fail_on), inputs or [DEFAULT_PIPELINE]
    version = _as_version(inputs, store)
    folder, reads = None, {f"the input {name}": name for name in inputs}
    if version and (html or csv):
        folder, reads = version.path, reads | pipeline_reads(inputs[0])
    page_file = OutputFile(html, "report --html", folder, reads) if html else None
    list_file = OutputFile(csv, "report --csv", folder, reads) if csv else None
    for file in filter(None, (page_file, list_file)):
        file.check()
    if page_file and list_file and page_file.target == list_file.target:
        raise PrepError(f"--html and --csv both name {html}. Give each a file of its own.")
    if version is None and store:
        check_store(store)
    if version is None:
        from prep.runner.manifest_report import inspect_manifests

        examined = inspect_manifests(inputs, decode, store, workers, sample_rate)
    with _examined(version) if version else examined as (found, media):
        if page_file:
            from prep.report.page import draw_page

            page_file.write(draw_page(found, media))
    if list_file:
        from prep.report.spreadsheet import write_csv

        with list_file.open() as stream:
            write_csv(found, stream)
    page = html or (version.path / REPORT if version and REPORT in version.info["files"] else None)
    if as_json:
        print_json(found.as_json() | {"page": page})
    else:
        _print_report(found, page)
    enforce(gates, found.counts(), len(found.rejected), found.gaps)


def print_findings(counts: Mapping[str, int | None] | None, page: Path) -> None:
    """Print the checks' counts and the page's path, which end a run's summary."""
    from prep.checks import CHECKS

    print()
    flagged = [[name, CHECKS[name].severity, f"{count:,}"] for name, count in (counts or {}).items() if count]
    if flagged:
        print_table(["flagged as", "severity", "rows"], flagged, right=[2])
    elif counts and None not in counts.values():
        print(f"All {len(counts)} checks that apply have passed.")
    print(f"The report is {printable(str(page))}")


def _as_version(inputs: list[str], store: Path | None) -> "Version | None":
    from prep.config.locate import find_version
    from prep.config.recognition import kind_of

    is_version = kind_of(inputs[0], store) != "manifest"
    if is_version and len(inputs) > 1:
        raise PrepError(f"{inputs[0]} names a version, and a report is on one version, or on manifests.")
    return find_version(inputs[0], store) if is_version else None


def _examined(version: "Version") -> AbstractContextManager[tuple["Report", "Media"]]:
    from prep.report.findings import examine_version

    found = examine_version(version)
    return nullcontext((found, lambda row, column: version.read(found.corpus.value(column, row))))


def print_error_rates(rates: "CorpusErrorRates | None") -> None:
    if rates:
        from prep.report.labels import error_rate_table

        print()
        print_table(*error_rate_table(rates), right=(1, 2, 3))


def _print_report(found: "Report", page: Path | None) -> None:
    from prep.report.findings import seconds_of
    from prep.report.wording import length, plural

    for note in found.remarks():
        print(f"Note: {printable(note)}", file=sys.stderr)
    time = length(seconds_of(found.corpus, found.touched))
    print(printable(f"{found.title}: {found.verdict()}{f' ({time})' if time else ''}."))
    for gap in found.gaps:
        print(gap)
    if found.flagged:
        print()
        lines = [
            [item.check.name, item.check.severity, f"{item.count:,}", length(item.seconds)] for item in found.flagged
        ]
        print_table(["check", "severity", "rows", "time"], lines, right=(2, 3))
    print_error_rates(found.error_rates)
    for draws in found.draws[0]:
        _print_draws(draws)
    for item in found.flagged:
        _print_finding(item)
    for each in found.rejections():
        print("\nRejected by", printable(f"{each['stage']} as {each['reason']}: {plural(each['rows'], 'row')}."))
        for example in each["examples"]:
            print(printable(f"  {example['source']}: {(example['detail'] or example['id'])[:_LONGEST_TEXT]}"))
    for key, fixes in {"splits": found.split_fixes(), "stages": list(found.fixes())}.items():
        if fixes:
            print(f"\nTo fix them, put this under `{key}:`", *map(printable, fixes), sep="\n  ")
    if leftover := found.left_to_mend():
        print(leftover)
    print(f"\nPassed: {', '.join(found.passed) or 'none'}.")
    for what, names in found.skipped_by_need().items():
        print(f"Not run without {what}: {', '.join(names)}.")
    print(f"Listen and look: {printable(str(page))}" if page else "To listen and look, add --html FILE.")


def _print_draws(draws: "Draws") -> None:
    from prep.report.mix import HEADS, SHOWN

    print()
    heads = [printable(draws.title), *HEADS]
    heads = [head[0].lower() + head[1:] for head in heads]
    print_table(heads, (each.cells() for each in draws.shares[:SHOWN]), right=range(1, len(heads)))
    if (more := len(draws.shares) - SHOWN) > 0:
        print(f"--json lists {more:,} more.")


def _print_finding(item: "Flagged") -> None:
    from prep.core import columns

    corpus = item.corpus
    print(
        printable(f"\n{item.check.name}: {item.check.title}. {item.check.advice} {item.finding.remark}".rstrip(), True)
    )
    for row in item.worst():
        print(printable(f"  {corpus.name_of(row)}: {item.finding.describe(row)}"))
        text = corpus.value(columns.TEXT, row) or ""
        if columns.MISMATCH in item.check.needs:
            from prep.report.diffs import word_diff

            runs = word_diff(corpus, row, _LONGEST_TEXT)
            print(printable("    " + " ".join(_DIFF_SIGNS[kind].format(words) for kind, words in runs)))
        elif text and {columns.TEXT, columns.LABELS} & set(item.check.needs):
            print(printable(f"    {text[:_LONGEST_TEXT]}{'...' * (len(text) > _LONGEST_TEXT)}"))

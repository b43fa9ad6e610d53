"""What `prep buckets` prints for a person."""

import json
import math
import shlex
from collections.abc import Mapping
from typing import Any

from prep.cli.terminal import print_table, printable
from prep.nemo import trainer
from prep.nemo.config import inline

_METHODS = {"optimal": "optimal", "nemo": "equal mass (NeMo)", "none": "no bucketing"}


def print_report(report: Mapping[str, Any]) -> None:
    """Print the object of `--json` as tables, followed by settings to paste."""
    _print_tables(report)
    _print_for_nemo(report)
    if "lhotse_constraint" in report:
        print("\nFor Lhotse's DynamicBucketingSampler, as a FixedBucketBatchSizeConstraint and its duration_bins:")
        _print_keyword_arguments(report["lhotse_constraint"])
    elif report["lhotse"]:
        print("\nFor Lhotse's DynamicBucketingSampler, in seconds:")
        _print_keyword_arguments(report["lhotse"])


def _print_tables(report: Mapping[str, Any]) -> None:
    counts = [f"{count:,} rejected as {printable(reason)}" for reason, count in report["rejected"].items()]
    counts += [f"{report['outliers']:,} outliers", f"{report['unassigned']:,} without a bin"]
    print(f"Used {report['rows']:,} of {report['read']:,} rows: {', '.join(counts)}.\n")

    unit, described = report["unit"], report["distribution"]
    names = {"input": f"input {unit}", "output": "output tokens", "ratio": f"output per {unit.removesuffix('s')}"}
    rows = [[names[axis], *map(_figure, values.values())] for axis, values in described.items()]
    _print_figures(["", *described["input"]], rows)

    axes = ["input"] if report["padding"]["output"] is None else ["input", "output", "total"]
    rows = [
        [_METHODS[name], str(entry["bins"]), *_padding(entry, axes), f"{entry['unassigned']:,}"]
        for name, entry in report["compared"].items()
    ]
    _print_figures(["padding with", "bins", *axes, "rows without a bin"], rows)
    totals = {name: entry["padding"]["total"] for name, entry in report["compared"].items()}
    if totals["optimal"] > totals.get("nemo", 1):
        print("Optimal bins minimise input % + output %. For the least total, set --output-weight to the mean")
        print("output divided by the mean input, both in tokens.\n")
    _print_figures(["optimal bins", *axes], [[str(entry["bins"]), *_padding(entry, axes)] for entry in report["curve"]])

    if report["bins"] != report["nemo"]["bucket_duration_bins"]:
        print(f"Fitted bins, in {unit}: {inline(report['bins'])}\n")


def _print_for_nemo(report: Mapping[str, Any]) -> None:
    """Print the settings twice: as YAML for a config file, and as Hydra overrides for a shell."""
    sections = {report["nemo_section"] or "model.train_ds": report["nemo"], "trainer": report["trainer"]}
    print("For NeMo, in the config:")
    for section, settings in sections.items():
        keys = section.split(".") if settings else []
        for depth, key in enumerate(keys):
            print(f"{'  ' * depth}{key}:")
        for name, value in settings.items():
            print(f"{'  ' * len(keys)}{name}: {inline(value)}")
    overrides = (
        _hydra_override(f"{section}.{name}", value)
        for section, settings in sections.items()
        for name, value in settings.items()
    )
    print(f"\nOr as Hydra overrides, after the training command:\n{printable(shlex.join(overrides))}\n")
    if not report["nemo_section"]:
        print("A SpeechLM2 config has data.train_ds in place of model.train_ds.")
    if not report["batch_sizes"]:
        print("Lhotse can let a batch pass its budget a little. --batch-duration gives fixed sizes, which never do.")
    if report["trainer"] is trainer.ALWAYS:
        print("For a config with perturb_speed, quadratic_duration or truncation, give it as --source-config.")
        print(trainer.advice(report["batches"]))


def _hydra_override(key: str, value: object) -> str:
    # With `++`, the config need not have the key. Hydra reads neither YAML's `.inf` nor JSON's Unicode escapes.
    return f"++{key}={'inf' if value == math.inf else json.dumps(value, ensure_ascii=False, separators=(',', ':'))}"


def _figure(value: float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def _padding(entry: Mapping[str, Any], axes: list[str]) -> list[str]:
    return [f"{entry['padding'][axis]:.1%}" for axis in axes]


def _print_figures(header: list[str], rows: list[list[str]]) -> None:
    print_table(header, rows, right=range(1, len(header)))
    print()


def _print_keyword_arguments(arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        print(f"    {name}={inline(value)},")

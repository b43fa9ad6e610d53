"""Running the checks, and what follows from their findings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep import columns
from prep.checks import CHECKS, missing_for
from prep.checks.base import CTC_FRAME_RATE, Check, Corpus, Finding
from prep.errors import PrepError
from prep.report.wording import plural
from prep.store.versions import REJECTED, Version

ANY = "any"
BINS_FILE = "buckets.json"
_EXAMPLES = 3
_AFTER_TOKENIZE = ("ctc_infeasible", "unknown_tokens")
_REJECTED_FIELDS = ("stage", "reason", "detail")


@dataclass(frozen=True)
class Flagged:
    """A check that did not pass."""

    check: Check
    finding: Finding
    corpus: Corpus

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.finding.mask))

    @cached_property
    def seconds(self) -> float | None:
        return seconds_of(self.corpus, self.finding.mask)

    @cached_property
    def splits(self) -> dict[str, int]:
        counts = pc.value_counts(self.corpus.rows[columns.SPLIT].filter(self.finding.mask)).to_pylist()
        return {item["values"]: item["counts"] for item in counts}

    @cached_property
    def is_mended_by_dropping(self) -> bool:
        """Not where that would take most of the training rows, or none."""
        dropped = np.count_nonzero(self.finding.droppable(self.corpus))
        return self.check.suggests_dropping and 0 < dropped <= np.count_nonzero(self.corpus.training) / 2

    @property
    def fix(self) -> str | None:
        return self.finding.fix or (_drop_line([self.check.name]) if self.is_mended_by_dropping else None)

    def worst(self, count: int = _EXAMPLES) -> list[int]:
        """Positions of rows, with no row that is already there as another's partner."""
        rows, badness, partner = np.flatnonzero(self.finding.mask), self.finding.badness, self.finding.partner
        if badness is not None:
            rows = rows[np.argsort(-badness[rows].astype(np.float32), kind="stable")]
        chosen: list[int] = []
        for row in rows[: 2 * count].tolist():
            if partner is None or row not in map(partner, chosen):
                chosen.append(row)
        return chosen[:count]


def seconds_of(corpus: Corpus, mask: np.ndarray) -> float | None:
    known = mask & ~np.isnan(corpus.seconds)
    return float(corpus.seconds.sum(where=known)) if known.any() else None


def _drop_line(names: Sequence[str]) -> str:
    return f"- drop_flagged: {{checks: [{', '.join(names)}]}}"


@dataclass(frozen=True)
class Report:
    title: str
    corpus: Corpus
    splits: Mapping[str, Mapping[str, Any]]
    """As in version.json."""
    rejected: pa.Table
    bins: Mapping[str, Any] | None = None
    """The content of buckets.json."""
    stages: Sequence[str] = ()
    notes: Sequence[str] = ()
    flagged: list[Flagged] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Checks that could not run, and what each lacked."""

    def counts(self) -> dict[str, int]:
        """The rows that each check flagged, for every check that ran."""
        return {item.check.name: item.count for item in self.flagged} | dict.fromkeys(self.passed, 0)

    @cached_property
    def touched(self) -> np.ndarray:
        """The rows with an error or a warning."""
        mask = np.zeros(len(self.corpus), bool)
        for item in self.flagged:
            if item.check.severity != "note":
                mask |= item.finding.mask
        return mask

    def verdict(self) -> str:
        severities = [item.check.severity for item in self.flagged]
        counts = [plural(count, name) for name in ("error", "warning") if (count := severities.count(name))]
        if not counts:
            return f"No errors or warnings in {plural(len(self.corpus), 'row')}"
        return f"{' and '.join(counts)} in {np.count_nonzero(self.touched):,} of {plural(len(self.corpus), 'row')}"

    def fixes(self) -> Iterator[str]:
        """Lines for `stages:` that deal with the errors and warnings."""
        grave = [item for item in self.flagged if item.check.severity != "note"]
        yield from (item.finding.fix for item in grave if item.finding.fix)
        names = [item.check.name for item in grave if not item.finding.fix and item.is_mended_by_dropping]
        if early := [name for name in names if name not in _AFTER_TOKENIZE]:
            yield "# Before tokenize, and after the stages that load or change audio, video and text:"
            yield _drop_line(early)
        if late := [name for name in names if name in _AFTER_TOKENIZE]:
            yield "# After tokenize:"
            rate = self.corpus.ctc_frame_rate
            yield _drop_line(late)[:-1] + ("}" if rate == CTC_FRAME_RATE else f", ctc_frame_rate: {rate:g}}}")

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.title,
            "verdict": self.verdict(),
            "findings": [self._finding_as_json(item) for item in self.flagged],
            "fixes": list(self.fixes()),
            "passed": self.passed,
            "skipped": self.skipped,
            "splits": self.splits,
            "notes": self.notes,
        }

    def _finding_as_json(self, item: Flagged) -> dict[str, Any]:
        return {
            "check": item.check.name,
            "severity": item.check.severity,
            "title": item.check.title,
            "advice": f"{item.check.advice} {item.finding.remark}".strip(),
            "fix": item.fix,
            "rows": item.count,
            "seconds": item.seconds,
            "splits": item.splits,
            "examples": [self._example_as_json(item, row) for row in item.worst()],
            "ids": self.corpus.rows[columns.ID].filter(item.finding.mask).to_pylist(),
        }

    def _example_as_json(self, item: Flagged, row: int) -> dict[str, Any]:
        shown = {"id": columns.ID, "split": columns.SPLIT, "text": columns.TEXT, "hypothesis": columns.HYPOTHESIS}
        values = {key: self.corpus.value(name, row) for key, name in shown.items() if self.corpus.has(name)}
        return values | {"detail": item.finding.describe(row)}


def ctc_frame_rate(pipeline: Mapping[str, Any]) -> float:
    """The one that a stage of the resolved pipeline was given, if it is not the usual one."""
    rates = (options.get("ctc_frame_rate") for stage in pipeline["stages"] for options in stage.values())
    return next((rate for rate in rates if rate and rate != CTC_FRAME_RATE), CTC_FRAME_RATE)


def examine(title: str, rows: pa.Table, rejected: pa.Table, info: Mapping[str, Any], bins: bytes | None) -> Report:
    """`info` has `splits`, `pipeline` and `notes`, as version.json does."""
    corpus = Corpus(rows, ctc_frame_rate(info["pipeline"]))
    stages = [name for stage in info["pipeline"]["stages"] for name in stage]
    report = Report(title, corpus, info["splits"], rejected, json.loads(bins) if bins else None, stages, info["notes"])
    for name, check in CHECKS.items():
        if missing := missing_for(check, corpus):
            report.skipped[name] = missing
        elif (finding := check.find(corpus)).mask.any():
            report.flagged.append(Flagged(check, finding, corpus))
        else:
            report.passed.append(name)
    return report


def examine_version(version: Version) -> Report:
    from pyarrow import json as arrow_json

    version.check_whole()
    schema = pa.schema(dict.fromkeys(_REJECTED_FIELDS, pa.string()))
    rejected = schema.empty_table()
    if (version.path / REJECTED).stat().st_size:
        options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
        rejected = arrow_json.read_json(version.path / REJECTED, arrow_json.ReadOptions(block_size=1 << 24), options)
    bins = (version.path / BINS_FILE).read_bytes() if BINS_FILE in version.artefacts() else None
    rows = pa.concat_tables(map(version.rows, version.splits))
    return examine(f"{version.name}@{version.id}", rows, rejected, version.info, bins)


def enforce(names: Sequence[str], counts: Mapping[str, int] | None) -> None:
    """Raise if a named check flagged any row, or did not run. A name may also be a severity, or `any`."""
    if counts is None and names:
        raise PrepError("--fail-on: the checks failed to run.")
    counts = counts or {}
    gravest_first = ["error", "warning", ANY]
    reach = max((gravest_first.index(name) for name in names if name in gravest_first), default=-1)
    severities = ("error", "warning", "note")[: reach + 1]
    chosen = [name for name, check in CHECKS.items() if name in names or check.severity in severities]
    if failed := [f"{name} flags {plural(counts[name], 'row')}" for name in chosen if counts.get(name)]:
        raise PrepError(f"--fail-on: {', '.join(failed)}.")
    for name in names:
        if name in CHECKS and name not in counts:
            raise PrepError(f"--fail-on: {name} could not run on these rows. `prep report` says what it needs.")

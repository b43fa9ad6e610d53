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
from prep.buckets.estimate import BINS_FILE
from prep.checks import CHECKS, missing_for
from prep.checks.base import CTC_FRAME_RATE, CTC_WINDOW, Check, Corpus, Finding
from prep.report.wording import plural
from prep.store.versions import REJECTED, Version

_EXAMPLES = 3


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
        return self.check.suggests_dropping and bool(0 < dropped <= np.count_nonzero(self.corpus.training) / 2)

    @property
    def fix(self) -> str | None:
        return self.finding.fix or (_drop_line([self.check.name], self.corpus) if self.is_mended_by_dropping else None)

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


def _drop_line(names: Sequence[str], corpus: Corpus) -> str:
    options = f"checks: [{', '.join(names)}]"
    if "ctc_infeasible" in names and (corpus.ctc_frame_rate, corpus.ctc_window) != (CTC_FRAME_RATE, CTC_WINDOW):
        options += f", ctc_frame_rate: {corpus.ctc_frame_rate:g}, ctc_window: {corpus.ctc_window:g}"
    return f"- drop_flagged: {{{options}}}"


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
    gaps: list[str] = field(default_factory=list)
    """What kept some of a manifest from being checked. It counts as an error."""

    def counts(self) -> dict[str, int]:
        """The rows that each check flagged, for every check that ran."""
        return {item.check.name: item.count for item in self.flagged} | dict.fromkeys(self.passed, 0)

    def skipped_by_need(self) -> dict[str, list[str]]:
        return {need: [name for name in self.skipped if self.skipped[name] == need] for need in self.skipped.values()}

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
        rows = plural(len(self.corpus), "row") + f", with {len(self.rejected):,} more rejected" * bool(self.rejected)
        if not counts:
            return f"No errors or warnings in {rows}"
        verb = "touches" if len(severities) - severities.count("note") == 1 else "touch"
        return f"{' and '.join(counts)} {verb} {np.count_nonzero(self.touched):,} of {rows}"

    def rejections(self) -> list[dict[str, Any]]:
        """For each stage and reason, in the pipeline's order: the number of `rows`, and some `examples`."""
        keys = pc.binary_join_element_wise(self.rejected["stage"], self.rejected["reason"], ": ")
        found = []
        for item in pc.value_counts(keys).to_pylist():
            first = pc.indices_nonzero(pc.equal(keys, item["values"]))[:_EXAMPLES].to_pylist()
            examples = [self.rejected.slice(row, 1).to_pylist()[0] for row in first]
            found.append({key: examples[0][key] for key in ("stage", "reason")})
            found[-1] |= {"rows": item["counts"], "examples": examples}
        order = {stage: place for place, stage in reversed(list(enumerate(["read", *self.stages])))}
        return sorted(found, key=lambda each: (order.get(each["stage"], 0.5), -each["rows"]))

    def fixes(self) -> Iterator[str]:
        """Lines for `stages:` that deal with the errors and warnings."""
        grave = [item for item in self.flagged if item.check.severity != "note"]
        yield from (item.finding.fix for item in grave if item.finding.fix)
        names = [item.check.name for item in grave if not item.finding.fix and item.is_mended_by_dropping]
        if early := [name for name in names if columns.LABELS not in CHECKS[name].reads]:
            yield "# Before tokenize, and after the stages that load or change audio, video and text:"
            yield _drop_line(early, self.corpus)
        if late := [name for name in names if columns.LABELS in CHECKS[name].reads]:
            yield "# After tokenize, and before estimate_buckets:"
            yield _drop_line(late, self.corpus)

    def left_to_mend(self) -> str:
        """A sentence on the flagged rows that no line of `fixes` will remove."""
        held_out = np.zeros(len(self.corpus), bool)
        for item in self.flagged:
            if item.check.severity != "note" and item.finding.partner is None and not item.finding.fix:
                held_out |= item.finding.mask & ~self.corpus.training
        if not (count := int(np.count_nonzero(held_out))):
            return ""
        return f"Dropping spares evaluation rows, so it leaves {plural(count, 'flagged row')} to mend at the source."

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.title,
            "verdict": self.verdict(),
            "findings": [self._finding_as_json(item) for item in self.flagged],
            "fixes": list(self.fixes()),
            "passed": self.passed,
            "skipped": self.skipped,
            "splits": self.splits,
            "rejected": self.rejections(),
            "notes": [*self.gaps, *self.notes],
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


def ctc_frames(pipeline: Mapping[str, Any]) -> tuple[float, float]:
    """The frame rate and window that a stage of the resolved pipeline was given, or else the usual ones."""
    usual = CTC_FRAME_RATE, CTC_WINDOW
    stages = (options for stage in pipeline["stages"] for options in stage.values() if options.get("ctc_frame_rate"))
    given = ((options["ctc_frame_rate"], options.get("ctc_window", CTC_WINDOW)) for options in stages)
    return next((frames for frames in given if frames != usual), usual)


def examine(title: str, rows: pa.Table, rejected: pa.Table, info: Mapping[str, Any], bins: bytes | None) -> Report:
    """`info` has `splits`, `pipeline` and `notes`, as version.json does."""
    corpus = Corpus(rows, *ctc_frames(info["pipeline"]))
    stages = [name for stage in info["pipeline"]["stages"] for name in stage]
    notes = list(info["notes"])
    if corpus.has(columns.AUDIO_FILE) and not corpus.has(columns.SAMPLES):
        notes.append("No audio was decoded, so duplicate_audio and audio_leak compare only file names and spans.")
    report = Report(title, corpus, info["splits"], rejected, json.loads(bins) if bins else None, stages, notes)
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
    schema = pa.schema(dict.fromkeys(columns.REJECTED_FIELDS, pa.string()))
    rejected = schema.empty_table()
    if (version.path / REJECTED).stat().st_size:
        options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
        rejected = arrow_json.read_json(version.path / REJECTED, arrow_json.ReadOptions(block_size=1 << 24), options)
    bins = (version.path / BINS_FILE).read_bytes() if BINS_FILE in version.artefacts() else None
    rows = pa.concat_tables(map(version.rows, version.splits))
    return examine(f"{version.name}@{version.id}", rows, rejected, version.info, bins)

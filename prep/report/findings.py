"""Running the checks, and what follows from their findings."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.buckets.estimate import BINS_FILE
from prep.buckets.saved import SavedBins
from prep.checks import CHECKS, missing_for
from prep.checks.base import CTC_FRAME_RATE, CTC_WINDOW, Check, Corpus, Finding
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.plugins import PluginError
from prep.core.regex import Regex
from prep.media.audio.measures import LEAST_SOUNDING, QUIET_DB
from prep.media.audio.speech import speech_seconds
from prep.report.advice import Line, drop_lines, leaves_enough, split_lines, stage_lines
from prep.report.wording import plural, short_paths
from prep.store.tables import read_rejected
from prep.store.version_info import CorpusErrorRates, FindingCounts
from prep.store.versions import REJECTED, Version

if TYPE_CHECKING:
    from prep.report.mix import Draws

UNDRAWABLE = "Training cannot draw this mix"
EXAMPLES = 3
_TOKENIZER = Regex(r"tokenizer/(?:([^/]+)/)?prep\.json")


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
    def droppable(self) -> np.ndarray | None:
        """The rows that its `drop_flagged` line would take, or None where dropping is not the remedy."""
        if not self.check.suggests_dropping or self.finding.fix or self.split_lines:
            return None
        return rows if (rows := self.finding.droppable(self.corpus)).any() else None

    @cached_property
    def split_lines(self) -> list[Line]:
        return list(split_lines(self.finding.holdouts, self.finding.mask, self.corpus))

    @cached_property
    def lines(self) -> list[Line]:
        """What mends this finding alone."""
        if self.finding.fix:
            return list(stage_lines([self.finding.fix], self.corpus))
        return self.split_lines or list(drop_lines(_safe_to_drop([self]), self.corpus))

    def worst(self, count: int = EXAMPLES) -> list[int]:
        """Return the positions of the worst rows, leaving out any that is already shown as another's partner."""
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


def _safe_to_drop(items: Sequence[Flagged]) -> list[str]:
    """The checks whose rows can all go and leave most of the training data. The gravest have the first claim."""
    names: list[str] = []
    dropped = silent = np.zeros(len(items[0].corpus) if items else 0, bool)
    for item in items:
        if item.droppable is not None:
            silent = item.droppable if item.check.name == "silent" else silent
            if leaves_enough(item.corpus, dropped | item.droppable, silent):
                names.append(item.check.name)
                dropped = dropped | item.droppable
    return names


class RejectionGroup(TypedDict):
    """The rows that one stage rejected for one reason."""

    stage: str
    reason: str
    rows: int
    examples: list[dict[str, str]]


@dataclass(frozen=True)
class Report:
    """What the checks found in a corpus, and the advice that follows."""

    title: str
    corpus: Corpus
    splits: Mapping[str, Mapping[str, Any]]
    """As in version.json."""
    rejected: pa.Table
    bins: SavedBins | None = None
    stages: Sequence[str] = ()
    notes: Sequence[str] = ()
    flagged: list[Flagged] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Checks that could not run, and what each lacked."""
    broken: dict[str, str] = field(default_factory=dict)
    """Checks of plug-ins that raised an error, with what happened."""
    gaps: list[str] = field(default_factory=list)
    """What kept some of a manifest from being checked. It counts as an error."""
    error_rates: CorpusErrorRates | None = None
    mix: Mapping[str, Any] | None = None
    """The pipeline's `train.mix`, as written."""
    files: Callable[[], Mapping[str, bytes]] = dict
    """Reads the version's artefacts."""

    def counts(self) -> FindingCounts:
        """The rows that each check flagged, for every check that ran. None for one that broke down."""
        flagged = {item.check.name: item.count for item in self.flagged}
        return {**flagged, **dict.fromkeys(self.passed, 0), **dict.fromkeys(self.broken)}

    def skipped_by_need(self) -> dict[str, list[str]]:
        return {need: [name for name in self.skipped if self.skipped[name] == need] for need in self.skipped.values()}

    @cached_property
    def touched(self) -> np.ndarray:
        """The rows with an error or a warning."""
        mask = np.zeros(len(self.corpus), bool)
        for item in self._grave:
            mask |= item.finding.mask
        return mask

    @cached_property
    def sources(self) -> tuple[np.ndarray, pa.ChunkedArray]:
        return self.corpus.groups(columns.SOURCE_FILE)

    @cached_property
    def _outermost_sources(self) -> list[str]:
        """The first and last in alphabetical order, which share no more folders than all sources do."""
        kept = [self.sources[1]] if self.corpus.has(columns.SOURCE_FILE) else []
        named = (each.cast(pa.string()) for each in (*kept, self.rejected["source"]))
        ends = (pc.min_max(each.filter(pc.not_equal(each, ""))).as_py() for each in named)
        return [path for pair in ends for path in pair.values() if path]

    @cached_property
    def draws(self) -> tuple[list["Draws"], str | None]:
        """The tables of the training mix, or else why it cannot be drawn."""
        if self.mix is None and not self.corpus.has(columns.WEIGHT):
            return [], None
        from prep.report.mix import mix_draws

        try:
            return list(mix_draws(self.corpus, self.mix)), None
        except PrepError as error:
            return [], str(error)

    def remarks(self) -> list[str]:
        """The notes for the terminal and JSON. The page has a section for a mix that cannot be drawn."""
        problem = self.draws[1]
        return [*self.notes, *([f"{UNDRAWABLE}. {problem}"] if problem else [])]

    def short_source(self, path: str) -> str:
        """A source's path without the folder that all share, so that files of the same name can be told apart."""
        return short_paths([path, *self._outermost_sources])[0]

    def verdict(self) -> str:
        severities = [item.check.severity for item in self.flagged]
        counts = [plural(count, name) for name in ("error", "warning") if (count := severities.count(name))]
        rows = plural(len(self.corpus), "row") + f", with {len(self.rejected):,} more rejected" * bool(self.rejected)
        if not counts:
            return f"No errors or warnings in {rows}"
        verb = "touches" if len(self._grave) == 1 else "touch"
        return f"{' and '.join(counts)} {verb} {np.count_nonzero(self.touched):,} of {rows}"

    def rejections(self) -> list[RejectionGroup]:
        """Group the rejected rows by stage and reason, in the pipeline's order."""
        keys = pc.binary_join_element_wise(self.rejected["stage"], self.rejected["reason"], ": ")
        found, listed = list[RejectionGroup](), self.rejected.select(columns.REJECTED_FIELDS)
        for item in pc.value_counts(keys).to_pylist():
            first = pc.indices_nonzero(pc.equal(keys, item["values"]))[:EXAMPLES].to_pylist()
            examples = [listed.slice(row, 1).to_pylist()[0] for row in first]
            stage, reason = examples[0]["stage"], examples[0]["reason"]
            found.append(RejectionGroup(stage=stage, reason=reason, rows=item["counts"], examples=examples))
        order = {stage: place for place, stage in reversed(list(enumerate(["read", *self.stages])))}
        return sorted(found, key=lambda each: (order.get(each["stage"], 0.5), -each["rows"]))

    @cached_property
    def _grave(self) -> list[Flagged]:
        return [item for item in self.flagged if item.check.severity != "note"]

    @cached_property
    def _dropped(self) -> list[str]:
        return _safe_to_drop(self._grave)

    def fixes(self) -> Iterator[str]:
        """Lines for `stages:` that deal with the errors and warnings. Comments say where each goes."""
        for line in stage_lines([item.finding.fix for item in self._grave if item.finding.fix], self.corpus):
            yield f"{line.text}  # {line.place}"
        for line in drop_lines(self._dropped, self.corpus):
            yield f"# {line.place.capitalize()}:"
            yield line.text

    def split_fixes(self) -> list[str]:
        """Lines for `splits:`, each in place of the split that it names."""
        changes: dict[str, dict[str, Any]] = {}
        for item in self._grave:
            for name, options in item.finding.holdouts.items() if item.split_lines else ():
                changes.setdefault(name, {}).update(options)
        return [line.text for line in split_lines(changes, self.touched, self.corpus)]

    def left_to_mend(self) -> str:
        """Sentences on the flagged rows that no advised line will remove."""
        held_out, kept, sentences = np.zeros(len(self.corpus), bool), [], []
        for item in self._grave:
            if item.finding.partner is None and not item.finding.fix and item.check.suggests_dropping:
                held_out |= item.finding.mask & ~self.corpus.training
            if item.droppable is not None and item.check.name not in self._dropped:
                kept.append(item.check.name)
        if kept:
            sentences.append(f"No line drops the rows of {', '.join(kept)}: too little training data would be left.")
        if count := int(np.count_nonzero(held_out)):
            rows = plural(count, "flagged row")
            sentences.append(f"Dropping spares evaluation rows, so it leaves {rows} to mend at the source.")
        return " ".join(sentences)

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.title,
            "verdict": self.verdict(),
            "findings": [self._finding_as_json(item) for item in self.flagged],
            "fixes": list(self.fixes()),
            "split_fixes": self.split_fixes(),
            "passed": self.passed,
            "skipped": self.skipped,
            "splits": self.splits,
            "error_rates": self.error_rates,
            "mix": [each.as_json() for each in self.draws[0]],
            "rejected": self.rejections(),
            "notes": [*self.gaps, *self.remarks()],
        }

    def _finding_as_json(self, item: Flagged) -> dict[str, Any]:
        return {
            "check": item.check.name,
            "severity": item.check.severity,
            "title": item.check.title,
            "advice": f"{item.check.advice} {item.finding.remark}".strip(),
            "fix": "\n".join(line.text for line in item.lines) or None,
            "place": "\n".join(line.place for line in item.lines) or None,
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
    """Return the CTC frame rate and window that a stage of the resolved pipeline was given, or else the defaults."""
    usual = CTC_FRAME_RATE, CTC_WINDOW
    stages = (options for stage in pipeline["stages"] for options in stage.values() if options.get("ctc_frame_rate"))
    given = ((options["ctc_frame_rate"], options.get("ctc_window", CTC_WINDOW)) for options in stages)
    return next((frames for frames in given if frames != usual), usual)


def tokenizer_types(files: Mapping[str, bytes]) -> dict[str, str]:
    """Read each tokenizer's type from a version's artefacts: by language, or under "" for the only one."""
    return {found[1] or "": json.loads(files[name])["type"] for name in files if (found := _TOKENIZER.fullmatch(name))}


def _corpus(rows: pa.Table, pipeline: Mapping[str, Any], tokenizers: Mapping[str, str]) -> Corpus:
    # Manifests are measured by a pipeline of the report's own, which advice must not take for the user's.
    return Corpus(rows, *ctc_frames(pipeline), pipeline if "splits" in pipeline else {}, tokenizers)


def examine(
    title: str,
    rows: pa.Table,
    rejected: pa.Table,
    info: Mapping[str, Any],
    bins: bytes | None,
    tokenizers: Mapping[str, str] | None = None,
    files: Callable[[], Mapping[str, bytes]] = dict,
) -> Report:
    """Run every check that applies to the rows. `info` has `splits`, `pipeline` and `notes`, as version.json does."""
    corpus = _corpus(rows, info["pipeline"], tokenizers or {})
    stages = [name for stage in info["pipeline"]["stages"] for name in stage]
    notes = list(info["notes"])
    if corpus.has(columns.AUDIO_FILE) and not corpus.has(columns.SAMPLES):
        notes.append("No audio was decoded, so duplicate_audio and audio_leak compare only file names and spans.")
    saved = SavedBins.parse(bins) if bins else None
    rates, mix = info.get("error_rates"), info.get("mix")
    report = Report(
        title, corpus, info["splits"], rejected, saved, stages, notes, error_rates=rates, mix=mix, files=files
    )
    for name, check in CHECKS.items():
        if missing := missing_for(check, corpus):
            report.skipped[name] = missing
            continue
        try:
            finding = check.find(corpus)
        except PluginError as error:
            report.broken[name] = str(error)
            notes.append(str(error))
            continue
        notes += filter(None, [finding.note])
        if finding.mask.any():
            report.flagged.append(Flagged(check, finding, corpus))
        elif finding.lacks:
            report.skipped[name] = finding.lacks
        else:
            report.passed.append(name)
    return report


def examine_version(version: Version) -> Report:
    """Run every check that applies to a stored version."""
    version.check_whole()
    rejected = read_rejected(version.path / REJECTED)
    files = _read_artefacts(version, lambda name: name == BINS_FILE or _TOKENIZER.fullmatch(name))
    rows = pa.concat_tables(map(version.rows, version.splits))
    if lacks_speech_column(rows):
        rows = rows.append_column(columns.SPEECH, _measure_speech(rows, version))
    tokenizer_files = partial(_read_artefacts, version, lambda name: name.startswith("tokenizer/"))
    title, types = version.label, tokenizer_types(files)
    return examine(title, rows, rejected, version.info, files.get(BINS_FILE), types, tokenizer_files)


def repeat_checks(version: Version, rows: pa.Table, names: Collection[str]) -> list[Flagged]:
    """Run only the named checks on a version's kept rows. One that cannot run here is left out."""
    corpus = _corpus(rows, version.info["pipeline"], tokenizer_types(_read_artefacts(version, _TOKENIZER.fullmatch)))
    flagged = []
    for name, check in CHECKS.items():
        if name in names and not missing_for(check, corpus):
            with suppress(PluginError):
                flagged.append(Flagged(check, check.find(corpus), corpus))
    return flagged


def _read_artefacts(version: Version, is_wanted: Callable[[str], object]) -> dict[str, bytes]:
    return {name: (version.path / name).read_bytes() for name in version.artefacts() if is_wanted(name)}


def lacks_speech_column(rows: pa.Table) -> bool:
    """Whether the rows are of a release that measured audio levels but not seconds of speech."""
    return columns.LEVEL in rows.column_names and columns.SPEECH not in rows.column_names


def _measure_speech(rows: pa.Table, version: Version) -> pa.Array:
    """Measure seconds of speech for a version that lacks them, on the few rows whose levels leave a doubt."""
    corpus, seconds = Corpus(rows), np.full(len(rows), np.nan, np.float32)
    is_in_doubt = (corpus.numbers(columns.LEVEL) < QUIET_DB) | (corpus.numbers(columns.SOUNDING) < LEAST_SOUNDING)
    for row in np.flatnonzero(is_in_doubt).tolist():
        samples = version.read(corpus.value(columns.AUDIO, row))
        seconds[row] = speech_seconds(samples, corpus.value(columns.SAMPLE_RATE, row))
    return pa.array(seconds, mask=~is_in_doubt)

"""Accounting for every second of the recordings that a run cuts or joins: kept, rejected, or not speech.

Each total is the length of a union of spans, so time that two rows share counts once, and the three add up.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.distinct import numbered
from prep.core.extractors import Extracted, FileExtractor, Request, Results
from prep.core.segments import MEDIA_PLACE
from prep.core.steps import Outcome, Step
from prep.io.files import MediaFile
from prep.runner.segments.new_rows import NO_SEGMENTS, recording_names, seconds
from prep.sources.tabular.tables import by_name
from prep.stages.load_audio import LoadAudio
from prep.store.version_info import RecordingSeconds

# Columns that may give a recording's length, the most exact first.
_LENGTHS = (columns.RECORDING_SECONDS, columns.SOURCE_SECONDS, columns.DURATION)
_TIMES = (columns.OFFSET, columns.STATED_DURATION, columns.TRIMMED_BEFORE, *_LENGTHS)
_READ, _MEASURED, _KEPT, _FIRST_REASON = range(4)  # kinds of span; each reason for rejection has its own
_NOT_SPEECH = (NO_SEGMENTS, "not_speech")  # reasons that lose no speech
_LONGEST = 1e7  # seconds: a rejected row's times may be anything


class RecordingLength(FileExtractor):
    """Reads the length of files that no step has measured whole, such as those that come with subtitles."""

    version: ClassVar[int] = 1
    media: ClassVar[Literal["audio", "video"]] = "audio"
    whole_files: ClassVar[bool] = True
    measurements: ClassVar[Mapping[str, pa.DataType]] = {columns.RECORDING_SECONDS: pa.float64()}

    loader: LoadAudio

    def cached_settings(self) -> dict[str, Any]:
        return {"decoder": LoadAudio.version, **self.loader.model_dump(mode="json", include={"track", "raw"})}

    def extract(self, file: MediaFile, requests: Sequence[Request]) -> Results:
        from prep.media.audio.decode import probe_seconds

        result = Extracted(None, {columns.RECORDING_SECONDS: probe_seconds(file, self.loader.choice)})
        return ((position, result) for position in range(len(requests)))


Measure = Callable[[FileExtractor, pa.Table], Outcome]


def _spans(rows: pa.Table) -> pa.Table:
    """Where each row lies, with infinity for a file's end, and the file's length where the row is all of it."""
    values, count = by_name(rows), len(rows)
    offset, stated, before, whole, loaded, duration = (seconds(values, name, count) for name in _TIMES)
    length = np.where(np.isnan(whole), np.where(np.isnan(loaded), duration, loaded), whole)
    # A stage that changes the audio's speed changes its duration too, but not what it covers.
    covered = np.where(np.isnan(loaded), np.where(np.isnan(offset), np.nan, stated), np.fmin(duration, loaded))
    start = np.nan_to_num(offset) + np.nan_to_num(before)
    return pa.table(
        {
            "place": recording_names(rows),
            "split": rows[columns.SPLIT],
            "start": start,
            "end": start + np.nan_to_num(covered, nan=np.inf),
            "length": np.where(np.isnan(offset), length, np.nan),
            "is_stated": np.isnan(whole) & np.isnan(loaded),
        }
    )


class _Timeline(NamedTuple):
    """All spans in order of their start, in microseconds, with the recordings laid end to end."""

    start: np.ndarray
    end: np.ndarray
    kinds: np.ndarray
    splits: np.ndarray
    recordings: np.ndarray

    def union(self, chosen: np.ndarray) -> int:
        """The time that the chosen spans cover together."""
        start, end = self.start[chosen], self.end[chosen]
        reached = np.maximum.accumulate(np.append(0, end))
        return int((end - np.maximum(start, reached[:-1])).clip(0).sum())

    def totals(self, split: int, reasons: list[str], is_unknown: np.ndarray) -> RecordingSeconds:
        """Add up one split. `is_unknown` marks the recordings whose length could not be read."""
        own, is_row = self.splits == split, self.kinds >= _KEPT
        # The kept rows, and then with those of one more reason each time.
        steps = [self.union(own & is_row & (self.kinds <= kind)) for kind in range(_KEPT, _FIRST_REASON + len(reasons))]
        losses = sorted(zip(reasons, np.diff(steps).tolist(), strict=True), key=lambda item: -item[1])
        # What another split's rows cover is theirs to account for.
        rest = self.union(is_row | (own & (self.kinds == _READ))) - self.union(is_row)
        has = np.bincount(self.recordings[own], minlength=len(is_unknown)) > 0
        return {
            "count": int(has.sum()),
            "unmeasured": int((has & is_unknown).sum()),
            "seconds": (steps[-1] + rest) / 1e6,
            "kept": steps[0] / 1e6,
            "rejected": (steps[-1] - steps[0]) / 1e6,
            "not_speech": rest / 1e6,
            "reasons": {reason: lost / 1e6 for reason, lost in losses if lost},
        }


class Coverage:
    """Gathers the spans of the rows as they are read, cut and rejected."""

    def __init__(self, rows: pa.Table, steps: Sequence[Step], makes_rows: bool, is_preview: bool) -> None:
        """Start with the rows as read.

        Unless a step makes rows, only the recordings that come with timed text count.
        """
        is_timed = np.zeros(len(rows), bool)
        if columns.TIMED_TEXT in rows.column_names:
            is_timed = rows[columns.TIMED_TEXT].fill_null(False).to_numpy()
        files = [rows[name] for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in rows.column_names]
        counts = np.any([each.is_valid().to_numpy() for each in files], axis=0) & (is_timed | makes_rows)
        self._read = spill.filtered(self._located(rows), counts)
        # A preview has only the first cues, so what follows them may be speech.
        self._is_timed = is_timed[counts] & (not is_preview)
        self._loader = next((step for step in reversed(steps) if isinstance(step, LoadAudio)), LoadAudio())
        self._reasons: dict[str, int] = {}
        self._parts = spill.Spill()
        self._add(self._read, _READ)

    @staticmethod
    def _located(rows: pa.Table) -> pa.Table:
        return rows.select([name for name in (columns.SPLIT, *MEDIA_PLACE, *_TIMES) if name in rows.column_names])

    def _add(self, rows: pa.Table, kind: int) -> None:
        for part in filter(len, spill.slices(rows)):
            self._parts.add(_spans(part).append_column("kind", pa.array(np.full(len(part), kind, np.int32))))

    def measured(self, rows: pa.Table) -> None:
        """Note the lengths of rows that are about to be replaced."""
        self._add(self._located(rows), _MEASURED)

    def rejected(self, rows: pa.Table, mask: np.ndarray, reason: str) -> None:
        kind = _FIRST_REASON + self._reasons.setdefault(reason, len(self._reasons))
        self._add(spill.filtered(self._located(rows), mask), _MEASURED if reason in _NOT_SPEECH else kind)

    def totals(self, kept: pa.Table, measure: Measure) -> dict[str, RecordingSeconds]:
        """Add up the seconds of each split that has recordings."""
        if not (read := len(self._read)):
            return {}
        self._add(self._located(kept), _KEPT)
        spans = self._parts.table()
        places, (splits, names) = numbered(spans["place"])[0], numbered(spans["split"])
        # The rows that were read come first, so their recordings have the lowest numbers.
        count = int(places[:read].max()) + 1
        counts = places < count
        places, splits = places[counts], splits[counts]
        start, end, length, kinds = (spans[name].to_numpy()[counts] for name in ("start", "end", "length", "kind"))
        start[:read][self._is_timed], end[:read][self._is_timed] = 0, np.inf
        lengths, is_open = np.full(count, np.nan), np.isinf(end)
        for is_known in (length >= 0, (length >= 0) & ~spans["is_stated"].to_numpy()[counts]):
            lengths[places[is_known]] = length[is_known]
        wanted = np.zeros(count, bool)
        wanted[places[is_open]] = True
        self._measure(lengths, wanted & np.isnan(lengths), places[:read], measure)
        is_unknown = wanted & np.isnan(lengths)
        # Where a file's length is not known, or a header understates it, its rows show how far it goes at least.
        shows = ~is_open & (np.isnan(lengths)[places] | ((kinds == _KEPT) & (columns.AUDIO in kept.column_names)))
        np.fmax.at(lengths, places[shows], end[shows])
        ticks = (np.nan_to_num(lengths).clip(0, _LONGEST) * 1e6).round().astype(np.int64)
        base = (np.cumsum(ticks) - ticks)[places]
        start, end = (base + (each * 1e6).round().clip(0, ticks[places]).astype(np.int64) for each in (start, end))
        order = np.argsort(start, kind="stable")
        timeline = _Timeline(*(each[order] for each in (start, end, kinds, splits, places)))
        return {
            names[split].as_py(): timeline.totals(split, list(self._reasons), is_unknown)
            for split in np.unique(splits[kinds == _READ]).tolist()
        }

    def _measure(self, lengths: np.ndarray, wanted: np.ndarray, places: np.ndarray, measure: Measure) -> None:
        """Fill in the `lengths` of the wanted recordings from their files."""
        if not wanted.any() or columns.AUDIO_FILE not in self._read.column_names:
            return
        is_asked = np.zeros(len(places), bool)
        is_asked[np.unique(places, return_index=True)[1][wanted]] = True
        is_asked &= self._read[columns.AUDIO_FILE].is_valid().to_numpy()
        if is_asked.any():
            rows = self._read.select([name for name in MEDIA_PLACE if name in self._read.column_names])
            found = measure(RecordingLength(loader=self._loader), rows.filter(is_asked)).columns
            lengths[places[is_asked]] = pc.cast(found[columns.RECORDING_SECONDS], pa.float64()).to_numpy()

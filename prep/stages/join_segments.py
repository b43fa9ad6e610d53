"""The `join_segments` stage."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from prep.core import columns
from prep.core.errors import Unreadable
from prep.core.extractors import Extracted, Request, Results
from prep.core.segments import Merger
from prep.core.steps import Outcome, Stage, Step
from prep.core.timed_columns import FOLLOWS, MARKS, PHONES, PREVIOUS_ID, SCORES, WORD_TIMES
from prep.io.files import MediaFile
from prep.io.paths import exists
from prep.media.audio.pauses import FRAME_MS
from prep.stages.common.tables import column_or_nulls
from prep.stages.common.voice_activity import PROBABILITIES, VoiceActivity

_QUIET = "audio.quiet_after"
# Seconds. A row's own speech may reach this far past its times, and a gap of twice as much holds no more than that.
_EDGE = 0.15
# Rounded times make neighbours overlap.
_SLACK = 0.1
_SPEECH_FRAMES = 4
_DAY = 86400


def _floats(rows: pa.Table, name: str) -> np.ndarray:
    return column_or_nulls(rows, name, pa.float64()).to_numpy()


def _changes(rows: pa.Table, name: str) -> np.ndarray:
    """Whether each row's value differs from that of the row before it."""
    changes = np.zeros(len(rows), bool)
    if name in rows.column_names:
        values = rows[name].cast(pa.string()).fill_null("")
        changes[1:] = pc.not_equal(values[1:], values[:-1]).to_numpy()
    return changes


class JoinSegments(Merger):
    """Merge neighbouring rows of a recording into windows, and keep their times within each window."""

    max_seconds: float = Field(30.0, gt=0, le=_DAY, description="The longest window. A longer row stays alone.")
    max_gap: float = Field(5.0, ge=0, le=_DAY, description="The longest pause in a window, in seconds.")
    same_speaker: bool = Field(False, description="End a window where the speaker changes.")
    check_gaps: bool = Field(True, description="Bridge a gap only if voice activity detection finds no speech in it.")

    def parts(self) -> Sequence[Step]:
        if not self.check_gaps or self.max_gap <= 2 * _EDGE:
            return (self,)
        return _QuietAfter(seconds=self.max_gap), _Join(**self.model_dump())

    def writes(self) -> Sequence[str]:
        return (FOLLOWS,)

    def makes(self) -> Sequence[str]:
        return (*super().makes(), PREVIOUS_ID)

    def carries(self, given: Collection[str]) -> list[str]:
        carried = {*super().carries(given), WORD_TIMES, PHONES, *SCORES, *MARKS}
        return [name for name in given if name in carried]

    def run(self, rows: pa.Table) -> Outcome:
        starts = _floats(rows, columns.OFFSET)
        ends = starts + _floats(rows, columns.STATED_DURATION)
        adjoins = rows[columns.ADJOINS].to_numpy()
        gaps = np.append(np.nan, starts[1:] - ends[:-1]).round(6)
        is_near = adjoins & (gaps >= -_SLACK) & (gaps <= self.max_gap) & ~_changes(rows, columns.LANG)
        is_checked = is_near & (gaps > 2 * _EDGE) & self.check_gaps
        quiet = np.append(np.nan, _floats(rows, _QUIET)[:-1])
        has_speech, is_unknown = is_checked & (quiet < gaps - _EDGE), is_checked & np.isnan(quiet)
        follows = is_near & ~has_speech & ~is_unknown
        may_join = follows & ~_changes(rows, columns.SPEAKER) if self.same_speaker else follows
        joins, first, reach = [], 0.0, 0.0
        columns_of_row = zip(starts.tolist(), ends.tolist(), adjoins.tolist(), may_join.tolist(), strict=True)
        for at, (start, end, is_next, may) in enumerate(columns_of_row):
            # An earlier, longer row may still be speaking.
            is_clear = start >= reach - _SLACK - 1e-6 and (not at or ends[at - 1] >= reach - _SLACK - 1e-6)
            joins.append(may and is_clear and round(end - first, 6) <= self.max_seconds)
            follows[at] &= is_clear
            first, reach = first if joins[-1] else start, max(reach, end) if is_next else end
        notes = []
        if count := np.count_nonzero(has_speech):
            notes.append(f"join_segments left {count:,} gap(s) open, which hold speech that no row has.")
        if count := np.count_nonzero(is_unknown):
            notes.append(
                f"join_segments left {count:,} gap(s) open, since it had no audio to check them for speech. "
                "`check_gaps: false` bridges them."
            )
        return Outcome({FOLLOWS: follows}, notes=notes, joins=joins)


class _Join(JoinSegments):
    def parts(self) -> Sequence[Step]:
        return (self,)


class _NoAudio(Stage):
    def run(self, rows: pa.Table) -> Outcome:
        return Outcome()


class _QuietAfter(VoiceActivity):
    """The seconds from each row's end to the next speech, up to `seconds`. Null where there is no audio to tell."""

    measurements: ClassVar[Mapping[str, pa.DataType]] = {_QUIET: pa.float64()}

    seconds: float

    def reads(self) -> Sequence[str]:
        return ()

    def cached_settings(self) -> dict[str, Any]:
        return super().cached_settings() | {"seconds": self.seconds}

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Step:
        """A manifest can be prepared without its media."""
        if not {columns.AUDIO_FILE, columns.OFFSET} <= set(rows.column_names) or rows[columns.AUDIO_FILE].null_count:
            return _NoAudio()
        return self if any(map(exists, pc.unique(rows[columns.AUDIO_FILE][:1000]).to_pylist()[:20])) else _NoAudio()

    def extract(self, file: MediaFile, requests: Sequence[Request]) -> Results:
        from prep.media.audio.decode import probe_seconds

        try:
            length = probe_seconds(file, self.loader.choice)
        except Unreadable:  # Whether that costs the rows is for their loader to say.
            length = 0
        gap_spans = {
            position: replace(span, offset=span.end, duration=min(self.seconds, length - span.end))
            for position, span in enumerate(request.span for request in requests)
            if length - span.end > 2 * _EDGE
        }
        positions, quiet = list(gap_spans), dict.fromkeys(range(len(requests)))
        gaps = [replace(requests[position], span=span) for position, span in gap_spans.items()]
        for at, result in super().extract(file, gaps) if gaps else ():
            quiet[positions[at]] = self._quiet(result) if isinstance(result, Extracted) else None
        for position, seconds in quiet.items():
            yield position, Extracted(None, {_QUIET: seconds})

    def _quiet(self, result: Extracted) -> float:
        """Return the seconds until a word's worth of speech, not counting the tail of the row's own."""
        skipped = round(1000 * _EDGE / FRAME_MS)
        frames = np.flatnonzero(result.measurements[PROBABILITIES][skipped:] >= 128) + skipped
        return (frames[_SPEECH_FRAMES - 1] + 1) * FRAME_MS / 1000 if len(frames) >= _SPEECH_FRAMES else self.seconds

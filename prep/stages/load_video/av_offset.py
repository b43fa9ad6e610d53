"""Measuring the shift between lips and audio, and reading video so as to undo one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.extractors import Extracted, Request, Results, RowExtractor
from prep.core.spans import Span
from prep.core.steps import Outcome, Rejection, Stage
from prep.io.files import MediaFile
from prep.media.lips.evidence import CHANGES, CONFIDENT, LAGS, LEAST_OFFSET, MAY_CHANGE
from prep.stages.common.notes import about_file, note
from prep.stages.load_video.extractor import VideoExtractor
from prep.stages.load_video.sync_pools import (
    POOLS,
    Pooled,
    drawing_order,
    pool,
    recording_changes,
    row_confidences,
    video_seconds,
)

if TYPE_CHECKING:
    from prep.media.video.clips import Sink
    from prep.media.video.frame import Frame
    from prep.media.video.pixels import Rendered

SOURCE_HEIGHT = "video.source_height"
SOURCE_WIDTH = "video.source_width"
AUDIO_FRAMES = "video.audio_frames"
MOST_SHIFT = 10.0
"""Seconds. A larger number is more likely milliseconds."""
_MATCH = "video.lip_match"
_INPUTS = (columns.VIDEO, columns.FPS, columns.AUDIO, columns.SAMPLE_RATE, SOURCE_HEIGHT, SOURCE_WIDTH)
# Of each pool, so many seconds are measured; more unless it is in sync with this confidence.
_FIRST_SECONDS, _MOST_SECONDS, _SETTLED = 12.0, 90.0, 0.999


def _estimate(rows: pa.Table, column: pa.ChunkedArray) -> tuple[Pooled, np.ndarray, np.ndarray, np.ndarray]:
    """For each row: its pool's offset, its own confidence, and by how much and how surely its recording's changes."""
    counts = pc.binary_length(column).fill_null(0).to_numpy() // (4 * (LAGS + 1))
    matches = np.frombuffer(b"".join(column.drop_null().to_pylist()), np.float32).reshape(-1, LAGS + 1)
    owners = np.repeat(np.arange(len(rows)), counts)
    pooled = pool(rows, matches, owners, video_seconds(rows) * (counts > 0))
    change, odds = recording_changes(rows, matches, owners)
    return pooled, row_confidences(pooled, matches, owners), change, odds


class MeasureOffset(RowExtractor):
    """Compares the stored frames with the stored audio, so that it sees what is left after any correction."""

    version: ClassVar[int] = 4
    progress_label: ClassVar[str] = "measuring av_offset"
    measurements: ClassVar[Mapping[str, pa.DataType]] = {_MATCH: pa.binary()}

    scale: float | None
    """Of frames that are aligned mouth crops. In others the mouth is looked for."""
    is_stretched: bool
    """The frames are whole ones, whatever their shape was."""

    def inputs(self) -> Sequence[str]:
        return _INPUTS

    def writes(self) -> Sequence[str]:
        return (_MATCH, columns.AV_OFFSET, columns.AV_CONFIDENCE, columns.AV_POOL, columns.AV_CHANGE)

    def cached_settings(self) -> dict[str, Any]:
        from prep.media.lips import correlation, motion

        return {**super().cached_settings(), "signals": [motion.VERSION, correlation.VERSION]}

    def sampled_rows(self, rows: pa.Table) -> np.ndarray:
        return drawing_order(rows)[0] < _FIRST_SECONDS

    def wider_sample(self, rows: pa.Table, measured: Mapping[str, Any]) -> np.ndarray | None:
        (drawn, levels), (pooled, confidence, _, change_odds) = drawing_order(rows), _estimate(rows, measured[_MATCH])
        is_shifted = np.abs(pooled.offset) >= LEAST_OFFSET
        is_settled = (pooled.pool <= levels) & (pooled.confidence > _SETTLED) & (confidence >= CONFIDENT)
        is_settled &= ~is_shifted & (change_odds < MAY_CHANGE)
        # No row is called shifted on the word of other recordings alone.
        return (drawn < np.where(is_settled, _FIRST_SECONDS, _MOST_SECONDS)) | (is_shifted & (pooled.pool > 0))

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        from prep.media.lips.clips import match_clip

        video, fps, audio, rate, *source = (values[name] for name in _INPUTS)
        height, width = source if self.is_stretched else video.shape[2:]
        return Extracted(None, {_MATCH: match_clip(video, fps, audio, rate, width / height, self.scale).tobytes()})

    def conclude(self, rows: pa.Table) -> Outcome:
        pooled, confidence, change, change_odds = _estimate(rows, rows[_MATCH])
        # Halfway to being sure of a change, one number is too doubtful to give.
        is_unknown = ~(confidence >= CONFIDENT) | (change_odds > (MAY_CHANGE + CHANGES) / 2)
        return Outcome(
            {
                _MATCH: pa.nulls(len(rows), pa.binary()),
                columns.AV_OFFSET: pa.array(pooled.offset.round(3), mask=is_unknown),
                columns.AV_CONFIDENCE: pa.array(confidence.round(3), mask=is_unknown),
                columns.AV_CHANGE: pa.array(change, mask=change_odds < CHANGES),
                columns.AV_POOL: pa.array(POOLS).take(pa.array(pooled.pool, mask=is_unknown)),
            }
        )


class SetShift(Stage):
    """Gives each row the seconds by which its video is moved: a number, a column's, or what was measured."""

    row_local: ClassVar[bool] = True

    given: float | str
    fps: float

    def reads(self) -> Sequence[str]:
        return (columns.AUDIO, *([self.given] if isinstance(self.given, str) else []))

    def writes(self) -> Sequence[str]:
        return (columns.AV_SHIFT, AUDIO_FRAMES)

    def check(self, rows: pa.Table) -> None:
        if isinstance(self.given, str) and self.given in rows.column_names:
            self._shifts(rows)

    def _shifts(self, rows: pa.Table) -> np.ndarray:
        if not isinstance(self.given, str):
            return np.full(len(rows), self.given)
        try:
            shifts = np.asarray(rows[self.given].cast(pa.float64()))
        except pa.ArrowException as error:
            raise PrepError(f"av_offset names the column '{self.given}', which must hold seconds. {error}") from None
        if self.given == columns.AV_OFFSET:
            # Whole frames, so that a few more rows in a pool seldom change it.
            shifts = np.where(np.abs(shifts) >= LEAST_OFFSET, (shifts * self.fps).round() / self.fps, 0)
        return np.where(np.isnan(shifts), 0, shifts)

    def run(self, rows: pa.Table) -> Outcome:
        shifts = self._shifts(rows)
        frames = np.floor(rows[columns.SAMPLES].to_numpy() / rows[columns.SAMPLE_RATE].to_numpy() * self.fps + 0.5)

        def detail(row: int) -> str:
            return about_file(rows, row, f"{self.given} is {shifts[row]:g}; it counts seconds, up to {MOST_SHIFT:g}")

        written = {columns.AV_SHIFT: shifts, AUDIO_FRAMES: pa.array(frames.astype(np.int64), mask=shifts == 0)}
        return Outcome(written, [Rejection(np.abs(shifts) > MOST_SHIFT, "bad_av_offset", detail, True)])

    def conclude(self, rows: pa.Table) -> Outcome:
        return Outcome(notes=note(rows, rows[columns.AV_SHIFT].to_numpy() != 0, "had their video moved to the audio"))


@dataclass(frozen=True)
class _ShiftedSpan(Span):
    overhang: float = 0.0
    """Seconds by which the shift may have pushed it past the video's end."""

    def check_within(self, seconds: float) -> None:
        super().check_within(seconds + self.overhang)


class ShiftingExtractor(VideoExtractor):
    """Reads each row's frames from where its lips are. The audio stays, since the transcript's times are its own."""

    def extract(self, file: MediaFile, requests: Sequence[Request]) -> Results:
        def shifted(request: Request) -> Request:
            span, shift = request.span, request.values.get(columns.AV_SHIFT)
            if not shift:
                return request
            return replace(request, span=_ShiftedSpan(span.offset - shift, span.duration, overhang=max(-shift, 0)))

        return super().extract(file, list(map(shifted, requests)))


@dataclass(frozen=True)
class FittedToAudio:
    """A sink that repeats or drops up to `slack` last frames, which a shift has cost or gained, to give `frames`."""

    sink: "Sink"
    frames: int
    slack: int

    def add(self, frame: "Frame", position: int, repeats: int) -> None:
        self.sink.add(frame, position, repeats)

    def finish(self, last_number: int, is_whole: bool) -> "Rendered":
        rendered: Rendered = self.sink.finish(last_number, is_whole)
        count = len(rendered.pixels)
        wanted = max(1, min(max(self.frames, count - self.slack), count + self.slack))
        return rendered._replace(pixels=rendered.pixels[np.minimum(np.arange(wanted), count - 1)])

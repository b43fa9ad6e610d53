"""The `segment` stage."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from prep.core import columns
from prep.core.segments import Cutter
from prep.core.settings import PipelinePath
from prep.core.steps import Outcome, Rejection, Stage, Step
from prep.media.audio.pauses import FRAME_MS, Limits, cut_at_pauses
from prep.stages.common.voice_activity import (
    LEVELS,
    MODEL,
    PROBABILITIES,
    THRESHOLD,
    VoiceActivity,
    as_probabilities,
    check_model,
)
from prep.text.batches import is_blank

VOICED = "audio.voiced"
_DAY = 86400


class Segment(Cutter):
    """Cut recordings into rows of speech, at pauses that Silero's voice activity detector finds."""

    row_local: ClassVar[bool] = True

    min_seconds: float = Field(1.0, ge=0, le=_DAY, description="Shorter speech joins a neighbour, or is rejected.")
    max_seconds: float = Field(30.0, ge=0.25, le=_DAY, description="Longer speech is cut at its longest pauses.")
    pause_seconds: float = Field(1.0, ge=0, le=_DAY, description="A pause this long ends a row.")
    pad_seconds: float = Field(0.3, ge=0, le=_DAY, description="Left on each side. It counts towards the limits.")
    threshold: float = Field(0.5, gt=0, lt=1, description=THRESHOLD)
    keep_transcribed: bool = Field(False, description="Leave a row with a transcript whole, however long it is.")
    model: PipelinePath | None = Field(None, description=MODEL)

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError(f"min_seconds ({self.min_seconds:g}) is more than max_seconds ({self.max_seconds:g})")
        return self

    def parts(self) -> Sequence[Step]:
        return VoiceActivity(model=self.model), _Cut(**self.model_dump()), _RejectShort(min_seconds=self.min_seconds)

    def writes(self) -> Sequence[str]:
        return (VOICED,)

    def check(self, rows: pa.Table) -> None:
        check_model(self.model)

    def run(self, rows: pa.Table) -> Outcome:
        seconds = rows[columns.RECORDING_SECONDS].to_numpy()
        shortest, longest = (round(1000 * each, 6) for each in (self.min_seconds, self.max_seconds))
        pause, pad = (round(1000 * each) for each in (self.pause_seconds, self.pad_seconds))
        limits = Limits(min(int(np.ceil(shortest)), int(longest)), int(longest), pause, pad)
        has_text = np.zeros(len(rows), bool)
        if columns.TEXT in rows.column_names:
            has_text = ~is_blank(rows[columns.TEXT]).to_numpy()
        # A score must cover the whole of an evaluation set.
        is_spared = self.keep_transcribed | ~rows[columns.TRAINING].to_numpy()
        stays = has_text & (is_spared | (seconds <= self.max_seconds))
        found = [
            None if whole else self._segments(probabilities, levels, int(length * 1000), limits)
            for whole, probabilities, levels, length in zip(
                stays, rows[PROBABILITIES], rows[LEVELS], seconds.round(9), strict=True
            )
        ]
        notes = []
        if (stays & (seconds > self.max_seconds)).any():
            notes.append("segment leaves long rows whole for their transcripts' sake. `align` cuts by a transcript.")
        if (has_text & ~stays).any():
            notes.append("To keep the transcripts of long rows, use `align`, or segment's `keep_transcribed: true`.")
        fields = {columns.OFFSET: pa.float64(), columns.DURATION: pa.float64(), VOICED: pa.float32()}
        return Outcome(segments=pa.array(found, pa.list_(pa.struct(fields))), notes=notes)

    def _segments(self, stored: pa.Scalar, levels: pa.Scalar, length: int, limits: Limits) -> list[tuple[float, ...]]:
        probabilities = as_probabilities(stored.values)
        spans = cut_at_pauses(probabilities, np.asarray(levels.values) / np.float32(2), length, self.threshold, limits)
        is_speech = probabilities >= self.threshold
        return [
            (start / 1000, (end - start) / 1000, is_speech[start // FRAME_MS : -(-end // FRAME_MS)].mean())
            for start, end in spans
            if end > start
        ]


class _Cut(Segment):
    def parts(self) -> Sequence[Step]:
        return (self,)

    def reads(self) -> Sequence[str]:
        return (PROBABILITIES, LEVELS, columns.RECORDING_SECONDS)


class _RejectShort(Stage):
    """Reject speech that is too short. It becomes a row first, so that it is listed and not counted as silence."""

    row_local: ClassVar[bool] = True

    min_seconds: float

    def run(self, rows: pa.Table) -> Outcome:
        seconds = rows[columns.STATED_DURATION]
        is_short = pc.and_(pc.less(seconds, round(self.min_seconds, 6)), rows[VOICED].is_valid())

        def detail(row: int) -> str:
            return f"it lasts {seconds[row].as_py():g} s, min_seconds is {self.min_seconds:g}, and it joins no other"

        return Outcome(rejections=[Rejection(is_short, "too_short", detail, values={"seconds": seconds})])

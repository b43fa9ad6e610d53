"""The `trim_silence` stage."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.extractors import Extracted
from prep.core.settings import PipelinePath
from prep.core.steps import Outcome, Step
from prep.media.audio.pauses import speech_runs
from prep.media.audio.silence import non_silent_span
from prep.stages.common.audio import AudioRewriter
from prep.stages.common.voice_activity import (
    MODEL,
    PROBABILITIES,
    THRESHOLD,
    LoadedVoiceActivity,
    as_probabilities,
    check_model,
)

CUT_BEFORE = columns.TRIMMED_BEFORE
CUT_AFTER = "audio.trimmed_after"
_SHORTEST_SPEECH = 0.2  # seconds
_VAD_DELAY_MS = 64  # the detector looks only back, so it is sure of a word once that has begun
_OF_LEVEL, _OF_VAD = ("top_db", "frame_seconds", "keep_speech"), ("threshold", "model")
_TIMED, _TIMES = ("words", columns.SEGMENTS), ("start", "end")
_IN_STEP = {
    columns.VIDEO_FILE: "video. To use the audio alone, set `columns: {audio: ITS_COLUMN, video: null}` on the source",
    "units": "`units`, which label it frame by frame",
}


class TrimSilence(AudioRewriter):
    """Cut the quiet start and end off each row. Pauses inside it stay."""

    version: ClassVar[int] = 3
    measurements: ClassVar[Mapping[str, pa.DataType]] = {
        columns.SAMPLES: pa.int64(),
        CUT_BEFORE: pa.float64(),
        CUT_AFTER: pa.float64(),
    }

    top_db: float = Field(40.0, gt=0, le=200, description="Silence is this many dB under the row's loudest frame.")
    keep_seconds: float = Field(0.1, ge=0, le=3600, description="Left on each side, so that soft consonants stay.")
    frame_seconds: float = Field(0.032, ge=0.004, le=1, description="Level is measured four times in each frame.")
    keep_speech: bool | None = Field(
        None, description="Keep speech that is under top_db, as beside a bang. On unless keep_seconds is 0."
    )
    vad: bool = Field(False, description="Find the speech with Silero's voice activity detector, and not by its level.")
    threshold: float = Field(0.5, gt=0, lt=1, description=f"With `vad`: {THRESHOLD.lower()}")
    model: PipelinePath | None = Field(None, description=f"With `vad`. {MODEL}")

    @model_validator(mode="after")
    def _uses_its_options(self) -> Self:
        for name in _OF_LEVEL if self.vad else _OF_VAD:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"`{name}` has no effect {'with' if self.vad else 'without'} `vad: true`")
        return self

    def parts(self) -> Sequence[Step]:
        return (LoadedVoiceActivity(model=self.model), *super().parts()) if self.vad else super().parts()

    def inputs(self) -> Sequence[str]:
        return (*super().inputs(), *[PROBABILITIES] * self.vad)

    def cached_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"model", *(_OF_LEVEL if self.vad else ("vad", *_OF_VAD))})

    def writes(self) -> Sequence[str]:
        return (*super().writes(), columns.DURATION)

    def check(self, rows: pa.Table) -> None:
        check_model(self.model)
        for column, what in _IN_STEP.items():
            if column in rows.column_names and rows[column].null_count < len(rows):
                raise PrepError(f"trim_silence would put the audio out of step with the rows' {what}.")

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        samples, rate = values[columns.AUDIO], values[columns.SAMPLE_RATE]
        start, stop = self._by_vad(values[PROBABILITIES], rate) if self.vad else self._by_level(samples, rate)
        margin = round(self.keep_seconds * rate)
        start, stop = max(start - margin, 0), min(stop + margin, len(samples))
        measured = {columns.SAMPLES: stop - start, CUT_BEFORE: start / rate, CUT_AFTER: (len(samples) - stop) / rate}
        return self.rewritten(values, samples[start:stop], measured)

    def _by_level(self, samples: np.ndarray, rate: int) -> tuple[int, int]:
        hop = round(self.frame_seconds * rate / 4)
        keeps_speech = self.keep_seconds > 0 if self.keep_speech is None else self.keep_speech
        speech_frames = round(_SHORTEST_SPEECH * rate / hop) + 1 if keeps_speech else None
        return non_silent_span(samples, self.top_db, 4 * hop, hop, speech_frames)

    def _by_vad(self, stored: Sequence[int], rate: int) -> tuple[int, int]:
        """A row with no speech stays whole."""
        starts, ends = speech_runs(as_probabilities(stored), self.threshold)
        if not len(starts):
            return 0, sys.maxsize
        return max(int(starts[0]) - _VAD_DELAY_MS, 0) * rate // 1000, int(ends[-1]) * rate // 1000

    def conclude(self, rows: pa.Table) -> Outcome:
        seconds = pc.divide(rows[columns.SAMPLES].cast(pa.float64()), rows[columns.SAMPLE_RATE])
        cut = pc.add(rows[CUT_BEFORE], rows[CUT_AFTER])
        count = pc.sum(pc.greater(cut, 0)).as_py()
        notes = [f"trim_silence cut {pc.sum(cut).as_py():,.1f} s from {count:,} row(s)."] if count else []
        written = {columns.DURATION: seconds}
        if {columns.OFFSET, columns.RECORDING}.intersection(rows.column_names):
            for name in (name for name in _TIMED if name in rows.column_names and _has_times(rows[name].type)):
                written[name] = spill.by_slice(_shifted, rows[name], rows[CUT_BEFORE], seconds)
        return Outcome(columns=written, notes=notes)


def _has_times(kind: pa.DataType) -> bool:
    fields = kind.value_type if pa.types.is_list(kind) and pa.types.is_struct(kind.value_type) else ()
    return {field.name for field in fields if pa.types.is_floating(field.type)}.issuperset(_TIMES)


def _shifted(timed: pa.ChunkedArray, cut: pa.ChunkedArray, seconds: pa.ChunkedArray) -> pa.Array:
    """Lists of things with a start and an end, timed from the trimmed row's start."""
    lists = timed.combine_chunks()
    sizes = lists.value_lengths().fill_null(0).to_numpy()
    items, shift, limit = lists.flatten(), np.repeat(cut.to_numpy(), sizes), np.repeat(seconds.to_numpy(), sizes)
    fields = dict(zip(items.type.names, items.flatten(), strict=True))
    for name in _TIMES:
        times = (fields[name].to_numpy(zero_copy_only=False) - shift).round(6).clip(0, limit)
        fields[name] = pa.array(times, fields[name].type, from_pandas=True)
    items = pa.StructArray.from_arrays(list(fields.values()), fields=list(items.type), mask=items.is_null())
    return pa.ListArray.from_arrays(np.append(0, sizes.cumsum()).astype(np.int32), items, mask=lists.is_null())

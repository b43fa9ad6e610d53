"""The `trim_silence` stage."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.extractors import Extracted
from prep.core.steps import Outcome
from prep.media.audio.librosa_import import import_librosa
from prep.media.audio.silence import non_silent_span
from prep.stages._audio import AudioRewriter

CUT_BEFORE = "audio.trimmed_before"
CUT_AFTER = "audio.trimmed_after"
_SHORTEST_SPEECH = 0.2  # seconds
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

    def writes(self) -> Sequence[str]:
        return (*super().writes(), columns.DURATION)

    def check(self, rows: pa.Table) -> None:
        for column, what in _IN_STEP.items():
            if column in rows.column_names and rows[column].null_count < len(rows):
                raise PrepError(f"trim_silence would put the audio out of step with the rows' {what}.")

    def setup(self) -> None:
        import_librosa()

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        samples, rate = values[columns.AUDIO], values[columns.SAMPLE_RATE]
        hop, margin = round(self.frame_seconds * rate / 4), round(self.keep_seconds * rate)
        keeps_speech = self.keep_seconds > 0 if self.keep_speech is None else self.keep_speech
        speech_frames = round(_SHORTEST_SPEECH * rate / hop) + 1 if keeps_speech else None
        start, stop = non_silent_span(samples, self.top_db, 4 * hop, hop, speech_frames)
        start, stop = max(start - margin, 0), min(stop + margin, len(samples))
        measured = {columns.SAMPLES: stop - start, CUT_BEFORE: start / rate, CUT_AFTER: (len(samples) - stop) / rate}
        return self.rewritten(values, samples[start:stop], measured)

    def conclude(self, rows: pa.Table) -> Outcome:
        seconds = pc.divide(rows[columns.SAMPLES].cast(pa.float64()), rows[columns.SAMPLE_RATE])
        cut = pc.add(rows[CUT_BEFORE], rows[CUT_AFTER])
        count = pc.sum(pc.greater(cut, 0)).as_py()
        notes = [f"trim_silence cut {pc.sum(cut).as_py():,.1f} s from {count:,} row(s)."] if count else []
        return Outcome(columns={columns.DURATION: seconds}, notes=notes)

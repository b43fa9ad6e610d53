"""What the steps that read loaded audio share."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator

from prep.core import columns
from prep.core.extractors import Extracted, RowExtractor
from prep.core.steps import Outcome, Stage, Step
from prep.media.audio.librosa_import import import_librosa
from prep.media.audio.spectra import MelSettings
from prep.media.payloads import AUDIO_ENCODINGS, to_int16
from prep.stages.common.tables import check_new_column

_ENCODING = "audio.encoding"


class _NoteEncoding(Stage):
    """Copy the audio's encoding to a column. Extractors get floats, and so cannot see how they were stored."""

    def reads(self) -> Sequence[str]:
        return (columns.AUDIO,)

    def writes(self) -> Sequence[str]:
        return (_ENCODING,)

    def run(self, rows: pa.Table) -> Outcome:
        return Outcome(columns={_ENCODING: pc.struct_field(rows[columns.AUDIO], "encoding")})


class AudioRewriter(RowExtractor):
    """Replaces each row's audio, and stores it in the way that `load_audio` was told to."""

    def parts(self) -> Sequence[Step]:
        return (_NoteEncoding(), self)

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE, _ENCODING)

    def payload_column(self) -> str:
        return columns.AUDIO

    @staticmethod
    def rewritten(values: Mapping[str, Any], samples: np.ndarray, measurements: Mapping[str, Any]) -> Extracted:
        # New samples are no file's own, so they are stored as segments are.
        encoding, encoded = "flac" if values[_ENCODING] == "source" else values[_ENCODING], None
        if encoding == "opus":
            from prep.media.audio.opus import encode_opus

            encoded = encode_opus(samples, values[columns.SAMPLE_RATE])
        return Extracted(to_int16(samples) if encoding in AUDIO_ENCODINGS else samples, measurements, encoding, encoded)


class MelFeatures(RowExtractor):
    """Features on a mel spectrogram. The options have librosa's names and meanings, with defaults for speech."""

    needs_final_input: ClassVar[bool] = True

    column: str = Field(description="Where the features go, as float32 shaped (frames, features).")
    n_mels: int = Field(80, ge=1, le=1024, description="The number of mel bands.")
    n_fft: int | None = Field(None, ge=16, le=65536, description="In samples. By default win_length, or 25 ms.")
    win_length: int | None = Field(None, ge=2, le=65536, description="In samples. By default n_fft.")
    hop_length: int | None = Field(None, ge=1, description="In samples. By default 10 ms.")
    fmin: float = Field(0.0, ge=0, allow_inf_nan=False, description="In Hz.")
    fmax: float | None = Field(None, gt=0, allow_inf_nan=False, description="In Hz. By default half the sample rate.")
    htk: bool = Field(False, description="HTK's mel scale, in place of Slaney's.")
    top_db: float | None = Field(80.0, gt=0, description="The floor, in dB under the row's peak, or null for none.")

    @field_validator("column")
    @classmethod
    def _is_free(cls, column: str) -> str:
        return check_new_column(column, "features")

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE)

    def reads(self) -> Sequence[str]:
        # Aligning audio to video changes its length, and with that the duration.
        return (*self.inputs(), columns.DURATION)

    def payload_column(self) -> str:
        return self.column

    def cached_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"column"})

    def setup(self) -> None:
        import_librosa()

    def mel_settings(self, rate: int) -> MelSettings:
        n_fft, hop = self.n_fft or self.win_length or rate // 40, self.hop_length or rate // 100
        fmax = self.fmax or rate / 2
        return MelSettings(rate, n_fft, self.win_length or n_fft, hop, self.n_mels, self.fmin, fmax, self.htk)

"""The `log_mel` stage."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from prep.core import columns
from prep.core.extractors import Extracted
from prep.media.audio.spectra import decibel_mel, vocoder_mel
from prep.stages.common.audio import MelFeatures


class LogMel(MelFeatures):
    """Add each row's mel spectrogram, in dB or as a vocoder takes it."""

    version: ClassVar[int] = 2

    column: str = Field("log_mel", description="Where the features go.")
    style: Literal["librosa", "hifigan"] = Field(
        "librosa", description="librosa: power in dB. hifigan: the natural log of magnitudes, as vocoders take it."
    )

    @model_validator(mode="after")
    def _has_one_floor(self) -> Self:
        if self.style == "hifigan" and self.top_db not in (None, LogMel.model_fields["top_db"].default):
            raise ValueError("top_db does not apply to style hifigan, whose floor is fixed. Remove it")
        return self

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        samples, mel = values[columns.AUDIO], self.mel_settings(values[columns.SAMPLE_RATE])
        if self.style == "hifigan":
            return Extracted(vocoder_mel(samples, mel))
        return Extracted(decibel_mel(samples, mel, self.top_db))

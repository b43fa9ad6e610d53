"""The `mfcc` stage."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from prep.core import columns
from prep.core.extractors import Extracted
from prep.media.audio.spectra import decibel_mel, mfcc
from prep.stages.common.audio import MelFeatures


class Mfcc(MelFeatures):
    """Add each row's mel-frequency cepstral coefficients."""

    version: ClassVar[int] = 2

    column: str = Field("mfcc", description="Where the features go.")
    n_mels: int = Field(40, ge=1, le=1024, description="The number of mel bands.")
    n_mfcc: int = Field(13, ge=1, description="The number of coefficients.")

    @model_validator(mode="after")
    def _fits_the_bands(self) -> Self:
        if self.n_mfcc > self.n_mels:
            raise ValueError(f"n_mfcc is {self.n_mfcc}, and cannot be more than n_mels, which is {self.n_mels}")
        return self

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        mel = self.mel_settings(values[columns.SAMPLE_RATE])
        return Extracted(mfcc(decibel_mel(values[columns.AUDIO], mel, self.top_db), self.n_mfcc))

"""The `log_mel` stage."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from prep.core.extractors import Extracted
from prep.stages._audio import MelFeatures


class LogMel(MelFeatures):
    """Add each row's mel spectrogram, in dB."""

    version: ClassVar[int] = 1

    column: str = Field("log_mel", description="Where the features go.")

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        return Extracted(self.log_mel(values))

"""The `score_quality` stage."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from prep.checks.audio import MOS, MOS_BACKGROUND, MOS_SIGNAL, SNR
from prep.core import columns
from prep.core.digests import content_digest
from prep.core.extractors import Extracted, RowExtractor, Variation


class ScoreQuality(RowExtractor):
    """Predict each row's mean opinion score by DNSMOS, and estimate its signal-to-noise ratio."""

    version: ClassVar[int] = 1
    measurements: ClassVar[Mapping[str, pa.DataType]] = dict.fromkeys(
        (MOS, SNR, MOS_SIGNAL, MOS_BACKGROUND), pa.float64()
    )
    varies_with: ClassVar[Sequence[Variation]] = ("device",)

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE)

    def check(self, rows: pa.Table) -> None:
        self.cached_settings()

    def cached_settings(self) -> dict[str, Any]:
        from prep.models.dnsmos import model_file

        return {"weights": content_digest([model_file()])}

    def setup(self) -> None:
        from prep.models.dnsmos import Dnsmos

        self._model = Dnsmos()

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        import soxr

        from prep.media.audio.snr import estimate_snr
        from prep.models.dnsmos import RATE, Ratings

        samples, rate = values[columns.AUDIO], values[columns.SAMPLE_RATE]
        is_silent = not len(samples) or samples.min() == samples.max()
        if rate != RATE:
            samples = np.clip(soxr.resample(samples, rate, RATE), -1, 1)
        # The network rates silence above much noisy speech, and a limit on `mos` must not keep it.
        ratings = Ratings(1.0, 1.0, 1.0) if is_silent or not len(samples) else self._model(samples)
        scores = {
            MOS: ratings.overall,
            SNR: estimate_snr(samples[:0] if is_silent else samples),
            MOS_SIGNAL: ratings.signal,
            MOS_BACKGROUND: ratings.background,
        }
        return Extracted(None, {name: round(score, 3) for name, score in scores.items()})

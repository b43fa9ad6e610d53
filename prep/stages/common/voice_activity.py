"""Cached speech probabilities, for the stages that cut by voice activity."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.extractors import Extracted, Extractor, RowExtractor
from prep.core.user_code import weights_digests
from prep.models.silero import RATE, ActivityStream, Silero
from prep.stages.common.recordings import RecordingExtractor

# A byte for each frame of 32 ms, so an hour takes 225 kB.
PROBABILITIES = "audio.speech_probabilities"  # in 256ths, rounded down
LEVELS = "audio.frame_levels"  # in half dB above -120 dBFS
MODEL = "An ONNX file of Silero VAD. By default the one that comes with prep."
THRESHOLD = "Speech starts where its probability reaches this."


def as_probabilities(stored: Any) -> np.ndarray:
    return np.asarray(stored, np.float32) / 256


def check_model(path: Path | None) -> None:
    if path and not path.is_file():
        raise PrepError(f"The voice activity model {path} is not a file.")


class _Detector(Extractor):
    version: ClassVar[int] = 2

    model: Path | None = None
    _silero: Silero

    def cached_settings(self) -> dict[str, Any]:
        return super().cached_settings() | {"model": self.model and weights_digests([self.model])}

    def setup(self) -> None:
        self._silero = Silero(self.model)


@dataclass(frozen=True)
class _Consumer:
    stream: ActivityStream

    def add(self, samples: np.ndarray) -> None:
        self.stream.add(samples)

    def finish(self) -> Extracted:
        found = self.stream.finish()
        frames = {PROBABILITIES: found.probabilities * 256, LEVELS: 20 * np.log10(found.powers + 1e-12) + 240}
        stored = {name: values.clip(0, 255).astype(np.uint8) for name, values in frames.items()}
        return Extracted(None, {**stored, columns.RECORDING_SECONDS: found.samples / RATE})


class VoiceActivity(_Detector, RecordingExtractor):
    """Detect speech in each row's span of its file."""

    measurements: ClassVar[Mapping[str, pa.DataType]] = {
        PROBABILITIES: pa.list_(pa.uint8()),
        LEVELS: pa.list_(pa.uint8()),
        columns.RECORDING_SECONDS: pa.float64(),
    }

    def consumer(self) -> _Consumer:
        return _Consumer(ActivityStream(self._silero))


class LoadedVoiceActivity(_Detector, RowExtractor):
    """Detect speech in each row's loaded audio."""

    measurements: ClassVar[Mapping[str, pa.DataType]] = {PROBABILITIES: pa.list_(pa.uint8())}

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE)

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        import soxr

        samples, rate = values[columns.AUDIO], values[columns.SAMPLE_RATE]
        consumer = _Consumer(ActivityStream(self._silero))
        consumer.add(samples if rate == RATE else soxr.resample(samples, rate, RATE))
        return Extracted(None, {PROBABILITIES: consumer.finish().measurements[PROBABILITIES]})

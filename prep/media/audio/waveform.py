"""Blocks of a source's samples to one mono waveform: downmix, resample, and keep within full scale."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Generic, Literal, TypeVar

import numpy as np
import soxr

from prep.core.errors import Unreadable
from prep.core.spans import MAX_ROW_SECONDS
from prep.media.audio.clipping import Clipping, share_at_full_scale
from prep.media.audio.stream import AudioStream
from prep.media.payloads import full_scale, to_float32, to_int16

# Channels cancel when their sum has under this share of the energy that unrelated channels would give.
_CANCELLING = 0.25
# Lossy codecs overshoot seldom, though to 1.55 on a clipped Common Voice recording.
# Past either bound the recording itself is too loud.
_OVERSHOOT_PEAK = 1.75
_OVERSHOOT_SHARE = 0.01
# Downmixing and resampling copy their input several times, and this many frames stay in the processor's cache.
_CONVERTED_AT_ONCE = 1 << 16

Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Target:
    rate: int
    dtype: Literal["int16", "float32"] = "int16"


@dataclass(frozen=True)
class Waveform:
    samples: np.ndarray
    source: AudioStream
    gain: float
    """Below 1 where a recording louder than full scale was scaled down."""
    clipped: float
    """The share of samples at which the recording was cut off."""
    frames: int
    """How many of the source's samples it was made from, in each channel."""
    cancelled: bool = False
    """The channels would have cancelled, so one was taken."""


class MonoConverter(ABC, Generic[Result]):
    """Takes one row's blocks in order, and hands them to `_keep` as mono at one rate."""

    longest_seconds = MAX_ROW_SECONDS

    def __init__(self, source: AudioStream, rate: int, channel: int | None) -> None:
        if channel is not None and channel >= source.channels:
            raise Unreadable("no_channel", f"it has {source.channels} channel(s), numbered from 0, so no {channel}")
        self._source = source
        self._rate = rate
        self._channel = 0 if source.channels == 1 else channel
        self._resampler = None if source.rate == rate else soxr.ResampleStream(source.rate, rate, 1)
        self._frames = self._resampled = 0
        self._source_peak = 0.0
        self._channel_energy = np.zeros(source.channels)
        self._sum_energy = 0.0
        self._clipping: Clipping | None = None

    def add(self, block: np.ndarray) -> None:
        self._frames += len(block)
        if self._channel is not None:
            block = block[:, self._channel, None]
        if self._clipping is not None:
            self._clipping.add(block)
        is_converted = self._resampler is not None or self._channel is None
        step = _CONVERTED_AT_ONCE if is_converted else max(len(block), 1)
        for start in range(0, len(block), step):
            piece = block[start : start + step]
            mono = self._downmix(piece) if self._channel is None else piece[:, 0]
            if self._source.coding == "float":
                self._source_peak = max(self._source_peak, peak_of(mono))
            if self._resampler is not None:
                mono = self._resampler.resample_chunk(np.ascontiguousarray(to_float32(mono)))
                self._resampled += len(mono)
            self._keep(mono)

    @abstractmethod
    def _keep(self, piece: np.ndarray) -> None: ...

    @abstractmethod
    def finish(self) -> Result:
        """Return the row's result. It must call `_flush` first."""

    def _downmix(self, block: np.ndarray) -> np.ndarray:
        channels = block.T.astype(np.float32, order="C")
        with np.errstate(invalid="ignore", over="ignore"):
            total = reduce(np.add, channels)
            self._channel_energy += np.vecdot(channels, channels)
            self._sum_energy += float(np.dot(total, total))
        total /= len(channels) * full_scale(block)
        return total

    def channel_to_take_instead(self) -> int | None:
        """The first channel that carries a signal, if the channels cancelled."""
        if self._channel is not None or not self._sum_energy < _CANCELLING * self._channel_energy.sum() < math.inf:
            return None
        return int(np.argmax(self._channel_energy >= 0.1 * self._channel_energy.max()))

    def _flush(self) -> None:
        if self._frames == 0:
            raise Unreadable("no_samples", "it holds no samples")
        if self._resampler is not None:
            self._keep(rest := self._resampler.resample_chunk(np.empty(0, np.float32), last=True))
            # librosa rounds the length up, where soxr rounds to the nearest.
            missing = -(-self._frames * self._rate // self._source.rate) - self._resampled - len(rest)
            self._keep(np.zeros(max(0, missing), np.float32))


class WaveformBuilder(MonoConverter[Waveform]):
    """Collects one row's waveform. It holds only samples at the target rate, so long rows stay small."""

    def __init__(self, target: Target, source: AudioStream, channel: int | None) -> None:
        super().__init__(source, target.rate, channel)
        self._target = target
        self._pieces: list[np.ndarray] = []
        self._clipping = None if source.coding == "lossy" else Clipping()

    def _keep(self, piece: np.ndarray) -> None:
        # Integer sources need no gain, so their final form is known at once.
        is_final = self._source.coding == "integer" and self._target.dtype == "int16"
        self._pieces.append(to_int16(piece) if is_final else to_float32(piece))

    def finish(self) -> Waveform:
        self._flush()
        samples = self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)
        self._pieces = []
        gain, clipped = 1.0, self._clipping.share() if self._clipping else 0.0
        if samples.dtype == np.float32:
            peak = peak_of(samples)
            if self._clipping is None:
                clipped = share_at_full_scale(samples, peak)
            if peak > 1:
                gain = 1 / peak if self._is_too_loud(samples, peak) else 1.0
                samples = np.clip(samples * np.float32(gain), -1, 1)
            if self._target.dtype == "int16":
                samples = to_int16(samples)
        return Waveform(np.ascontiguousarray(samples), self._source, gain, clipped, self._frames)

    def _is_too_loud(self, samples: np.ndarray, peak: float) -> bool:
        if self._source.coding == "lossy":
            return peak > _OVERSHOOT_PEAK or float(np.mean(np.abs(samples) > 1)) > _OVERSHOOT_SHARE
        return self._source_peak > 1


def peak_of(samples: np.ndarray) -> float:
    peak = float(np.maximum(samples.max(initial=0), -samples.min(initial=0)))
    if not math.isfinite(peak):
        raise Unreadable("not_finite", "it has NaN or infinite samples")
    return peak

"""Speed perturbation: which factor a row gets, and all that changes with it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import soxr

from prep.core import columns
from prep.media.payloads import fitted, to_float32

SPEED = "row.speed"
"""The key under which a row tells a collator its speed factor."""
_TIMED = ("words", columns.SEGMENTS)


def _splitmix64(values: np.ndarray) -> np.ndarray:
    """SplitMix64's step. NumPy's generators cannot give one number for each of many seeds."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


@dataclass(frozen=True)
class Speeds:
    """The factor of each draw of a row. Called, it gives the lengths that a sampler's `vary` asks for."""

    factors: Sequence[float]
    seed: int
    keys: np.ndarray
    """A hash of each row's id."""
    seconds: np.ndarray
    slowest: np.ndarray
    fastest: np.ndarray
    """A row that draws a factor outside these two keeps its own speed."""
    crop: float = np.inf
    """The seconds past which the collator crops a row."""

    def draw(self, epoch: int, rows: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        state = self.keys[rows]
        for part in (self.seed, epoch, repeats):
            state = _splitmix64(state ^ np.asarray(part, np.uint64))
        return self._allowed(np.take(self.factors, (state % np.uint64(len(self.factors))).astype(int)), rows)

    def __call__(self, epoch: int, rows: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        return np.minimum(self.seconds[rows] / self.draw(epoch, rows, repeats), self.crop)

    def longest(self) -> np.ndarray:
        slowest = np.min([self._allowed(factor, slice(None)) for factor in set(self.factors)], axis=0)
        return np.minimum(self.seconds / slowest, self.crop)

    def within(self, seconds: float | None) -> Self:
        """A copy that slows no row past that length."""
        if seconds is None or self.crop <= seconds:
            return self
        # Just above the ratio, so that no rounding takes a row past the limit.
        return replace(self, slowest=np.maximum(self.slowest, np.minimum(self.seconds / seconds * (1 + 1e-12), 1)))

    def _allowed(self, factors: Any, rows: Any) -> np.ndarray:
        return np.where((self.slowest[rows] <= factors) & (factors <= self.fastest[rows]), factors, 1.0)


def at_speed(row: dict[str, Any], speed: float, rate: int, frame_labels: Collection[str]) -> dict[str, Any]:
    """The columns that differ when the row is played so many times as fast."""
    changed: dict[str, Any] = {}
    for name, value in row.items():
        if value is None:
            continue
        if name == columns.AUDIO:
            samples = to_float32(np.asarray(value)).astype(np.float32, copy=False)
            # Rounded down, so that it fits the shape of its duration.
            changed[name] = fitted(soxr.resample(samples, rate * speed, rate), max(int(len(samples) / speed), 1))
        elif name == columns.VIDEO or name in frame_labels:
            changed[name] = _nearest_frames(np.asarray(value), speed)
        elif name == columns.DURATION:
            changed[name] = value / speed
        elif name in _TIMED and isinstance(value, list | np.ndarray):
            changed[name] = [_retimed(part, speed) for part in value]
    return changed


def _nearest_frames(frames: np.ndarray, speed: float) -> np.ndarray:
    """Each new frame is the old one that was showing at its middle."""
    count = int((len(frames) - 1) / speed) + 1 if len(frames) else 0
    return frames.take(((np.arange(count) + 0.5) * speed).astype(int), axis=0, mode="clip")


def _retimed(part: Any, speed: float) -> Any:
    if not isinstance(part, dict):
        return part
    return part | {key: part[key] / speed for key in ("start", "end", "duration") if part.get(key) is not None}

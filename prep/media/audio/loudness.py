"""Integrated loudness of one channel by ITU-R BS.1770-4, by pyloudnorm."""

import math

import numpy as np
import pyloudnorm

LOWEST_RATE = 8000
_BLOCK_SECONDS = 0.4


def integrated_loudness(samples: np.ndarray, rate: int) -> float | None:
    """In LUFS, or None if nothing is louder than -70. A clip shorter than a block is measured as one block."""
    if len(samples) > _BLOCK_SECONDS * rate:
        # Blocks start every 100 ms. pyloudnorm counts a last one that is not whole, which the standard leaves out.
        samples = samples[: len(samples) * 10 // rate * rate // 10]
    # Of pyloudnorm's filters, DeMan's have the standard's coefficients.
    meter = pyloudnorm.Meter(rate, filter_class="DeMan", block_size=min(_BLOCK_SECONDS, len(samples) / rate))
    # With one more sample, rounding cannot make the clip shorter than its block.
    loudness = float(meter.integrated_loudness(np.pad(samples, (0, 1))))
    return loudness if math.isfinite(loudness) else None

"""Integrated loudness of one channel by ITU-R BS.1770-4: K-weighting, 400 ms blocks and two gates."""

import math
from functools import cache

import numpy as np

from prep.media.audio.frames import frame_blocks

LOWEST_RATE = 8000
_OFFSET = -0.691
_ABSOLUTE_GATE = 10 ** ((-70 - _OFFSET) / 10)
_RELATIVE_GATE = 0.1
# The filter's ringing falls by 200 dB in this time, so filtering by FFT with this overlap is exact.
_RINGING_SECONDS = 0.125


@cache
def _k_weighting(rate: int, size: int) -> np.ndarray:
    """The response at the bins of an FFT. The constants give the standard's two biquads at 48 kHz."""
    delay = np.exp(-2j * np.pi * np.fft.rfftfreq(size))
    high, band, low = (1 - delay) ** 2, 1 - delay**2, (1 + delay) ** 2

    k, q = math.tan(math.pi * 1681.974450955533 / rate), 0.7071752369554196
    lift = 10 ** (3.999843853973347 / 20)
    shelf = (lift * high + lift**0.4996667741545416 * k / q * band + k * k * low) / (high + k / q * band + k * k * low)

    k, q = math.tan(math.pi * 38.13547087602444 / rate), 0.5003270373238773
    high_pass = high * (1 + k / q + k * k) / (high + k / q * band + k * k * low)
    return (shelf * high_pass).astype(np.complex64)


def _weighted_power(samples: np.ndarray, rate: int) -> np.ndarray:
    overlap = math.ceil(_RINGING_SECONDS * rate)
    size = 1 << (8 * overlap).bit_length()
    response, hop = _k_weighting(rate, size), size - overlap
    power, done = np.empty(len(samples), np.float32), 0
    for block in frame_blocks(samples, size, hop, (overlap, -len(samples) % hop)):
        weighted = np.fft.irfft(np.fft.rfft(block) * response)[:, overlap:].ravel()[: len(samples) - done]
        np.square(weighted, out=power[done : done + len(weighted)])
        done += len(weighted)
    return power


def integrated_loudness(samples: np.ndarray, rate: int) -> float | None:
    """In LUFS, or None if nothing is louder than -70. A clip shorter than a block is measured as one block."""
    power = _weighted_power(samples, rate)
    edges = np.arange(len(samples) * 10 // rate + 1) * rate // 10
    if len(edges) < 5:
        blocks = np.array([power.mean(dtype=np.float64)])
    else:
        tenths = np.add.reduceat(power[: edges[-1]], edges[:-1]).astype(np.float64)
        blocks = np.convolve(tenths, np.ones(4), "valid") / (edges[4:] - edges[:-4])
    blocks = blocks[blocks > _ABSOLUTE_GATE]
    if not len(blocks):
        return None
    return _OFFSET + 10 * math.log10(blocks[blocks > _RELATIVE_GATE * blocks.mean()].mean())

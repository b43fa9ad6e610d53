"""Overlapping frames of a waveform, a bounded number at a time."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Work on this many values stays in the processor's cache.
_BLOCK_VALUES = 1 << 17


def frame_blocks(samples: np.ndarray, length: int, hop: int, padding: tuple[int, int]) -> Iterator[np.ndarray]:
    """Views shaped (frames, length), after `padding` zeros are put before and after the samples."""
    frames = sliding_window_view(np.pad(samples, padding), length)[::hop]
    step = max(1, _BLOCK_VALUES // length)
    for start in range(0, len(frames), step):
        yield frames[start : start + step]


def centred_blocks(samples: np.ndarray, length: int, hop: int) -> Iterator[np.ndarray]:
    """Frame t is centred on sample t * hop, as librosa has it."""
    return frame_blocks(samples, length, hop, (length // 2, length // 2))

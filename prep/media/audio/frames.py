"""Overlapping frames of a waveform, a bounded number at a time."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Work on this many values stays in the processor's cache.
_BLOCK_VALUES = 1 << 15


def centred_blocks(samples: np.ndarray, length: int, hop: int) -> Iterator[np.ndarray]:
    """Views shaped (frames, length). Frame t is centred on sample t * hop, as librosa has it."""
    frames = sliding_window_view(np.pad(samples, length // 2), length)[::hop]
    step = max(1, _BLOCK_VALUES // length)
    for start in range(0, len(frames), step):
        yield frames[start : start + step]

"""Whether CTC can align labels to audio. Where it cannot, the loss is infinite."""

import numpy as np
import pyarrow as pa

from prep.text.batches import list_lengths

_BATCH_ROWS = 8192


def frames_within(seconds: np.ndarray, frame_rate: float, window: float) -> np.ndarray:
    """Count the frames of an unpadded front end. At 50 Hz and 0.025 s this is wav2vec2's (samples - 400) // 320 + 1."""
    rounding = 1e-7  # of a frame; far less than one sample
    return np.maximum(np.floor((seconds - window) * frame_rate + rounding) + 1, 0)


def frames_needed(labels: pa.ChunkedArray) -> np.ndarray:
    """Count the frames that each row needs: one for each label, and one for the blank between equal neighbours."""
    needed = [np.zeros(0, np.int64)]
    for chunk in labels.chunks:
        for start in range(0, len(chunk), _BATCH_ROWS):
            batch = chunk.slice(start, _BATCH_ROWS)
            lengths = list_lengths(batch)
            ends = np.cumsum(lengths)
            ids = np.asarray(batch.flatten())
            repeats = np.flatnonzero(ids[1:] == ids[:-1])
            rows = np.searchsorted(ends, repeats, side="right")
            within_a_row = repeats + 1 < ends[rows]
            needed.append(lengths + np.bincount(rows[within_a_row], minlength=len(batch)))
    return np.concatenate(needed)

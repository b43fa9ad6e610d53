"""How long a video stands still."""

import numpy as np

_SAMPLED_PIXELS = 1024
# A codec may shift a frozen pixel by one level. A face that keeps still moves some by more within a few frames.
_NOISE = 1
# A key frame draws a frozen video anew. That shifts it by more, once, with nothing in the frames around.
_REDRAWN, _AROUND = 12, 5


def longest_stillness(video: np.ndarray) -> int:
    """The most frames in a row between which nothing moves."""
    pixels = video.reshape(len(video), -1)
    # An odd step, so that it does not fall on the same columns of every line.
    pixels = np.ascontiguousarray(pixels[:, :: pixels.shape[1] // (2 * _SAMPLED_PIXELS) * 2 + 1])
    change = (np.maximum(pixels[1:], pixels[:-1]) - np.minimum(pixels[1:], pixels[:-1])).max(axis=1)
    moves = np.flatnonzero(change > _NOISE)
    if len(moves) == len(change):
        return 1
    is_apart = np.diff(moves, prepend=-np.inf, append=np.inf) > _AROUND
    is_redrawn = is_apart[:-1] & is_apart[1:] & (change[moves] <= _REDRAWN) & (change[moves - 1] == 0)
    return int(np.diff(moves[~is_redrawn], prepend=-1, append=len(change)).max())

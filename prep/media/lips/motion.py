"""How the lips move from frame to frame."""

import numpy as np

VERSION = 1
"""Part of the cache key of every step that stores lip motion."""
VIEW = 32
"""The side of a view of the mouth, in pixels."""
LIP_FEATURES = 2


def lip_motion(views: np.ndarray) -> np.ndarray:
    """For grey views of one mouth, how it changed since the frame before, as float32 (frames, `LIP_FEATURES`)."""
    middle = views[:, VIEW // 4 : -VIEW // 4, VIEW // 4 : -VIEW // 4].astype(np.float32)
    change = np.diff(middle, axis=0, prepend=middle[:1])
    return np.stack([-change.mean(axis=(1, 2)), np.abs(change).mean(axis=(1, 2))], axis=1)

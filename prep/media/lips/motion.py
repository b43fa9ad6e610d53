"""How the lips move from frame to frame: optical flow, fitted as a few movements of the jaw and lips."""

from functools import cache

import numpy as np

VERSION = 2
"""Part of the cache key of every step that stores lip motion."""
VIEW = 32
"""The side in pixels of a view: a mouth crop, with the lips in the middle and about half as wide as it."""
LIP_FEATURES = 5
"""The jaw, the upper lip and the lower lip going down, the lips widening, and the gap between them darkening."""

# The head's own movement sideways and down, and a change of light, are fitted too, and thrown away.
_RIGID = 3
# Grey levels count for this many pixels, so that all the unknowns are of a size.
_LIGHT = 4.0
_DAMPING = 0.02
_FRAMES_AT_ONCE = 32


@cache
def _shapes() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each movement's weight at each inner pixel, what it changes there (across, down or light), and the window."""
    y, x = (axis.ravel()[VIEW:-VIEW] for axis in (np.indices((VIEW, VIEW)) + 0.5) * 2 / VIEW - 1)

    def blob(width: float, middle: float, height: float) -> np.ndarray:
        return np.exp(-0.5 * ((x / width) ** 2 + ((y - middle) / height) ** 2))

    window = np.exp(-((x / 0.7) ** 4)) * (np.abs(x) < 1 - 2 / VIEW)
    jaw = blob(0.55, 0, np.inf) / (1 + np.exp((0.05 - y) / 0.05))
    everywhere, lips = np.ones_like(x), (blob(0.55, -0.12, 0.12), blob(0.4, 0.17, 0.12), x * blob(0.5, 0, 0.25))
    shapes = np.stack([everywhere, everywhere, everywhere, jaw, *lips, blob(0.25, 0.03, 0.12)]) * window
    return shapes.astype(np.float32), np.array([0, 1, 2, 1, 1, 1, 0, 2]), window.astype(np.float32)


def lip_motion(views: np.ndarray) -> np.ndarray:
    """For grey views of one mouth, its movement since the frame before, in pixels: float32 (frames, `LIP_FEATURES`)."""
    motion = np.zeros((len(views), LIP_FEATURES), np.float32)
    for start in range(1, len(views), _FRAMES_AT_ONCE):
        motion[start : start + _FRAMES_AT_ONCE] = _flow(views[start - 1 : start + _FRAMES_AT_ONCE])
    return motion


def _flow(views: np.ndarray) -> np.ndarray:
    """Lucas and Kanade's least squares, for each pair of neighbouring views."""
    shapes, kinds, window = _shapes()
    pixels = views.reshape(len(views), -1).astype(np.float32)
    mean = (pixels[1:] + pixels[:-1]) / 4
    slopes = mean[:, VIEW + 1 : 1 - VIEW] - mean[:, VIEW - 1 : -1 - VIEW], mean[:, 2 * VIEW :] - mean[:, : -2 * VIEW]
    terms = np.empty((len(mean), len(shapes) + 1, len(window)), np.float32)
    for at, kind in enumerate(kinds):
        np.multiply((*slopes, _LIGHT)[kind], shapes[at], out=terms[:, at])
    np.multiply((pixels[:-1] - pixels[1:])[:, VIEW:-VIEW], window, out=terms[:, -1])
    products = terms[:, :-1] @ terms.transpose(0, 2, 1)
    normal = products[..., :-1] + np.eye(len(shapes), dtype=np.float32) * (1 + _DAMPING * products[..., :-1])
    return np.linalg.solve(normal, products[..., -1:])[:, _RIGID:, 0]

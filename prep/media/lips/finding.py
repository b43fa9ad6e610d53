"""Finding a mouth by its motion alone, in frames that may show a whole scene, a face or only the mouth.

It needs no detector. Once the head's own movement is taken out, the lips are the patch that changes most of the time.
"""

from functools import cache

import numpy as np

from prep.media.lips.motion import VIEW

_MAP = 48  # pixels each way, of the frames that are searched
_MAP_FPS = 12.5
# The sides of the views that are tried, as shares of the frame's height.
_SIDES = (0.14, 0.19, 0.26, 0.36, 0.5, 0.7, 1.0)
# The moving patch's spread across and down, as shares of a view's side, and how much wider its calm surround is.
_ACROSS, _DOWN, _SURROUND = 0.16, 0.09, 2.0
_STEADY = 1.2  # pixels of the map. A head that strays less is not followed.
_OUTLINE = 0.5
_LARGER = 0.7  # the power of its side by which a patch counts for more, since an eye is smaller than a mouth
_BELOW_LIPS = 0.05  # sides. The jaw moves too, so the middle of the patch lies that much lower.


def _weights(available: int, starts: np.ndarray, length: float, count: int) -> np.ndarray:
    """(starts, count, available): bilinear resampling along one axis, for a window that moves from frame to frame."""
    step = length / count
    centres = (starts[:, None] + (np.arange(count) + 0.5) * step).clip(0.5, available - 0.5).astype(np.float32)
    weights = np.abs(np.arange(0.5, available, dtype=np.float32) - centres[..., None])
    np.maximum(max(step, 1.0) - weights, 0, out=weights)
    return weights / (weights @ np.ones(available, np.float32))[..., None]


def _windows(frames: np.ndarray, corners: np.ndarray, size: np.ndarray, pixels: int) -> np.ndarray:
    """Windows of one size, with a top and left for each frame or one for all, as float32 squares."""
    limits = np.array(frames.shape[1:])
    low = (corners.min(axis=0) - 2).clip(0, limits - 1).astype(int)
    high = (corners.max(axis=0) + size + 3).clip(low + 1, limits).astype(int)
    down, across = (
        _weights(high[axis] - low[axis], corners[:, axis] - low[axis], size[axis], pixels) for axis in (0, 1)
    )
    part = frames[:, low[0] : high[0], low[1] : high[1]].astype(np.float32)
    if len(corners) == 1:
        return down @ (part.reshape(-1, part.shape[2]) @ across[0].T).reshape(len(part), -1, pixels)
    return down @ part @ np.ascontiguousarray(across.transpose(0, 2, 1))


def _head_motion(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far what moves went down and across between frames, and the change that this does not explain."""
    pixels = frames.reshape(len(frames), -1)
    mean, change = (pixels[1:] + pixels[:-1]) / 4, (pixels[:-1] - pixels[1:])[:, _MAP:-_MAP]
    slopes = np.empty((len(mean), 2, change.shape[1]), np.float32)
    np.subtract(mean[:, 2 * _MAP :], mean[:, : -2 * _MAP], out=slopes[:, 0])
    np.subtract(mean[:, _MAP + 1 : 1 - _MAP], mean[:, _MAP - 1 : -1 - _MAP], out=slopes[:, 1])
    slopes[:, 1, ::_MAP] = slopes[:, 1, _MAP - 1 :: _MAP] = 0
    # A background that stands still has no say.
    activity = np.abs(change).mean(axis=0)
    weights = np.minimum(activity, 2 * activity.mean()) ** 2
    weighted = slopes * (weights / (weights.mean() + 1e-9))
    moves = np.linalg.solve(
        weighted @ slopes.transpose(0, 2, 1) + np.eye(2, dtype=np.float32), weighted @ change[..., None]
    )
    return moves[..., 0], change - (moves.transpose(0, 2, 1) @ slopes)[:, 0]


@cache
def _blurs(aspect: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each side: matrices that blur a map down and across to a patch and its surround, and each place's weight."""
    gaps = np.subtract.outer(np.arange(_MAP), np.arange(_MAP)) / _MAP
    spreads = np.multiply.outer(_SIDES, (1, _SURROUND))[..., None, None]
    down, across = (np.exp(-0.5 * (gaps / (spreads * each)) ** 2) for each in (_DOWN, _ACROSS / aspect))
    down, across = ((each / each.sum(axis=-1, keepdims=True)).astype(np.float32) for each in (down, across))
    inside = np.minimum(np.minimum(np.arange(_MAP), np.arange(_MAP)[::-1]) / (0.12 * _MAP), 1)
    preference = np.multiply.outer(np.power(_SIDES, _LARGER), np.outer(inside, inside))
    return np.ascontiguousarray(down[..., 1:-1]), np.ascontiguousarray(across.swapaxes(-1, -2)), preference


def whole_views(frames: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Views of frames that are mouth crops, which show `scale` times as much as a view."""
    limits = np.array(frames.shape[1:])
    size = np.full(2, limits.max() / scale)
    return _windows(frames, (limits - size)[None] / 2, size, VIEW)


def _activity(small: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """A map of the change that the head's movement does not explain, and the head's path if it strays."""
    moves, change = _head_motion(small)
    path, speed = _summed(moves), np.abs(moves).sum(axis=1).mean()
    is_followed = np.abs(path).max() > _STEADY
    if is_followed:
        # The first fit falls short of a quick move.
        size = np.array([_MAP, _MAP])
        path += _summed(_head_motion(_windows(small, path, size, _MAP))[0])
        small = _windows(small, path, size, _MAP)
        change = _head_motion(small)[1]
    # The root, so that a blink, which is strong and rare, counts for little.
    activity = np.sqrt(np.abs(change)).mean(axis=0).reshape(-1, _MAP) ** 2
    if not is_followed:
        return activity, None
    # What is left of the head's movement shows at its outline. Lips have level edges, so those count less.
    down, across = np.gradient(small.mean(axis=0))
    return activity / (1 + _OUTLINE * speed * np.hypot(0.3 * down, across)[1:-1]), path


def _summed(moves: np.ndarray) -> np.ndarray:
    path = np.concatenate([np.zeros((1, 2)), moves.cumsum(axis=0)])
    return path - path.mean(axis=0)


def find_views(frames: np.ndarray, fps: float, aspect: float) -> np.ndarray:
    """Views of the likeliest mouth in a few seconds of grey frames. `aspect` is the scene's width over its height."""
    limits, every = np.array(frames.shape[1:]), max(1, min(round(fps / _MAP_FPS), len(frames) - 1))
    activity, path = _activity(_windows(frames[::every], np.zeros((1, 2)), limits, _MAP))
    down, across, preference = _blurs(round(aspect, 1))
    blurred = down @ activity @ across
    contrast = (blurred[:, 0] - blurred[:, 1]) * preference
    side, *place = np.unravel_index(contrast.argmax(), contrast.shape)
    size = _SIDES[side] * limits / (1, aspect)
    centres = np.add(place, 0.5)[None] - (_BELOW_LIPS * _SIDES[side] * _MAP, 0)
    if path is not None:
        known = np.arange(len(path)) * every
        centres = centres + np.stack([np.interp(np.arange(len(frames)), known, each) for each in path.T], axis=1)
    return _windows(frames, centres * limits / _MAP - size / 2, size, VIEW)

"""Anti-aliased bilinear resampling, with the weights that torchvision and Pillow use."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

Size = tuple[int, int]
"""Height and width."""

# Each output pixel depends on few inputs, so a large image is multiplied in bands of about this many rows.
_BAND = 128


class Box(NamedTuple):
    """A region in pixels. It may lie between pixels, and reach outside the image."""

    left: float
    top: float
    width: float
    height: float


_Bands = list[tuple[slice, slice, np.ndarray, np.ndarray]]


@lru_cache(maxsize=64)
def _bands(available: int, start: float, length: float, count: int) -> _Bands:
    """For runs of output pixels along one axis: their place, the inputs that they read, and the weights both ways."""
    step = length / count
    reach = max(step, 1.0)
    # Outside the image, its edge is repeated.
    centres = (start + (np.arange(count) + 0.5) * step).clip(0.5, available - 0.5)
    run = max(4, math.ceil(_BAND / reach))
    bands = []
    for first in range(0, count, run):
        near = centres[first : first + run]
        low, high = max(0, math.floor(near[0] - reach)), min(available, math.ceil(near[-1] + reach))
        # A moving box needs new weights for each frame, so they are made in place.
        weights = np.arange(0.5, high - low, dtype=np.float32) - (near - low).astype(np.float32)[:, None]
        np.subtract(reach, np.abs(weights, out=weights), out=weights)
        np.maximum(weights, 0, out=weights)
        weights /= (weights @ np.ones(high - low, np.float32))[:, None]
        bands.append((slice(first, first + run), slice(low, high), weights, weights.T.copy()))
    return bands


def resample(pixels: np.ndarray, size: Size, box: Box | None = None) -> np.ndarray:
    """Scale `box`, or else all of a uint8 image of (height, width) or (height, width, channels)."""
    if pixels.ndim == 2:
        return resample_planes(pixels, size, box)
    return resample_planes(pixels.transpose(2, 0, 1), size, box).transpose(1, 2, 0)


def resample_planes(planes: np.ndarray, size: Size, box: Box | None, limited: bool = False) -> np.ndarray:
    """The same for (..., height, width). `limited` says that a box's values run from 16 to 235, as in most video."""
    height, width = planes.shape[-2:]
    if box is None and size == (height, width):
        return planes
    left, top, box_width, box_height = box or (0, 0, width, height)
    down, across = _bands(height, top, box_height, size[0]), _bands(width, left, box_width, size[1])
    if len(down) == len(across) == 1:
        scaled = down[0][2] @ planes[..., down[0][1], across[0][1]].astype(np.float32, "C") @ across[0][3]
    else:
        used = slice(across[0][1].start, across[-1][1].stop)
        short = np.empty((*planes.shape[:-2], size[0], width), np.float32)
        for outputs, inputs, weights, _ in down:
            short[..., outputs, used] = weights @ planes[..., inputs, used].astype(np.float32, "C")
        scaled = np.concatenate([short[..., inputs] @ weights for _, inputs, _, weights in across], axis=-1)
    if limited:
        scaled *= 255 / 219
        scaled -= 16 * 255 / 219
        scaled.clip(0, 255, out=scaled)
    scaled += 0.5
    return scaled.astype(np.uint8)


def to_grey(rgb: np.ndarray) -> np.ndarray:
    """BT.601 luma, as in torchvision's `Grayscale`."""
    return (rgb @ np.array([0.299, 0.587, 0.114], np.float32) + 0.5).astype(np.uint8)

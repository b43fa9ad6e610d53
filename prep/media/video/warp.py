"""A tilted region of a frame, turned level."""

import cmath
import math

import numpy as np
from PIL import Image

from prep.media.video.frame import Frame
from prep.media.video.resample import Box, Size

# Scales and boxes are rounded to these steps, so that neighbouring frames share their resampling weights.
_SCALES_PER_OCTAVE = 8
_GRID = 4
_NEARLY_LEVEL = 0.06


def roughly(angle: float) -> float:
    """No tilt in place of a slight one, where that will do, since a region that is not turned takes half the time."""
    return 0.0 if abs(angle) < _NEARLY_LEVEL else angle


class Warped(Frame):
    """The region around `centre` (x + yj) whose longer side is `side`, and which leans `angle` radians clockwise.

    Lengths are in square pixels as high as the frame's own. It is rendered whole, in any shape, and never stretched.
    """

    def __init__(self, frame: Frame, centre: complex, side: float, angle: float) -> None:
        self.number = frame.number
        self._frame = frame
        self._centre = centre
        self._across = cmath.rect(side, angle)

    @property
    def stored_size(self) -> Size:
        return self._frame.size

    def to_frame(self, points: np.ndarray, size: Size) -> np.ndarray:
        """Where (..., 2) points of a rendering of `size` lie in the frame."""
        places = (points @ (1, 1j) - complex(size[1], size[0]) / 2) * self._across / max(size) + self._centre
        return np.stack([places.real, places.imag], axis=-1)

    def render_stored(self, size: Size, rgb: bool, box: Box | None) -> np.ndarray:
        height, width = size
        step = self._across / max(size)
        if not step.imag and step.real > 0:
            corner, aspect = self._centre - step * complex(width, height) / 2, self._frame.aspect
            region = Box(corner.real / aspect, corner.imag, step.real * width / aspect, step.real * height)
            return self._frame.render(size, rgb, region)
        # Pillow turns without anti-aliasing, so the region is shrunk first. If that stops half an octave short,
        # the two passes together blur as much as a single one.
        octaves = round((math.log2(abs(step)) - 0.5) * _SCALES_PER_OCTAVE) / _SCALES_PER_OCTAVE
        shrink = 2 ** max(0.0, octaves)
        step, centre = step / shrink, self._centre / shrink
        left, columns = _cover(centre.real, abs(step.real) * width + abs(step.imag) * height)
        top, rows = _cover(centre.imag, abs(step.imag) * width + abs(step.real) * height)
        across = shrink / self._frame.aspect
        region = Box(left * across, top * shrink, columns * across, rows * shrink)
        image = Image.fromarray(self._frame.render((rows, columns), rgb, region))
        corner = centre - complex(left, top) - step * complex(width, height) / 2
        matrix = (step.real, -step.imag, corner.real, step.imag, step.real, corner.imag)
        return np.asarray(image.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))


def _cover(middle: float, length: float) -> tuple[int, int]:
    """The start and length of a run of whole pixels that holds this stretch and its neighbours."""
    start = math.floor((middle - length / 2 - 1) / _GRID) * _GRID
    return start, math.ceil((middle + length / 2 + 1 - start) / _GRID) * _GRID

"""Whether video shows whole faces, and not just mouths, from a few of its frames."""

import cmath
from collections.abc import Iterable

import numpy as np

from prep.media.face.detection import Detector
from prep.media.face.search import FaceFinder
from prep.media.video.frame import Frame
from prep.media.video.resample import Box, Size, resample

# The forehead lies this many crop sides above the mouth. A mouth crop ends at 0.5, and the eyes are at 0.66.
_FOREHEAD = 0.8
_CONFIDENT = 0.8
# One face among many frames may be a mistake of the detector's.
_ENOUGH_FACES = 2


class StoredFrame(Frame):
    """A frame of (channels, height, width) that was stretched from `source`, and is seen in its proportions."""

    number = 0

    def __init__(self, pixels: np.ndarray, source: Size) -> None:
        self._pixels = np.broadcast_to(pixels, (3, *pixels.shape[1:])).transpose(1, 2, 0)
        self.stored_aspect = source[1] / source[0] * pixels.shape[1] / pixels.shape[2]

    @property
    def stored_size(self) -> Size:
        return self._pixels.shape[0], self._pixels.shape[1]

    def render_stored(self, size: Size, rgb: bool, box: Box | None) -> np.ndarray:
        return resample(self._pixels if rgb else self._pixels[..., 1], size, box)


def _has_whole_face(frame: Frame, detector: Detector, thorough: bool) -> bool:
    """The detector can place a face from its lower half, so the forehead must be in the frame too."""
    for confidence, pose in FaceFinder(detector).search(frame, thorough=thorough):
        x, y, side, angle = pose.tolist()
        forehead = complex(x, y) - 1j * cmath.rect(side * _FOREHEAD, angle)
        is_inside = 0 <= forehead.real <= frame.size[1] * frame.aspect and 0 <= forehead.imag <= frame.size[0]
        if is_inside and confidence >= _CONFIDENT:
            return True
    return False


def shows_whole_faces(frames: Iterable[Frame], detector: Detector, thorough: bool = True) -> bool | None:
    """None if there are no frames. A `thorough` look finds small faces and turned ones too."""
    faces = count = 0
    for frame in frames:
        count += 1
        faces += _has_whole_face(frame, detector, thorough)
        if faces == _ENOUGH_FACES:
            return True
    return 2 * faces >= count if count else None

"""Sinks that keep one region of each frame."""

from abc import abstractmethod

import numpy as np

from prep.core.errors import Unreadable
from prep.media.face.landmarks import Landmarks
from prep.media.face.mouth import longest_gap
from prep.media.video.frame import Frame, turned
from prep.media.video.pixels import Pixels, Rendered
from prep.media.video.resample import Box, Size

# Tools differ by a frame or two on how many a video has.
_COUNT_TOLERANCE = 2


class Crop(Pixels):
    def __init__(self, size: Size, rgb: bool) -> None:
        super().__init__(size, rgb)
        self._shape = size[1] / size[0]

    @abstractmethod
    def region(self, frame: Frame, position: int) -> Box: ...

    def box(self, frame: Frame, position: int) -> Box:
        box = self.region(frame, position)
        height, width = frame.size
        x, y = box.left + box.width / 2, box.top + box.height / 2
        if not (0 <= x <= width and 0 <= y <= height):
            detail = f"the mouth is at x={x:.0f}, y={y:.0f}, and frame {frame.number + 1} is {width} x {height}"
            raise Unreadable("mouth_outside_frame", detail)
        return box

    def around(self, square: np.ndarray, scale: float, frame: Frame) -> Box:
        """A box of the output's shape, so that the face is not stretched."""
        x, y, side = square.tolist()
        height = side * scale / max(1.0, self._shape)
        width = height * self._shape / frame.aspect
        return Box(x - width / 2, y - height / 2, width, height)


class FixedCrop(Crop):
    def __init__(self, size: Size, rgb: bool, box: Box) -> None:
        super().__init__(size, rgb)
        self._box = box

    def region(self, frame: Frame, position: int) -> Box:
        return self._box


class TrackedCrop(Crop):
    """Follows the detections of a `Track`."""

    def __init__(self, size: Size, rgb: bool, squares: np.ndarray, turns: int, scale: float) -> None:
        super().__init__(size, rgb)
        self._squares = squares
        self._turns = turns
        self._scale = scale

    def add(self, frame: Frame, position: int, repeats: int) -> None:
        super().add(turned(frame, self._turns), position, repeats)

    def region(self, frame: Frame, position: int) -> Box:
        return self.around(self._squares[position], self._scale, frame)


class LandmarkCrop(Crop):
    """Follows the user's boxes or landmarks. `per_row` says that they count from the row's first frame."""

    def __init__(self, size: Size, rgb: bool, landmarks: Landmarks, scale: float, per_row: bool) -> None:
        super().__init__(size, rgb)
        self._landmarks = landmarks
        self._scale = scale
        self._per_row = per_row
        self._first = self._base = 0

    def region(self, frame: Frame, position: int) -> Box:
        if position == 0:
            self._first = frame.number
            self._base = frame.number if self._per_row else 0
        regions = self._landmarks.regions
        mark = regions[min(frame.number - self._base, len(regions) - 1)]
        return self.around(mark, self._scale, frame) if len(mark) == 3 else Box(*mark.tolist())

    def finish(self, last_number: int, is_whole: bool) -> Rendered:
        given, needed = len(self._landmarks.regions), last_number + 1 - self._base
        if given > 1 and (is_whole or self._per_row) and abs(needed - given) > _COUNT_TOLERANCE:
            raise Unreadable("bad_marks", f"it has {needed} frames, and boxes or landmarks for {given}")
        if given > 1 and needed - given > _COUNT_TOLERANCE:
            detail = f"the segment ends at frame {needed}, and there are boxes or landmarks for {given}"
            raise Unreadable("bad_marks", f"{detail}; if they cover only the segment, set `per: row`")
        is_given = self._landmarks.is_given[self._first - self._base : needed]
        gap = longest_gap(np.flatnonzero(is_given), len(is_given))
        return super().finish(last_number, is_whole)._replace(longest_gap=gap)

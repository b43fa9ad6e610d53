"""Sinks that keep one region of each frame."""

from collections.abc import Callable

import numpy as np

from prep.core.errors import Unreadable
from prep.media.face.landmarks import Landmarks
from prep.media.face.mouth import longest_gap
from prep.media.video.frame import Frame
from prep.media.video.pixels import Pixels, Rendered
from prep.media.video.resample import Box, Size
from prep.media.video.warp import Warped

# Tools differ by a frame or two on how many a video has.
_COUNT_TOLERANCE = 2


def _check_inside(frame: Frame, x: float, y: float) -> None:
    height, width = frame.size
    if not (0 <= x <= width and 0 <= y <= height):
        detail = f"the mouth is at x={x:.0f}, y={y:.0f}, and frame {frame.number + 1} is {width} x {height}"
        raise Unreadable("mouth_outside_frame", detail)


def _checked(box: Box, frame: Frame) -> Box:
    _check_inside(frame, box.left + box.width / 2, box.top + box.height / 2)
    return box


def _aligned(frame: Frame, pose: np.ndarray, scale: float) -> Frame:
    x, y, side, angle = pose.tolist()
    return Warped(frame, complex(x, y), side * scale, angle)


class FixedCrop(Pixels):
    def __init__(self, size: Size, rgb: bool, box: Box) -> None:
        super().__init__(size, rgb)
        self._box = box

    def box(self, frame: Frame, position: int) -> Box:
        return _checked(self._box, frame)


class TrackedCrop(Pixels):
    """Follows a pose for each output frame."""

    def __init__(self, size: Size, rgb: bool, poses: np.ndarray, scale: float) -> None:
        super().__init__(size, rgb)
        self._poses = poses
        self._scale = scale

    def add(self, frame: Frame, position: int, repeats: int) -> None:
        super().add(_aligned(frame, self._poses[position], self._scale), position, repeats)


class LandmarkCrop(Pixels):
    """Follows the user's landmarks, which `load` gives for the pixels' aspect.

    `per_row` says that they count from the row's first frame.
    """

    def __init__(self, size: Size, rgb: bool, load: Callable[[float], Landmarks], scale: float, per_row: bool) -> None:
        super().__init__(size, rgb)
        self._load = load
        self._scale = scale
        self._per_row = per_row

    def add(self, frame: Frame, position: int, repeats: int) -> None:
        if position == 0:
            self._landmarks = self._load(frame.aspect)
            self._first = frame.number
            self._base = frame.number if self._per_row else 0
        regions = self._landmarks.regions
        self._region = regions[min(frame.number - self._base, len(regions) - 1)]
        super().add(self._view(frame), position, repeats)

    def _view(self, frame: Frame) -> Frame:
        _check_inside(frame, self._region[0] / frame.aspect, self._region[1])
        return _aligned(frame, self._region, self._scale)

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


class BoxCrop(LandmarkCrop):
    """Follows the user's boxes, as they are given."""

    def _view(self, frame: Frame) -> Frame:
        return frame

    def box(self, frame: Frame, position: int) -> Box:
        return _checked(Box(*self._region.tolist()), frame)

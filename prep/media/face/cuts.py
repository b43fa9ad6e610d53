"""Noticing cuts: a change between two frames that is far greater than those around it."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from prep.media.face.search import face_middle
from prep.media.video.frame import Frame

_THUMBNAIL = 64
# A cut changes the mean pixel by at least this many levels of 255, and by this many times what its neighbours do.
_LEAST_CHANGE = 6
_STANDS_OUT = 3
# Neighbours are these frames before and after. Looking far back allows for video that repeats each frame several times.
_BEFORE = 6
_AFTER = 2
# Half the width and height of a face, in crop sides.
_FACE_REACH = 0.9
# A face that comes into view changes at least this many pixels by this much. A head with its hair reaches this far.
_NEW_PIXELS, _NEW_LEVELS = 6, 20
_HEAD_REACH = 1.4


class ComparedFrame(NamedTuple):
    """A frame, the output positions that it fills, and how it and its neighbours differ from the frame before each."""

    frame: Frame
    places: range
    thumbnail: np.ndarray
    change: np.ndarray
    neighbours: list[np.ndarray]

    def is_cut(self, pose: np.ndarray | None = None) -> bool:
        """Whether the whole frame, or else the face at `pose`, starts anew here."""
        region = () if pose is None else self._region(pose, _FACE_REACH)
        change = self.change[region]
        total = change.sum()
        return bool(total > _LEAST_CHANGE * change.size) and all(
            total > _STANDS_OUT * other[region].sum() for other in self.neighbours
        )

    def has_changed_since(self, thumbnail: np.ndarray, poses: Sequence[np.ndarray]) -> bool:
        """Whether it differs enough from an earlier thumbnail, away from the faces at `poses`, to show another face."""
        is_new = np.abs(self.thumbnail - thumbnail) > _NEW_LEVELS
        for pose in poses:
            is_new[self._region(pose, _HEAD_REACH)] = False
        return bool(is_new.sum() >= _NEW_PIXELS)

    def _region(self, pose: np.ndarray, sides: float) -> tuple[slice, slice]:
        (height, width), middle, reach = self.frame.size, face_middle(pose), pose[2] * sides
        return _around(middle.imag, reach, height), _around(middle.real, reach, width * self.frame.aspect)

    def forget_change(self) -> None:
        """Keep this cut from hiding one that follows soon."""
        self.change[:] = 0


def _around(middle: float, reach: float, length: float) -> slice:
    low, high = (int(max(0, edge) / length * _THUMBNAIL) for edge in (middle - reach, middle + reach))
    return slice(low, high + 1)


class CutDetector:
    """Passes frames on as `ComparedFrame`, a few frames late."""

    def __init__(self) -> None:
        self._thumbnail: np.ndarray | None = None
        self._before: deque[np.ndarray] = deque(maxlen=_BEFORE)
        self._waiting: deque[ComparedFrame] = deque()

    def add(self, frame: Frame, places: range) -> Iterator[ComparedFrame]:
        thumbnail = frame.render((_THUMBNAIL, _THUMBNAIL), False).astype(np.int16)
        change = np.abs(thumbnail - (thumbnail if self._thumbnail is None else self._thumbnail))
        self._thumbnail = thumbnail
        self._waiting.append(ComparedFrame(frame, places, thumbnail, change, []))
        return self.drain(_AFTER)

    def drain(self, keep: int = 0) -> Iterator[ComparedFrame]:
        while len(self._waiting) > keep:
            shown = self._waiting.popleft()
            yield shown._replace(neighbours=[*self._before, *(later.change for later in self._waiting)])
            self._before.append(shown.change)

"""Noticing cuts: a change between two frames that is far greater than those around it."""

from collections import deque
from collections.abc import Iterator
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


class Shown(NamedTuple):
    """A frame, the output positions that it fills, and how it and its neighbours differ from the frame before each."""

    frame: Frame
    places: range
    change: np.ndarray
    neighbours: list[np.ndarray]

    def is_cut(self, pose: np.ndarray | None = None) -> bool:
        """Whether the whole frame, or else the face at `pose`, starts anew here."""
        region: tuple[slice, ...] = ()
        if pose is not None:
            (height, width), middle, reach = self.frame.size, face_middle(pose), pose[2] * _FACE_REACH
            region = _around(middle.imag, reach, height), _around(middle.real, reach, width * self.frame.aspect)
        change = self.change[region]
        total = change.sum()
        return bool(total > _LEAST_CHANGE * change.size) and all(
            total > _STANDS_OUT * other[region].sum() for other in self.neighbours
        )

    def forget_change(self) -> None:
        """Keep this cut from hiding one that follows soon."""
        self.change[:] = 0


def _around(middle: float, reach: float, length: float) -> slice:
    low, high = (int(max(0, edge) / length * _THUMBNAIL) for edge in (middle - reach, middle + reach))
    return slice(low, high + 1)


class Changes:
    """Passes frames on as `Shown`, a few frames late."""

    def __init__(self) -> None:
        self._thumbnail: np.ndarray | None = None
        self._before: deque[np.ndarray] = deque(maxlen=_BEFORE)
        self._waiting: deque[tuple[Frame, range, np.ndarray]] = deque()

    def add(self, frame: Frame, places: range) -> Iterator[Shown]:
        thumbnail = frame.render((_THUMBNAIL, _THUMBNAIL), False).astype(np.int16)
        change = np.abs(thumbnail - (thumbnail if self._thumbnail is None else self._thumbnail))
        self._thumbnail = thumbnail
        self._waiting.append((frame, places, change))
        return self.drain(_AFTER)

    def drain(self, keep: int = 0) -> Iterator[Shown]:
        while len(self._waiting) > keep:
            frame, places, change = self._waiting.popleft()
            yield Shown(frame, places, change, [*self._before, *(later for _, _, later in self._waiting)])
            self._before.append(change)

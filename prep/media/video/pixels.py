"""Gathering one row's frames into an array."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prep.core.errors import Unreadable
from prep.media.video.frame import Frame
from prep.media.video.resample import Box, Size

# About 75 minutes of 96 x 96 grey at 25 frames a second.
LARGEST_ROW_BYTES = 1 << 30
# Room for most utterances. Growing copies the frames so far.
_FIRST_BYTES = 2 << 20


class Rendered(NamedTuple):
    pixels: np.ndarray
    """uint8 of (frames, channels, height, width)."""
    longest_gap: range = range(0)
    """The longest run of source frames that the user's boxes or landmarks leave out."""


class Pixels:
    """A sink whose result is `Rendered`."""

    def __init__(self, size: Size | None, rgb: bool) -> None:
        self._size = size
        self._keeps_size = size is None
        self._rgb = rgb
        self._pixels = np.empty(0, np.uint8)
        self._count = 0

    def box(self, frame: Frame, position: int) -> Box | None:
        """The region to keep; None for all of the frame."""
        return None

    def add(self, frame: Frame, position: int, repeats: int) -> None:
        size = self._size = self._size or frame.display_size
        if self._keeps_size and frame.display_size != size:
            raise Unreadable("mixed_sizes", f"frame {frame.number + 1} differs in size from the first; set `size`")
        pixels = frame.render(size, self._rgb, self.box(frame, position))
        self._places(position, repeats, size)[:] = pixels

    def _places(self, position: int, count: int, size: Size) -> np.ndarray:
        """Room for these output frames, with the axes that `Frame.render` gives."""
        self._count = position + count
        if self._count > len(self._pixels):
            self._grow((3 if self._rgb else 1, *size))
        places = self._pixels[position : self._count]
        return places.transpose(0, 2, 3, 1) if self._rgb else places[:, 0]

    def _grow(self, shape: tuple[int, int, int]) -> None:
        most = LARGEST_ROW_BYTES // math.prod(shape)
        if self._count > most:
            raise Unreadable("too_large", "its frames take over 1 GiB; cut it into segments or choose a smaller `size`")
        if len(self._pixels):
            self._pixels.resize((min(most, self._count * 5 // 4), *shape), refcheck=False)
        else:
            self._pixels = np.empty((max(self._count, _FIRST_BYTES // math.prod(shape)), *shape), np.uint8)

    def finish(self, last_number: int, is_whole: bool) -> Rendered:
        self._pixels.resize((self._count, *self._pixels.shape[1:]), refcheck=False)
        return Rendered(self._pixels)


class WholeFrames(Pixels):
    """Crops nothing, and so can take many frames at once."""

    def add_all(self, frames: Sequence[Frame], repeats: Sequence[int]) -> None:
        if self._keeps_size or self._size is None:
            for frame, count in zip(frames, repeats, strict=True):
                self.add(frame, self._count, count)
            return
        images = frames[0].render_all(frames, self._size, self._rgb)
        if max(repeats) == 1:
            self._places(self._count, len(images), self._size)[:] = images
            return
        for image, count in zip(images, repeats, strict=True):
            self._places(self._count, count, self._size)[:] = image

"""One frame, from any source, as a viewer would see it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from prep.media.video.resample import Box, Size


class Orientation(NamedTuple):
    """What turns stored pixels upright, in this order."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


UPRIGHT = Orientation()
# A damaged header can claim gigabytes. This is twice an 8K frame.
MOST_PIXELS = 1 << 26
# Scaling to an even width leaves pixels this close to square, which is not worth resampling for.
_NEARLY_SQUARE = 0.005

Deinterlace = Literal["auto", "tff", "bff", False]
"""Go by the file's flags, take all frames as top or as bottom field first, or leave them as they are."""

Stack = np.ndarray | list[np.ndarray]
"""Images of one shape, along the first axis."""


class Frame(ABC):
    number: int
    """Its place in the file or folder, from 0."""
    orientation: Orientation = UPRIGHT
    stored_aspect: float = 1.0
    """A stored pixel's width over its height."""

    @property
    @abstractmethod
    def stored_size(self) -> Size: ...

    @abstractmethod
    def render_stored(self, size: Size, rgb: bool, box: Box | None) -> np.ndarray:
        """As `render`, but in the stored orientation."""

    @property
    def size(self) -> Size:
        height, width = self.stored_size
        return (width, height) if self.orientation.transpose else (height, width)

    @property
    def aspect(self) -> float:
        """An upright pixel's width over its height."""
        return 1 / self.stored_aspect if self.orientation.transpose else self.stored_aspect

    @property
    def display_size(self) -> Size:
        """The upright size in square pixels. As in players, the stored lines are kept, and stretched."""
        height, width = self.stored_size
        if abs(self.stored_aspect - 1) > _NEARLY_SQUARE:
            width = max(1, round(width * self.stored_aspect))
        return (width, height) if self.orientation.transpose else (height, width)

    def render(self, size: Size, rgb: bool, box: Box | None = None) -> np.ndarray:
        """`box`, or else the whole upright frame, as uint8 of `size`, with a last axis of 3 if `rgb`."""
        if self.orientation is UPRIGHT:
            return self.render_stored(size, rgb, box)
        transpose, flip_rows, flip_columns = self.orientation
        if box is not None:
            height, width = self.size
            left = width - box.left - box.width if flip_columns else box.left
            top = height - box.top - box.height if flip_rows else box.top
            box = Box(top, left, box.height, box.width) if transpose else Box(left, top, box.width, box.height)
        pixels = self.render_stored((size[1], size[0]) if transpose else size, rgb, box)
        if transpose:
            pixels = pixels.swapaxes(0, 1)
        return pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]

    @classmethod
    def render_all(cls, frames: Sequence[Self], size: Size, rgb: bool) -> Stack:
        """What `render` gives for each of these frames, whole."""
        return [frame.render(size, rgb) for frame in frames]


class FrameSource(ABC):
    """Frames in the order shown. Times are seconds on the file's timeline."""

    is_folder: bool = False
    start: float = 0.0
    """When the stream starts."""
    first_shown: float | None = None
    """When its first frame appears, which is later if it was cut between key frames. Known once one was read."""
    audio_start: float = 0.0
    """When the file's own audio begins."""
    rate: float
    """Frames per second, on average."""
    stated_seconds: float = 0.0
    """The length that the file's header gives, or 0."""
    deinterlace: Deinterlace = "auto"
    """Set before the first frame is read. An interlaced frame is read as two, one for each field."""

    @abstractmethod
    def skip_to(self, seconds: float) -> None:
        """Say that no frame which ends before this time is wanted."""

    @abstractmethod
    def read(self) -> tuple[Frame, float] | None:
        """The next frame and when it gives way to another, or None at the end."""

    @abstractmethod
    def read_ready(self, seconds: float) -> tuple[list[Frame], list[float]]:
        """Some of the next frames, and their ends: those at hand that end before this time, if no damage is known."""

    def expect_whole(self, size: Size, rgb: bool) -> None:  # noqa: B027
        """Say that about every frame will be rendered, and always whole, at this size and colour."""

    def is_settled(self) -> bool:
        """Whether all that the last frame was decoded from has been checked for damage."""
        return True

    def damage_since(self, seconds: float) -> float | None:
        """The time of any damage that spoils a frame from `seconds` up to the last one read."""
        return None

"""Folders of JPEG and PNG frames."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Self

import numpy as np
import simplejpeg

from prep.core.errors import Unreadable
from prep.media.video.frame import MOST_PIXELS, UPRIGHT, Frame, FrameSource, Orientation, Stack
from prep.media.video.resample import Box, Size, resample, resample_planes, to_grey

_EXIF_ORIENTATION = 0x112
_ORIENTATIONS = {
    2: Orientation(flip_columns=True),
    3: Orientation(flip_rows=True, flip_columns=True),
    4: Orientation(flip_rows=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_columns=True),
    7: Orientation(transpose=True, flip_rows=True, flip_columns=True),
    8: Orientation(transpose=True, flip_rows=True),
}
# A JPEG is decoded smaller by each factor if it is to shrink at least this many times. The filter does the rest.
_REDUCTIONS = {8: 32, 4: 16, 2: 4}
# Switching between decoding and scaling costs about as much as scaling a small image, so those go in bursts.
_BURST_FRAMES = 128
_BURST_PIXELS = 1 << 19
_SMALL_PIXELS = 1 << 15


def _may_have_exif(jpeg: bytes) -> bool:
    # Most frames go straight from a plain JFIF header to their tables, which saves searching them.
    return not (jpeg[2:6] == b"\xff\xe0\0\x10" and jpeg[20:22] == b"\xff\xdb") and b"Exif\0" in jpeg


@lru_cache(maxsize=16)
def _reduction(stored: Size, wanted: Size) -> tuple[Size, Box | None]:
    """The size to decode a JPEG at, and the image's extent in it."""
    shrink = min(stored[0] / wanted[0], stored[1] / wanted[1])
    # Below 64 pixels, the decoder may reach a size by another factor.
    factor = next((each for each, least in _REDUCTIONS.items() if shrink >= least and min(stored) >= 64), 1)
    if factor == 1:
        return stored, None
    height, width = stored[0] / factor, stored[1] / factor
    return (math.ceil(height), math.ceil(width)), Box(0, 0, width, height)


class ImageFrame(Frame):
    """An encoded image. It is decoded only if it is rendered."""

    _size: Size = (0, 0)

    def __init__(self, data: bytes, number: int) -> None:
        self.number = number
        self._data = data
        self._is_jpeg = data.startswith(b"\xff\xd8")
        # Kept until the image is used, so that it costs only the rows that hold it.
        self._fault: object = None
        try:
            if self._is_jpeg and not _may_have_exif(data):
                self._size = simplejpeg.decode_jpeg_header(data)[:2]
            else:
                self._inspect()
            if self._size[0] * self._size[1] > MOST_PIXELS:
                self._fault = f"it claims to be {self._size[1]} x {self._size[0]} pixels"
        except (ValueError, OSError, SyntaxError, KeyError) as error:
            self._fault = error

    def _inspect(self) -> None:
        from PIL import Image

        try:
            image = Image.open(io.BytesIO(self._data), formats=("JPEG", "PNG", "BMP", "WEBP"))
        except Image.UnidentifiedImageError:
            raise ValueError("it is not an image" if self._data else "it has no bytes") from None
        except Image.DecompressionBombError as error:
            raise ValueError(error) from None
        self._image = image
        self._size = image.height, image.width
        if "exif" in image.info:
            self.orientation = _ORIENTATIONS.get(image.getexif().get(_EXIF_ORIENTATION, 1), UPRIGHT)

    def _damaged(self, cause: object) -> Unreadable:
        return Unreadable("corrupt_frame", f"frame {self.number + 1} cannot be decoded ({cause})")

    @property
    def stored_size(self) -> Size:
        if self._fault:
            raise self._damaged(self._fault)
        return self._size

    def render_stored(self, size: Size, rgb: bool, box: Box | None) -> np.ndarray:
        if self._fault:
            raise self._damaged(self._fault)
        try:
            if not self._is_jpeg:
                return resample(self._decode(rgb), size, box)
            least, reduced = (self._size, None) if box else _reduction(self._size, size)
            pixels = self._decode_jpeg(least, rgb)
            return resample(pixels if rgb else pixels[..., 0], size, box or reduced)
        except (ValueError, OSError, SyntaxError) as error:
            raise self._damaged(error) from None

    @classmethod
    def render_all(cls, frames: Sequence[Self], size: Size, rgb: bool) -> Stack:
        stored = frames[0]._size
        least, reduced = _reduction(stored, size)
        if max(math.prod(least), math.prod(size)) <= _SMALL_PIXELS and all(
            each._is_jpeg and not each._fault and each.orientation is UPRIGHT and each._size == stored
            for each in frames
        ):
            # A damaged image is named when they go one by one.
            with suppress(ValueError):
                stack = np.array([each._decode_jpeg(least, rgb) for each in frames])
                scaled = resample_planes(stack.transpose(0, 3, 1, 2), size, reduced)
                return scaled.transpose(0, 2, 3, 1) if rgb else scaled[:, 0]
        return super().render_all(frames, size, rgb)

    def _decode_jpeg(self, least: Size, rgb: bool) -> np.ndarray:
        # Unlike Pillow, this refuses a JPEG whose data is damaged or stops short.
        return simplejpeg.decode_jpeg(self._data, "RGB" if rgb else "GRAY", min_height=least[0], min_width=least[1])

    def _decode(self, rgb: bool) -> np.ndarray:
        if self._image.mode == "I;16":
            # Pillow would clip these values, where they need scaling.
            grey = np.rint(np.asarray(self._image) / 257).astype(np.uint8)
            return np.stack([grey] * 3, axis=-1) if rgb else grey
        if self._image.mode == "L" and not rgb:
            return np.asarray(self._image)
        pixels = np.asarray(self._image.convert("RGBA"))[..., :3]
        return pixels if rgb else to_grey(pixels)


class FolderFrames(FrameSource):
    is_folder = True

    def __init__(self, images: list[bytes], rate: float) -> None:
        if not images:
            raise Unreadable("no_frames", "the folder has no JPEG or PNG files")
        self.rate = rate
        self.stated_seconds = len(images) / rate
        self._images = images
        self._next = 0

    def skip_to(self, seconds: float) -> None:
        self._next = max(self._next, min(math.floor(seconds * self.rate), len(self._images)) - 1)

    def read(self) -> tuple[Frame, float] | None:
        if self._next == len(self._images):
            return None
        self._next += 1
        return ImageFrame(self._images[self._next - 1], self._next - 1), self._next / self.rate

    def read_ready(self, seconds: float) -> tuple[list[Frame], list[float]]:
        frames: list[Frame] = []
        ends, pixels = [], 0
        for number, data in enumerate(self._images[self._next : self._next + _BURST_FRAMES], self._next):
            if (end := (number + 1) / self.rate) >= seconds or pixels >= _BURST_PIXELS:
                break
            frames.append(frame := ImageFrame(data, number))
            ends.append(end)
            pixels += frame._size[0] * frame._size[1]
        self._next += len(frames)
        return frames, ends

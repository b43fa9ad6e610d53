"""A frame that FFmpeg decoded: its colours, its orientation and its scaling."""

import math
import threading

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import Interpolation, VideoReformatter

from prep.media.video.frame import UPRIGHT, Frame, Orientation
from prep.media.video.resample import Box, Size, resample, to_grey

_GREY_FLAGS = int(Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT)
_RGB_FLAGS = _GREY_FLAGS | int(Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP)
# FFmpeg's numbers for RGB, unspecified and the two names of BT.601. Other luma, such as BT.709's, is another grey.
_LUMA_IS_GREY = (0, 2, 5, 6)


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """From the display matrix, to the nearest quarter turn. Front cameras store a mirror image as well."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return UPRIGHT
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    found = Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)
    return UPRIGHT if found == UPRIGHT else found


def _rows(plane: VideoPlane, height: int, width: int) -> np.ndarray:
    return np.ndarray((height, width), np.uint8, plane, 0, (plane.line_size, 1))  # type: ignore[arg-type]


class _Scaler(threading.local):
    """Setting a scaler up costs as much as scaling five small frames, so one serves all files."""

    def __init__(self) -> None:
        self.reformat = VideoReformatter().reformat


_SCALER = _Scaler()


class DecodedFrame(Frame):
    def __init__(self, frame: av.VideoFrame, number: int, orientation: Orientation, aspect: float) -> None:
        self.number = number
        self.orientation = orientation
        self.stored_aspect = aspect
        self._frame = frame

    @property
    def stored_size(self) -> Size:
        return self._frame.height, self._frame.width

    def render_stored(self, size: Size, rgb: bool, box: Box | None) -> np.ndarray:
        if box is None:
            return self._convert(self._frame, size, rgb)
        region, box = self._around(box, size)
        return resample(self._convert(region, (region.height, region.width), rgb), size, box)

    def _convert(self, frame: av.VideoFrame, size: Size, rgb: bool) -> np.ndarray:
        height, width = size
        if not rgb and frame.colorspace in _LUMA_IS_GREY:
            grey = _SCALER.reformat(frame, width, height, "gray", interpolation=_GREY_FLAGS, threads=1)
            return _rows(VideoPlane(grey, 0), height, width)
        colour = _SCALER.reformat(frame, width, height, "rgb24", interpolation=_RGB_FLAGS, threads=1)
        pixels = _rows(colour.planes[0], height, width * 3).reshape(height, width, 3)
        return pixels if rgb else to_grey(pixels)

    def _around(self, box: Box, size: Size) -> tuple[av.VideoFrame, Box]:
        """The part of the frame that `box` needs, because converting all of a large frame costs more than decoding."""
        frame = self._frame
        if frame.format.name not in ("yuv420p", "yuvj420p") or frame.height % 2 or frame.width % 2:
            return frame, box
        top, bottom = _even_range(box.top, box.height, size[0], frame.height)
        left, right = _even_range(box.left, box.width, size[1], frame.width)
        region = av.VideoFrame(right - left, bottom - top, frame.format.name)
        region.colorspace, region.color_range = frame.colorspace, frame.color_range
        for source, target, shift in zip(frame.planes, region.planes, (0, 1, 1), strict=True):
            rows = _rows(source, source.height, source.width)[top >> shift : bottom >> shift]
            _rows(target, target.height, target.width)[:] = rows[:, left >> shift : right >> shift]
        return region, box._replace(left=box.left - left, top=box.top - top)


def _even_range(start: float, length: float, count: int, available: int) -> tuple[int, int]:
    margin = length / count + 4
    # The scaler is set up anew for each size, so sizes come in coarse steps.
    extent = min(available, math.ceil((length + 2 * margin + 2) / 32) * 32)
    low = min(max(0, math.floor((start - margin) / 2) * 2), available - extent)
    return low, low + extent

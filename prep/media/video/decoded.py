"""A frame that FFmpeg decoded: its colours, its orientation and its scaling."""

import math
import threading
from collections.abc import Sequence
from typing import Self

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from prep.media.video.frame import UPRIGHT, Frame, Orientation, Stack
from prep.media.video.hdr import HLG, PQ, UNSPECIFIED, tone_map
from prep.media.video.resample import Box, Size, resample, resample_planes, to_grey

_GREY_FLAGS = int(Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.BITEXACT)
_RGB_FLAGS = _GREY_FLAGS | int(Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP)
# FFmpeg's numbers for RGB, unspecified and the two names of BT.601. Other luma, such as BT.709's, is another grey.
_LUMA_IS_GREY = (0, 2, 5, 6)
_FULL_RANGE = 2
_PLAIN_YUV = ("yuv420p", "yuvj420p")
# Bytes for each value, in the layouts that a region can be cut from.
_CUTTABLE = {"yuv420p": 1, "yuvj420p": 1, "yuv420p10le": 2}
_HDR = (PQ, HLG)
# Tone-mapping is slow, so a large region is first reduced to no less than this many times the size that is wanted.
_HDR_OVERSAMPLING = 2


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """From the display matrix, to the nearest quarter turn. Front cameras store a mirror image as well."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return UPRIGHT
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    found = Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)
    return UPRIGHT if found == UPRIGHT else found


def plane_rows(plane: VideoPlane, height: int, width: int) -> np.ndarray:
    # Uncompressed video may be stored from the bottom up.
    step = plane.line_size
    return np.ndarray((height, width), np.uint8, plane, 0 if step > 0 else (1 - height) * step, (step, 1))  # type: ignore[arg-type]


class _Scalers(threading.local):
    """Setting a scaler up costs as much as scaling five small frames, so these serve all files.

    There is one for each result, since face tracking asks for grey and RGB in turn.
    """

    def __init__(self) -> None:
        self.grey, self.rgb, self.hdr = (VideoReformatter().reformat for _ in range(3))


_SCALERS = _Scalers()


def _tone_mapped(frame: av.VideoFrame, size: Size) -> av.VideoFrame:
    scaled = _SCALERS.hdr(
        frame,
        size[1],
        size[0],
        "yuv444p16le",
        # FFmpeg would take a matrix that is not stated for BT.601's.
        src_colorspace=Colorspace.BT2020 if frame.colorspace == UNSPECIFIED else None,
        dst_colorspace=Colorspace.BT2020,
        dst_color_range=ColorRange.MPEG,
        interpolation=_GREY_FLAGS,
        threads=1,
    )
    planes = np.stack([plane_rows(plane, size[0], 2 * size[1]) for plane in scaled.planes]).view("<u2")
    pixels = tone_map(planes, frame.color_trc, frame.color_primaries)
    return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "rgb24")


def _convert(frame: av.VideoFrame, size: Size, rgb: bool) -> av.VideoFrame:
    if frame.color_trc in _HDR:
        return _tone_mapped(frame, size)
    if not rgb and frame.colorspace in _LUMA_IS_GREY:
        return _SCALERS.grey(frame, size[1], size[0], "gray", interpolation=_GREY_FLAGS, threads=1)
    return _SCALERS.rgb(frame, size[1], size[0], "rgb24", interpolation=_RGB_FLAGS, threads=1)


def _pixels(converted: av.VideoFrame, size: Size, rgb: bool) -> np.ndarray:
    height, width = size
    if not rgb and converted.format.name == "gray":
        return plane_rows(VideoPlane(converted, 0), height, width)
    pixels = plane_rows(VideoPlane(converted, 0), height, width * 3).reshape(height, width, 3)
    return pixels if rgb else to_grey(pixels)


class DecodedFrame(Frame):
    time: float
    """When it appears."""
    is_interlaced = False

    def __init__(
        self, frame: av.VideoFrame, orientation: Orientation, aspect: float, only: tuple[Size, bool] | None
    ) -> None:
        """With `only`, the frame is kept at that size and colour, and can be rendered in no other way."""
        self.orientation = orientation
        self.stored_aspect = aspect
        self._size = frame.height, frame.width
        # A tone-mapped frame is a new one, without the times and flags that the stream reads.
        only = None if frame.color_trc in _HDR else only
        self._is_converted = only is not None
        if only:
            size, rgb = only
            frame = _convert(frame, (size[1], size[0]) if orientation.transpose else size, rgb)
        self.frame = frame

    @property
    def stored_size(self) -> Size:
        return self._size

    def picture(self) -> av.VideoFrame:
        """What is rendered."""
        return self.frame

    @classmethod
    def render_all(cls, frames: Sequence[Self], size: Size, rgb: bool) -> Stack:
        if all(each._is_converted and each.orientation is UPRIGHT for each in frames):
            planes = [VideoPlane(each.frame, 0) for each in frames]
            steps, layouts = {plane.line_size for plane in planes}, {each.frame.format.name for each in frames}
            if layouts == {"gray"} and len(steps) == 1 and min(steps) > 0:
                # One array for all costs far less than one for each.
                rows = np.frombuffer(b"".join(planes), np.uint8)
                return rows.reshape(len(frames), size[0], -1)[..., : size[1]]
        return super().render_all(frames, size, rgb)

    def render_stored(self, size: Size, rgb: bool, box: Box | None) -> np.ndarray:
        frame = self.picture()
        if box is None:
            return _pixels(frame if self._is_converted else _convert(frame, size, rgb), size, rgb)
        layout, is_hdr = frame.format.name, frame.color_trc in _HDR
        if not rgb and frame.colorspace in _LUMA_IS_GREY and layout in _PLAIN_YUV and not is_hdr:
            limited = layout == "yuv420p" and frame.color_range != _FULL_RANGE
            return resample_planes(plane_rows(VideoPlane(frame, 0), *self._size), size, box, limited)
        region, box = _around(frame, box, size)
        whole = region.height, region.width
        if is_hdr and (factor := min(box.height / size[0], box.width / size[1]) // _HDR_OVERSAMPLING) > 1:
            whole = math.ceil(region.height / factor), math.ceil(region.width / factor)
            down, across = whole[0] / region.height, whole[1] / region.width
            box = Box(box.left * across, box.top * down, box.width * across, box.height * down)
        return resample(_pixels(_convert(region, whole, rgb), whole, rgb), size, box)


def _around(frame: av.VideoFrame, box: Box, size: Size) -> tuple[av.VideoFrame, Box]:
    """The part of the frame that `box` needs, because converting all of a large frame costs more than decoding."""
    depth = _CUTTABLE.get(frame.format.name)
    if depth is None or frame.height % 2 or frame.width % 2:
        return frame, box
    top, bottom = _even_range(box.top, box.height, size[0], frame.height)
    left, right = _even_range(box.left, box.width, size[1], frame.width)
    region = av.VideoFrame(right - left, bottom - top, frame.format.name)
    region.colorspace, region.color_range = frame.colorspace, frame.color_range
    region.color_trc, region.color_primaries = frame.color_trc, frame.color_primaries
    for source, target, shift in zip(frame.planes, region.planes, (0, 1, 1), strict=True):
        rows = plane_rows(source, source.height, source.width * depth)[top >> shift : bottom >> shift]
        columns = slice((left >> shift) * depth, (right >> shift) * depth)
        plane_rows(target, target.height, target.width * depth)[:] = rows[:, columns]
    return region, box._replace(left=box.left - left, top=box.top - top)


def _even_range(start: float, length: float, count: int, available: int) -> tuple[int, int]:
    margin = length / count + 4
    # The scaler is set up anew for each size, so sizes come in coarse steps.
    extent = min(available, math.ceil((length + 2 * margin + 2) / 32) * 32)
    low = min(max(0, math.floor((start - margin) / 2) * 2), available - extent)
    return low, low + extent

"""Interlaced video as one whole frame for each field, by FFmpeg's bwdif.

A field's pixels depend only on its frame and the two beside it, so a segment gets the same as the whole file.
"""

from contextlib import suppress
from functools import cached_property
from typing import Literal

import av
import numpy as np

from prep.media.video.decoded import DecodedFrame, plane_rows

Parity = Literal["auto", "tff", "bff"]
Neighbours = tuple[av.VideoFrame, av.VideoFrame, av.VideoFrame]
"""A frame, between the one before and the one after. It stands in for one that is missing."""

# In levels of 255. Smaller changes are noise.
_NOISE = 8
_SAMPLED_COLUMNS = 180
# Two sums of combing clearly differ beyond the first ratio, and are about equal within the second.
_CLEARLY, _EVEN = 2, 1.5
# bwdif needs a few lines and columns of each plane.
_LEAST_SIDE = 16


def _luma(frame: av.VideoFrame) -> np.ndarray:
    if frame.format.name not in ("yuv420p", "yuv422p", "yuv411p"):
        frame = frame.reformat(format="gray", threads=1)
    rows = plane_rows(frame.planes[0], frame.height, frame.width)
    return rows[:, :: max(1, frame.width // _SAMPLED_COLUMNS)].astype(np.int16)


def field_order(frames: Neighbours) -> Literal["progressive", "tff", "bff"] | None:
    """Detect the middle frame's field order from its motion, or return None if that is unclear.

    Each field is woven with the other field of the frames around, and the combing is summed. In progressive video
    both are equally far away in time. In interlaced video one is three times as far as the other.
    """
    if frames[0] is frames[2]:
        return None
    before, own, after = map(_luma, frames)
    moves = (np.maximum(np.abs(own - before), np.abs(own - after)) > _NOISE)[1:-1]
    low, high = np.minimum(own[:-2], own[2:]) - _NOISE // 2, np.maximum(own[:-2], own[2:]) + _NOISE // 2

    def combing(other: np.ndarray) -> tuple[int, int]:
        """With its top field, and with its bottom field."""
        lines = (np.abs(other[1:-1] - other[1:-1].clip(low, high)) * moves).sum(axis=1)
        return int(lines[1::2].sum()), int(lines[::2].sum())

    inside = sum(combing(own))
    # For each side, the field that is the nearer if the top is first, and the other.
    sides = [combing(before)[::-1]] * (frames[0] is not frames[1]) + [combing(after)] * (frames[2] is not frames[1])
    near, far = (sum(each) for each in zip(*sides, strict=True))
    if max(near, far) > _CLEARLY * min(near, far) + len(own):
        return "tff" if near < far else "bff"
    is_even = all(max(side) <= _EVEN * min(side) + len(own) / 8 for side in sides)
    return "progressive" if is_even and _CLEARLY * inside * len(sides) <= near + far else None


def _layout(frame: av.VideoFrame) -> dict[str, str]:
    return {
        "video_size": f"{frame.width}x{frame.height}",
        "pix_fmt": frame.format.name,
        "colorspace": str(frame.colorspace),
        "range": str(frame.color_range),
    }


class Deinterlacer:
    """Splits one file's frames. `parity` is the field order where motion does not show it; `auto` goes by the flag."""

    def __init__(self, parity: Parity) -> None:
        self._parity = parity
        self._setup: tuple[dict[str, str], str] | None = None
        self._pushed: tuple[av.VideoFrame, ...] = ()

    def split(
        self, before: DecodedFrame | None, shown: DecodedFrame, after: DecodedFrame | None
    ) -> tuple[DecodedFrame, DecodedFrame]:
        """The two fields of `shown`, in the order shown. Nothing is computed until one is rendered."""
        if min(shown.stored_size) < _LEAST_SIDE:
            return shown, shown
        earlier, later = (
            each.frame if each and each.is_interlaced and _layout(each.frame) == _layout(shown.frame) else shown.frame
            for each in (before, after)
        )
        pair = _FieldPair(self, (earlier, shown.frame, later))
        return _Field(shown, pair, 0), _Field(shown, pair, 1)

    def fields(self, frames: Neighbours) -> list[av.VideoFrame]:
        # Progressive video is often flagged as interlaced, and a field order is often flagged wrongly.
        order = field_order(frames) or self._parity
        if order == "progressive":
            return [frames[1]] * 2
        if (layout := _layout(frames[1]), order) != self._setup:
            self._setup, self._pushed = (layout, order), ()
            self._graph = graph = av.filter.Graph()
            graph.threads = 1
            source = graph.add("buffer", time_base="1/1000", **layout)
            bwdif = graph.add("bwdif", mode="send_field", parity=order, deint="all")
            graph.link_nodes(source, bwdif, graph.add("buffersink")).configure()
        fields = []
        # The filter keeps the last two frames that it was given.
        for frame in frames[2:] if self._pushed == frames[:2] else frames:
            self._graph.vpush(frame)
            with suppress(av.BlockingIOError):
                while True:
                    fields.append(self._graph.vpull())
        self._pushed = frames[1:]
        return fields[-2:]


class _FieldPair:
    def __init__(self, deinterlacer: Deinterlacer, frames: Neighbours) -> None:
        self._deinterlacer = deinterlacer
        self._frames = frames

    @cached_property
    def fields(self) -> list[av.VideoFrame]:
        return self._deinterlacer.fields(self._frames)


class _Field(DecodedFrame):
    """One field, as a whole frame. It has its frame's number, as users' boxes and landmarks count frames."""

    def __init__(self, shown: DecodedFrame, pair: _FieldPair, place: int) -> None:
        super().__init__(shown.frame, shown.orientation, shown.stored_aspect, None)
        self.number, self.time = shown.number, shown.time
        self._pair = pair
        self._place = place

    def picture(self) -> av.VideoFrame:
        return self._pair.fields[self._place]

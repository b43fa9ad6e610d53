"""A quick look at a few frames of a video. What cannot be read is passed over, for a run to report."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from prep.core.errors import PrepError, Unreadable
from prep.io.files import MediaFile
from prep.io.locations import Location
from prep.media.video.clips import open_frames
from prep.media.video.decoded import DecodedFrame
from prep.media.video.frame import Frame
from prep.media.video.interlacing import field_order

# Frames that are read from the key frame on, to get past a fade-in without decoding for long.
_MOST_FRAMES = 12
_MOST_PIXELS = _MOST_FRAMES * 1920 * 1080
_LEAST_COMBED = 4


class Moment(NamedTuple):
    """A time in a video file, or in a folder of frames."""

    location: Location
    seconds: float


def _frames_up_to(moment: Moment, least: int) -> list[Frame]:
    frames: list[Frame] = []
    with suppress(OSError, PrepError, Unreadable), open_frames(MediaFile(moment.location), 25) as source:
        seconds, end = min(moment.seconds, 0.8 * source.stated_seconds or math.inf), 0.0
        source.skip_to(seconds)
        while len(frames) < (_MOST_FRAMES if end <= seconds else least) and (shown := source.read()):
            frames.append(shown[0])
            end = shown[1]
            if len(frames) * math.prod(shown[0].size) >= _MOST_PIXELS:
                break
        # A damaged image shows only when it is rendered.
        for frame in frames[-1:]:
            frame.render((2, 2), False)
        return frames
    return []


def frames_at(moments: Iterable[Moment]) -> Iterator[Frame]:
    """A frame from at or shortly before each moment."""
    for moment in moments:
        yield from _frames_up_to(moment, 1)[-1:]


def unflagged_field_order(moments: Iterable[Moment]) -> str | None:
    """`tff` or `bff`, if frames that nothing marks as interlaced are combed in that order."""
    orders = Counter[str | None]()
    for moment in moments:
        # An interlaced frame is read as two fields of one number.
        frames = _frames_up_to(moment, _MOST_FRAMES)
        if len({frame.number for frame in frames}) == len(frames) and len({frame.size for frame in frames}) == 1:
            pictures = [frame.picture() for frame in frames if isinstance(frame, DecodedFrame)]
            orders.update(map(field_order, zip(pictures, pictures[1:], pictures[2:], strict=False)))
    order, other = sorted(("tff", "bff"), key=orders.__getitem__, reverse=True)
    return order if orders[order] >= _LEAST_COMBED * (1 + orders[other]) else None

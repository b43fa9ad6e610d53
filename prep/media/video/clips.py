"""Cutting rows out of a video at one frame rate, by timestamp."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Protocol

from prep.core.errors import Unreadable
from prep.core.spans import MAX_ROW_SECONDS, Span, to_samples
from prep.io.files import MediaFile
from prep.media.integrity.headers import check_complete
from prep.media.video.frame import Frame, FrameSource
from prep.media.video.pixels import LARGEST_ROW_BYTES, WholeFrames
from prep.media.video.resample import Size

# Matroska rounds timestamps to milliseconds, which must not decide between two frames.
_SLACK = 0.001
# One frame that lasts longer than this, in seconds, is a break in the timestamps.
LONGEST_HOLD = 60


class Sink(Protocol):
    """Takes one row's frames, in order. Either method may raise `Unreadable`."""

    def add(self, frame: Frame, position: int, repeats: int) -> None:
        """`frame` is the row's output frame `position`, and fills `repeats` places from there."""

    def finish(self, last_number: int, is_whole: bool) -> Any:
        """`last_number` is that of the last source frame seen; `is_whole` says that the file ended there."""


@dataclass(frozen=True)
class Clip:
    values: Any
    """The sink's result."""
    frames: int
    source_size: Size
    source_rate: float
    is_folder: bool
    longest_hold: float
    """The most seconds that one source frame fills."""
    video_delay: float
    """Seconds of the row before the video starts."""
    audio_delay: float
    """Seconds of the row before the file's own audio starts."""


@contextmanager
def open_frames(file: MediaFile, folder_rate: float) -> Iterator[FrameSource]:
    if file.member is None and file.is_folder:
        from prep.media.video.frame_folders import FolderFrames

        yield FolderFrames(file.frames, folder_rate)
        return
    from prep.media.containers import open_container
    from prep.media.video.stream import VideoFrames

    with open_container(file, extent=check_complete(file).extent) as container:
        yield VideoFrames(container)


class _Row:
    """Each output frame is the source frame on display at the middle of its time."""

    def __init__(self, span: Span, fps: float, make_sink: Callable[[Frame], Sink]) -> None:
        self.span = span
        self.make_sink = make_sink
        self.fps = fps
        self.wanted = math.inf if span.duration is None else to_samples(span.duration, fps)
        self.filled = self.most_repeats = 0
        self.size = (0, 0)
        self.number = -1
        self.error: Unreadable | None = None

    def steady_until(self) -> float:
        """Frames that end before this time can neither fill the row nor break one of its limits."""
        frames = min(self.wanted, self.filled + LONGEST_HOLD * self.fps, MAX_ROW_SECONDS * self.fps)
        return self.span.offset + (frames - 1) / self.fps - _SLACK

    def offer(self, frames: Sequence[Frame], ends: Sequence[float]) -> None:
        """Take one frame, or several that end before `steady_until`."""
        offset, fps, wanted, filled = self.span.offset, self.fps, self.wanted, self.filled
        if filled == wanted:
            return
        self.number = frames[-1].number
        shown, repeats = [], []
        for frame, end in zip(frames, ends, strict=True):
            due = int(min(wanted, (end - offset + _SLACK) * fps + 0.5))
            if due > filled:
                shown.append(frame)
                repeats.append(due - filled)
                filled = due
        if not shown:
            return
        try:
            if filled - self.filled > LONGEST_HOLD * fps:
                raise Unreadable("corrupt", f"its video stands still for over {LONGEST_HOLD} s, up to {end:.2f} s")
            if filled > MAX_ROW_SECONDS * fps + 1:
                self.span.check_not_too_long(end)
            if not self.filled:
                self.size, self.sink = shown[0].size, self.make_sink(shown[0])
            self._add(shown, repeats)
        except Unreadable as error:
            self.error = error
        self.filled, self.most_repeats = filled, max(self.most_repeats, *repeats)

    def _add(self, frames: Sequence[Frame], repeats: Sequence[int]) -> None:
        if isinstance(self.sink, WholeFrames):
            self.sink.add_all(frames, repeats)
            return
        for frame, position, count in zip(frames, accumulate(repeats, initial=self.filled), repeats, strict=False):
            self.sink.add(frame, position, count)

    def finish(self, source: FrameSource, file_end: float) -> Clip | Unreadable:
        offset = self.span.offset
        try:
            if (damage := source.damage_since(offset)) is not None:
                raise Unreadable("corrupt_frame", f"the frame at {max(damage, 0):.2f} s is damaged")
            if self.error:
                raise self.error
            if file_end == 0:
                raise Unreadable("no_frames", "its video stream has no frames")
            self.span.check_within(file_end)
            if not self.filled:
                raise Unreadable("no_frames", f"it is shorter than one frame at {self.fps:g} a second")
            values = self.sink.finish(self.number, self.span.duration is None)
        except Unreadable as error:
            return error
        hold = self.most_repeats / self.fps
        delays = (max(0.0, start - offset) for start in (source.first_shown or source.start, source.audio_start))
        return Clip(values, self.filled, self.size, source.rate, source.is_folder, hold, *delays)


def cut_clips(
    source: FrameSource,
    spans: Mapping[int, Span],
    fps: float,
    make_sink: Callable[[int], Sink],
    frame_bytes: Callable[[Size], int],
) -> Iterator[tuple[int, Clip | Unreadable]]:
    """Yield each span's key and clip, in one pass that skips what lies between them.

    `frame_bytes` is what a sink keeps of a frame of that size.
    """

    def begin(key: int, first: Frame) -> Sink:
        """A row that the header shows to be too large is refused at its first frame."""
        span = spans[key]
        span.check_not_too_long(source.stated_seconds)
        size = int((min(span.end, source.stated_seconds) - span.offset) * fps) * frame_bytes(first.display_size)
        if size > LARGEST_ROW_BYTES:
            detail = f"its frames would take {size / 2**30:.1f} GiB, and a row may take {LARGEST_ROW_BYTES >> 30}"
            raise Unreadable("too_large", f"{detail}; cut it into segments or choose a smaller `size`")
        return make_sink(key)

    waiting = sorted(spans, key=lambda key: spans[key].offset, reverse=True)
    active: dict[int, _Row] = {}
    end = 0.0
    while waiting or active:
        if not active:
            source.skip_to(spans[waiting[-1]].offset)
        shown = source.read()
        if shown is None:
            break
        frame, end = shown
        while waiting and spans[waiting[-1]].offset < end:
            key = waiting.pop()
            active[key] = _Row(spans[key], fps, partial(begin, key))
        # Up to where a row starts or ends, frames go in bursts, which spares the interpreter most of its work.
        until = min((row.steady_until() for row in active.values()), default=end)
        frames, ends = source.read_ready(min(until, spans[waiting[-1]].offset) if waiting else until)
        frames, ends = [frame, *frames], [end, *ends]
        end = ends[-1]
        for key, row in list(active.items()):
            row.offer(frames, ends)
            if row.error or (row.filled == row.wanted and source.is_settled()):
                yield key, active.pop(key).finish(source, math.inf)
    active.update((key, _Row(spans[key], fps, partial(begin, key))) for key in waiting)
    for key, row in active.items():
        yield key, row.finish(source, end)

"""When each frame of a video is shown, in seconds on the file's timeline. Some old containers do not simply say."""

import math
from collections import deque
from collections.abc import Iterator

import av
from av.container import InputContainer
from av.video.frame import PictureType

from prep.media.timeline import start_of, time_zero

# A frame is shown at most this many places from where it is decoded.
MOST_REORDERING = 16
# FFmpeg's number for that field order. The interlaced ones are higher.
PROGRESSIVE = 1
# The standard asks for a timestamp every 0.7 s, which even at 60 frames a second is far fewer frames than this.
_MOST_UNSTAMPED = 256
_CHUNK_HEADER = 8
# A bare DV file states an average of 60,000 frames a second.
_FASTEST_RATE = 1000


class Clock:
    """Each frame has a timestamp of its own."""

    is_exact = True
    """Whether a packet's time is that of its frame. If not, packets are timed in the order of decoding."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.tick = float(stream.time_base or 0)
        self.zero = time_zero(container)
        self.start = max(0.0, start_of(stream) - self.zero)
        rate = stream.average_rate
        self.rate = float((rate if rate and rate <= _FASTEST_RATE else stream.guessed_rate) or 25)
        self.field_ticks = 0.0
        """A packet that is no longer than this holds one field, as H.264's may. Two of them make a frame."""
        context = stream.codec_context
        # In an MP4 that has a sample for each field, FFmpeg finds no order and counts fields for its rate.
        is_doubled = not context.field_order and "mov" in container.format.name and rate == 2 * (context.framerate or 0)
        if context.name == "h264" and context.framerate and (context.field_order > PROGRESSIVE or is_doubled):
            self.field_ticks = 0.6 / context.framerate / self.tick
            self.rate = min(self.rate, float(context.framerate))
        self._lacks_zero = stream.start_time is None and not container.streams.audio
        self._first_stamps: list[tuple[int | None, int]] = []

    @property
    def margin(self) -> float:
        """How long after a key frame's `packet_time` all frames are whole, if decoding starts there."""
        return 0 if self.is_exact else MOST_REORDERING / self.rate

    def frames_in(self, packet: av.Packet) -> float:
        return 0.5 if 0 < (packet.duration or 0) <= self.field_ticks else 1

    def seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None else ticks * self.tick - self.zero

    def packet_time(self, packet: av.Packet) -> float | None:
        if self.is_exact:
            return self.seconds(packet.pts)
        if packet.dts is None:
            return None
        return self.start + (packet.dts - self._first_stamps[0][1]) * self.tick

    def frame_time(self, frame: av.VideoFrame, number: int, depth: int) -> float | None:
        """`number` counts frames from the file's start, and `depth` is how many the decoder holds back."""
        return self.seconds(frame.pts)

    def observe(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """All the stream's packets must pass through here."""
        for packet in packets:
            if self._lacks_zero:
                self.zero, self._lacks_zero = (packet.pts or 0) * self.tick, False
            if len(self._first_stamps) <= MOST_REORDERING and packet.dts is not None:
                self._first_stamps.append((packet.pts, packet.dts))
            yield packet


class DecodingClock(Clock):
    """AVI and ASF store only when packets are decoded. Each frame leaves the decoder a fixed time after it is due."""

    is_exact = False

    def frame_time(self, frame: av.VideoFrame, number: int, depth: int) -> float | None:
        return (
            None if frame.dts is None else self.start + (frame.dts - self._first_stamps[: depth + 1][-1][1]) * self.tick
        )


class AviClock(DecodingClock):
    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        super().__init__(container, stream)
        starts = (entry.pos + _CHUNK_HEADER for entry in stream.index_entries if entry.size)
        self._places = {start: place for place, start in enumerate(starts)}

    def observe(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """FFmpeg passes over a damaged chunk without counting it, which makes every later frame early."""
        for count, packet in enumerate(super().observe(packets)):
            if self._places.get(packet.pos or 0, 0) > count:
                packet.is_corrupt = True
            yield packet


class ProgramStreamClock(Clock):
    """MPEG program streams timestamp only some frames, and FFmpeg's guesses for the rest can be frames out for seconds.

    Their rate is constant, so counting is exact, unless the timestamps show that frames are really missing.
    """

    is_exact = False

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        super().__init__(container, stream)
        self.rate = float(stream.codec_context.framerate or self.rate)
        self._start_ticks = stream.start_time or 0

    def frame_time(self, frame: av.VideoFrame, number: int, depth: int) -> float | None:
        # A stream that was cut from a longer one can begin with frames from before its start.
        early = sum(pts is not None and pts < self._start_ticks for pts, _ in self._first_stamps)
        counted, stated = self.start + (number - early) / self.rate, self.seconds(frame.pts)
        return counted if stated is None or -MOST_REORDERING < (stated - counted) * self.rate < 1.5 else stated

    def observe(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Where frames are missing among some with no timestamp, those cannot be placed, and count as damaged."""
        unstamped: list[av.Packet] = []
        elapsed, lag = 0, None
        for packet in super().observe(packets):
            if packet.pos is None or packet.dts is None:
                unstamped.append(packet)
            else:
                before, lag = lag, max(packet.dts - elapsed, -math.inf if lag is None else lag)
                if before is not None and (lag - before) * self.tick * self.rate > 1.5:
                    for each in unstamped:
                        each.is_corrupt = True
                yield from unstamped
                yield packet
                unstamped = []
            elapsed += packet.duration or 0
            if len(unstamped) > _MOST_UNSTAMPED:
                yield unstamped.pop(0)
        yield from unstamped


class DecodingOrder:
    """Mends timestamps that follow the order of decoding, as in a remuxed AVI or bare stream, ASF and MXF.

    A B-frame is shown before a frame that was decoded earlier. If the timestamps have never stepped back by the time
    that one comes out, they are not the frames' own. From then on, each frame takes the earliest that is left.
    """

    def __init__(self) -> None:
        self.is_possible = True
        self.is_certain = False
        self._last = -math.inf
        self._unused: deque[float] = deque()

    def note_read(self, time: float | None) -> None:
        self.is_possible &= time is not None and time >= self._last
        self._last = time or 0.0

    def note_decoded(self, time: float | None) -> None:
        if self.is_possible and time is not None:
            self._unused.append(time)

    def restart(self) -> None:
        self._unused.clear()

    def mended(self, frame: av.VideoFrame, time: float, held: int, depth: int) -> float:
        """`held` is the most frames that can still come out after this one, of the packets decoded so far."""
        if not self.is_possible:
            return time
        self.is_certain |= depth > 0 and frame.pict_type == PictureType.B
        while len(self._unused) > held + 1:
            self._unused.popleft()
        earliest = self._unused.popleft() if self._unused else time
        return earliest if self.is_certain else time


def clock_for(container: InputContainer, stream: av.VideoStream) -> Clock:
    if container.format.name == "avi":
        return AviClock(container, stream)
    if container.format.name in ("mpeg", "asf") and stream.codec_context.name in ("mpeg1video", "mpeg2video"):
        return (DecodingClock if container.format.name == "asf" else ProgramStreamClock)(container, stream)
    return Clock(container, stream)

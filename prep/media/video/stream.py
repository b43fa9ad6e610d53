"""The frames of a video file, each with its time.

Nothing here seeks. After a seek, several containers guess their timestamps, so a segment would depend on
which others were cut before it. Reading packets costs little, and only those that a segment needs are decoded.
"""

import bisect
import heapq
import math
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import dropwhile, islice
from operator import attrgetter
from typing import TYPE_CHECKING

import av
from av.container import InputContainer
from av.format import Flags
from av.video.frame import PictureType

from prep.core.errors import Unreadable
from prep.media.containers import no_decoder
from prep.media.timeline import keep_only, start_of
from prep.media.tracks import audio_track, video_track
from prep.media.video.clocks import MOST_REORDERING, PROGRESSIVE, DecodingOrder, clock_for
from prep.media.video.decoded import DecodedFrame, orientation_of
from prep.media.video.decoders import decoder_for
from prep.media.video.frame import Frame, FrameSource, Orientation
from prep.media.video.hdr import HLG, PQ, UNSPECIFIED
from prep.media.video.resample import Size

if TYPE_CHECKING:
    from prep.media.video.interlacing import Deinterlacer, Parity

# Timestamps that run back further than this, in seconds, belong to another recording.
_MOST_JITTER = 0.5
# The decoder and the interpreter evict each other from the CPU's caches, so small frames are decoded in bursts.
_BURST_FRAMES = 16
_BURST_PIXELS = 1 << 20
_LONGEST_BURST = 128
# FFmpeg's numbers for a stream's field order.
_PARITIES: "dict[int, Parity]" = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}
# These mark each interlaced frame. With other codecs, only the container may say.
_FLAGGING_CODECS = ("h264", "hevc", "mpeg2video", "dvvideo")
# A pixel that is this many times as wide as high, or the reverse, is a fault in the header.
_MOST_ASPECT = 8


class VideoFrames(FrameSource):
    def __init__(self, container: InputContainer) -> None:
        stream = video_track(container)
        if stream is None:
            raise Unreadable("no_video", "it has no video stream")
        if stream.codec_context is None:
            raise no_decoder("video")
        if not stream.time_base:
            raise Unreadable("undecodable", "its video stream is damaged or in an unknown format")
        context = stream.codec_context
        pixels = context.width * context.height
        # Decoders drop these where the codec states none.
        is_hdr = context.color_trc in (PQ, HLG)
        self._stated_hdr = (context.color_trc, context.color_primaries) if is_hdr else None
        self._decoder = decoder_for(context)
        self._burst = min(_BURST_FRAMES, 1 + _BURST_PIXELS // (pixels or _BURST_PIXELS))
        self._aspect = stream.sample_aspect_ratio
        self._container_sets_aspect = self._aspect != context.sample_aspect_ratio
        order = context.field_order
        self._stated_parity = None if context.name in _FLAGGING_CODECS else _PARITIES.get(order)
        # A broadcast changes between progressive and interlaced on the way.
        self._may_be_interlaced = order != PROGRESSIVE or container.format.name in ("mpeg", "mpegts")
        self._previous: DecodedFrame | None = None
        self._second_field: tuple[Frame, float] | None = None
        self._clock = clock = clock_for(container, stream)
        self.rate, self.start = clock.rate, clock.start
        self._order = DecodingOrder()
        self._order.is_possible = clock.is_exact and context.codec.reorder
        # A bare stream's parser may mark every frame as a key frame.
        self._may_skip = not container.format.flags & Flags.no_timestamps.value  # type: ignore[operator]
        # For other containers, FFmpeg may guess a length.
        if container.format.name.startswith(("mov", "matroska")):
            stated = stream.duration * clock.tick if stream.duration else (container.duration or 0) / av.time_base
            # Some writers state when the stream ends, and others how long it lasts. This is never more than either.
            self.stated_seconds = stated - max(0.0, start_of(stream))
        if audio := audio_track(container):
            self.audio_start = max(0.0, start_of(audio) - clock.zero)

        keep_only(container, stream)
        self._packets = self._demux(container, stream)
        self._look: tuple[Orientation, float] | None = None
        self._only: tuple[Size, bool] | None = None
        self._undecoded: deque[tuple[av.Packet, float | None]] = deque()
        self._decoded: deque[DecodedFrame] = deque()
        self._key_times: list[float] = []
        self._damage: list[float] = []
        self._awaited: list[float] | None = [] if self._decoder.may_skip_frames and clock.is_exact else None
        """A heap of the times of frames that went into the decoder and have not come out."""
        self._packets_used = 0.0
        self._next_number = 0
        self._resumed_at = self._checked_until = -math.inf
        self._latest = self.start - 1 / self.rate
        self._is_drained = self._breaks_off = self._has_begun = self._has_resumed = self._is_headless = False

    def _demux(self, container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[av.Packet, float | None]]:
        try:
            for packet in self._clock.observe(filter(attrgetter("size"), container.demux(stream))):
                time = self._clock.packet_time(packet)
                self._order.note_read(time)
                if time is not None and self._decoder.is_key(packet):
                    bisect.insort(self._key_times, time)
                yield packet, time
        except av.InvalidDataError:
            self._breaks_off = True

    def expect_whole(self, size: Size, rgb: bool) -> None:
        # Small frames that are scaled at once never leave the CPU's cache, and many more fit in a burst.
        if self._burst > _BURST_FRAMES // 4:
            self._only = size, rgb
            self._burst = min(_LONGEST_BURST, 1 + _BURST_PIXELS // (size[0] * size[1]))

    def skip_to(self, seconds: float) -> None:
        if not self._may_skip:
            return
        if self.deinterlace and (self._may_be_interlaced or self.deinterlace != "auto"):
            # Deinterlacing a frame takes the one before it.
            seconds -= 2 / self.rate
        ahead, self._undecoded = self._undecoded, deque()
        while entry := (ahead.popleft() if ahead else next(self._packets, None)):
            packet, time = entry
            margin = MOST_REORDERING / self.rate if self._order.is_possible else self._clock.margin
            if time is not None and self.start < time <= seconds - margin and self._decoder.is_key(packet):
                self._resume_at(time)
            self._undecoded.append(entry)
            # No later packet is shown before this one is decoded.
            earliest = time if packet.dts is None else self._clock.seconds(packet.dts)
            if earliest is None or earliest > seconds:
                break
        self._undecoded += ahead

    def _resume_at(self, key_time: float) -> None:
        self._packets_used += sum(
            self._clock.frames_in(packet) for packet, _ in self._undecoded if self._decoder.is_shown(packet)
        )
        self._next_number = int(self._packets_used)
        self._resumed_at = key_time if self._clock.is_exact else -math.inf
        self._latest = key_time - 1 / self.rate
        self._undecoded.clear()
        self._decoded.clear()
        self._previous = self._second_field = None
        self._awaited = self._awaited and []
        self._order.restart()
        self._has_begun, self._has_resumed, self._is_headless = True, True, False
        self._decoder.context.flush_buffers()

    def _decode(self, packet: av.Packet | None) -> tuple[list[DecodedFrame] | None, int]:
        """The frames that come out, or None for a fault, and how many the decoder holds back."""
        decoder = self._decoder
        try:
            frames = decoder.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            return None, 0
        if not frames:
            return [], 0
        return list(map(self._wrap, frames)), decoder.context.reorder_depth

    def _wrap(self, frame: av.VideoFrame) -> DecodedFrame:
        if self._look is None:
            self._decoder.check_colours(frame)
            self._look = orientation_of(self._decoder.with_metadata(frame)), self._pixel_aspect()
        elif frame.key_frame:
            self._look = self._look[0], self._pixel_aspect()
        if self._stated_hdr and frame.color_trc == UNSPECIFIED:
            frame.color_trc, frame.color_primaries = self._stated_hdr
        is_flagged = frame.interlaced_frame or self._stated_parity
        if not (is_flagged if self.deinterlace == "auto" else self.deinterlace):
            return DecodedFrame(frame, *self._look, self._only)
        decoded = DecodedFrame(frame, *self._look, None)
        decoded.is_interlaced = True
        return decoded

    def _pixel_aspect(self) -> float:
        """The container's where it overrides the codec's, which may change at a key frame, as from 4:3 to 16:9."""
        coded = self._decoder.context.sample_aspect_ratio
        aspect = float((self._aspect or coded if self._container_sets_aspect else coded or self._aspect) or 1)
        return aspect if 1 / _MOST_ASPECT < aspect < _MOST_ASPECT else 1.0

    @cached_property
    def _deinterlacer(self) -> "Deinterlacer":
        from prep.media.video.interlacing import Deinterlacer

        return Deinterlacer(self.deinterlace if self.deinterlace in ("tff", "bff") else self._stated_parity or "auto")

    def _decode_more(self) -> None:
        self._undecoded += islice(self._packets, max(0, self._burst - len(self._undecoded)))
        count = min(self._burst, len(self._undecoded))
        burst: list[tuple[av.Packet | None, float | None]]
        burst = [self._undecoded.popleft() for _ in range(count)] if count else [(None, None)]
        # A frame that is shown before the key frame that decoding resumed at needs frames that were skipped.
        outputs = [self._decode(packet) if time is None or time >= self._resumed_at else None for packet, time in burst]
        for (packet, time), output in zip(burst, outputs, strict=True):
            is_shown = packet is not None and self._decoder.is_shown(packet)
            self._packets_used += is_shown
            if self._clock.field_ticks and packet and is_shown:
                self._packets_used -= 1 - self._clock.frames_in(packet)
            self._is_drained = packet is None
            frames, depth = output or (None, 0)
            # A stream that was cut from a longer one can begin with frames that refer to what was cut off.
            self._has_begun = self._has_begun or packet is None or self._decoder.is_key(packet)
            self._is_headless |= not self._has_begun
            if self._is_headless and frames:
                frames = list(dropwhile(lambda each: not self._decoder.stands_alone(each.frame), frames))
                self._is_headless, self._has_begun = not frames, self._has_begun or bool(frames)
            is_needed = self._has_begun or (packet is not None and packet.is_keyframe)
            if is_needed and output and (frames is None or (packet is not None and self._decoder.is_damaged(packet))):
                self._damage.append(self._latest if time is None else time)
            if frames is None:
                self._next_number += is_shown
                continue
            # Frames before the first key frame are rightly left out.
            if self._awaited is not None and is_shown and time is not None and bisect.bisect(self._key_times, time):
                heapq.heappush(self._awaited, time)
            if is_shown:
                self._order.note_decoded(time)
            for place, frame in enumerate(frames, 1):
                self._accept(frame, depth, len(frames) - place + (0 if self._is_drained else depth))
        if self._is_drained:
            self._damage += self._awaited or ()

    def _accept(self, decoded: DecodedFrame, depth: int, held: int) -> None:
        frame = decoded.frame
        if not self._clock.is_exact and not self._is_drained:
            self._next_number = max(0, int(self._packets_used) - depth - 1)
        time = self._clock.frame_time(frame, self._next_number, depth)
        if time is None:
            time = self._latest + 1 / self.rate
        time = self._order.mended(frame, time, held, depth)
        if self._order.is_certain:
            self._awaited = None
        if self.first_shown is None:
            self.first_shown = self.start if self._has_resumed else max(time, self.start)
        while self._awaited and self._awaited[0] <= time:
            if (due := heapq.heappop(self._awaited)) < time:
                self._damage.append(due)
                self._next_number += 1
        if frame.is_corrupt or time < self._latest - _MOST_JITTER:
            self._damage.append(max(time, self._latest))
        decoded.time = self._latest = max(time, self._latest)
        decoded.number = self._next_number
        self._decoded.append(decoded)
        self._next_number += 1

    def read(self) -> tuple[Frame, float] | None:
        if second := self._second_field:
            self._second_field = None
            return second
        decoded = self._decoded
        while len(decoded) < 2 and not self._is_drained:
            self._decode_more()
        self._checked_until = decoded[1].time if len(decoded) > 1 else math.inf
        if not decoded:
            return None
        shown = decoded.popleft()
        if decoded:
            end = decoded[0].time
        else:
            ticks = shown.frame.duration
            end = shown.time + (ticks * self._clock.tick if ticks > self._clock.field_ticks else 1 / self.rate)
        before, self._previous = self._previous, shown
        if not shown.is_interlaced:
            return shown, end
        fields = self._deinterlacer.split(before, shown, decoded[0] if decoded else None)
        self._second_field = fields[1], end
        # Where frames were dropped, it is the second field that stays.
        return fields[0], shown.time + min((end - shown.time) / 2, 1 / self.rate)

    def read_ready(self, seconds: float) -> tuple[list[Frame], list[float]]:
        decoded = self._decoded
        frames: list[Frame] = []
        ends = []
        if not self._damage and not self._second_field:
            while len(decoded) > 1 and (end := decoded[1].time) < seconds and not decoded[0].is_interlaced:
                frames.append(shown := decoded.popleft())
                ends.append(end)
            if frames:
                self._previous, self._checked_until = shown, ends[-1]
        return frames, ends

    def is_settled(self) -> bool:
        # A B-frame refers to a frame that is shown after it.
        return not self._decoded or self._decoded[0].frame.pict_type != PictureType.B

    def damage_since(self, seconds: float) -> float | None:
        if self._breaks_off and self._checked_until == math.inf:
            return self._latest
        if self._previous and self._previous.is_interlaced:
            seconds -= 1 / self.rate
        place = bisect.bisect_right(self._key_times, seconds - self._clock.margin)
        since = self._key_times[place - 1] - 1e-6 if place else -math.inf
        return min((time for time in self._damage if since <= time <= self._checked_until), default=None)

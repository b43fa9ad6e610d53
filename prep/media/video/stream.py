"""The frames of a video file, each with its time.

Nothing here seeks. After a seek, several containers guess their timestamps, so a segment would depend on
which others were cut before it. Reading packets costs little, and only those that a segment needs are decoded.
"""

import bisect
import math
from collections import deque
from collections.abc import Iterator

import av
from av.container import InputContainer
from av.video.frame import PictureType

from prep.errors import Unreadable
from prep.media.timeline import picture_stream, start_of, time_zero
from prep.media.video.decoded import DecodedFrame, Look
from prep.media.video.frame import Frame, FrameSource

# AVI stores only the order of decoding. A frame is shown at most this many places later.
_MOST_REORDERING = 16
# Timestamps that run back further than this, in seconds, belong to another recording.
_MOST_JITTER = 0.5


class VideoFrames(FrameSource):
    def __init__(self, container: InputContainer) -> None:
        stream = picture_stream(container)
        if stream is None:
            raise Unreadable("no_video", "it has no video stream")
        if stream.codec_context is None or not stream.time_base:
            raise Unreadable("undecodable", "its video stream is damaged or in an unknown format")
        self._decoder = stream.codec_context
        self._decoder.thread_count = 1
        self._tick = float(stream.time_base)
        self._zero = time_zero(container)
        self._in_decoding_order = container.format.name == "avi"
        self._aspect = float(stream.sample_aspect_ratio or 1)
        self.rate = float(stream.average_rate or stream.guessed_rate or 25)
        self.start = max(0.0, start_of(stream) - self._zero)
        if container.streams.audio:
            self.sound_start = max(0.0, start_of(container.streams.audio[0]) - self._zero)

        self._packets = self._demux(container, stream)
        self._look: Look | None = None
        self._undecoded: deque[av.Packet] = deque()
        self._decoded: deque[tuple[av.VideoFrame, float]] = deque()
        self._decoding_times: deque[float] = deque()
        self._key_times: list[float] = []
        self._damage: list[float] = []
        self._packets_used = 0
        self._number = 0
        self._resumed_at = -math.inf
        self._latest = self.start - 1 / self.rate
        self._checked_until = -math.inf
        self._is_drained = self._breaks_off = False

    def _demux(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
        try:
            for packet in container.demux(stream):
                if packet.size:
                    if packet.is_keyframe and (seconds := self._time_of(packet)) is not None:
                        bisect.insort(self._key_times, self._safe_from(seconds))
                    yield packet
        except av.InvalidDataError:
            self._breaks_off = True

    def _time_of(self, packet: av.Packet) -> float | None:
        ticks = packet.dts if self._in_decoding_order else packet.pts
        return None if ticks is None else ticks * self._tick - self._zero

    def _safe_from(self, key_time: float) -> float:
        """From when all frames are whole, if decoding starts at this key frame."""
        return key_time + _MOST_REORDERING / self.rate if self._in_decoding_order else key_time

    def skip_to(self, seconds: float) -> None:
        ahead = self._undecoded
        self._undecoded = deque()
        while packet := (ahead.popleft() if ahead else next(self._packets, None)):
            time = self._time_of(packet)
            if packet.is_keyframe and time is not None and self._safe_from(time) <= seconds and time > 0:
                self._resume_at(time)
            self._undecoded.append(packet)
            if packet.dts is None and time is None:
                break
            if packet.dts is not None and packet.dts * self._tick - self._zero > seconds:
                break
        self._undecoded += ahead

    def _resume_at(self, key_time: float) -> None:
        self._packets_used += sum(not packet.is_discard for packet in self._undecoded)
        self._number = self._packets_used
        self._resumed_at = key_time
        self._latest = -math.inf
        for pending in (self._undecoded, self._decoded, self._decoding_times):
            pending.clear()
        self._decoder.flush_buffers()

    def _decode_next(self) -> None:
        packet = self._undecoded.popleft() if self._undecoded else next(self._packets, None)
        time = None
        if packet is None:
            self._is_drained = True
        else:
            self._packets_used += not packet.is_discard
            time = self._time_of(packet)
            if time is not None and time < self._resumed_at:
                # It is shown before the key frame that decoding resumed at, and needs frames that were skipped.
                self._number += 1
                return
            if self._in_decoding_order and time is not None:
                self._decoding_times.append(time)
        try:
            frames = self._decoder.decode(packet)
            is_damaged = packet is not None and packet.is_corrupt
        except MemoryError:
            raise
        except av.FFmpegError:
            frames, is_damaged = [], True
        if is_damaged:
            self._damage.append(self._latest if time is None else time)
        for frame in frames:
            self._accept(frame)

    def _accept(self, frame: av.VideoFrame) -> None:
        if self._in_decoding_order and self._decoding_times:
            # Packets beyond those that the decoder holds back gave no picture.
            while not self._is_drained and len(self._decoding_times) > self._decoder.reorder_depth + 1:
                self._decoding_times.popleft()
                self._number += 1
            time = self._decoding_times.popleft()
        elif frame.pts is None or self._in_decoding_order:
            time = self._latest + 1 / self.rate
        else:
            time = frame.pts * self._tick - self._zero
        if frame.is_corrupt:
            self._damage.append(time)
        if time < self._latest - _MOST_JITTER:
            self._damage.append(self._latest)
        self._latest = max(self._latest, time)
        self._decoded.append((frame, self._latest))

    def read(self) -> tuple[Frame, float] | None:
        decoded = self._decoded
        while len(decoded) < 2 and not self._is_drained:
            self._decode_next()
        if not decoded:
            self._checked_until = math.inf
            return None
        frame, time = decoded.popleft()
        if decoded:
            end = self._checked_until = decoded[0][1]
        else:
            end = time + (frame.duration * self._tick if frame.duration else 1 / self.rate)
            self._checked_until = math.inf
        if self._look is None:
            self._look = Look(frame, self._aspect)
        self._number += 1
        return DecodedFrame(frame, self._number - 1, self._look), end

    def is_settled(self) -> bool:
        # A B-frame leans on a frame that is shown after it.
        return not self._decoded or self._decoded[0][0].pict_type != PictureType.B

    def damage_since(self, seconds: float) -> float | None:
        if self._breaks_off and self._checked_until == math.inf:
            return self._latest
        place = bisect.bisect_right(self._key_times, seconds)
        since = self._key_times[place - 1] - self._safe_from(0) if place else -math.inf
        return min((time for time in self._damage if since - 1e-6 <= time <= self._checked_until), default=None)

"""An audio track of anything that FFmpeg opens: M4A, WebM, video, and what libsndfile refuses."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, groupby, islice
from operator import attrgetter

import av
import numpy as np
import soxr
from av.container import InputContainer

from prep.core.errors import Unreadable
from prep.io.files import MediaFile
from prep.media.audio.joins import joined_files
from prep.media.audio.packets import decode_frames
from prep.media.audio.placement import PauseFiller, VideoSync, placement_for
from prep.media.audio.stream import BLOCK_FRAMES, AudioStream, Blocks, Choice, Coding, check_length
from prep.media.containers import no_decoder, open_container
from prep.media.integrity.headers import Header
from prep.media.payloads import to_float32, to_int16
from prep.media.timeline import start_of, time_zero
from prep.media.tracks import audio_track, video_track

# Containers count encoder delay and padding in different ways.
_LENGTH_TOLERANCE = 0.1
# Damage can pass for a frame or two in another format.
_SHORTEST_RUN = 3
_CONVINCING_FRAMES = 16
# The decoder and the interpreter evict each other from the CPU's caches, so frames are decoded in bursts.
_BURST_FRAMES = 32
# FFmpeg's queue copies itself as it grows, and a block is copied twice more. This many samples stay in the cache.
_GATHERED_SAMPLES = 1 << 16


def _to_block(frame: av.AudioFrame) -> np.ndarray:
    if frame.format.name == "s64":
        samples = np.frombuffer(frame.planes[0], np.int64, frame.samples * frame.layout.nb_channels)  # type: ignore[call-overload]
    else:
        samples = frame.to_ndarray()
    block = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    if block.dtype == np.uint8:
        return (block.astype(np.int16) - 128) << 8
    if block.dtype.kind == "i" and block.dtype != np.int16:
        return (block / 2.0 ** (8 * block.itemsize - 1)).astype(np.float32)
    return block if block.dtype == np.int16 else block.astype(np.float32, copy=False)


def _converted(blocks: Blocks, rate: int, to: AudioStream) -> Blocks:
    """Blocks at the rate and channel count that a recording starts with. Channels that differ are mixed."""
    resampler = None if rate == to.rate else soxr.ResampleStream(rate, to.rate, to.channels)
    is_int16 = False
    for block in blocks:
        is_int16 = block.dtype == np.int16
        if block.shape[1] != to.channels:
            block = np.repeat(to_float32(block).mean(axis=1, keepdims=True), to.channels, axis=1)
        if resampler:
            block = resampler.resample_chunk(np.ascontiguousarray(to_float32(block)))
        yield to_int16(block) if is_int16 else block
    if resampler:
        block = resampler.resample_chunk(np.empty((0, to.channels), np.float32), last=True)
        yield to_int16(block) if is_int16 else block


class _Track:
    """Reads a track once, and checks that it reaches the end that the container states."""

    def __init__(self, container: InputContainer, track: av.AudioStream, header: Header) -> None:
        self._container, self._track = container, track
        self._stated_end = _stated_end(container, track) if header.states_length and not header.understates else None
        self._placement: PauseFiller | VideoSync | None = placement_for(container)
        self._reached, self._longest, self._count = start_of(track), 0, 0
        self._surplus = 0

    def stated_seconds(self) -> float | None:
        # Other containers' lengths are estimates, or in units that writers get wrong.
        if self._stated_end is None or self._container.format.name == "avi":
            return None
        return self._stated_end - (time_zero(self._container) if video_track(self._container) else self._reached)

    def read(self, frames: Iterator[av.AudioFrame], stream: AudioStream) -> Blocks:
        bursts = iter(lambda: list(islice(frames, _BURST_FRAMES)), [])
        runs = groupby(chain.from_iterable(bursts), attrgetter("sample_rate", "layout.nb_channels"))
        shortest, run_count = _SHORTEST_RUN, 0
        for run_count, ((rate, _), run) in enumerate(runs, 1):
            yield from _converted(self._gather(run, rate), rate, stream)
            shortest = min(shortest, self._count)
            if run_count > 1 and shortest < _SHORTEST_RUN:
                raise Unreadable("corrupt", f"its format changes for a moment, near {self._reached:.2f} s")
        if self._stated_end is not None:
            start, rate = start_of(self._track), stream.rate
            found, stated = (round((end - start) * rate) for end in (self._reached, self._stated_end))
            check_length(found, stated, rate, _LENGTH_TOLERANCE + self._longest / rate)

    def _gather(self, frames: Iterator[av.AudioFrame], rate: int) -> Blocks:
        # Gathering frames in C costs far less than making an array of each.
        gathered, placement = av.AudioFifo(), self._placement
        has_times = self._container.format.name != "avi"
        for self._count, frame in enumerate(frames, 1):
            time, frame.pts = frame.time, None
            samples = frame.samples
            self._reached = samples / rate + (time if has_times and time is not None else self._reached)
            if samples > self._longest:
                self._longest = samples
            if placement and (shift := placement.shift(time, samples, rate)):
                if block := gathered.read():
                    yield _to_block(block)
                silence, self._surplus = max(0, shift - self._surplus), max(0, self._surplus - shift)
                for start in range(0, silence, BLOCK_FRAMES):
                    like = _to_block(frame)
                    yield np.zeros((min(BLOCK_FRAMES, silence - start), like.shape[1]), like.dtype)
            gathered.write(frame)
            if self._surplus and (dropped := gathered.read(self._surplus, partial=True)):
                self._surplus -= dropped.samples
            if gathered.samples >= _GATHERED_SAMPLES and (block := gathered.read()):
                yield _to_block(block)
        if block := gathered.read():
            yield _to_block(block)


def _stated_end(container: InputContainer, track: av.AudioStream) -> float | None:
    """The timestamp at which the container says that the track ends, where that is more than FFmpeg's estimate."""
    kind, tick = container.format.name, float(track.time_base or 0)
    if kind.startswith("matroska"):
        # It states only the end of its longest track.
        return container.duration / av.time_base if len(container.streams) == 1 and container.duration else None
    if kind == "avi":
        # With no video to be early for, it is enough that all that the index lists is there.
        return (
            None
            if len(track.index_entries) > 1 and not video_track(container)
            else start_of(track) + track.frames * tick
        )
    if kind.startswith(("mov", "flac", "mp3", "caf")) and track.duration:
        return start_of(track) + track.duration * tick
    if kind == "ogg" and track.duration:
        # For Opus, FFmpeg gives the end in place of the length.
        is_end = track.codec_context.codec.canonical_name == "opus"
        return track.duration * tick + (0 if is_end else start_of(track))
    return None


def has_a_format(file: MediaFile, header: Header) -> bool:
    """Whether FFmpeg can decode the start of the file without being told what it holds."""
    try:
        with open_container(file, extent=header.extent) as container:
            track = audio_track(container)
            if track is None or track.codec_context is None:
                return False
            return len(list(islice(decode_frames(container, track), _CONVINCING_FRAMES))) > _SHORTEST_RUN
    except Unreadable:
        return False


@contextmanager
def _open_one(file: MediaFile, header: Header, choice: Choice) -> Iterator[AudioStream]:
    # Without this, FFmpeg too stops where an unfinished WAV header says.
    options, known = {"ignore_length": "1"} if header.kind == "pcm" and not header.states_length else {}, None
    if header.kind == "raw" and (raw := choice.raw):
        options, known = {"sample_rate": str(raw.rate), "ch_layout": f"{raw.channels}c"}, raw.format
    with open_container(file, options, header.extent, known) as container:
        if (track := audio_track(container, choice.track, choice.language_code)) is None:
            raise Unreadable("no_audio", "it has no audio track")
        if (decoder := track.codec_context) is None:
            raise no_decoder("audio")
        decoded = decode_frames(container, track, header.audio_bytes)
        # An MP4's header can give half the rate and channels of HE-AAC, so the first frame decides.
        first = list(islice(decoded, 1))
        sample = first[0] if first else decoder
        rate, channels = sample.sample_rate, sample.layout.nb_channels
        if not rate:
            raise Unreadable("undecodable", "its audio track is damaged or in an unknown format")
        reader = _Track(container, track, header)
        seconds = reader.stated_seconds()
        codec = decoder.codec.canonical_name
        coding: Coding = "float" if codec.startswith("pcm_f") else "lossy" if decoder.codec.lossy else "integer"
        frames = None if seconds is None else max(0, round(seconds * rate))
        stream = AudioStream(rate, channels, codec, coding, frames, lambda: reader.read(chain(first, decoded), stream))
        yield stream


@contextmanager
def open_track(file: MediaFile, header: Header, choice: Choice) -> Iterator[AudioStream]:
    first, *others = joined_files(file, header)
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(_open_one(file, first, choice))
        except Unreadable as error:
            if header.kind != "unknown" or error.reason != "undecodable":
                raise
            raise Unreadable(error.reason, f"{error}. If it is samples with no header, set `raw`") from None

        def read_all() -> Blocks:
            yield from stream.read_all()
            for other in others:
                with _open_one(file, other, choice) as part:
                    yield from _converted(part.read_all(), part.rate, stream)

        yield replace(stream, frames=None, read_all=read_all) if others else stream

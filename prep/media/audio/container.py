"""The first audio track of anything that FFmpeg opens: M4A, WebM, video, and what libsndfile refuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from prep.errors import Unreadable
from prep.media.audio.stream import BLOCK_FRAMES, AudioStream, Blocks, Coding, check_length
from prep.media.containers import open_container
from prep.media.files import MediaFile
from prep.media.headers import Header
from prep.media.timeline import keep_only, picture_stream, start_of, time_zero

# Containers count encoder delay and padding in different ways.
_LENGTH_TOLERANCE = 0.1
# Seconds that sound may stray from its timestamps: at its start, and later, where rounding and jitter add up.
_START_TOLERANCE = 0.002
_DRIFT_TOLERANCE = 0.02
# A program stream stamps only some frames, and FFmpeg's guess for the others can be two frames out.
_MPEG_TOLERANCE = 0.15
# Timestamps that go further back or ahead than this belong to another recording.
_LONGEST_OVERLAP = 0.5
_LONGEST_SILENCE = 600
# Browsers stamp sound by the wall clock, so a shorter step between two frames is only jitter.
_SHORTEST_PAUSE = 0.1


def _to_block(frame: av.AudioFrame) -> np.ndarray:
    samples = frame.to_ndarray()
    block = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    if block.dtype == np.uint8:
        return (block.astype(np.int16) - 128) << 8
    if block.dtype.kind == "i" and block.dtype != np.int16:
        return (block / 2.0 ** (8 * block.itemsize - 1)).astype(np.float32)
    return block if block.dtype == np.int16 else block.astype(np.float32, copy=False)


def _check_leap(seconds: float) -> None:
    if seconds > _LONGEST_SILENCE:
        raise Unreadable("corrupt", f"the timestamps of its sound leap ahead by {seconds:.0f} s")


class _Pauses:
    """Puts back the silence that a call's recording leaves out, so that what follows stays at its time."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._last_end: float | None = None

    def shift(self, time: float | None, samples: int) -> int:
        pause = 0.0 if time is None or self._last_end is None else time - self._last_end
        _check_leap(pause)
        self._last_end = None if time is None else time + samples / self._rate
        return round(pause * self._rate) if pause >= _SHORTEST_PAUSE else 0


class _Placement:
    """Keeps a video's sound on the clock of its picture, by adding silence or dropping samples."""

    def __init__(self, container: InputContainer, rate: int) -> None:
        self._zero = time_zero(container)
        self._rate = rate
        self._position = 0
        self._tolerance = _START_TOLERANCE
        self._later_tolerance = _MPEG_TOLERANCE if container.format.name == "mpeg" else _DRIFT_TOLERANCE

    def shift(self, time: float | None, samples: int) -> int:
        """The samples of silence to put before a frame, or if negative, the samples to drop."""
        late = 0.0 if time is None else time - self._zero - self._position / self._rate
        _check_leap(late)
        if late < -_LONGEST_OVERLAP:
            self._zero, late = self._zero + late, 0.0
        shift = round(late * self._rate) if abs(late) > self._tolerance else 0
        self._position += shift + samples
        self._tolerance = self._later_tolerance
        return shift


def _is_matroska(container: InputContainer) -> bool:
    return container.format.name.startswith("matroska")


def _unclipped_decoder(track: av.AudioStream) -> av.AudioCodecContext:
    """FFmpeg's default for MPEG layers I and II works in integers, and so clips a loud file before we see it."""
    if track.codec_context.name not in ("mp1", "mp2"):
        return track.codec_context
    decoder = cast(av.AudioCodecContext, av.CodecContext.create(f"{track.codec_context.name}float", "r"))
    # With it, a frame's time moves on when the encoder's delay is cut from its start.
    decoder.options = {"pkt_timebase": str(track.time_base)}
    return decoder


def _frames(container: InputContainer, track: av.AudioStream) -> Iterator[av.AudioFrame]:
    is_mp3, decode, size = container.format.name == "mp3", _unclipped_decoder(track).decode, 0
    keep_only(container, track)
    for packet in container.demux(track):
        size += packet.size
        # Where files were joined end to end, their tags lie between the frames.
        if not (is_mp3 and bytes(packet).startswith((b"ID3", b"TAG"))):
            yield from decode(packet)
    if container.format.name == "avi":
        _check_chunks(track, size)


def _check_chunks(track: av.AudioStream, size: int) -> None:
    """FFmpeg passes over a damaged AVI chunk without counting it, which makes all later sound early."""
    chunks = [entry.size for entry in track.index_entries if entry.size]
    if chunks and sum(chunks) - size >= min(chunks):
        raise Unreadable("corrupt", f"its index lists {sum(chunks):,} bytes of sound, and only {size:,} can be found")


def _decode(container: InputContainer, frames: Iterator[av.AudioFrame], rate: int, channels: int) -> Blocks:
    # Gathering frames in C costs far less than making an array of each.
    gathered = av.AudioFifo()
    reached = 0.0
    pauses = _Pauses(rate) if _is_matroska(container) else None
    placement = _Placement(container, rate) if picture_stream(container) else pauses
    surplus = 0
    for frame in frames:
        if frame.sample_rate != rate or frame.layout.nb_channels != channels:
            raise Unreadable("corrupt", "its sample rate or channel count changes part of the way through")
        time, frame.pts = frame.time, None
        reached = time or 0.0
        if placement and (shift := placement.shift(time, frame.samples)):
            if block := gathered.read():
                yield _to_block(block)
            silence, surplus = max(0, shift - surplus), max(0, surplus - shift)
            for start in range(0, silence, BLOCK_FRAMES):
                yield np.zeros((min(BLOCK_FRAMES, silence - start), channels), _to_block(frame).dtype)
        gathered.write(frame)
        if surplus and (dropped := gathered.read(surplus, partial=True)):
            surplus -= dropped.samples
        if gathered.samples >= BLOCK_FRAMES and (block := gathered.read()):
            yield _to_block(block)
    if block := gathered.read():
        yield _to_block(block)
    # Matroska states no length for a track, so only the last timestamp can tell.
    if _is_matroska(container) and len(container.streams) == 1 and container.duration and reached:
        stated = container.duration / av.time_base
        check_length(round(reached * rate) + frame.samples, round(stated * rate), rate, _LENGTH_TOLERANCE)


@contextmanager
def open_track(file: MediaFile, header: Header) -> Iterator[AudioStream]:
    # Without this, FFmpeg too stops where an unfinished WAV header says.
    options = {"ignore_length": "1"} if header.kind == "pcm" and header.understates else {}
    with open_container(file, options) as container:
        if not container.streams.audio:
            raise Unreadable("no_audio", "it has no audio track")
        track = container.streams.audio[0]
        decoder = track.codec_context
        if decoder is None or not decoder.sample_rate:
            raise Unreadable("undecodable", "its audio track is damaged or in an unknown format")
        decoder.thread_count = 1
        decoder.options = {"err_detect": "crccheck+explode"} if header.kind == "flac" else {}
        if decoder.name == "alac" and container.format.name == "caf":
            # Its last packet is short already, and FFmpeg would cut the padding from it a second time.
            decoder.options = {"flags2": "+skip_manual"}
        decoded = _frames(container, track)
        # An MP4's header can give half the rate and channels of HE-AAC, so the first frame decides.
        first = list(islice(decoded, 1))
        sample = first[0] if first else decoder
        rate, channels = sample.sample_rate, sample.layout.nb_channels

        frames = None
        if track.duration and track.time_base:
            frames = round(track.duration * track.time_base * rate)
        elif container.duration:
            frames = round(container.duration / av.time_base * rate)
        is_stated = header.states_length and not header.understates and track.duration

        def read_all() -> Blocks:
            done = 0
            for block in _decode(container, chain(first, decoded), rate, channels):
                done += len(block)
                yield block
            if is_stated and frames:
                # A video's run-up is dropped.
                done += max(0, round((time_zero(container) - start_of(track)) * rate))
                check_length(done, frames, rate, _LENGTH_TOLERANCE)

        codec = decoder.codec.canonical_name
        coding: Coding = "float" if codec.startswith("pcm_f") else "lossy" if decoder.codec.lossy else "integer"
        yield AudioStream(rate, channels, codec, coding, frames, read_all)

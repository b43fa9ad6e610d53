"""The first audio track of anything that FFmpeg opens: M4A, WebM, video, and what libsndfile refuses."""

from collections.abc import Iterator
from contextlib import contextmanager

import av
import numpy as np
from av.container import InputContainer

from prep.errors import Unreadable
from prep.media.audio.stream import BLOCK_FRAMES, AudioStream, Blocks, Coding, check_length
from prep.media.containers import open_container
from prep.media.files import MediaFile
from prep.media.headers import Header

# Containers count encoder delay and padding in different ways.
_LENGTH_TOLERANCE = 0.1


def _to_block(frame: av.AudioFrame) -> np.ndarray:
    samples = frame.to_ndarray()
    block = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    if block.dtype == np.uint8:
        return (block.astype(np.int16) - 128) << 8
    if block.dtype.kind == "i" and block.dtype != np.int16:
        return (block / 2.0 ** (8 * block.itemsize - 1)).astype(np.float32)
    return block if block.dtype == np.int16 else block.astype(np.float32, copy=False)


def _decode(container: InputContainer, track: av.AudioStream, rate: int, channels: int) -> Blocks:
    # Gathering frames in C costs far less than making an array of each.
    gathered = av.AudioFifo()
    reached = 0.0
    for frame in container.decode(track):
        if frame.sample_rate != rate or frame.layout.nb_channels != channels:
            raise Unreadable("corrupt", "its sample rate or channel count changes part of the way through")
        reached, frame.pts = frame.time or 0.0, None
        gathered.write(frame)
        if gathered.samples >= BLOCK_FRAMES and (block := gathered.read()):
            yield _to_block(block)
    if block := gathered.read():
        yield _to_block(block)
    # Matroska states no length for a track, and may leave out silence, so only the last timestamp can tell.
    if container.format.name.startswith("matroska") and len(container.streams) == 1 and container.duration and reached:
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
        rate, channels = decoder.sample_rate, decoder.layout.nb_channels

        frames = None
        if track.duration and track.time_base:
            frames = round(track.duration * track.time_base * rate)
        elif container.duration:
            frames = round(container.duration / av.time_base * rate)
        is_stated = header.states_length and not header.understates and track.duration

        def read_all() -> Blocks:
            done = 0
            for block in _decode(container, track, rate, channels):
                done += len(block)
                yield block
            if is_stated and frames:
                check_length(done, frames, rate, _LENGTH_TOLERANCE)

        codec = decoder.codec.canonical_name
        coding: Coding = "float" if codec.startswith("pcm_f") else "lossy" if decoder.codec.lossy else "integer"
        yield AudioStream(rate, channels, codec, coding, frames, read_all)

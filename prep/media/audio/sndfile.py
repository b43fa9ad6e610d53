"""WAV, SPHERE, MP3, Ogg and segments of FLAC through libsndfile, the decoder behind `librosa.load`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import BinaryIO

import numpy as np
import soundfile

from prep.core.errors import Unreadable
from prep.io.byte_ranges import open_window
from prep.io.files import MediaFile
from prep.media.audio.stream import BLOCK_FRAMES, AudioStream, Blocks, Coding, check_length
from prep.media.integrity.headers import Header

_FITS_INT16 = {"PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"}
_SEEKS_EXACTLY = _FITS_INT16 | {"PCM_24", "PCM_32", "FLOAT", "DOUBLE"}


class Refused(Exception):
    """libsndfile cannot read this file, or would read it wrongly or slowly. FFmpeg may do better."""


class _SoundFile(soundfile.SoundFile):
    @cached_property
    def sample_format(self) -> str:
        # soundfile searches its tables on each use of `subtype`.
        return self.subtype

    def seekable(self) -> bool:
        # soundfile otherwise seeks after each read, which is slow and makes the MP3 decoder click.
        return False


def _read(handle: _SoundFile, count: int, surplus: int | None = None) -> Blocks:
    """Read `count` frames. With a `surplus`, `count` is an estimate, too high by less than that in an intact file."""
    dtype = "int16" if handle.sample_format in _FITS_INT16 else "float32"
    done = 0
    while done < count:
        block = np.empty((min(BLOCK_FRAMES, count - done), handle.channels), dtype)
        try:
            block = block[: handle.buffer_read_into(block, dtype)]
        except soundfile.LibsndfileError as error:
            raise Unreadable("corrupt", f"it is damaged or cut short ({error.error_string})") from None
        if not len(block):
            break
        done += len(block)
        yield block
    if surplus is None:
        check_length(done, count, handle.samplerate)
    elif not 0 < count - done < surplus:
        raise Refused


def _mp3_surplus(handle: _SoundFile, header: Header) -> int:
    """A frame more than the estimate's own error: it counts tags, and the padding bytes of 44.1 kHz, as audio."""
    start, stop = header.extent or (0, 1)
    share = start / stop + (0.005 if handle.samplerate % 11025 == 0 else 0)
    return (1152 if handle.samplerate >= 32000 else 576) + round(handle.frames * share)


@contextmanager
def _raw(file: MediaFile, header: Header) -> Iterator[int | BinaryIO]:
    """Open the file for libsndfile. A descriptor has no misleading name, and needs no Python callback for each read."""
    # Only its MP3 decoder passes over all tags. It counts them in its guess at the length, so it always gets them.
    if file.disk_path is None or (header.has_tags and header.kind != "mp3"):
        with open_window(file, None if header.kind == "mp3" else header.extent) as stream:
            yield stream
        return
    with open(file.disk_path, "rb", buffering=0) as opened:
        yield opened.fileno()


@contextmanager
def open_sndfile(file: MediaFile, header: Header) -> Iterator[AudioStream]:
    with ExitStack() as stack:
        try:
            handle = stack.enter_context(_SoundFile(stack.enter_context(_raw(file, header)), closefd=False))
        except soundfile.LibsndfileError:
            raise Refused from None
        if handle.sample_format == "OPUS" and handle.samplerate == 48000:
            # FFmpeg gives the same samples, faster. At lower rates it is slower, since it cannot decode to them.
            raise Refused
        if handle.sample_format.startswith(("MPEG", "GSM")) and header.kind == "pcm" and handle.format == "WAV":
            # libsndfile misjudges the length of these in a WAV file.
            raise Refused

        def read_all() -> Blocks:
            surplus = _mp3_surplus(handle, header) if header.kind == "mp3" and not header.states_length else None
            try:
                yield from _read(handle, handle.frames, surplus)
            except Unreadable:
                # An Ogg file's pages were checked, so what is missing is a pause that was left out.
                if header.kind == "ogg" or surplus:
                    raise Refused from None
                raise

        def read_range(start: int, stop: int) -> Blocks:
            # A handle of its own, because libFLAC does not recover from a damaged frame.
            with _raw(file, header) as raw, _SoundFile(raw, closefd=False) as part:
                try:
                    part.seek(start)
                except soundfile.LibsndfileError:
                    raise Unreadable("truncated", "it is damaged, or shorter than its header says") from None
                yield from _read(part, stop - start)

        coding: Coding = "integer"
        if header.kind in ("mp3", "ogg") or handle.sample_format.startswith("MPEG"):
            coding = "lossy"
        elif handle.sample_format in ("FLOAT", "DOUBLE"):
            coding = "float"
        yield AudioStream(
            rate=handle.samplerate,
            channels=handle.channels,
            codec=header.kind if header.kind in ("flac", "mp3") else handle.sample_format.lower(),
            coding=coding,
            frames=handle.frames,
            read_all=read_all,
            read_range=read_range if handle.sample_format in _SEEKS_EXACTLY else None,
        )

"""Choosing the bytes that a row's samples are stored as, under `dtype: source`."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from prep.core.errors import Unreadable
from prep.core.spans import END_TOLERANCE, Span
from prep.io.files import MediaFile
from prep.media.audio.source_file import SourceFile, decode_bytes
from prep.media.audio.stream import Choice
from prep.media.audio.waveform import Waveform
from prep.media.integrity.headers import Header, check_complete
from prep.media.payloads import encode

# What a file may hold beside its audio: a few tags.
_TAG_BYTES = 2048
# A FLAC encoder leaves 8 kB for later tags.
_FLAC_PADDING, _FLAC_OWN_BLOCKS, _FLAC_COMMENTS = 1, (0, 3), 4
# Pictures and other files in ID3, APE and Vorbis tags.
_ATTACHMENT = re.compile(rb"PIC|GEO|PRIV|(?i:cover ?art)")
# An encoder's delay and padding. More than this is audio that an edit list hides.
_UNPLAYED_SECONDS = 0.25
# For each codec, the container that a track is copied into, and its suffix.
_CONTAINERS = {"aac": ("ipod", "m4a"), "mp3": ("mp3", "mp3"), "opus": ("ogg", "opus"), "vorbis": ("ogg", "ogg")}
_BLANK_TAG = b"ID3\4\0\0\0\0\0\x7f" + bytes(127)
_SUFFIXES = {"mov": "m4a", "matroska": "webm", "asf": "wma", "mpegts": "ts", "mpeg": "mpg"}


def store_as_source(file: MediaFile, span: Span, choice: Choice, waveform: Waveform, rate: int) -> tuple[str, bytes]:
    """The encoding and payload: the file's own bytes where they hold just this row, and are compact. Else FLAC."""
    samples, source = waveform.samples, waveform.source
    kept = _own_bytes(file, span, choice, waveform, rate) if _takes_all(span, waveform) else None
    is_flac_already = (source.codec, source.rate, source.channels) == ("flac", rate, 1)
    if kept is None or not (source.coding == "lossy" or is_flac_already):
        flac = bytes(encode(samples, "flac"))
        if kept is None or len(flac) < len(kept):
            return "flac", flac
    return "source", kept


def _takes_all(span: Span, waveform: Waveform) -> bool:
    """Whether the row may be the whole file. If it has a `duration`, only decoding the file can confirm that."""
    source = waveform.source
    if span.offset or (source.channels > 1 and (span.channel is not None or waveform.cancelled)):
        return False
    return span.duration is None or (source.frames or 0) - waveform.frames <= END_TOLERANCE * source.rate


def _own_bytes(file: MediaFile, span: Span, choice: Choice, waveform: Waveform, rate: int) -> bytes | None:
    header, samples = check_complete(file), waveform.samples
    if waveform.source.codec.startswith(("pcm_s", "pcm_f", "pcm_1", "pcm_2", "pcm_3", "float", "double")):
        return None
    # Some errors only mean that this file is not one to keep, such as a codec that the new container refuses.
    with suppress(Unreadable, ValueError):
        for data, suffix, is_decoded in _candidates(file, header, choice, waveform):
            if len(data) >= samples.nbytes:
                continue
            again = waveform if is_decoded and span.duration is None else decode_bytes(data, rate)
            if again.frames == waveform.frames and np.array_equal(again.samples, samples):
                return SourceFile.of(data, suffix, again, rate).payload()
    return None


def _candidates(
    file: MediaFile, header: Header, choice: Choice, waveform: Waveform
) -> Iterator[tuple[bytes, str, bool]]:
    """Files that hold nothing but the audio, each with its suffix, and whether it is just what was decoded."""
    assert header.extent is not None
    with file.open() as stream:
        # A large video is not read into memory for the sake of its audio track.
        is_small = stream.seek(0, io.SEEK_END) <= 2 * waveform.samples.nbytes + (16 << 20)
        stream.seek(0)
        data = stream.read() if is_small else b""
    start, stop = header.extent
    bare, tags = data[start:stop], data[:start] + data[stop:]
    if _are_plain(tags):
        bare = data
    is_decoded = bare is data and choice.track is None and choice.raw is None
    # Where libsndfile could tell an MP3's length, its frames fill the file.
    if data and not header.understates and header.kind == "mp3" and waveform.source.frames:
        yield bare, "mp3", is_decoded
        # Whether an MP3 of no stated length has a tag decides which decoder reads it.
        yield _BLANK_TAG + bare, "mp3", False
    elif data and not header.understates and header.kind == "flac" and _is_plain_flac(data, start):
        if _ends_with_audio(data[start:stop], waveform.frames):
            yield bare, "flac", is_decoded
    else:
        suffix, copy = _inspect_tracks(file, header, choice, waveform)
        if data and suffix:
            yield bare, suffix, is_decoded
        if copy:
            yield *copy, False


def _are_plain(tags: bytes) -> bool:
    return len(tags.replace(b"\0", b"")) <= _TAG_BYTES and len(tags) <= 2 * _TAG_BYTES and not _ATTACHMENT.search(tags)


def _is_plain_flac(data: bytes, start: int) -> bool:
    position, is_last = start + 4, False
    while not is_last:
        kind, end = data[position] & 127, position + 4 + int.from_bytes(data[position + 1 : position + 4])
        block, is_last = data[position + 4 : end], data[position] > 127
        is_empty = kind == _FLAC_PADDING and not any(block)
        if not (kind in _FLAC_OWN_BLOCKS or is_empty or (kind == _FLAC_COMMENTS and _are_plain(block))):
            return False
        position = end
    return True


def _ends_with_audio(flac: bytes, frames: int) -> bool:
    """Whether the FLAC ends with its last frame. Decoders stop at the stated length, so anything may follow it."""
    block, largest = int.from_bytes(flac[10:12]), int.from_bytes(flac[15:18])
    # A frame's header has its number, coded as UTF-8 codes a character.
    number = chr((frames - 1) // max(block, 1)).encode(errors="surrogatepass")
    tail = flac[-(largest or 2 * block) - _TAG_BYTES :]
    return re.search(b"\xff\xf8.." + re.escape(number), tail, re.DOTALL) is not None


def _inspect_tracks(
    file: MediaFile, header: Header, choice: Choice, waveform: Waveform
) -> tuple[str | None, tuple[bytes, str] | None]:
    """The file's suffix if it holds only the row's track, and that track alone in a new file, with its suffix."""
    import av

    from prep.media.containers import open_container
    from prep.media.tracks import audio_track

    assert header.extent is not None
    with open_container(file, extent=header.extent) as container:
        if (track := audio_track(container, choice.track, choice.language_code)) is None:
            return None, None
        packets = [packet for packet in container.demux(track) if packet.size]
        seconds = sum(packet.duration or 0 for packet in packets) * (track.time_base or 0)
        if seconds > waveform.frames / waveform.source.rate + _UNPLAYED_SECONDS:
            return None, None
        sizes = [packet.size for packet in packets]
        # Where frames have no container, whatever follows them becomes part of the last packet.
        if not sizes or sizes[-1] > max(sizes[:-1], default=0) + 2 * _TAG_BYTES:
            return None, None
        codec, kind = track.codec_context.codec.canonical_name, container.format.name.partition(",")[0]
        suffix = "opus" if (kind, codec) == ("ogg", "opus") else _SUFFIXES.get(kind, kind)
        is_alone, untagged = len(container.streams) == 1, header.extent.stop - header.extent.start - 2 * _TAG_BYTES
        if is_alone and untagged <= sum(sizes) + track.codec_context.extradata_size:
            return suffix, None
        if waveform.source.coding != "lossy":
            return None, None
        # Matroska's own way to mark padding and pauses survives only in Matroska.
        usual = _CONTAINERS.get(codec) if kind != "matroska" else None
        copy, (kind, copy_suffix) = io.BytesIO(), usual or ("matroska", "mka")
        with av.open(copy, "w", kind, container_options={"fflags": "+bitexact"}) as output:
            target = output.add_stream_from_template(track)
            for packet in packets:
                packet.stream = target
                output.mux(packet)
        # The copy shows how much of the file its container's index and framing explain.
        data = copy.getvalue()
        return suffix if is_alone and untagged <= len(data) else None, (data, copy_suffix)

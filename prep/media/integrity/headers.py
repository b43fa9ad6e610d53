"""What a file's own structure says about its length.

Decoders forgive a file that ends early, so a half-finished download would pass as a short recording.
"""

import io
import re
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, Literal, NamedTuple

from prep.core.errors import Unreadable
from prep.io.byte_ranges import Extent, read_at, window
from prep.io.files import MediaFile
from prep.media.integrity.ogg import check_pages
from prep.media.integrity.structure import SEGMENT, element_at
from prep.media.integrity.tags import ID3_V1_BYTES, untagged

# Writers that cannot seek back leave a placeholder near 2^31 or 2^32 as the size. SoX's for AIFF is lower.
_PLACEHOLDERS = (0x7F00_0000 + 16, 1 << 31, 1 << 32)
_PLACEHOLDER_MARGIN = 1 << 17
# Some writers round a file up to a disk block, or append a short tag.
_PADDING_BYTES = 4096
_FLAC_COMMENTS = 4
_FIRST_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")


class Header(NamedTuple):
    kind: Literal["pcm", "flac", "mp3", "ogg", "other", "unknown", "raw"]
    """`pcm` is any of the simple formats with samples at fixed places: WAV, AIFF, SPHERE and the like.

    `other` and `unknown` are for FFmpeg, and `raw` is bare samples, which no file says of itself.
    """
    understates: bool = False
    """There may be more audio than the header says, so only a decoder that reads to the end will do."""
    states_length: bool = True
    may_be_cut: bool = False
    """FFmpeg wrote this FLAC. When it copies part of one, it keeps the length of the whole in the header."""
    audio_bytes: int = 0
    """How many bytes of such a FLAC are frames. With no length to go by, they must all be found."""
    joins: tuple[int, ...] = ()
    """Where further files start, if several were joined end to end. Counted from the start of `extent`."""
    extent: Extent | None = None
    """Where the media lies, without any tags around it."""
    has_tags: bool = False


def _require(stated: int, size: int) -> None:
    if stated > size:
        raise Unreadable("truncated", f"its header promises {stated:,} bytes, and it has {size:,}")


def _is_placeholder(length: int) -> bool:
    return any(0 <= limit - length <= _PLACEHOLDER_MARGIN for limit in _PLACEHOLDERS)


def _chunks(stream: BinaryIO, order: str) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and length of each RIFF or AIFF chunk."""
    position = 12
    while len(head := read_at(stream, position, 8)) == 8:
        name, length = struct.unpack(order + "4sI", head)
        yield name, position + 8, length
        position += 8 + length + length % 2


def _has_samples_after(stream: BinaryIO, end: int, size: int, length: int) -> bool:
    """Whether audio follows the stated end. A recorder that was stopped leaves 0, or an old length, in the header."""
    after = read_at(stream, end, 8)
    if len(after) < 8 or (length and size - end <= _PADDING_BYTES) or after.startswith(b"ID3"):
        return False
    fits = min(int.from_bytes(after[4:], order) for order in ("little", "big")) <= size - end
    return not (fits and re.fullmatch(rb"[ -~]{4}", after[:4]))


def _joined_wavs(stream: BinaryIO, head: bytes) -> tuple[int, ...]:
    starts = [0]
    while head[:4] + head[8:12] in (b"RIFFWAVE", b"FORMAIFF", b"FORMAIFC"):
        starts.append(starts[-1] + 8 + int.from_bytes(head[4:8], "little" if head[:4] == b"RIFF" else "big"))
        head = read_at(stream, starts[-1], 12)
    return tuple(starts[1:-1])


def _wav(stream: BinaryIO, size: int, head: bytes) -> Header:
    if joins := _joined_wavs(stream, head):
        return Header("pcm", understates=True, joins=joins)
    long_length = None
    for name, start, length in _chunks(stream, ">" if head[:4] in (b"RIFX", b"FORM") else "<"):
        if name == b"ds64":
            long_length = int.from_bytes(read_at(stream, start + 8, 8), "little")
        elif name in (b"data", b"SSND"):
            length = length if long_length is None else long_length
            end = start + length + length % 2
            if _is_placeholder(length) or _has_samples_after(stream, end, size, length):
                # libsndfile finds the end of an unfinished AIFF, and FFmpeg that of a WAV.
                return Header("pcm", understates=name == b"data" or 8 < length < size, states_length=False)
            _require(start + length, size)
            return Header("pcm")
    raise Unreadable("truncated", "it ends before its samples start")


def _sphere(stream: BinaryIO, size: int, head: bytes) -> Header:
    text = read_at(stream, 0, 1024)
    if b"embedded-" in text:
        raise Unreadable("unsupported", "it is compressed SPHERE; convert it with sph2pipe")
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -\w+ (\d+)\s", text)}
    samples = fields.get(b"sample_count", 0) * fields.get(b"channel_count", 1)
    _require(1024 + samples * fields.get(b"sample_n_bytes", 1), size)
    return Header("pcm")


def _ogg(stream: BinaryIO, size: int, head: bytes) -> Header:
    pages = check_pages(stream, size)
    return Header("ogg", understates=not pages.is_plain, joins=pages.joins)


def _mp4(stream: BinaryIO, size: int, head: bytes) -> Header:
    position, joins, has_index = 0, [], False
    while len(box := read_at(stream, position, 16)) >= 8 and box[4:8].isalpha():
        length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
        if length < 8:
            break
        if box[4:8] == b"ftyp" and has_index:
            joins.append(position)
        position, has_index = position + length, has_index or box[4:8] == b"moov"
        if box[4:8] in (b"mdat", b"moov", b"moof"):
            _require(position, size)
    return Header("other", joins=tuple(joins))


def _matroska(stream: BinaryIO, size: int, head: bytes) -> Header:
    if 0 <= (position := head.find(SEGMENT)) < len(head) - 12:
        _, start, length = element_at(io.BytesIO(head), position)
        if length is not None:
            _require(start + length, size)
            return Header("other")
    return Header("other", states_length=False)


def _riff_size(stream: BinaryIO, size: int, head: bytes) -> Header:
    length = int.from_bytes(head[4:8], "little")
    if _is_placeholder(length) or not length:
        return Header("other", states_length=False)
    _require(8 + length, size)
    return Header("other")


def _wave64(stream: BinaryIO, size: int, head: bytes) -> Header:
    length = int.from_bytes(head[16:24], "little", signed=True)
    if length < 1 << 62:
        _require(length, size)
    # libsndfile takes the floats of the extensible format for integers.
    is_extensible_float = head[64:66] == b"\xfe\xff" and head[88:90] == b"\3\0"
    return Header("other" if is_extensible_float and length < 1 << 62 else "pcm")


def _sun_audio(stream: BinaryIO, size: int, head: bytes) -> Header:
    start, length = int.from_bytes(head[4:8]), int.from_bytes(head[8:12])
    if not _is_placeholder(length):
        _require(start + length, size)
    return Header("pcm")


def _core_audio(stream: BinaryIO, size: int, head: bytes) -> Header:
    position = 8
    while len(chunk := read_at(stream, position, 12)) == 12 and (length := struct.unpack(">4xq", chunk)[0]) >= 0:
        position += 12 + length
        _require(position, size)
    return Header("other")


def _asf(stream: BinaryIO, size: int, head: bytes) -> Header:
    # The packets follow the header as one object. A broadcast leaves its length at that of an empty one.
    start = int.from_bytes(head[16:24], "little")
    _require(start + 24, size)
    _require(start + int.from_bytes(read_at(stream, start + 16, 8), "little", signed=True), size)
    return Header("other", states_length=False)


def _mp3(stream: BinaryIO, size: int, head: bytes) -> Header:
    # The optional first frame holds flags, then a frame count and a byte count where the flags say so.
    tag = re.search(rb"(?:Xing|Info)\0\0\0(.)(.{8})", head[:64], re.DOTALL)
    if tag is None or tag[1][0] & 3 != 3 or not any(tag[2][:4]):
        # Only at a constant bit rate does the size give the length. It is in the third byte of each frame.
        frame = re.escape(head[:2]) + b"(.)" + re.escape(head[3:4])
        rates = {byte[0] >> 4 for byte in re.findall(frame, read_at(stream, 0, 8192), re.DOTALL)}
        is_free = head[2:3] < b"\x10"
        return Header("mp3", understates=len(rates) > 2 and not is_free, states_length=is_free)
    stated = int.from_bytes(tag[2][4:])
    # Encoders differ on whether ID3 tags count, so the frame count decides on a small shortfall.
    if stated > size * 1.01 + 1024:
        _require(stated, size)
    return Header("mp3", understates=size > stated * 1.01 + 1024)


def _flac(stream: BinaryIO, size: int, head: bytes) -> Header:
    counted = bool(int.from_bytes(head[21:26]) & (1 << 36) - 1)
    position, is_last, may_be_cut = 4, False, False
    while not is_last and len(block := read_at(stream, position, 12)) == 12:
        may_be_cut |= block[0] & 127 == _FLAC_COMMENTS and block[8:] in (b"Lavf", b"ffmp")
        position, is_last = position + 4 + int.from_bytes(block[1:4]), block[0] > 127
    # Frames are numbered, and decoders seek by the numbers. A part that was copied from the middle keeps them.
    counted &= not (may_be_cut and any(read_at(stream, position + 4, 1)))
    return Header(
        "flac",
        understates=not counted,
        states_length=counted,
        may_be_cut=may_be_cut,
        audio_bytes=(size - position) * may_be_cut,
    )


_FORMATS: list[tuple[re.Pattern[bytes], Callable[[BinaryIO, int, bytes], Header]]] = [
    (re.compile(magic, re.DOTALL), inspect)
    for magic, inspect in [
        (rb"fLaC", _flac),
        (rb"(RIFF|RIFX|RF64|BW64)....WAVE|FORM....AIF[FC]", _wav),
        (rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", _mp3),
        (rb"OggS", _ogg),
        (rb"....(" + b"|".join(_FIRST_MP4_BOXES) + rb")", _mp4),
        (rb"\x1a\x45\xdf\xa3", _matroska),
        (rb"RIFF....AVI ", _riff_size),
        (rb"NIST_1A", _sphere),
        (rb"riff\x2e\x91", _wave64),
        (rb"\.snd", _sun_audio),
        (rb"caff", _core_audio),
        (rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11", _asf),
    ]
]


def _inspect(stream: BinaryIO, extent: Extent) -> Header:
    size = extent.stop - extent.start
    head = read_at(stream, extent.start, min(128, size))
    for magic, inspect in _FORMATS:
        if magic.match(head):
            return inspect(window(stream, extent), size, head)
    return Header("unknown", states_length=False)


def check_complete(file: MediaFile, part: Extent | None = None) -> Header:
    """Recognise a file, or a part of one, by its first bytes. Raise `Unreadable` if it is shorter than it says."""
    with file.open() as whole:
        outer = part or Extent(0, whole.seek(0, io.SEEK_END))
        if outer.start == outer.stop:
            raise Unreadable("empty_file", "the file has no bytes")
        inner = untagged(window(whole, part), outer.stop - outer.start)
        extent = Extent(outer.start + inner.start, outer.start + inner.stop)
        try:
            header = _inspect(whole, extent)
        except Unreadable:
            if outer.stop - extent.stop != ID3_V1_BYTES:
                raise
            # Audio can spell the three letters that mark this tag, and an MP3 in a WAV file may count it as audio.
            header = _inspect(whole, extent := Extent(extent.start, outer.stop))
    return header._replace(extent=extent, has_tags=extent != outer)

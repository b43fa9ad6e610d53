"""The ID3, APE and Lyrics3 tags that editors put around a file of any format, where a decoder takes them for damage."""

import re
from typing import BinaryIO

from prep.core.errors import Unreadable
from prep.io.byte_ranges import Extent, read_at

_ID3_HEADER = 10
_ID3_HAS_FOOTER = 0x10
ID3_V1_BYTES = 128
_APE_FOOTER = 32
_LONGEST_PADDING = 1 << 16
# What an MP3, ADTS or FLAC file starts with. Other formats may start with zeros of their own.
_AFTER_PADDING = re.compile(rb"\0+(?=\xff|fLaC|ID3)")


def untagged(stream: BinaryIO, size: int) -> Extent:
    """The bytes between the tags."""
    start = 0
    while len(head := read_at(stream, start, _ID3_HEADER)) == _ID3_HEADER and head.startswith(b"ID3"):
        start += _id3_length(head)
        if start > size:
            raise Unreadable("truncated", f"its header promises {start:,} bytes, and it has {size:,}")
        if read_at(stream, start, 1) == b"\0" and (
            padding := _AFTER_PADDING.match(read_at(stream, start, _LONGEST_PADDING))
        ):
            start += padding.end()
    stop = size
    while (
        0 < (length := _last_tag(read_at(stream, max(0, stop - ID3_V1_BYTES), min(stop, ID3_V1_BYTES)))) <= stop - start
    ):
        stop -= length
    return Extent(start, stop)


def _id3_length(head: bytes) -> int:
    content = head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]
    return content + _ID3_HEADER * (2 if head[5] & _ID3_HAS_FOOTER else 1)


def _last_tag(tail: bytes) -> int:
    """The length of the tag that these bytes end, or 0."""
    if tail.startswith(b"APETAGEX", -_APE_FOOTER):
        has_header = tail[-9] >> 7
        return int.from_bytes(tail[-20:-16], "little") + _APE_FOOTER * has_header
    if tail.startswith(b"TAG") and len(tail) == ID3_V1_BYTES:
        return ID3_V1_BYTES
    if tail.endswith(b"LYRICS200") and tail[-15:-9].isdigit():
        return int(tail[-15:-9]) + 15
    if tail.startswith(b"3DI\4", -_ID3_HEADER):
        return _id3_length(tail[-_ID3_HEADER:])
    return 0

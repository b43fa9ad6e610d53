"""Containers that are broken or cut short. FFmpeg skips the damage, so the media comes out short with no error."""

import io
from typing import BinaryIO

from prep.core.errors import Unreadable

SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_LONGEST_ID, _LONGEST_SIZE = 4, 8
_START_CODE = b"\0\0\1"
_PACK = b"\0\0\1\xba"
_TAIL_BYTES = 1 << 17


def check_structure(stream: BinaryIO, container_format: str) -> None:
    if container_format.startswith("matroska"):
        _check_elements(stream)
    elif container_format in ("mpeg", "mpegts"):
        _check_mpeg_end(stream, container_format)


def _check_elements(stream: BinaryIO) -> None:
    """Check that each Matroska element starts where the last ends. This holds for a browser's recording too."""
    size, position = stream.seek(0, io.SEEK_END), 0
    stated_end = None
    # What follows a segment of a stated size, such as a tag, is no part of it.
    while position < size and position != stated_end:
        name, start, length = element_at(stream, position)
        if name == SEGMENT and length is not None:
            stated_end = start + length
        position = start if name in (SEGMENT, _CLUSTER) or length is None else start + length
    if position > size:
        raise Unreadable("truncated", "it ends in the middle of a WebM or Matroska block")


def element_at(stream: BinaryIO, position: int) -> tuple[bytes, int, int | None]:
    """Its name, where its content starts, and the content's length if that is stated."""
    stream.seek(position)
    head = stream.read(_LONGEST_ID + _LONGEST_SIZE).ljust(_LONGEST_ID + _LONGEST_SIZE, b"\xff")
    # The leading zeros of a number's first byte count its further bytes.
    name_width = 9 - head[0].bit_length()
    width = 9 - head[name_width].bit_length()
    if name_width > _LONGEST_ID or width > _LONGEST_SIZE:
        raise Unreadable("corrupt", f"it is damaged at byte {position:,}")
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[name_width : name_width + width]) & unknown
    return head[:name_width], position + name_width + width, None if length == unknown else length


def _check_mpeg_end(stream: BinaryIO, container_format: str) -> None:
    """MPEG streams state no length, but a whole one ends with a whole packet."""
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - _TAIL_BYTES))
    tail = stream.read()
    if not (_ends_a_pack(tail) if container_format == "mpeg" else _ends_a_transport_packet(tail)):
        raise Unreadable("truncated", "it ends in the middle of an MPEG packet")


def _ends_a_transport_packet(tail: bytes) -> bool:
    # Blu-ray adds 4 bytes before each packet, and broadcasts add 16 after it.
    return any(set(tail[-start::-size][:4]) == {0x47} for start, size in ((188, 188), (188, 192), (204, 204)))


def _ends_a_pack(tail: bytes) -> bool:
    position = tail.rfind(_PACK)
    if position < 0:
        return True
    is_mpeg2 = tail[position + 4 : position + 5] >= b"\x40"
    position += 14 + int.from_bytes(tail[position + 13 : position + 14]) % 8 if is_mpeg2 else 12
    while tail.startswith(_START_CODE, position) and tail[position + 3 : position + 4] > b"\xba":
        position += 6 + int.from_bytes(tail[position + 4 : position + 6])
    return position <= len(tail)

"""An MPEG file that was cut short, which FFmpeg passes over in silence."""

import io

from prep.errors import Unreadable
from prep.media.files import MediaFile

_START_CODE = b"\0\0\1"
_PACK = b"\0\0\1\xba"
_TAIL_BYTES = 1 << 17


def check_mpeg_end(file: MediaFile, container_format: str) -> None:
    """MPEG streams state no length, but a whole one ends with a whole packet."""
    if container_format not in ("mpeg", "mpegts"):
        return
    with file.open() as stream:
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

"""The pages of an Ogg file. Decoders pass over a lost page, and stop at the first stream's end."""

import re
import struct
import zlib
from typing import BinaryIO, NamedTuple

from prep.core.errors import Unreadable
from prep.io.byte_ranges import find_all, read_at

_PAGE = struct.Struct("<5sBqIIIB")
_CAPTURE = b"OggS\0"
_FIRST, _LAST = 2, 4
# Ogg's checksum is zlib's with the bits in the other order.
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Pages(NamedTuple):
    joins: tuple[int, ...]
    """Where each further stream of a chain starts."""
    is_plain: bool
    """There is one stream, and no page follows the one that is marked as its last."""


def _is_intact(page: bytes) -> bool:
    mirrored = page.translate(_MIRRORED)
    found = zlib.crc32(mirrored[:22] + bytes(4) + mirrored[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
    return found == int.from_bytes(mirrored[22:26])


def check_pages(stream: BinaryIO, size: int) -> Pages:
    """Raise `Unreadable` if a page is damaged, missing or cut short."""
    joins: list[int] = []
    due: dict[int, int | None] = {}
    position, flags, is_plain = 0, _FIRST, True
    while position < size:
        head = read_at(stream, position, _PAGE.size + 255)
        if not head.startswith(_CAPTURE):
            position = next(find_all(stream, re.compile(_CAPTURE), position), size)
            if position == size and not flags & _LAST:
                raise Unreadable("truncated", "it ends in the middle of an Ogg stream")
            continue
        before = flags
        _, flags, granule, serial, number, _, segments = _PAGE.unpack_from(head.ljust(_PAGE.size, b"\0"))
        length = _PAGE.size + segments + sum(head[_PAGE.size : _PAGE.size + segments])
        if position + length > size:
            raise Unreadable("truncated", "it ends in the middle of an Ogg page")
        if flags & _FIRST and not before & _FIRST:
            joins.append(position)
            due.clear()
        if not _is_intact(read_at(stream, position, length)):
            raise Unreadable("corrupt", f"the Ogg page at byte {position:,} is damaged")
        if (expected := due.get(serial)) is not None and number > expected:
            raise Unreadable("corrupt", f"{number - expected} Ogg page(s) are missing at byte {position:,}")
        # A recording of a live stream goes from the headers, which have no time, straight to some later page.
        due[serial] = number + 1 if granule > 0 or expected is not None else None
        is_plain &= len(due) == 1 and not before & _LAST
        position += length
    return Pages(tuple(joins), is_plain and not joins)

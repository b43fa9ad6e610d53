"""Damage inside WebM and Matroska. FFmpeg skips to the next cluster, so the sound comes out short with no error."""

import io
from typing import BinaryIO

from prep.errors import Unreadable
from prep.media.files import MediaFile

_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_LONGEST_ID, _LONGEST_SIZE = 4, 8


def check_elements(file: MediaFile) -> None:
    """Each element must start where the last one ends. This also holds for a browser's recording, with no sizes."""
    with file.open() as stream:
        size, position = stream.seek(0, io.SEEK_END), 0
        stated_end = None
        # What follows a segment of a stated size, such as a tag, is no part of it.
        while position < size and position != stated_end:
            name, start, length = _element(stream, position)
            if name == _SEGMENT and length is not None:
                stated_end = start + length
            position = start if name in (_SEGMENT, _CLUSTER) or length is None else start + length
        if position > size:
            raise Unreadable("truncated", "it ends in the middle of a WebM or Matroska block")


def _element(stream: BinaryIO, position: int) -> tuple[bytes, int, int | None]:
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

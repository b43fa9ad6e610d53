"""A range of a file's bytes, read as if it were the whole file."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, cast

from prep.io.files import MediaFile

_SEARCHED_AT_ONCE = 1 << 20
_LONGEST_MATCH = 64


class Extent(NamedTuple):
    start: int
    stop: int


class _Window(io.RawIOBase):
    def __init__(self, stream: BinaryIO, extent: Extent) -> None:
        self._stream, self._extent, self._position = stream, extent, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._extent.stop - self._extent.start)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = min(self._extent.start + self._position, self._extent.stop)
        data = read_at(self._stream, start, min(len(buffer), self._extent.stop - start))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def window(stream: BinaryIO, extent: Extent | None) -> BinaryIO:
    """None stands for all of the stream."""
    is_whole = extent is None or extent == (0, stream.seek(0, io.SEEK_END))
    stream.seek(0)
    return stream if is_whole or extent is None else cast(BinaryIO, _Window(stream, extent))


@contextmanager
def open_window(file: MediaFile, extent: Extent | None) -> Iterator[BinaryIO]:
    with file.open() as stream:
        yield window(stream, extent)


def read_at(stream: BinaryIO, position: int, count: int) -> bytes:
    stream.seek(position)
    return stream.read(count)


def find_all(stream: BinaryIO, pattern: re.Pattern[bytes], start: int = 0) -> Iterator[int]:
    """The position of each match of a short pattern, in a file of any size."""
    while data := read_at(stream, start, _SEARCHED_AT_ONCE + _LONGEST_MATCH):
        yield from (start + match.start() for match in pattern.finditer(data) if match.start() < _SEARCHED_AT_ONCE)
        start += _SEARCHED_AT_ONCE

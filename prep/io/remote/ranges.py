"""An object as a file that is read by range."""

import hashlib
import io
import os
from collections import deque
from pathlib import Path
from typing import Any, BinaryIO, cast

import xxhash

from prep.core.settings import user_cache
from prep.io.locks import locked
from prep.io.remote import objects
from prep.io.remote.client import Changed, RemoteError, is_s3

_LEAST_BYTES = 16 << 10
_MOST_BYTES = 8 << 20
_KEPT_BYTES = 32 << 20


class _Ranges(io.BufferedIOBase):
    """Reads further ahead the longer reads go straight on. Every range comes from the object that `stat` saw."""

    def __init__(self, url: str) -> None:
        self.name = url
        self._info = objects.stat(url)
        self._handle: Any = None
        self._position = self._streak = 0
        self._blocks: deque[tuple[int, bytes]] = deque()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._info.size)[whence])
        return self._position

    def _request(self, filesystem: Any, start: int, size: int) -> bytes:
        self._handle = self._handle or filesystem.open(self.name, "rb", cache_type="none")
        if objects.as_info(self._handle.details) != self._info:
            raise Changed(self.name)
        self._handle.seek(start)
        if len(data := self._handle.read(size)) != size:
            raise OSError(f"the server sent {len(data):,} of {size:,} bytes")
        return data

    def _block(self, wanted: int) -> tuple[int, bytes]:
        start = self._position
        for block in reversed(self._blocks):
            if 0 <= start - block[0] < len(block[1]):
                return block
        end = self._blocks[-1][0] + len(self._blocks[-1][1]) if self._blocks else -1
        self._streak = self._streak if start == end else 0
        size = min(max(wanted, _LEAST_BYTES, min(self._streak, _MOST_BYTES)), self._info.size - start)
        self._streak += size
        try:
            data = objects.read_request(self.name, lambda filesystem: self._request(filesystem, start, size))
        except FileNotFoundError:
            raise Changed(self.name) from None
        # s3fs has the server check the ETag with each range.
        if not is_s3(self.name) and objects.look(self.name) != self._info:
            raise Changed(self.name)
        self._blocks.append((start, data))
        most_blocks, most_bytes = _KEPT_BYTES // _LEAST_BYTES, max(_KEPT_BYTES, size)
        while len(self._blocks) > most_blocks or sum(len(kept) for _, kept in self._blocks) > most_bytes:
            self._blocks.popleft()
        return start, data

    def read(self, size: int | None = -1) -> bytes:
        end = self._info.size if size is None or size < 0 else min(self._position + size, self._info.size)
        parts = []
        while self._position < end:
            start, data = self._block(min(end - self._position, _KEPT_BYTES))
            parts.append(data[self._position - start : end - start])
            self._position += len(parts[-1])
        return b"".join(parts)

    read1 = read


def open_ranges(url: str) -> BinaryIO:
    return cast(BinaryIO, _Ranges(url))


def download(url: str, file: Any) -> None:
    """Write the object into an open file."""
    tag, earlier = objects.stat(url).tag, set[str]()
    has_md5 = objects.may_be_md5(url, tag)
    for _ in range(objects.ATTEMPTS):
        hasher = hashlib.md5(usedforsecurity=False)
        try:
            file.seek(0)
            with open_ranges(url) as source:
                while block := source.read(_MOST_BYTES):
                    if has_md5:
                        hasher.update(block)
                    file.write(block)
            file.flush()
        except OSError as error:
            raise RemoteError(f"There is no room on this machine for {url}: {error.strerror}.") from None
        if objects.is_intact(url, tag, hasher.hexdigest(), earlier):
            return
    raise Changed(url)


def cache_path(kind: str, *key: object) -> Path:
    """A place on this machine for what was learnt of a bucket. Anything there may be deleted."""
    folder = user_cache() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RemoteError(f"Cannot write to {folder}: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return folder / xxhash.xxh3_128_hexdigest(repr(key).encode())


def mirror(url: str) -> Path:
    """A copy on this machine, for a format that has no index to read by. It is fetched once for each ETag."""
    path = cache_path("copies", url, objects.stat(url))
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            with open(path.with_suffix(".partial"), "wb") as file:
                download(url, file)
                os.fsync(file.fileno())
            path.with_suffix(".partial").rename(path)
    return path

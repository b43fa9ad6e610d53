"""The cache of streamed payloads: one file of a fixed size, which all of a user's processes share.

The file holds a count of the bytes ever written, a hash table of where payloads start, and a ring in which new
payloads overwrite the oldest. Each read is checked against the payload's hash, so reading takes no lock, and
whatever a kill or another writer leaves half done is only a miss.
"""

import fcntl
import logging
import os
import shutil
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash
from pydantic import ByteSize, TypeAdapter, ValidationError

from prep.core.errors import PrepError
from prep.core.settings import user_cache
from prep.io.locks import lock

SIZE_VARIABLE = "PREP_CACHE_SIZE"
_DEFAULT_BYTES = 10**10
_log = logging.getLogger(__name__)
_COUNT = struct.Struct("<Q")
_SLOTS = 16
_SET = struct.Struct(f"<{2 * _SLOTS}Q")  # the slots that one hash may take: pairs of a key and a position
_SLOT = struct.Struct("<2Q")
_BYTES_PER_SLOT = 2048
_SPARED_DISK_BYTES = 1 << 30
_LOCK_TRIES = 50


def streams_folder() -> Path:
    return user_cache() / "streams"


def _default_size() -> int:
    """The default size, or that of a larger cache that is there, since opening one of another size would delete it."""
    sizes = (folder.name.removeprefix("rows-") for folder in streams_folder().glob("rows-*"))
    return max([_DEFAULT_BYTES, *(int(size) for size in sizes if size.isdecimal())])


def cache_bytes(size: int | str | None) -> int:
    """Parse a cache's size: bytes, or a text such as 20GB. None stands for the environment's size, or the default."""
    given = (os.environ.get(SIZE_VARIABLE) or _default_size()) if size is None else size
    try:
        return int(TypeAdapter(ByteSize).validate_python(given))
    except ValidationError:
        name = SIZE_VARIABLE if size is None else "The cache's size"
        raise PrepError(f"{name} must be a number of bytes or a size such as 500MB or 20GB, not {given!r}.") from None


def private_folder() -> Path:
    """Where streamed rows and indexes lie. Only its owner may enter it."""
    folder = streams_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.geteuid():
            raise PrepError(f"{folder} belongs to another user. Set XDG_CACHE_HOME to a folder of your own.")
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    except OSError as error:
        raise PrepError(f"Cannot write to {folder}: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return folder


@cache
def _hold(folder: Path, inode: int) -> None:
    lock(os.open(folder, os.O_RDONLY), shared=True)


def use_folder(folder: Path, others: Iterable[Path]) -> None:
    """Make a folder and keep it while this process lives. Delete those of the others that no process keeps."""
    folder.mkdir(exist_ok=True)
    _hold(folder, folder.stat().st_ino)
    os.utime(folder)
    for other in others:
        with suppress(OSError):
            handle = os.open(other, os.O_RDONLY)
            try:
                lock(handle, wait=False)
                shutil.rmtree(other)
            finally:
                os.close(handle)


class PayloadCache:
    """Payloads by hash, in one file of `size` bytes."""

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._sets = path, size // (_SLOTS * _BYTES_PER_SLOT) + 1
        self._start = _COUNT.size + self._sets * _SET.size
        self.capacity = max(size - self._start, 0)
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._writing, self._has_warned = threading.Lock(), False

    def _slots(self, digest: bytes) -> tuple[int, int, tuple[int, ...]]:
        """A hash's key, where its set lies, and the set."""
        key, number = _SLOT.unpack(digest)
        place = _COUNT.size + number % self._sets * _SET.size
        return key, place, _SET.unpack(os.pread(self._file, _SET.size, place).ljust(_SET.size, b"\0"))

    def get(self, digest: bytes, size: int) -> bytearray | None:
        """Read and check a payload. Returns None if it is not cached."""
        with suppress(OSError, ValueError):
            key, _, slots = self._slots(digest)
            if size <= self.capacity:
                position, data = slots[2 * slots[::2].index(key) + 1], bytearray(size)
                os.preadv(self._file, [data], self._start + (position - 1) % self.capacity)
                if xxhash.xxh3_128_digest(data) == digest:
                    return data
        return None

    def put(self, digest: bytes, data: bytearray) -> None:
        """Cache a payload. It never fails: what cannot be kept is fetched again."""
        if not 0 < len(data) <= self.capacity:
            return
        with self._writing:
            try:
                if self._lock():
                    try:
                        self._append(digest, data)
                    finally:
                        fcntl.lockf(self._file, fcntl.LOCK_UN)
            except OSError as error:
                if not self._has_warned:
                    _log.warning("Note: rows are not being cached in %s: %s.", self._path.parent, error.strerror)
                self._has_warned = True

    def _lock(self) -> bool:
        """Try for a moment to take `lockf`, which a forked worker does not inherit.

        A suspended job must block no other.
        """
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.001)
        return False

    def _append(self, digest: bytes, data: bytearray) -> None:
        (position,) = _COUNT.unpack(os.pread(self._file, _COUNT.size, 0).ljust(_COUNT.size, b"\0"))
        position %= 1 << 62  # whatever damage left there
        if position % self.capacity + len(data) > self.capacity:
            position += -position % self.capacity
        if position < self.capacity and (disk := os.fstatvfs(self._file)).f_bavail * disk.f_frsize < _SPARED_DISK_BYTES:
            raise OSError(0, "the disk is nearly full")
        os.pwrite(self._file, _COUNT.pack(position + len(data)), 0)
        os.pwrite(self._file, data, self._start + position % self.capacity)
        key, place, slots = self._slots(digest)
        keys, positions = slots[::2], slots[1::2]
        slot = keys.index(key) if key in keys else positions.index(min(positions))
        # Positions count from 1, so that an empty slot is the oldest.
        os.pwrite(self._file, _SLOT.pack(key, position + 1), place + slot * _SLOT.size)


@cache
def _open(home: Path, size: int, process: int) -> PayloadCache:
    folder = private_folder() / f"rows-{size}"
    try:
        use_folder(folder, folder.parent.glob("rows-*"))
        return PayloadCache(folder / "payloads", size)
    except OSError as error:
        raise PrepError(f"Cannot write to {folder}: {error.strerror}. Set XDG_CACHE_HOME.") from None


def empty_caches() -> None:
    """Truncate the user's caches. That also empties one that a process has open, which then only misses."""
    for path in streams_folder().glob("rows-*/payloads"):
        with suppress(FileNotFoundError):
            os.truncate(path, 0)


def open_cache(size: int) -> PayloadCache:
    """The user's cache of this size. One of another size is deleted, unless a process is using it."""
    return _open(user_cache(), size, os.getpid())

"""A row's media as bytes: a file, a part of an archive, or a folder of frames."""

import hashlib
import io
import os
import re
import stat
import time
from functools import cached_property, lru_cache
from typing import BinaryIO, NamedTuple

import xxhash

from prep.core.digests import SETTLING_NS
from prep.core.errors import Unreadable
from prep.io.locations import Location
from prep.io.members import other_inputs, read_member
from prep.io.paths import names_in
from prep.io.remote import objects

FRAME_SUFFIXES = (".jpg", ".jpeg", ".png")
# Smaller files are read once, for both hashing and decoding.
IN_MEMORY_BYTES = 16 << 20
_READ_BYTES = 120 << 10


class StatSignature(NamedTuple):
    """What the file system says of some media. While it stays the same, so do the bytes."""

    digest: bytes
    size: int
    settled: bool
    info: objects.Info | None = None
    """Of an object in a bucket, so that a worker need not ask again."""


@lru_cache(maxsize=4096)  # Most folders of frames use the same names.
def natural_key(name: str) -> tuple[tuple[int | str, ...], str]:
    """Sorts 2.jpg before 10.jpg."""
    parts = re.split(r"([0-9]+)", name.rpartition(".")[0].lower())
    return tuple([int(part) if position % 2 else part for position, part in enumerate(parts)]), name


def frame_names(folder: str) -> list[str]:
    # Hidden files include the `._1.jpg` that macOS leaves beside each real one.
    return [name for name in names_in(folder) if name.lower().endswith(FRAME_SUFFIXES) and name[0] != "."]


def _located(location: Location | str) -> Location:
    """A bare path stands for the whole of its file."""
    return Location(location) if isinstance(location, str) else location


def _object_signature(url: str, member: str | None) -> StatSignature:
    infos = [objects.stat(url)]
    if infos[0].is_folder:
        names = sorted(frame_names(url))
        infos = [objects.stat(f"{url}/{name}") for name in names]
        digest, info = repr((url, names, infos)), None
    else:
        digest, info = repr((url, member, infos)), infos[0]
    settled = other_inputs(member) == () and all(part.tag for part in infos)
    return StatSignature(xxhash.xxh3_128_digest(digest.encode()), sum(part.size for part in infos), settled, info)


def stat_signature(location: Location | str) -> StatSignature:
    """Size and mtime alone survive `cp -p` and `tar`, so ctime and the inode count too. An object has its ETag."""
    path, member = location = _located(location)
    if location.is_remote:
        return _object_signature(path, member)
    state = os.stat(path)
    if member is None and stat.S_ISREG(state.st_mode):  # As below, in half the time, for nearly every row.
        fact = state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino
        digest = xxhash.xxh3_128_digest(repr((path, member, [fact])).encode())
        return StatSignature(digest, state.st_size, time.time_ns() - state.st_ctime_ns > SETTLING_NS)
    states = [state]
    if stat.S_ISDIR(states[0].st_mode):
        states += [os.stat(f"{path}/{name}") for name in sorted(frame_names(path))]
    elif not stat.S_ISREG(states[0].st_mode):
        raise OSError("not a regular file or a folder")
    others = other_inputs(member)
    states += map(os.stat, others or ())
    facts = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino) for state in states]
    return StatSignature(
        digest=xxhash.xxh3_128_digest(repr((path, member, facts)).encode()),
        size=sum(fact[0] for fact in facts),
        settled=others is not None and time.time_ns() - max(fact[2] for fact in facts) > SETTLING_NS,
    )


def _read_whole(path: str) -> bytes:
    """For a small file, `open` makes twice as many system calls."""
    descriptor, parts = os.open(path, os.O_RDONLY), []
    try:
        while part := os.read(descriptor, _READ_BYTES):
            parts.append(part)
    finally:
        os.close(descriptor)
    return b"".join(parts)


class MediaFile:
    """Decoders see only the bytes and never the name, so a wrong extension cannot mislead them."""

    def __new__(cls, location: Location | str = "", *_: object, **__: object) -> "MediaFile":
        if _located(location).is_remote:
            from prep.io.fetched import FetchedFile

            return super().__new__(FetchedFile)
        return super().__new__(cls)

    def __init__(self, location: Location | str) -> None:
        self.path, self.member = _located(location)

    @staticmethod
    def of_bytes(data: bytes) -> "MediaFile":
        file = MediaFile(Location("", "memory"))
        file.data = data
        return file

    @property
    def disk_path(self) -> str | None:
        """A file on this machine with just these bytes. Without one, `data` has them."""
        return self.path if self.member is None else None

    @cached_property
    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    @cached_property
    def data(self) -> bytes | None:
        """All the bytes, or None for a file too large to hold."""
        if self.member is not None:
            return read_member(self.path, self.member)
        if self.is_folder:
            raise Unreadable("undecodable", "it is a folder, not a file")
        with open(self.path, "rb", buffering=0) as file:
            return file.readall() if os.fstat(file.fileno()).st_size <= IN_MEMORY_BYTES else None

    def open(self) -> BinaryIO:
        return open(self.disk_path or "", "rb") if self.data is None else io.BytesIO(self.data)

    @cached_property
    def frames(self) -> list[bytes]:
        """The encoded images of a folder, in natural order."""
        return [_read_whole(f"{self.path}/{name}") for name in sorted(frame_names(self.path), key=natural_key)]

    def content_hash(self) -> bytes:
        hasher = xxhash.xxh3_128()
        if self.member is None and self.is_folder:
            hasher.update(b"frames")
            for image in self.frames:
                hasher.update(xxhash.xxh3_128_digest(image))
        elif self.data is not None:
            hasher.update(self.data)
        else:
            with self.open() as file:
                return hashlib.file_digest(file, xxhash.xxh3_128).digest()  # type: ignore[call-overload]
        return hasher.digest()

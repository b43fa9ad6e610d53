"""A version that is being copied, from this machine or a bucket. All that is read of it is checked."""

import mmap
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar, cast

import pyarrow as pa
import xxhash

from prep.core.errors import PrepError
from prep.io.paths import AnyPath, Url
from prep.io.remote import objects
from prep.io.remote.client import Changed
from prep.io.remote.ranges import download
from prep.store import versions
from prep.store.sync.remote import RemoteFile, Unreadable, check_manifest, index_names, read_manifest
from prep.store.version_info import VersionInfo
from prep.store.versions import Version

T = TypeVar("T")
Content = bytes | mmap.mmap

# Clients send anything larger in parts, so it need not be held whole.
_HELD_BYTES = 128 << 20
# Anything smaller is fetched in one request.
_WHOLE_BYTES = 16 << 20


def unreadable(place: AnyPath) -> Unreadable:
    if isinstance(place, Url):
        return Unreadable(f"{place} is missing or damaged. Mend it with `prep push --check` from a store that has it.")
    return Unreadable(f"{place} is damaged or missing. Run `prep verify` on its version, then its pipeline.")


def _content(file: IO[bytes]) -> Content:
    file.seek(0)
    is_large = os.fstat(file.fileno()).st_size > _HELD_BYTES
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()


def _read(place: AnyPath, size: int) -> Content:
    if not isinstance(place, Url):
        with open(place, "rb") as file:
            return _content(file)
    if size <= _WHOLE_BYTES:
        return objects.fetch(str(place))
    with tempfile.TemporaryFile() as copy:
        objects.look(str(place))
        download(str(place), copy)
        return _content(copy)


def described(name: str, data: Content) -> RemoteFile:
    return RemoteFile(name, len(data), xxhash.xxh3_128_hexdigest(data))


def index_content(rows: pa.Table) -> Content:
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, rows.schema) as writer:
            writer.write_table(rows)
        return _content(file)


@dataclass(frozen=True)
class Source:
    """A version to copy from."""

    folder: AnyPath
    info: VersionInfo
    new_fields: Mapping[str, Any] = field(default_factory=dict)
    new_files: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: AnyPath) -> "Source":
        if isinstance(folder, Url):
            return cls(folder, read_manifest(folder))
        version = Version.open(folder)
        check_manifest(version.info, version.path)
        return cls(version.path, version.info)

    def replacing(self, fields: Mapping[str, Any], files: Mapping[str, bytes]) -> "Source":
        """The version as it reads with these fields of version.json, and these files, in place of its own."""
        states = {name: [{"bytes": len(data), "xxh3": described(name, data).digest}] for name, data in files.items()}
        info = {**self.info, **fields, "files": {**self.info["files"], **states}}
        return Source(self.folder, cast(VersionInfo, info), fields, files)

    @property
    def packs(self) -> AnyPath:
        return versions.locate(self.folder, self.info, versions.PACKS)

    def plain_files(self) -> list[str]:
        """The files that are copied as they are: all but the packs and the indexes."""
        indexes = index_names(self.info)
        return [name for name in self.info["files"] if name not in indexes and not versions.packs_among([name])]

    def read(self, name: str) -> Content:
        """Read one of its files, and check it against its checksum."""
        if name in self.new_files:
            return self.new_files[name]
        place, states = versions.locate(self.folder, self.info, name), self.info["files"][name]
        # The second try tells damage on the way from damage at rest.
        for _ in range(2):
            with suppress(FileNotFoundError, Changed):
                data = _read(place, states[-1]["bytes"])
                if described(name, data).digest in [state["xxh3"] for state in states]:
                    return data
        raise unreadable(place)

    def tables(self) -> Iterator[pa.Table]:
        """The rows of each split."""
        return (pa.ipc.open_stream(pa.py_buffer(self.read(name))).read_all() for name in index_names(self.info))

    def retry_if_moved(self, work: Callable[["Source"], T]) -> T:
        """Do some work with it, and again whenever that failed because a gc or a repair moved its payloads."""
        source = self
        while True:
            try:
                return work(source)
            except Unreadable:
                objects.forget()
                if not (source.folder / versions.MANIFEST).exists():
                    raise PrepError(f"{source.folder} was deleted while it was being copied.") from None
                now = Source.open(source.folder).replacing(self.new_fields, self.new_files)
                if now.info == source.info:
                    raise
                source = now

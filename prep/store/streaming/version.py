"""A version in a bucket. Its indexes and artefacts are copied to this machine, and its packs are read by range."""

import os
import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import xxhash

from prep.core.errors import PrepError
from prep.io.locks import locked
from prep.io.paths import Url
from prep.io.remote import objects
from prep.io.remote.byte_ranges import read_parts
from prep.io.remote.client import RemoteError, concurrently
from prep.store.disk import matches
from prep.store.drafts import render_manifest
from prep.store.pack_reader import PackFolder, Reference
from prep.store.references import Damaged, reference_columns
from prep.store.streaming.cache import (
    PayloadCache,
    cache_bytes,
    empty_caches,
    open_cache,
    private_folder,
    streams_folder,
    use_folder,
)
from prep.store.streaming.in_order import InOrder
from prep.store.streaming.read_ahead import MOST_AHEAD_BYTES, supplied
from prep.store.sync.remote import RemoteFile, Unreadable, find_pushed, remote_files
from prep.store.sync.source import Source
from prep.store.versions import MANIFEST, PACKS, REJECTED, Version

_KEPT_COPIES = 8
_UNUSED_FILES = (REJECTED, "report.html")
_MEND = "Mend it with `prep push --check` from a store that has the version."


@dataclass
class _Reading:
    """What one process has learnt while reading a version."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    columns: list[InOrder] | None = None
    repacked: "BucketVersion | None" = None


_readings: dict[tuple[int, Path, int], _Reading] = {}


@dataclass(frozen=True, kw_only=True)
class BucketVersion(Version):
    """A version that is streamed from a bucket. `path` is the copy on this machine, which has no packs."""

    store: Url
    cache_size: int

    @classmethod
    def find(cls, remote: str, wanted: str | None = None, cache_size: int | str | None = None) -> "BucketVersion":
        """Open a version in a bucket. `wanted` is NAME or NAME@ID; without it, the address ends in it."""
        size = cache_bytes(cache_size)
        folder, info = find_pushed(remote, wanted)
        state = xxhash.xxh3_128_hexdigest(render_manifest(info))
        path, store = private_folder() / f"version-{_key(folder)}-{state}", folder.parents[2]
        version = cls(path, info, PackFolder(store / PACKS), store=store, cache_size=size)
        try:
            version._copy_files()
        except Unreadable:
            # `prep gc` may have replaced them since version.json was read.
            if find_pushed(version.address)[1] == info:
                raise
            return cls.find(version.address, cache_size=size)
        return version

    @property
    def address(self) -> str:
        return f"{self.store}/{self.label}"

    @property
    def cache(self) -> PayloadCache:
        return open_cache(self.cache_size)

    @property
    def ahead_bytes(self) -> int:
        return min(self.cache_size, MOST_AHEAD_BYTES)

    def _copy_files(self) -> None:
        files = [file for file in remote_files(self.info) if not file.is_pack and file.name not in _UNUSED_FILES]
        try:
            _streamed_from(self.store).mkdir(exist_ok=True)
            (_streamed_from(self.store) / self.label).touch()
            use_folder(self.path, _oldest_copies(self.path.parent))
            # Ranks wait for the one that fetches.
            with locked(self.path / ".lock"):
                list(concurrently(self._copy, files))
        except OSError as error:
            raise RemoteError(f"Cannot write to {self.path}: {error.strerror}. Set XDG_CACHE_HOME.") from None

    def _copy(self, file: RemoteFile) -> None:
        if not matches(target := self.path / file.name, [file.digest]):
            pushed = Source(self.store / "versions" / self.name / self.id, self.info)
            target.parent.mkdir(parents=True, exist_ok=True)
            (partial := target.with_name(f".{target.name}.partial")).write_bytes(pushed.read(file.name))
            partial.rename(target)

    def reopened(self) -> "BucketVersion":
        return self.find(self.address, cache_size=self.cache_size)

    def _now(self) -> "BucketVersion":
        """As `reopened`, in the middle of reading."""
        try:
            return self.reopened()
        except RemoteError:
            raise
        except PrepError as error:
            raise Damaged(f"{self.address} was deleted or damaged while it was read. {error}") from None

    def check_whole(self, read_up_to: float = 0) -> None:
        """Do nothing: the copy was checked as it was opened, and each payload is when it is read."""

    def rows(self, split: str) -> pa.Table:
        # Opening copies a lost index again, unless `prep gc` has replaced it.
        if not self.index_path(split).exists() and (now := self._now()).info != self.info:
            return now.rows(split)
        return super().rows(split)

    @property
    def _reading(self) -> _Reading:
        return _readings.setdefault((os.getpid(), self.path, self.cache_size), _Reading())

    def _columns(self) -> list[InOrder]:
        reading = self._reading
        with reading.lock:
            if reading.columns is None:
                tables = [table for table in map(self.rows, self.splits) if len(table)]
                columns = [table[name] for table in tables for name in reference_columns(table.schema)]
                reading.columns = [InOrder(self, each, self.ahead_bytes, self.cache.capacity) for each in columns]
            return reading.columns

    def read_bytes(self, reference: Reference) -> bytearray:
        """Return a payload that was read ahead, or else take it from the cache or the bucket."""
        if reference["pack"] is None:
            return bytearray(reference["data"])
        if (data := supplied(digest := reference["hash"])) is not None:
            return data
        for column in self._columns():
            if column.position(digest) is not None:
                return column.read(digest) or self.fetch([reference], 1)[digest]
        raise Damaged(f"{self.address} has no such row in the pack {reference['pack']}.")

    def fetch(self, references: Sequence[Reference], cached_share: float) -> dict[bytes, bytearray]:
        """Take neighbouring payloads from the cache, and those that it lacks from the bucket in one request."""
        cache = self.cache
        found = {each["hash"]: cache.get(each["hash"], each["size"]) for each in references}
        if missing := [number for number, each in enumerate(references) if found[each["hash"]] is None]:
            for digest, data in self._from_bucket(references[missing[0] : missing[-1] + 1]).items():
                if found[digest] is None and int.from_bytes(digest[6:8]) < cached_share * (1 << 16):
                    cache.put(digest, data)
                found[digest] = data
        return {digest: data for digest, data in found.items() if data is not None}

    def _from_bucket(self, references: Sequence[Reference]) -> dict[bytes, bytearray]:
        address = f"{self.store}/{PACKS}/{os.path.basename(references[0]['pack'])}"
        sizes, end, fault = [], references[0]["offset"], "damaged"
        for each in references:
            sizes += [each["offset"] - end, each["size"]]
            end = each["offset"] + each["size"]
        try:
            for _ in range(objects.ATTEMPTS):
                parts = (read_parts(address, references[0]["offset"], sizes) if any(sizes) else [bytearray()] * 2)[1::2]
                found = dict(zip((each["hash"] for each in references), parts, strict=True))
                if all(xxhash.xxh3_128_digest(data) == digest for digest, data in found.items()):
                    return found
        except FileNotFoundError:
            fault = "missing"
        if moved := self._after_repacking(references):
            return moved
        raise Damaged(f"The pack {address} of {self.label} is {fault}. {_MEND}")

    def _after_repacking(self, references: Sequence[Reference]) -> dict[bytes, bytearray] | None:
        """Fetch payloads that `prep gc` has moved to other packs, by their hashes."""
        reading = self._reading
        with reading.lock:
            if reading.repacked is None:
                if (now := self._now()).info == self.info:
                    return None
                reading.repacked = now
        now = reading.repacked
        found: dict[bytes, bytearray] = {}
        for digest in (each["hash"] for each in references):
            for column in now._columns():
                if digest not in found and (position := column.position(digest)) is not None:
                    found |= now._from_bucket([column.reference(position)])
        return found if len(found) == len(references) else None


def _key(place: Url) -> str:
    return xxhash.xxh3_64_hexdigest(str(place).encode())


def _streamed_from(store: Url) -> Path:
    """Holds an empty file NAME@ID for each version whose rows may be cached."""
    return streams_folder() / f"store-{_key(store)}"


def erase_deleted(store: Url) -> list[str]:
    """Erase what this machine holds of the versions that it streamed and that the store has lost. Gives their names.

    The cache does not know whose rows it has, so all of them go.
    """
    objects.forget()
    deleted = []
    for note in sorted(_streamed_from(store).glob("*@*")):
        name, _, version_id = note.name.rpartition("@")
        if not ((folder := store / "versions" / name / version_id) / MANIFEST).exists():
            empty_caches()
            for copy in streams_folder().glob(f"version-{_key(folder)}-*"):
                shutil.rmtree(copy)
            note.unlink(missing_ok=True)
            deleted.append(note.name)
    return deleted


def _oldest_copies(folder: Path) -> list[Path]:
    # Another process may be deleting them too.
    with suppress(FileNotFoundError):
        return sorted(folder.glob("version-*"), key=os.path.getmtime)[:-_KEPT_COPIES]
    return []

"""What a store notes about each pipeline file that ran in it, since several files may have one name."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from prep.store.disk import make_folder, replace_bytes
from prep.store.refs import Refs

Pointer = list[str]
"""A path from some folder, and from the root. One of them survives a move of either end, or of both together."""


def point_to(path: Path | str, base: Path) -> Pointer:
    return [os.path.relpath(path, base), str(path)]


def follow(pointer: Pointer, base: Path) -> Path | None:
    """Return the first of a pointer's paths that exists."""
    paths = (os.path.normpath(os.path.join(base, written)) for written in pointer)
    return next(map(Path, filter(os.path.exists, paths)), None)


def key_of(pointer: Pointer) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(pointer[0]))


@dataclass
class Record:
    """The versions and the last run of one pipeline file."""

    key: str
    file: Pointer
    """From the store."""
    latest: str | None = None
    versions: list[str] = field(default_factory=list)
    """Those that it built, or that were pulled for it."""
    inherited: list[str] = field(default_factory=list)
    """Those that no record listed, and that were built from its sources."""
    run: dict[str, Any] | None = None
    """What `latest` was built from, if that is known. `prep.config.changes` writes and reads it."""
    model: str | None = None
    """Its folder in the store's models/, once it has trained there."""
    inodes: list[int] | None = None
    """Of the store and of the file's folder, which a move keeps and a copy does not."""

    @property
    def ids(self) -> set[str]:
        return {*self.versions, *self.inherited}

    def path(self, refs: Refs) -> Path | None:
        """Find the pipeline file. Returns None if it was moved or deleted."""
        path = follow(self.file, refs.store.resolve())
        return path if path and os.path.isfile(path) else None

    def save(self, refs: Refs, scratch: Path) -> None:
        """Write the record if it has changed. The caller holds `refs.changing()`."""
        path, data = refs.folder / "pipelines" / f"{self.key}.json", json.dumps(vars(self)).encode()
        if not os.access(path, os.R_OK) or path.read_bytes() != data:
            make_folder(path.parent)
            replace_bytes(path, data, scratch)


def read_records(refs: Refs) -> list[Record]:
    records = []
    for path in sorted(refs.folder.glob(f"pipelines/{'[0-9a-f]' * 16}.json")):
        # A damaged or private one costs a run of its pipeline, which writes it again.
        with suppress(ValueError, TypeError, PermissionError):
            records.append(Record(**json.loads(path.read_bytes())))
    return records


def move_latest_from(refs: Refs, version_id: str, scratch: Path) -> None:
    """Make a version that is about to be deleted the latest of no name and no file."""

    def newest(among: set[str]) -> str | None:
        ids = [version.id for version in refs.versions()[0] if version.id in among - {version_id}]
        return next((name for name in reversed(ids) if not refs.is_marked(name, "preview")), None)

    if refs.latest_id() == version_id:
        refs.set_latest(newest(set(refs.ids())), scratch)
    for record in read_records(refs):
        if record.latest == version_id:
            record.latest, record.run = newest(record.ids), None
            record.save(refs, scratch)


def forget_version(refs: Refs, version_id: str, scratch: Path) -> None:
    """Take a version out of every record once it is gone. Sooner, a kill would leave it to no file's `--keep-last`."""
    for record in read_records(refs):
        record.versions = [name for name in record.versions if name != version_id]
        record.inherited = [name for name in record.inherited if name != version_id]
        record.save(refs, scratch)

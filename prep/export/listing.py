"""The list of an export's files, which tells them from what someone added or edited later."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import xxhash

from prep.errors import PrepError
from prep.store.disk import checksum

# Hidden, so that loaders which take every file in a folder for data pass over it.
LISTING = ".prep-export-files"


class Written(NamedTuple):
    size: int
    modified: int
    digest: str

    @classmethod
    def of(cls, path: Path) -> "Written":
        state = path.stat()
        return cls(state.st_size, state.st_mtime_ns, checksum(path))

    @classmethod
    def save(cls, path: str, data: bytes | bytearray) -> "Written":
        with open(path, "xb") as file:
            file.write(data)
            file.flush()
            return cls(len(data), os.fstat(file.fileno()).st_mtime_ns, xxhash.xxh3_128_hexdigest(data))

    def matches(self, path: str) -> bool:
        """Content is only read where the time differs, as it does after an edit or a copy."""
        try:
            state = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return state.st_size == self.size and (
            state.st_mtime_ns == self.modified or checksum(Path(path)) == self.digest
        )


def files_in(folder: Path | str, prefix: str = "") -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from files_in(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name


def write_listing(folder: Path, known: Mapping[str, Written]) -> None:
    """In the order of `files_in`. Files that are not `known` are read."""
    with open(folder / LISTING, "wb") as listing:
        for name in files_in(folder):
            if name != LISTING:
                size, modified, digest = known.get(name) or Written.of(folder / name)
                listing.write(os.fsencode(f"{size} {modified} {digest} {name}\n"))


def read_listing(folder: Path) -> Iterator[tuple[str, Written]]:
    with open(folder / LISTING, "rb") as listing:
        try:
            for line in listing:
                size, modified, digest, name = os.fsdecode(line.rstrip(b"\n")).split(" ", 3)
                yield name, Written(int(size), int(modified), digest)
        except ValueError:
            raise PrepError(f"{folder / LISTING} is damaged. Delete the export, or export to another folder.") from None

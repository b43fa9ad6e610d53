"""The list of an export's files, which tells them from what someone added or edited later."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from prep.errors import PrepError
from prep.outputs import Written

# Hidden, so that loaders which take every file in a folder for data pass over it.
LISTING = ".prep-export-files"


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

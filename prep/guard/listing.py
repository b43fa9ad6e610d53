"""The list of the files that prep wrote in a folder, which tells them from what someone added or edited later."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from prep.core.errors import PrepError
from prep.io.outputs import Written, is_litter


def files_in(folder: Path | str, prefix: str = "") -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from files_in(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name


def list_files(folder: Path, known: Mapping[str, Written], skipped: Collection[str] = ()) -> Iterator[bytes]:
    """The lines of a listing, in the order of `files_in`. Files that are not `known` are read."""
    for name in files_in(folder):
        if name not in skipped:
            size, modified, digest = known.get(name) or Written.of(folder / name)
            yield os.fsencode(f"{size} {modified} {digest} {name}\n")


def read_listing(listing: Path) -> Iterator[tuple[str, Written]]:
    with open(listing, "rb") as lines:
        try:
            for line in lines:
                size, modified, digest, name = os.fsdecode(line.rstrip(b"\n")).split(" ", 3)
                yield name, Written(int(size), int(modified), digest)
        except ValueError:
            raise PrepError(f"{listing} is damaged. Delete its folder, or choose another.") from None


def foreign_file(listing: Path, skipped: Collection[str] = ()) -> tuple[Path, bool] | None:
    """The first file or folder in a listing's folder that was added or edited since, and whether it is listed."""
    # Both come in one order, so that millions of names need not be held at once.
    folder, listed = listing.parent, read_listing(listing)
    known = next(listed, None)
    for name in files_in(folder):
        while known and known[0].split("/") < name.split("/"):
            known = next(listed, None)
        if name == listing.name or name in skipped or is_litter(name):
            continue
        is_listed = known is not None and known[0] == name
        if not (known and is_listed and known[1].matches(f"{folder}/{name}")):
            return folder / (name if is_listed else _topmost_added(listing, name)), is_listed
    return None


def _topmost_added(listing: Path, name: str) -> Path:
    """The file, or the folder that was added with it, such as `.git`."""
    path = Path(name)
    folders = {os.path.dirname(listed) for listed, _ in read_listing(listing)}
    ours = {above for folder in map(Path, folders) for above in (folder, *folder.parents)}
    return next((above for above in reversed(path.parents[:-1]) if above not in ours), path)

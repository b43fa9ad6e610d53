"""One way to name and look at a file, on this machine or in a bucket."""

import os
import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import total_ordering
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, BinaryIO, TypeVar

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from prep.core.addresses import bucket_address, is_url, split_bucket
from prep.core.settings import local_path, pipeline_folder
from prep.io.remote import objects
from prep.io.remote.client import CONCURRENCY, concurrently
from prep.io.remote.ranges import open_ranges


@total_ordering
class Url:
    """A place in a bucket, with the part of `Path` that readers use. `os` refuses it, so none takes it for a file."""

    def __init__(self, address: str) -> None:
        self._bucket, key = split_bucket(address)
        self._key = PurePosixPath(posixpath.normpath(f"/{key.lstrip('/')}"))
        self.name, self.stem, self.suffix = self._key.name, self._key.stem, self._key.suffix
        self.parts = (self._bucket, *self._key.parts[1:])

    def __str__(self) -> str:
        return "/".join(self.parts)

    __repr__ = as_posix = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Url) and self.parts == other.parts

    def __lt__(self, other: "Url") -> bool:
        return self.parts < other.parts

    def __hash__(self) -> int:
        return hash(self.parts)

    def __truediv__(self, name: str | PurePosixPath) -> "Url":
        return Url(f"{self}/{name}")

    @property
    def parent(self) -> "Url":
        return self / ".."

    @property
    def parents(self) -> list["Url"]:
        return [Url(f"{self._bucket}{key}") for key in self._key.parents]

    def with_name(self, name: str) -> "Url":
        return self.parent / name

    def exists(self) -> bool:
        return objects.find(str(self)) is not None

    def is_dir(self) -> bool:
        return self.exists() and objects.stat(str(self)).is_folder

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def resolve(self) -> "Url":
        return self

    def read_bytes(self) -> bytes:
        return objects.read(str(self))

    def read_text(self) -> str:
        return self.read_bytes().decode(errors="replace")

    def glob(self, pattern: str, hidden: bool = True) -> Iterator["Url"]:
        first, _, rest = pattern.partition("/")
        if not has_magic(first):
            yield from (self / first).glob(rest, hidden) if rest else filter(Url.exists, [self / first])
            return
        names = sorted(name for name in objects.listing(str(self)) if hidden or name[0] != "." or first[0] == ".")
        matches = [self / name for name in names if fnmatchcase(name, first)]
        if first == "**" and rest:
            yield from self.glob(rest, hidden)
        elif not rest:
            yield from matches
        for folder in listed_ahead([match for match in matches if match.is_dir()]) if rest or first == "**" else ():
            yield from folder.glob(pattern if first == "**" else rest, hidden)


AnyPath = Path | Url
"""A place on this machine or in a bucket. Only what both classes have works on it, and nothing of `os`."""

SomePath = TypeVar("SomePath", bound=AnyPath)


def listed_ahead(folders: list[SomePath]) -> Iterator[SomePath]:
    """The folders, with those in a bucket listed some at a time, since many callers stop at the first."""
    for start in range(0, len(folders), CONCURRENCY):
        some = folders[start : start + CONCURRENCY]
        list(concurrently(objects.listing, [str(folder) for folder in some if isinstance(folder, Url)]))
        yield from some


def as_path(place: AnyPath | str) -> AnyPath:
    return Url(str(place)) if isinstance(place, Url) or is_url(str(place)) else Path(place)


def absolute(written: Url | os.PathLike[str] | str, folder: AnyPath | None = None) -> AnyPath:
    """Resolve a path or address that a user typed, from a folder or the working directory. Raises `BadAddress`."""
    if address := bucket_address(str(written)):
        return as_path(address)
    path = os.path.expanduser(str(written).removeprefix("file://"))
    if isinstance(folder, Url) and not os.path.isabs(path):
        return folder / path
    return local_path(path, None if isinstance(folder, Url) else folder)


def _beside_pipeline(value: Any, info: ValidationInfo) -> AnyPath:
    if not isinstance(value, str | os.PathLike | Url):
        raise ValueError("expected a path")
    return absolute(value, pipeline_folder(info))


PipelinePlace = Annotated[AnyPath, PlainValidator(_beside_pipeline), PlainSerializer(str, return_type=str)]
"""A `PipelinePath` that may lie in a bucket."""


def within(place: AnyPath, folder: AnyPath) -> bool:
    if isinstance(place, Path):
        return isinstance(folder, Path) and place.is_relative_to(folder)
    return isinstance(folder, Url) and place.parts[: len(folder.parts)] == folder.parts


def below(place: AnyPath, folder: AnyPath) -> PurePosixPath:
    """The relative path from a folder to a place `within` it."""
    if not within(place, folder):
        raise ValueError(f"{place} is not in {folder}")
    return PurePosixPath(*place.parts[len(folder.parts) :])


def exists(place: AnyPath | str) -> bool:
    """Whether a file or folder exists, here or in a bucket. False too for a name that no file can have."""
    if not isinstance(place, Url) and not is_url(str(place)):
        return os.path.exists(place)
    try:
        return objects.find(str(place)) is not None
    except OSError:
        return False


def names_in(folder: AnyPath | str) -> list[str]:
    if isinstance(folder, Url) or is_url(str(folder)):
        return list(objects.listing(str(folder)))
    return os.listdir(folder)


def folders_in(folder: AnyPath) -> list[AnyPath]:
    """List the visible subfolders, sorted."""
    if isinstance(folder, Url):
        listed = objects.listing(str(folder))
        return sorted(folder / name for name, info in listed.items() if info.is_folder and name[0] != ".")
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.name[0] != "." and entry.is_dir())


def walk(root: AnyPath) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk a folder or a bucket's prefix as `os.walk` does, following links."""
    if not isinstance(root, Url):
        yield from os.walk(root, followlinks=True)
        return
    listed = objects.listing(str(root))
    folders = [name for name, info in listed.items() if info.is_folder]
    yield str(root), folders, [name for name, info in listed.items() if not info.is_folder]
    for folder in listed_ahead([root / name for name in folders]):
        yield from walk(folder)


def relative(place: AnyPath | str, start: AnyPath | str) -> str:
    """The path from `start`, or the place as it is if they do not lie in one bucket or both on this machine."""
    place, start = str(place), str(start)
    if not is_url(place) and not is_url(start):
        return os.path.relpath(place, start)
    return posixpath.relpath(f"/{place}", f"/{start}") if place.split("/")[:3] == start.split("/")[:3] else place


def folder_prefix(folder: AnyPath | str, root: AnyPath) -> str:
    """The start of the relative paths in a folder: "a/b/", or "" for the root itself."""
    return f"{relative(folder, root)}/".removeprefix("./")


def open_binary(place: AnyPath | str) -> BinaryIO:
    return open_ranges(str(place)) if isinstance(place, Url) or is_url(str(place)) else open(place, "rb")

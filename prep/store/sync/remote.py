"""A store in a bucket, and what sending to it and fetching from it share.

A bucket holds a store's refs, with nothing but version.json in each version's folder. All other files are named
after their checksums and shared by every version, so writing version.json is the commit.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prep.core.errors import PrepError
from prep.io.paths import Url, absolute
from prep.io.remote import objects
from prep.io.remote.client import concurrently
from prep.store import versions
from prep.store.refs import RefsReader, pipeline_names
from prep.store.version_info import VersionInfo

Progress = Callable[[str, int], Any]
"""Takes a label and a number of files, and gives a context with a function that counts finished ones."""

_THREADS = 8


@dataclass
class Transfer:
    name: str
    version: str
    path: str
    """Where the version is now: a folder, or the address of a store in a bucket."""
    new: bool
    files: int = 0
    """Those that had to cross the network."""
    packs: int = 0
    bytes: int = 0
    notes: list[str] = field(default_factory=list)

    def __fspath__(self) -> str:
        return self.path

    def count(self, file: "RemoteFile") -> None:
        self.files, self.packs, self.bytes = self.files + 1, self.packs + file.is_pack, self.bytes + file.size


class RemoteFile(NamedTuple):
    name: str
    size: int
    digest: str

    @property
    def is_pack(self) -> bool:
        return bool(versions.packs_among([self.name]))

    def address(self, remote: Url) -> str:
        return f"{remote}/{self.name if self.is_pack else f'files/{self.digest}'}"


def remote_files(info: VersionInfo) -> list[RemoteFile]:
    return [RemoteFile(name, states[-1]["bytes"], states[-1]["xxh3"]) for name, states in info["files"].items()]


def in_bucket(remote: str | os.PathLike[str]) -> Url:
    if not isinstance(place := absolute(remote), Url):
        raise PrepError(f"{remote} is no address in a bucket, such as s3://bucket/store. On disk, copy the folder.")
    objects.forget()
    return place


def pushed_refs(store: Url) -> list[RefsReader[Url]]:
    if not (store / "versions").is_dir():
        raise PrepError(f"There is no store at {store}. `prep push` makes one.")
    return [RefsReader(store, name) for name in pipeline_names(store)]


def move_each(
    label: str, action: Callable[[RemoteFile], bool], files: Sequence[RemoteFile], done: Transfer, show: Progress
) -> None:
    """`action` says whether the file crossed the network."""
    with show(label, len(files)) as advance, closing(concurrently(action, files, _THREADS)) as results:
        for file, has_crossed in zip(files, results, strict=True):
            if has_crossed:
                done.count(file)
            advance(1)

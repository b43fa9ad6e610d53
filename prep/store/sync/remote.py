"""A store in a bucket, and what sending to it and fetching from it share.

A bucket holds a store's refs, with nothing but version.json in each version's folder. All other files are named
after their checksums and shared by every version, so writing version.json is the commit.
"""

import json
import os
import re
import threading
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from prep.core.errors import PrepError
from prep.io.paths import Url, absolute
from prep.io.remote import objects
from prep.io.remote.client import Refused, concurrently
from prep.store import versions
from prep.store.drafts import render_manifest
from prep.store.names import VERSION_ID, check_names
from prep.store.refs import LATEST, Mark, RefsReader, pipeline_names
from prep.store.version_info import VersionInfo

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Takes a label and a number of files, and gives a context with a function that counts finished ones."""

FILES, LEASES = "files", "leases"
_counting = threading.Lock()


@dataclass
class Transfer:
    """What a push or a pull did."""

    name: str
    version: str
    path: str
    """Where the version is now: its folder after a pull, and the store that it was pushed to after a push."""
    new: bool
    files: int = 0
    """Those that had to be copied."""
    packs: int = 0
    bytes: int = 0
    notes: list[str] = field(default_factory=list)

    def __fspath__(self) -> str:
        return self.path

    def count(self, size: int, is_pack: bool = False) -> None:
        with _counting:
            self.files, self.packs, self.bytes = self.files + 1, self.packs + is_pack, self.bytes + size


class Unreadable(PrepError):
    """A file or a payload is missing or damaged, unless a gc has just moved it."""


class RemoteFile(NamedTuple):
    """One of a version's `files`, with its size and checksum."""

    name: str
    size: int
    digest: str

    @property
    def is_pack(self) -> bool:
        return bool(versions.packs_among([self.name]))

    @property
    def key(self) -> str:
        """Its place under a store in a bucket."""
        return self.name if self.is_pack else f"{FILES}/{self.digest}"

    def address(self, remote: Url) -> str:
        return f"{remote}/{self.key}"


def remote_files(info: VersionInfo) -> list[RemoteFile]:
    return [RemoteFile(name, states[-1]["bytes"], states[-1]["xxh3"]) for name, states in info["files"].items()]


def index_names(info: VersionInfo) -> list[str]:
    return list(map(versions.index_name, info["splits"]))


def pack_sizes(info: VersionInfo) -> dict[str, int]:
    return {file.name.partition("/")[2]: file.size for file in remote_files(info) if file.is_pack}


def with_files(info: VersionInfo, files: Collection[RemoteFile]) -> VersionInfo:
    return {**info, "files": {file.name: [{"bytes": file.size, "xxh3": file.digest}] for file in sorted(files)}}


def pack_file(name: str, size: int) -> RemoteFile:
    return RemoteFile(f"{versions.PACKS}/{name}", size, name.removesuffix(".arrow"))


def in_bucket(remote: str | os.PathLike[str]) -> Url:
    if not isinstance(place := absolute(remote), Url):
        raise PrepError(f"{remote} is no address in a bucket, such as s3://bucket/store.")
    objects.forget()
    return place


class PushedRefs(RefsReader[Url]):
    """The refs of a store in a bucket. Its ids and marks are those that it had when any was first asked for."""

    @cached_property
    def _keys(self) -> Collection[str]:
        return objects.all_below(str(self.folder))

    def ids(self) -> list[str]:
        # Some servers go on listing a folder after its last object is deleted.
        return sorted(
            match[1] for key in self._keys if (match := re.fullmatch(f"({VERSION_ID})/{versions.MANIFEST}", key))
        )

    def is_marked(self, version_id: str, mark: Mark) -> bool:
        return f"{version_id}.{mark}" in self._keys


def all_refs(store: Url) -> list[PushedRefs]:
    """The refs of each name that has a version."""
    return [refs for name in pipeline_names(store) if (refs := PushedRefs(store, name)).ids()]


def pushed_refs(store: Url) -> list[PushedRefs]:
    objects.forget()
    if not (store / "versions").is_dir():
        raise PrepError(f"There is no store at {store}. `prep push` makes one.")
    return all_refs(store)


def is_stored_file(key: str) -> bool:
    """Whether a key is that of a pack or another file of prep's. Objects that are named otherwise are the user's."""
    return bool(re.fullmatch(rf"{versions.PACKS}/[0-9a-f]{{32}}\.arrow|{FILES}/[0-9a-f]{{32}}", key))


def stored_files(store: Url) -> dict[str, int]:
    """The size of each pack and other file in a store, by `RemoteFile.key`."""
    parts = (versions.PACKS, FILES)
    listings = zip(parts, concurrently(objects.all_below, [f"{store}/{part}" for part in parts]), strict=True)
    sizes = {f"{part}/{name}": info.size for part, listing in listings for name, info in listing.items()}
    return {key: size for key, size in sizes.items() if is_stored_file(key)}


def check_manifest(info: VersionInfo, place: object) -> None:
    """Raise unless its files can be copied by the names that it gives them. A version may come from anyone."""
    check_names(info, place)
    is_named_well = all(
        re.fullmatch("[0-9a-f]{32}", file.digest)
        and file.name != versions.MANIFEST
        and (not file.is_pack or file.name == f"{versions.PACKS}/{file.digest}.arrow")
        for file in remote_files(info)
    )
    if not (is_named_well and re.fullmatch(VERSION_ID, info["id"]) and set(index_names(info)) <= set(info["files"])):
        raise Unreadable(f"{place} is missing or damaged. Push the version again.")


def read_manifest(folder: Url) -> VersionInfo:
    """Fetch and check a pushed version's version.json."""
    place = folder / versions.MANIFEST
    # The second try tells damage on the way from damage in the bucket.
    for _ in range(2):
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            info: VersionInfo = json.loads(data := objects.fetch(str(place)))
            if render_manifest(info) != data:
                continue
            if info["format"] > versions.FORMAT:
                raise versions.NewerFormat(
                    f"{folder} has format {info['format']}, and this prep reads up to {versions.FORMAT}. Upgrade prep."
                )
            check_manifest(info, place)
            if (info["name"], info["id"]) == (folder.parent.name, folder.name):
                return info
    raise Unreadable(f"{place} is missing or damaged. Push the version again.")


def split_address(place: Url, wanted: str | None) -> tuple[PushedRefs, str]:
    """The refs and the label that NAME[@ID] stands for. Without `wanted`, the address ends in it."""
    store, wanted = (place, wanted) if wanted else (place.parent, place.name)
    name, _, label = wanted.partition("@")
    return PushedRefs(store, name), label or LATEST


def _shows_versions(refs: PushedRefs) -> bool:
    """Whether any version can be listed. Above a store, a role that is limited to the store is refused."""
    with suppress(Refused):
        return bool(refs.ids())
    return False


def find_pushed(remote: str | os.PathLike[str], wanted: str | None = None) -> tuple[Url, VersionInfo]:
    """The folder and version.json of NAME[@ID] in a bucket's store.

    Without `wanted` the address ends in it, or is that of a version's folder, or of a store with one name.
    """
    place = in_bucket(remote)
    if not wanted and re.fullmatch(VERSION_ID, place.name) and place.parent.parent.name == "versions":
        place, wanted = place.parents[2], f"{place.parent.name}@{place.name}"
    refs, label = split_address(place, wanted)
    # What follows takes listings, which only a short id or a mistake needs.
    with suppress(FileNotFoundError, Unreadable, Refused):
        pointer = refs.folder / (LATEST if label == LATEST else f"tags/{label}")
        found = label if re.fullmatch(VERSION_ID, label) else objects.fetch(str(pointer)).strip().decode("latin-1")
        if refs.name and re.fullmatch(VERSION_ID, found):
            return refs.folder / found, read_manifest(refs.folder / found)
    if not wanted and not _shows_versions(refs) and (named := [other.name for other in all_refs(place)]):
        if len(named) > 1:
            raise PrepError(f"{place} holds versions of {', '.join(named)}. Name one, as in {place}/{named[0]}@latest.")
        refs = PushedRefs(place, named[0])
    if not (refs.store / "versions").is_dir():
        raise PrepError(f"Nothing was pushed to {place}. Name a version as in s3://bucket/store/NAME@ID.")
    return (folder := refs.find(label)), read_manifest(folder)

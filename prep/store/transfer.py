"""Sending versions to a bucket and fetching them.

A bucket holds a store's shelves, with nothing but version.json in each version's folder. All other files are named
after their checksums and shared by every version, so writing version.json is the commit.
"""

import json
import mmap
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from prep.errors import PrepError
from prep.remote import objects
from prep.remote.client import concurrently
from prep.remote.paths import Url, absolute
from prep.remote.ranges import download, open_ranges
from prep.store import versions
from prep.store.cache import Cache
from prep.store.disk import checksum, unique_name, working_in
from prep.store.drafts import Draft, render_manifest
from prep.store.names import check_names
from prep.store.packs import link_pack
from prep.store.shelf import LATEST, Shelf
from prep.store.verify import verify
from prep.store.versions import Version

Progress = Callable[[str, int], Any]
"""Takes a label and a number of files, and gives a context with a function that counts finished ones."""

_THREADS = 8
# Clients send anything larger in parts, so it need not be held whole.
_HELD_BYTES = 128 << 20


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

    def count(self, file: "_File") -> None:
        self.files, self.packs, self.bytes = self.files + 1, self.packs + file.is_pack, self.bytes + file.size


class _File(NamedTuple):
    name: str
    size: int
    digest: str

    @property
    def is_pack(self) -> bool:
        return bool(versions.packs_among([self.name]))

    def address(self, remote: Path) -> str:
        return f"{remote}/{self.name if self.is_pack else f'files/{self.digest}'}"


class _Replaced(PrepError):
    """A file is not what version.json says."""


def _files(info: Mapping[str, Any]) -> list[_File]:
    return [_File(name, states[-1]["bytes"], states[-1]["xxh3"]) for name, states in info["files"].items()]


def _in_bucket(remote: str | os.PathLike[str]) -> Path:
    if not isinstance(place := absolute(remote), Url):
        raise PrepError(f"{remote} is no address in a bucket, such as s3://bucket/store. On disk, copy the folder.")
    objects.forget()
    return place


def _each(label: str, action: Callable[[_File], bool], files: Sequence[_File], done: Transfer, show: Progress) -> None:
    """`action` says whether the file crossed the network."""
    with show(label, len(files)) as advance, closing(concurrently(action, files, _THREADS)) as results:
        for file, has_crossed in zip(files, results, strict=True):
            if has_crossed:
                done.count(file)
            advance(1)


def push(version: Version, remote: str | os.PathLike[str], check: bool, show: Progress) -> Transfer:
    """With `check`, what the bucket has is read back, and sent again if it is damaged."""
    store = _in_bucket(remote)
    if not objects.find(store.parts[0]):
        raise PrepError(f"{store.parts[0]}: there is no such bucket.")
    shelf = Shelf(store, version.name)
    done = Transfer(version.name, version.id, str(store), not (shelf.folder / version.id / versions.MANIFEST).exists())
    while True:
        try:
            _send_version(version, shelf, check, done, show)
            break
        except _Replaced:
            # Compaction or repair may have changed it since it was opened.
            if (now := Version.open(version.path)).info == version.info:
                raise
            version = now
    _send_names(version, shelf, done)
    return done


def _send_version(version: Version, shelf: Shelf, check: bool, done: Transfer, show: Progress) -> None:
    damaged = "{} is damaged, so the version was not pushed. Run `prep verify` on it, then its pipeline."
    check_names(version.info, version.path)
    # A file that an interrupted change left with two states is in one of them.
    info = {**version.info, "files": dict(version.info["files"])}
    for name, states in version.info["files"].items():
        if len(states) > 1 and checksum(version.path / name) == states[0]["xxh3"]:
            states = states[:1]
        info["files"][name] = states[-1:]
    files = {file.address(shelf.store): file for file in _files(info)}
    objects.learn(files)

    def send(file: _File) -> bool:
        address = file.address(shelf.store)
        there = objects.find(address)
        if there and there.size == file.size and (not check or _remote_checksum(address) == file.digest):
            return False
        # The very bytes that are sent are checked, or damage would spread under a good name.
        with suppress(FileNotFoundError), open(version.path / file.name, "rb") as source:
            is_large = os.fstat(source.fileno()).st_size > _HELD_BYTES
            data = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) if is_large else source.read()
            if xxhash.xxh3_128_hexdigest(data) == file.digest:
                objects.write(address, data)
                return True
        raise _Replaced(damaged.format(version.path / file.name))

    _each("push", send, list(files.values()), done, show)
    _set(shelf.folder / version.id / versions.MANIFEST, render_manifest(info))


def _remote_checksum(address: str) -> str:
    hasher = xxhash.xxh3_128()
    with open_ranges(address) as source:
        while block := source.read(8 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def _set(place: Path, data: bytes) -> None:
    if not place.exists() or place.read_bytes() != data:
        objects.write(str(place), data)


def _send_names(version: Version, shelf: Shelf, done: Transfer) -> None:
    """`latest` follows the local one. A tag never moves, since others may rely on it."""
    home, pointer = Shelf.holding(version.path), f"{version.id}\n".encode()
    mark = shelf.folder / f"{version.id}.preview"
    if home and home.is_marked(version.id, "preview"):
        if done.new:
            _set(mark, b"")
    else:
        if mark.exists():
            objects.delete(str(mark))
        if shelf.latest_id() is None or (home and home.latest_id() == version.id):
            _set(shelf.folder / LATEST, pointer)
    theirs = shelf.tags()
    for tag in [tag for tag, tagged in home.tags().items() if tagged == version.id] if home else ():
        place = shelf.folder / "tags" / tag
        if tag not in theirs:
            _set(place, pointer)
        elif theirs[tag] != version.id:
            done.notes.append(f"The tag '{tag}' stays with {theirs[tag]} in the bucket. To move it, delete {place}.")


def _read_manifest(folder: Path, shelf: Shelf) -> Mapping[str, Any]:
    place = folder / versions.MANIFEST
    try:
        info = json.loads(data := place.read_bytes())
        if info["format"] > versions.FORMAT:
            raise versions.NewerFormat(
                f"{folder} has format {info['format']}, and this prep reads up to {versions.FORMAT}. Upgrade prep."
            )
        check_names(info, place)
        is_named_well = all(
            re.fullmatch("[0-9a-f]{32}", file.digest)
            and file.name != versions.MANIFEST
            and (not file.is_pack or file.name == f"{versions.PACKS}/{file.digest}.arrow")
            for file in _files(info)
        )
        is_this_one = (info["name"], info["id"]) == (shelf.name, folder.name) and info["id"] in shelf.ids()
        if is_named_well and is_this_one and render_manifest(info) == data:
            return info
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise PrepError(f"{place} is missing or damaged. Push the version again.")


def pull(remote: str | os.PathLike[str], wanted: str | None, store: Path, show: Progress) -> Transfer:
    """`wanted` is NAME or NAME@ID. Without it, the address ends in it."""
    place = _in_bucket(remote)
    place, wanted = (place, wanted) if wanted else (place.parent, place.name)
    name, _, label = wanted.partition("@")
    if not (place / "versions").is_dir():
        raise PrepError(f"Nothing was pushed to {place}. Write `prep pull s3://bucket/store NAME@ID`.")
    theirs, label = Shelf(place, name), label or LATEST
    info = _read_manifest(theirs.find(label), theirs)
    shelf, identity = Shelf(store, name), info["id"]
    folder = shelf.folder / identity
    is_preview = theirs.is_marked(identity, "preview")
    tags = [tag for tag, tagged in theirs.tags().items() if tagged == identity]
    with working_in(store) as scratch:
        done = Transfer(name, identity, str(folder), not _is_sound(folder))
        draft = Draft(scratch)
        if done.new:
            fetch = partial(_fetch, place, draft, Cache(store, scratch), _packs_of_versions(store))
            _each("pull", fetch, _files(info), done, show)
        with shelf.changing():
            if not folder.exists():
                shelf.set_mark(identity, "preview", is_preview)
                draft.become(folder, info)
            elif done.new:
                draft.amend(folder, info, {}, kept=())
            shelf.set_mark(identity, "damaged", False)
            if not is_preview:
                shelf.set_mark(identity, "preview", False)
                if label == LATEST or shelf.latest_id() is None:
                    shelf.set_latest(identity, scratch)
            for tag in tags:
                if (holder := shelf.tags().get(tag, identity)) == identity:
                    shelf.set_tag(tag, identity, scratch)
                else:
                    done.notes.append(f"The tag '{tag}' stays with {holder} here. `prep tag --move` moves it.")
    return done


def _is_sound(folder: Path) -> bool:
    return (folder / versions.MANIFEST).is_file() and not verify(folder).damaged_files


def _packs_of_versions(store: Path) -> dict[str, Path]:
    """Versions outlive the cache, so they may hold packs that it lacks."""
    return {path.name: path for path in store.glob(f"versions/*/*/{versions.PACKS}/*")}


def _holds(path: Path, file: _File) -> bool:
    try:
        return checksum(path) == file.digest
    except OSError:
        return False


def _fetch(remote: Path, draft: Draft, cache: Cache, held: Mapping[str, Path], file: _File) -> bool:
    target = draft.path(file.name)
    if not file.is_pack:
        _download(remote, file, target)
        return True
    for path in (cache.packs / target.name, held.get(target.name)):
        if path and _holds(path, file):
            link_pack(path, target)
            return False
    # Each pack goes into the cache as it arrives, so that a pull that stops keeps it.
    pack = cache.scratch / unique_name() / target.name
    pack.parent.mkdir()
    _download(remote, file, pack)
    pack.chmod(0o444)
    cache.add_pack(pack)
    link_pack(cache.packs / pack.name, target)
    return True


def _download(remote: Path, file: _File, target: Path) -> None:
    address = file.address(remote)
    # The second try tells damage on the way from damage in the bucket.
    for _ in range(2):
        with suppress(FileNotFoundError), open(target, "wb") as copy:
            if objects.stat(address).size == file.size:
                download(address, copy)
        if _holds(target, file):
            return
    raise PrepError(
        f"{address} is missing or damaged, so the version was not pulled. Mend it with `prep push --check` "
        "from a store that has the version."
    )

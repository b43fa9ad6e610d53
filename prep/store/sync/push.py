"""Sending a version to a bucket."""

import mmap
import os
from contextlib import suppress

import xxhash

from prep.core.errors import PrepError
from prep.io.outputs import checksum
from prep.io.paths import Url
from prep.io.remote import objects
from prep.io.remote.ranges import open_ranges
from prep.store import versions
from prep.store.drafts import render_manifest
from prep.store.names import check_names
from prep.store.records import read_records
from prep.store.refs import LATEST, Refs, RefsReader
from prep.store.secrets import cleaned_artefact, without_stored_secrets
from prep.store.sync.remote import Progress, RemoteFile, Transfer, in_bucket, move_each, remote_files
from prep.store.version_info import VersionInfo
from prep.store.versions import Version

# Clients send anything larger in parts, so it need not be held whole.
_HELD_BYTES = 128 << 20


class _Replaced(PrepError):
    """A file is not what version.json says."""


def push_version(version: Version, remote: str | os.PathLike[str], check: bool, show: Progress) -> Transfer:
    """With `check`, what the bucket has is read back, and sent again if it is damaged."""
    store = in_bucket(remote)
    if not objects.find(store.parts[0]):
        raise PrepError(f"{store.parts[0]}: there is no such bucket.")
    refs = RefsReader(store, version.name)
    done = Transfer(version.name, version.id, str(store), not (refs.folder / version.id / versions.MANIFEST).exists())
    while True:
        try:
            _send_version(version, refs, check, done, show)
            break
        except _Replaced:
            # Compaction or repair may have changed it since it was opened.
            if (now := Version.open(version.path)).info == version.info:
                raise
            version = now
    if without_stored_secrets(version.info) != version.info:
        done.notes.append(
            f"{version.path / versions.MANIFEST} holds a secret option, which was not sent. "
            "Running its pipeline takes it out here too."
        )
    _send_names(version, refs, done)
    return done


def _send_version(version: Version, refs: RefsReader[Url], check: bool, done: Transfer, show: Progress) -> None:
    damaged = "{} is damaged, so the version was not pushed. Run `prep verify` on it, then its pipeline."
    check_names(version.info, version.path)
    for name in version.artefacts():
        with suppress(OSError, ValueError):
            if cleaned_artefact(version.path / name):
                raise PrepError(
                    f"{version.path / name} holds a secret option, so the version was not pushed. "
                    "Run its pipeline again, which gives a version without it."
                )
    # A file that an interrupted change left with two states is in one of them.
    info: VersionInfo = {**without_stored_secrets(version.info), "files": dict(version.info["files"])}
    for name, states in version.info["files"].items():
        if len(states) > 1 and checksum(version.path / name) == states[0]["xxh3"]:
            states = states[:1]
        info["files"][name] = states[-1:]
    files = {file.address(refs.store): file for file in remote_files(info)}
    objects.learn(files)

    def send(file: RemoteFile) -> bool:
        address = file.address(refs.store)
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

    move_each("push", send, list(files.values()), done, show)
    _set(refs.folder / version.id / versions.MANIFEST, render_manifest(info))


def _remote_checksum(address: str) -> str:
    hasher = xxhash.xxh3_128()
    with open_ranges(address) as source:
        while block := source.read(8 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def _set(place: Url, data: bytes) -> None:
    if not place.exists() or place.read_bytes() != data:
        objects.write(str(place), data)


def _send_latest(version_id: str, home: Refs | None, refs: RefsReader[Url], done: Transfer) -> None:
    """Each pipeline file of the name has its own latest version here, and the bucket has one for them all."""
    files = {path: record for record in read_records(home) if (path := record.path(home))} if home else {}
    before = refs.latest_id()
    if before is None or version_id in {home and home.latest_id(), *(record.latest for record in files.values())}:
        _set(refs.folder / LATEST, f"{version_id}\n".encode())
        for path, record in files.items():
            if before in record.versions and version_id not in record.ids:
                done.notes.append(
                    f"{refs.name}@{LATEST} in the bucket was a version of {path}, which has the same name. "
                    "Give each file a `name` of its own, or pull by id."
                )


def _send_names(version: Version, refs: RefsReader[Url], done: Transfer) -> None:
    """`latest` follows the local one. A tag never moves, since others may rely on it."""
    home, pointer = Refs.holding(version.path), f"{version.id}\n".encode()
    mark = refs.folder / f"{version.id}.preview"
    if home and home.is_marked(version.id, "preview"):
        if done.new:
            _set(mark, b"")
    else:
        if mark.exists():
            objects.delete(str(mark))
        _send_latest(version.id, home, refs, done)
    theirs = refs.tags()
    for tag in [tag for tag, tagged in home.tags().items() if tagged == version.id] if home else ():
        place = refs.folder / "tags" / tag
        if tag not in theirs:
            _set(place, pointer)
        elif theirs[tag] != version.id:
            done.notes.append(f"The tag '{tag}' stays with {theirs[tag]} in the bucket. To move it, delete {place}.")

"""Sending a version to a bucket."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import pyarrow as pa
import xxhash

from prep.core.errors import PrepError
from prep.io.paths import AnyPath, Url
from prep.io.remote.client import concurrently
from prep.io.remote.leases import Lease, under_lease
from prep.io.remote.ranges import open_ranges
from prep.store import versions
from prep.store.drafts import render_manifest
from prep.store.records import read_records
from prep.store.references import pack_names
from prep.store.refs import LATEST, Refs
from prep.store.repack import Places, in_packs, own_copies, packs_of, without
from prep.store.secrets import cleaned_artefact, without_stored_secrets
from prep.store.sync import payloads
from prep.store.sync.remote import (
    LEASES,
    Progress,
    PushedRefs,
    RemoteFile,
    Transfer,
    Unreadable,
    all_refs,
    index_names,
    pack_file,
    pack_sizes,
    remote_files,
    stored_files,
    with_files,
)
from prep.store.sync.source import Content, Source, described, index_content
from prep.store.version_info import VersionInfo
from prep.store.versions import Version

Changes = dict[Url, bytes | None]
"""Objects to write, or with None to delete."""


def without_secrets(version: Version) -> tuple[Source, list[str]]:
    """Open a version for sending, with notes for the user. Raises if one of its artefacts holds a secret."""
    for name in version.artefacts():
        with suppress(OSError, ValueError):
            if cleaned_artefact(version.path / name):
                raise PrepError(
                    f"{version.path / name} holds a secret option, so the version was not pushed. "
                    "Run its pipeline again, which gives a version without it."
                )
    note = (
        f"{version.path / versions.MANIFEST} holds a secret option, which was not sent. "
        "Running its pipeline takes it out here too."
    )
    return Source.open(version.path), [note] if without_stored_secrets(version.info) != version.info else []


class Uploads:
    """Writes to a store in a bucket what it lacks."""

    def __init__(self, store: Url, lease: Lease, done: Transfer, check: bool = False) -> None:
        self.store, self.sizes = store, stored_files(store)
        self._lease, self._done, self._check = lease, done, check
        self._intact: set[str] = set()

    def has(self, file: RemoteFile) -> bool:
        """Whether the bucket has a file of the right size, or with `check` of the right checksum."""
        if self.sizes.get(file.key) != file.size:
            return False
        if self._check and file.key not in self._intact:
            hasher = xxhash.xxh3_128()
            with open_ranges(file.address(self.store)) as source:
                while block := source.read(8 << 20):
                    hasher.update(block)
            if hasher.hexdigest() != file.digest:
                return False
            self._intact.add(file.key)
        return True

    def send(self, file: RemoteFile, data: Content) -> RemoteFile:
        if not self.has(file):
            self._lease.write(file.address(self.store), data)
            self.sizes[file.key] = file.size
            self._done.count(file.size, file.is_pack)
        return file

    def send_pack(self, packs: AnyPath, group: pa.Table) -> pa.Table:
        """Upload a pack of these payloads, and return their places in it."""
        pack = payloads.make_pack(group, packs)
        self.send(pack.file, pack.data)
        return pack.payloads

    def commit(self, info: VersionInfo, tables: list[pa.Table], places: Places, plain: list[RemoteFile]) -> VersionInfo:
        """Make a version of these rows, pointed at these places, and these files, which the store has."""
        files, packs = list(plain), set[str]()
        for name, rows in zip(index_names(info), map(places.follow, tables), strict=True):
            files.append(self.send(described(name, data := index_content(rows)), data))
            packs |= pack_names(rows)
        # A pack that is lost or cut short stays listed as it should be.
        listed = pack_sizes(info)
        files += [pack_file(name, listed.get(name) or self.sizes[f"{versions.PACKS}/{name}"]) for name in packs]
        info = with_files(info, files)
        place = PushedRefs(self.store, info["name"]).folder / info["id"] / versions.MANIFEST
        self.change(_changed({place: render_manifest(info)}))
        return info

    def change(self, changes: Changes) -> None:
        for place, data in changes.items():
            if data is None:
                self._lease.delete(str(place))
            else:
                self._lease.write(str(place), data)


def push_version(version: Version, source: Source, store: Url, check: bool, show: Progress) -> Transfer:
    """Send a version to a store in a bucket. With `check`, what is there is read back, and sent again if damaged."""
    folder = PushedRefs(store, version.name).folder / version.id
    done = Transfer(version.name, version.id, str(store), not (folder / versions.MANIFEST).exists())

    def send(lease: Lease) -> list[str]:
        uploads = Uploads(store, lease, done, check)
        source.retry_if_moved(partial(_send_version, folder, uploads, show))
        changes, notes = _names(version, PushedRefs(store, version.name), done.new)
        uploads.change(changes)
        return notes

    # A push with nothing to send writes nothing, not even a lease.
    if not (check or done.new) and _is_up_to_date(source, folder, store):
        changes, done.notes = _names(version, PushedRefs(store, version.name), False)
        if not changes:
            return done
    done.notes = under_lease(f"{store}/{LEASES}", send, alone=False, waiting_for=f"the gc of {store}")
    return done


def _opened(folder: Url) -> Source | None:
    with suppress(Unreadable):
        return Source.open(folder)
    return None


def _is_up_to_date(source: Source, folder: Url, store: Url) -> bool:
    """Whether the bucket has this version whole, with the same artefacts and no secret."""

    def outline(version: Source) -> object:
        files = {name: version.info["files"][name] for name in version.plain_files()}
        return {**without_stored_secrets(version.info), "format": None, "checksum": None, "files": files}

    if not (there := _opened(folder)) or outline(there) != outline(source):
        return False
    sizes = stored_files(store)
    is_clean = there.info == without_stored_secrets(there.info)
    return is_clean and all(sizes.get(file.key) == file.size for file in remote_files(there.info))


def _likely_holders(store: Url, name: str, there: Source | None) -> Iterator[Source]:
    """The store's versions: this one, then those of its name, newest first, and then the others."""
    yield from [there] if there else []
    for refs in sorted(all_refs(store), key=lambda refs: refs.name != name):
        found = concurrently(_readable, [refs.folder / version_id for version_id in refs.ids()])
        yield from sorted(filter(None, found), key=lambda other: other.info["created"], reverse=True)


def _readable(folder: Url) -> Source | None:
    with suppress(versions.NewerFormat):
        return _opened(folder)
    return None


def _send_version(folder: Url, uploads: Uploads, show: Progress, source: Source) -> None:
    tables, there = list(source.tables()), _opened(folder)
    wanted, listed = payloads.in_row_order(tables), dict[str, int]()

    def holders() -> Iterator[Source]:
        for other in _likely_holders(uploads.store, source.info["name"], there):
            listed.update(pack_sizes(other.info))
            yield other

    held = payloads.find_held(wanted, source.info["name"], holders())
    used = [pack_file(name, listed[name]) for name in packs_of(held)]
    lost = [f"{file.digest}.arrow" for file, has in zip(used, concurrently(uploads.has, used), strict=True) if not has]
    groups = payloads.for_streaming(without(wanted, held), payloads.total_bytes(wanted))
    # Made again as it was, a lost pack is mended for every version that has it.
    groups += [own_copies(group, wanted) for group in payloads.by_source_pack(in_packs(held, lost))]
    sent = payloads.each_pack("push", partial(uploads.send_pack, source.packs), groups, show)

    def send_file(name: str) -> RemoteFile:
        return uploads.send(described(name, data := source.read(name)), data)

    plain = list(concurrently(send_file, source.plain_files(), payloads.THREADS))
    # In a bucket the formats differ only in their number, and earlier releases may be pulling this version.
    number = there.info["format"] if there else versions.FORMAT
    uploads.commit({**without_stored_secrets(source.info), "format": number}, tables, Places([*sent, held]), plain)


def _changed(changes: Changes) -> Changes:
    """Leave out the changes that the bucket has already."""
    return {place: data for place, data in changes.items() if data != (place.read_bytes() if place.exists() else None)}


def is_latest_at_home(version: Version) -> bool:
    """Whether a version is the latest of its name, or of any pipeline file, in its own store."""
    home = Refs.holding(version.path)
    return home is not None and version.id in {
        home.latest_id(),
        *(record.latest for record in read_records(home) if record.path(home)),
    }


def _names(version: Version, refs: PushedRefs, is_new: bool) -> tuple[Changes, list[str]]:
    """Work out the changes to `latest`, tags and marks, with notes.

    `latest` follows the local one; a tag never moves.
    """
    home, pointer = Refs.holding(version.path), f"{version.id}\n".encode()
    changes: Changes = {}
    notes, mark = [], refs.folder / f"{version.id}.preview"
    if home and home.is_marked(version.id, "preview"):
        changes |= {mark: b""} if is_new else {}
    else:
        changes[mark] = None
        if (before := refs.latest_id()) is None or is_latest_at_home(version):
            changes[refs.folder / LATEST] = pointer
            notes += [
                f"{refs.name}@{LATEST} in the bucket was a version of {path}, which has the same name. "
                "Give each file a `name` of its own, or pull by id."
                for record in (read_records(home) if home else ())
                if home and (path := record.path(home)) and before in record.versions and version.id not in record.ids
            ]
    theirs = refs.tags()
    for tag in [tag for tag, tagged in home.tags().items() if tagged == version.id] if home else ():
        place = refs.folder / "tags" / tag
        if tag not in theirs:
            changes[place] = pointer
        elif theirs[tag] != version.id:
            notes.append(f"The tag '{tag}' stays with {theirs[tag]} in the bucket. To move it, delete {place}.")
    return _changed(changes), notes

"""Erasing from a store in a bucket whatever no kept version holds.

New packs come first, then the indexes that point into them, then version.json, and old objects go last. A kill thus
leaves every version whole, and the next gc finishes the work. Pushes wait meanwhile. Pulls and readers need not: when
an object is gone, they read version.json again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from prep.core.errors import PrepError
from prep.io.paths import AnyPath, Url
from prep.io.remote import remnants
from prep.io.remote.client import Refused, concurrently
from prep.io.remote.leases import Lease, under_lease
from prep.store.gc.disk import Cleared, Holding
from prep.store.refs import LATEST
from prep.store.repack import Places, in_packs, packed_size, packs_of, partly_used, payloads_in
from prep.store.sync import payloads
from prep.store.sync.push import Changes, Uploads
from prep.store.sync.remote import (
    FILES,
    LEASES,
    PushedRefs,
    Transfer,
    Unreadable,
    all_refs,
    is_stored_file,
    pack_sizes,
    remote_files,
    split_address,
    stored_files,
)
from prep.store.sync.source import Source, unreadable
from prep.store.version_info import VersionInfo
from prep.store.versions import MANIFEST, PACKS, NewerFormat


@dataclass(frozen=True)
class Choice:
    """Which versions are to be deleted."""

    named: Collection[str]
    """Each as NAME@ID."""
    keep_last: int | None
    previews: bool
    pipeline_of: Callable[[VersionInfo], Hashable]
    """Tells apart the pipelines that share a name, whose versions `keep_last` counts apart."""


def _is_store(place: Url) -> bool:
    """A copy of a version of format 1, or of a cache, has packs too, and no version that would keep them."""
    names = {path.name for path in place.glob("*")}
    # A first push that was killed leaves packs and no version.
    return "versions" in names or LEASES in names or (names <= {PACKS, FILES} and bool(stored_files(place)))


def collect_remote(store: Url, choice: Choice, dry_run: bool, holding: Holding | None = None) -> Cleared:
    if not _is_store(store):
        raise PrepError(f"There is no store at {store}. `prep push` makes one.")
    deleted: list[str] = []
    work = partial(_collect, store, choice, deleted)
    waiting_for = f"a push or a gc in {store}"
    done, kept = work(None) if dry_run else under_lease(f"{store}/{LEASES}", work, alone=True, waiting_for=waiting_for)
    if remnants.keeps_versions(str(store)):
        done.notes.append(
            f"{store.parts[0]} has versioning, so it keeps a copy of each deleted object. "
            f"To erase those, expire the noncurrent versions under {store}/."
        )
    if holding:
        done.holding = holding(_labelled_rows(kept, done.notes))
    return done


def _labelled_rows(kept: list[Source], notes: list[str]) -> Iterator[tuple[str, str, pa.Table]]:
    for version in kept:
        try:
            tables = version.despite_gc(lambda current: list(current.tables()))
        except Unreadable as error:
            notes.append(f"{_label(version.folder)} could not be searched, and may hold those rows: {error}")
        else:
            yield from ((_label(version.folder), *pair) for pair in zip(version.info["splits"], tables, strict=True))


def _label(folder: AnyPath) -> str:
    return f"{folder.parent.name}@{folder.name}"


def _open(folder: Url) -> Source | PrepError:
    try:
        return Source.open(folder)
    except (Unreadable, NewerFormat) as error:
        return error


def _unwanted(refs: PushedRefs, own: list[Source], choice: Choice, notes: list[str]) -> Iterator[Source]:
    pipelines, spared = defaultdict(list), {refs.latest_id(), *refs.tags().values()}
    unwanted = []
    for version in own:
        if not refs.is_marked(version.info["id"], "preview"):
            pipelines[choice.pipeline_of(version.info)].append(version)
        elif choice.previews:
            unwanted.append(version)
    for group in pipelines.values() if choice.keep_last else ():
        unwanted += group[: -(choice.keep_last or 0)]
    if choice.keep_last and len(pipelines) > 1:
        notes.append(
            f"The versions of '{refs.name}' come from {len(pipelines)} sets of sources, and --keep-last counts "
            "those of each apart. --delete takes any."
        )
    return (version for version in unwanted if version.info["id"] not in spared)


def _choose(store: Url, choice: Choice, deleted: list[str], notes: list[str]) -> tuple[list[Url], list[Source]]:
    """The folders of the versions that go, and the versions that stay, oldest first."""
    everyone, leaving = all_refs(store), set[Url]()
    for written in choice.named:
        refs, label = split_address(store, written.removeprefix(f"{store}/"))
        # After a start that lapsed, it is gone, and `latest` may be another by now.
        if deleted:
            break
        folder = refs.find(label)
        if tag := next((tag for tag, tagged in refs.tags().items() if tagged == folder.name), None):
            raise PrepError(f"{_label(folder)} has the tag '{tag}'. To remove that, delete {refs.folder}/tags/{tag}.")
        leaving.add(folder)
    folders = [refs.folder / version_id for refs in everyone for version_id in refs.ids()]
    leaving.update(folder for folder in folders if _label(folder) in deleted)
    opened = []
    for folder, version in zip(folders, concurrently(_open, folders), strict=True):
        if isinstance(version, Source):
            opened.append(version)
        elif folder not in leaving:
            raise PrepError(
                f"{version} Until then gc cannot tell which media {_label(folder)} holds, unless --delete names it."
            )
    opened.sort(key=lambda version: version.info["created"])
    for refs in () if deleted else everyone:
        own = [version for version in opened if version.info["name"] == refs.name]
        leaving.update(refs.folder / version.info["id"] for version in _unwanted(refs, own, choice, notes))
    return sorted(leaving), [version for version in opened if version.folder not in leaving]


def _deletion(store: Url, leaving: list[Url], kept: list[Source]) -> Changes:
    """`latest` goes to the newest version that stays, and does so first."""
    changes: Changes = {}
    for name in {folder.parent.name for folder in leaving}:
        refs = PushedRefs(store, name)
        if refs.folder / str(refs.latest_id()) in leaving:
            ids = [version.info["id"] for version in kept if version.info["name"] == name]
            ids = [version_id for version_id in ids if not refs.is_marked(version_id, "preview")]
            changes[refs.folder / LATEST] = f"{ids[-1]}\n".encode() if ids else None
    for folder in leaving:
        changes |= {folder / MANIFEST: None, folder.with_name(f"{folder.name}.preview"): None}
    return changes


def _keys(version: Source) -> set[str]:
    return {file.key for file in remote_files(version.info)}


def _intact_tables(kept: list[Source], pinned: set[str], notes: list[str]) -> Iterator[pa.Table]:
    """The rows of the versions that can say what they need. The keys of all that the others list go into `pinned`."""
    for version in kept:
        try:
            yield from list(version.tables())
        except Unreadable as error:
            notes.append(f"Left as it is, with all that its packs hold: {_label(version.folder)}. {error}")
            pinned |= _keys(version)
            pinned.add(str(version.folder))


def _if_intact(store: Url, group: pa.Table) -> pa.Table:
    """These payloads, or none if any is damaged. A copy is read before another is deleted in its favour."""
    try:
        payloads.make_pack(group, store / PACKS)
    except Unreadable:
        return group[:0]
    return group


def _collect(store: Url, choice: Choice, deleted: list[str], lease: Lease | None) -> tuple[Cleared, list[Source]]:
    """With no lease it is a dry run. `deleted` keeps the chosen versions, in case this has to start over."""
    done, pinned = Cleared(deleted), set[str]()
    leaving, kept = _choose(store, choice, deleted, done.notes)
    deleted[:] = deleted or map(_label, leaving)
    before = stored_files(store)
    listed = {name: size for version in kept for name, size in pack_sizes(version.info).items()}
    sizes = {name: size for name, size in listed.items() if before.get(f"{PACKS}/{name}") == size}
    cut_short = (store / PACKS / name for name in sorted(listed.keys() - sizes.keys()) if f"{PACKS}/{name}" in before)
    done.notes += [f"Not erased: {unreadable(pack)}" for pack in cut_short]
    live = in_packs(payloads_in(_intact_tables(kept, pinned, done.notes)), sizes)
    # A version that was pushed in the middle of a repair may list a pack that it does not refer to.
    idle = sizes.keys() - packs_of(live)
    sparse = {name for name in partly_used(live, sizes) | idle if f"{PACKS}/{name}" not in pinned}
    # A gc that was stopped may have copied some already.
    copied = payloads.among(in_packs(live, packs_of(live) - sparse), in_packs(live, sparse))
    if lease:
        copied = payloads.joined(
            concurrently(partial(_if_intact, store), payloads.as_they_lie(copied), payloads.THREADS)
        )
    moving = payloads.distinct(payloads.without(in_packs(live, sparse), copied))
    groups = payloads.as_they_lie(moving)
    unused = before.keys() - set().union(*map(_keys, kept))
    done.dropped_packs, done.compacted_packs = sum(key.startswith(PACKS) for key in unused), len(sparse)
    done.freed_bytes = sum(before[key] for key in unused) + sum(map(sizes.__getitem__, sparse))
    done.freed_bytes -= sum(map(packed_size, groups))
    if lease is None:
        return done, kept

    uploads = Uploads(store, lease, Transfer("", "", str(store), False))
    uploads.change(_deletion(store, leaving, kept))

    def repack(group: pa.Table) -> pa.Table:
        try:
            return uploads.send_pack(store / PACKS, group)
        except Unreadable as error:
            done.notes.append(f"Not erased: {error}")
            return group

    moved = payloads.each_pack("gc", repack, groups, lambda *_: nullcontext(lambda _: None))
    places = Places([*moved, copied])
    for number, version in enumerate(kept):
        if sparse.intersection(pack_sizes(version.info)) and str(version.folder) not in pinned:
            plain = set(version.plain_files())
            files = [file for file in remote_files(version.info) if file.name in plain]
            kept[number] = Source(version.folder, uploads.commit(version.info, list(version.tables()), places, files))
    garbage = uploads.sizes.keys() - set().union(*map(_keys, kept))
    list(concurrently(lease.delete, [f"{store}/{key}" for key in sorted(garbage)]))
    done.compacted_packs = sum(f"{PACKS}/{name}" in garbage for name in sparse)
    done.freed_bytes = max(0, sum(before.values()) - sum(uploads.sizes[key] for key in uploads.sizes.keys() - garbage))
    _abort_uploads(store, lease, done.notes)
    return done, kept


def _abort_uploads(store: Url, lease: Lease, notes: list[str]) -> None:
    """The parts that a killed push sent of a large object are in no listing of objects, and stay until aborted."""
    try:
        for part in (PACKS, FILES):
            for url, upload_id in list(remnants.unfinished_uploads(f"{store}/{part}")):
                if is_stored_file(url.removeprefix(f"{store}/")):
                    lease.check()
                    remnants.abort_upload(url, upload_id)
    except Refused:
        notes.append(f"Not erased: any unfinished multipart uploads under {store}, which you may not list or abort.")

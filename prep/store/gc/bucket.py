"""Erasing from a store in a bucket whatever no kept version holds.

New packs come first, then the indexes that point into them, then version.json, and old objects go last. A kill thus
leaves every version whole, and the next gc finishes the work. Pushes wait meanwhile. Pulls and readers need not: when
an object is gone, they read version.json again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from prep.core.errors import PrepError
from prep.io.paths import Url
from prep.io.remote import remnants
from prep.io.remote.client import Refused, concurrently
from prep.io.remote.leases import Lease, under_lease
from prep.store import repack
from prep.store.gc.holders import Search
from prep.store.gc.result import GcResult, label_of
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
from prep.store.versions import MANIFEST, PACKS, REJECTED, NewerFormat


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
    """Whether an address is a store.

    A copy of a cache, or of a version of format 1, has packs that no version keeps.
    """
    names = {path.name for path in place.glob("*")}
    # A first push that was killed leaves packs and no version.
    return "versions" in names or LEASES in names or (names <= {PACKS, FILES} and bool(stored_files(place)))


def collect_garbage(store: Url, choice: Choice, dry_run: bool, search: Search | None = None) -> GcResult:
    """Delete the chosen versions, and erase what the others do not hold."""
    if not _is_store(store):
        raise PrepError(f"There is no store at {store}. `prep push` makes one.")
    deleted: list[str] = []
    work = partial(_collect, store, choice, deleted, search)
    waiting_for = f"a push or a gc in {store}"
    done, kept = work(None) if dry_run else under_lease(f"{store}/{LEASES}", work, alone=True, waiting_for=waiting_for)
    if remnants.keeps_versions(str(store)):
        done.notes.append(
            f"{store.parts[0]} has versioning, so it keeps a copy of each deleted object. "
            f"To erase those, expire the noncurrent versions under {store}/."
        )
    if search:
        _search(search, kept)
    return done


def _search(search: Search, kept: list[Source]) -> None:
    advice = "Push it again, without --name-rejected, and run gc again."
    for version in kept:
        label = label_of(version.folder)
        try:
            tables, rejected = version.retry_if_moved(lambda now: (list(now.tables()), now.read(REJECTED)))
        except Unreadable as error:
            search.skip(label, error)
            continue
        for split, rows in zip(version.info["splits"], tables, strict=True):
            search.in_rows(label, split, rows)
        search.in_records(label, version.info, rejected, advice)


def _open(folder: Url) -> Source | PrepError:
    try:
        return Source.open(folder)
    except (Unreadable, NewerFormat) as error:
        return error


def _unwanted(refs: PushedRefs, own: list[Source], choice: Choice, notes: list[str]) -> Iterator[Source]:
    """Yield the versions of one name that `--keep-last` and `--previews` delete."""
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
            raise PrepError(f"{label_of(folder)} has the tag '{tag}'. To remove that, delete {refs.folder}/tags/{tag}.")
        leaving.add(folder)
    folders = [refs.folder / version_id for refs in everyone for version_id in refs.ids()]
    leaving.update(folder for folder in folders if label_of(folder) in deleted)
    opened = []
    for folder, version in zip(folders, concurrently(_open, folders), strict=True):
        if isinstance(version, Source):
            opened.append(version)
        elif folder not in leaving:
            raise PrepError(
                f"{version} Until then gc cannot tell which media {label_of(folder)} holds, unless --delete names it."
            )
    opened.sort(key=lambda version: version.info["created"])
    for refs in () if deleted else everyone:
        own = [version for version in opened if version.info["name"] == refs.name]
        leaving.update(refs.folder / version.info["id"] for version in _unwanted(refs, own, choice, notes))
    return sorted(leaving), [version for version in opened if version.folder not in leaving]


def _deletion(store: Url, leaving: list[Url], kept: list[Source]) -> Changes:
    """The changes that delete these versions. `latest` first moves to the newest version that stays."""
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


def _keys(versions: list[Source]) -> set[str]:
    """The objects that these versions list."""
    return {file.key for version in versions for file in remote_files(version.info)}


def _if_intact(store: Url, group: pa.Table) -> pa.Table:
    """These payloads, or none if any is damaged. A copy is read before another is deleted in its favour."""
    try:
        payloads.make_pack(group, store / PACKS)
    except Unreadable:
        return group[:0]
    return group


@dataclass(frozen=True)
class _Plan:
    sparse: set[str]
    """The packs that go, because they hold payloads that no kept version does."""
    copied: pa.Table
    """Where packs that stay have some of their wanted payloads already."""
    groups: list[pa.Table]
    """Their other wanted payloads, with a group for each new pack."""
    pinned: list[Source]
    """The kept versions whose indexes cannot be read. They stay as they are, with all their packs."""


def _plan(store: Url, kept: list[Source], stored: Mapping[str, int], dry_run: bool, done: GcResult) -> _Plan:
    """Choose the packs to rewrite. `stored` has the size of each object. This writes nothing."""
    listed = {name: size for version in kept for name, size in pack_sizes(version.info).items()}
    sizes = {name: size for name, size in listed.items() if stored.get(f"{PACKS}/{name}") == size}
    for name in sorted(listed.keys() - sizes.keys()):
        if f"{PACKS}/{name}" in stored:  # It was cut short.
            done.note_not_erased(unreadable(store / PACKS / name))
    pinned: list[Source] = []

    def readable_tables() -> Iterator[pa.Table]:
        for version in kept:
            try:
                yield from list(version.tables())
            except Unreadable as error:
                done.note_pinned(f"{label_of(version.folder)}. {error}")
                pinned.append(version)

    live = in_packs(payloads_in(readable_tables()), sizes)
    # A version that was pushed in the middle of a repair may list a pack that it does not refer to.
    idle = sizes.keys() - packs_of(live)
    sparse = (partly_used(live, sizes) | idle).difference(*(pack_sizes(version.info) for version in pinned))
    # A gc that was stopped may have copied some already.
    copied = repack.among(in_packs(live, packs_of(live) - sparse), in_packs(live, sparse))
    if not dry_run:
        checked = concurrently(partial(_if_intact, store), payloads.by_source_pack(copied), payloads.THREADS)
        copied = repack.joined(checked)
    moving = repack.distinct(repack.without(in_packs(live, sparse), copied))
    return _Plan(sparse, copied, payloads.by_source_pack(moving), pinned)


def _compact(plan: _Plan, kept: list[Source], uploads: Uploads, done: GcResult) -> list[Source]:
    """Upload the new packs, and point the versions at them. Returns the versions as they then are."""

    def rewrite(group: pa.Table) -> pa.Table:
        try:
            return uploads.send_pack(uploads.store / PACKS, group)
        except Unreadable as error:
            done.note_not_erased(error)
            return group

    moved = payloads.each_pack("gc", rewrite, plan.groups, lambda *_: nullcontext(lambda _: None))
    places = Places([*moved, plan.copied])

    def followed(version: Source) -> Source:
        if plan.sparse.isdisjoint(pack_sizes(version.info)) or version in plan.pinned:
            return version
        plain = set(version.plain_files())
        files = [file for file in remote_files(version.info) if file.name in plain]
        return Source(version.folder, uploads.commit(version.info, list(version.tables()), places, files))

    return list(map(followed, kept))


def _collect(
    store: Url, choice: Choice, deleted: list[str], search: Search | None, lease: Lease | None
) -> tuple[GcResult, list[Source]]:
    """Run the gc, which with no lease is a dry run. Returns its result and the kept versions.

    `deleted` keeps the chosen versions, in case the lease lapses and this starts over.
    """
    done = GcResult(deleted)
    leaving, kept = _choose(store, choice, deleted, done.notes)
    deleted[:] = deleted or map(label_of, leaving)
    if search:
        for version in map(_open, leaving):
            if isinstance(version, Source):
                with suppress(Unreadable):
                    search.recall(version.tables())
                    search.recall_rejected(version.read(REJECTED))
    before = stored_files(store)
    plan = _plan(store, kept, before, lease is None, done)
    unused = before.keys() - _keys(kept)
    done.dropped_packs = sum(key.startswith(PACKS) for key in unused)
    sparse = {f"{PACKS}/{name}" for name in plan.sparse}
    if lease is None:
        done.compacted_packs = len(sparse)
        done.freed_bytes = sum(before[key] for key in unused | sparse) - sum(map(packed_size, plan.groups))
        return done, kept

    uploads = Uploads(store, lease, Transfer("", "", str(store), False))
    uploads.change(_deletion(store, leaving, kept))
    kept = _compact(plan, kept, uploads, done)
    garbage = uploads.sizes.keys() - _keys(kept)
    list(concurrently(lease.delete, [f"{store}/{key}" for key in sorted(garbage)]))
    done.compacted_packs = len(sparse & garbage)
    done.freed_bytes = max(0, sum(before.values()) - sum(uploads.sizes[key] for key in uploads.sizes.keys() - garbage))
    _abort_uploads(store, lease, done)
    return done, kept


def _abort_uploads(store: Url, lease: Lease, done: GcResult) -> None:
    """Abort the multipart uploads of killed pushes. Their parts are in no listing of objects, and stay until then."""
    try:
        for part in (PACKS, FILES):
            for url, upload_id in list(remnants.unfinished_uploads(f"{store}/{part}")):
                if is_stored_file(url.removeprefix(f"{store}/")):
                    lease.check()
                    remnants.abort_upload(url, upload_id)
    except Refused:
        done.note_not_erased(f"any unfinished multipart uploads under {store}, which you may not list or abort.")

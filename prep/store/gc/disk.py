"""Erasing from a store on disk whatever no kept version holds.

New packs come first, then the indexes that point into them, and old packs go last. A kill thus leaves every version
whole, and the next gc finishes the work.
"""

import mmap
import os
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from prep.core.errors import PrepError
from prep.store.cache import OLD_PACKS, Cache
from prep.store.cache.rejected_rows import forget_rejected
from prep.store.cache.used_keys import keep_only_notes_of
from prep.store.disk import copy_access, matches, named_by_checksum, shared_with, sync, unique_name
from prep.store.drafts import Draft
from prep.store.gc.holders import Search
from prep.store.gc.kept_entries import Filter, KeptEntries
from prep.store.gc.plan import Plan, plan_gc
from prep.store.gc.result import GcResult, label_of
from prep.store.locking import reading_in, scratch_folders, working_in
from prep.store.pack_reader import PackFolder
from prep.store.records import forget_version, move_latest_from
from prep.store.references import Damaged, pack_names, reference_columns
from prep.store.refs import Refs, store_refs
from prep.store.repack import Places, copy_payloads, in_packs, packs_of, payloads_in
from prep.store.uses import forget_users
from prep.store.versions import INDEX, MANIFEST, PACKS, REJECTED, SPLITS, Version, index_name

_THREADS = 8


class _LockedOut(PrepError):
    """A version would have to share another user's private pack, which can happen when root runs gc."""


def collect_garbage(
    store: Path, choose: Callable[[], list[Path]], dry_run: bool, search: Search | None = None
) -> GcResult:
    """Delete the versions that `choose` gives, and erase what the others do not hold.

    `choose` is asked once nothing else can change the store.
    """
    store = store.resolve()
    with reading_in(store) if dry_run else working_in(store, alone=True) as scratch:
        folders = _version_folders(store)
        leaving = choose()
        done = GcResult(deleted=list(map(label_of, leaving)))
        staying = sorted(set(folders) - set(leaving))
        kept, pinned = _open_kept(staying, done)
        if search:
            _search(search, leaving, staying)
        plan, entries = _plan(store, leaving, staying, kept, pinned)
        unused, compacted = plan.unused(), set(plan.rewrites)
        files = (path for folder in leaving for path in folder.rglob("*") if path.parent != folder / PACKS)
        done.freed_bytes = sum(plan.sizes[name] for name in unused) + sum(
            f.stat().st_size for f in files if f.is_file()
        )
        if scratch is not None:
            cache = Cache(store, scratch)
            # What needs no room goes first, in case the disk is full.
            for path in forget_rejected(store):
                done.note_not_erased(f"{path}, which only its owner may delete.")
            for folder in leaving:
                _delete_version(folder, scratch)
            _delete_packs(cache, plan.referred | plan.pinned)
            compacted -= _compact(plan, kept, entries, cache, done)
            keep_only_notes_of(store, {folder.name for folder in staying})
            for folder in scratch_folders(store):
                if folder != scratch:
                    done.note_not_erased(f"{folder}, which another user's run left and only they may delete.")
        done.dropped_packs, done.compacted_packs = len(unused), len(compacted)
        done.freed_bytes += max(sum(plan.sizes[name] - plan.bytes_after(name) for name in compacted), 0)
        return done


def _plan(
    store: Path, leaving: list[Path], staying: list[Path], kept: list[Version], pinned: set[str]
) -> tuple[Plan, KeptEntries]:
    """Find the packs, and the payloads and cache entries that stay. This writes nothing."""
    # Versions of format 1 have packs inside. Of two with one name, the store's counts.
    inside = [folder / PACKS for folder in (*leaving, *(version.path for version in kept))]
    shared = [store / OLD_PACKS, store / PACKS]
    packs = {path.name: path for folder in inside + shared for path in named_by_checksum(folder)}
    held = payloads_in(version.rows(split) for version in kept for split in version.splits)
    entries = KeptEntries(store, [folder.name for folder in staying], kept, Places([held]))
    in_store = {name for name, path in packs.items() if path.parent in shared}
    cached = in_packs(payloads_in(entries.with_payloads()), in_store)
    return plan_gc(kept, in_packs(held, packs), cached, packs, pinned), entries


def _version_folders(store: Path) -> list[Path]:
    """List every version, also one renamed or copied by hand. Raises if one cannot be read, as it may hold any pack."""
    named = [refs.folder / name for refs in store_refs(store) for name in refs.ids()]
    for path in (store / "versions", *store.glob("versions/*"), *named):
        if path.is_symlink() and not path.exists():
            raise PrepError(
                f"{path} is a link to {path.readlink()}, which is not there, so gc cannot tell which media it holds. "
                "Bring that back, or delete the link."
            )
        if path.is_dir() and not os.access(path, os.R_OK | os.X_OK):
            raise PrepError(f"You may not read {path}, so gc cannot tell which media it holds. Its owner can run gc.")
    renamed = (path.parent for path in store.glob(f"versions/*/*/{MANIFEST}") if path.with_name(SPLITS).is_dir())
    return sorted({*named, *renamed})


def _with_intact_indexes(folder: Path) -> Version:
    """Open a version and check its indexes. It then says exactly which payloads it needs, whatever else is damaged."""
    version = Version.open(folder)
    for name in map(index_name, version.splits):
        path, states = version.path / name, version.info["files"][name]
        if not matches(path, [state["xxh3"] for state in states]):
            raise PrepError(f"{path} is missing or damaged. Run its pipeline to rebuild it, or delete the version.")
    return version


def _search(search: Search, leaving: list[Path], staying: list[Path]) -> None:
    advice = "`prep push` leaves that out. To erase it here, delete those rows from the manifest, and run and gc again."
    for folder in leaving:
        with suppress(PrepError, OSError):
            version = _with_intact_indexes(folder)
            search.recall(map(version.rows, version.splits))
            search.recall_rejected((folder / REJECTED).read_bytes())
    for folder in staying:
        try:
            version = _with_intact_indexes(folder)
            for split in version.splits:
                search.in_rows(label_of(folder), split, version.rows(split))
            search.in_records(label_of(folder), version.info, (folder / REJECTED).read_bytes(), advice)
        except (PrepError, OSError) as error:
            search.skip(label_of(folder), error)


def _open_kept(folders: list[Path], done: GcResult) -> tuple[list[Version], set[str]]:
    """The versions that can be trusted to say what they need, and the packs of the others, which stay as they are."""
    intact, pinned = [], set[str]()
    for folder in folders:
        try:
            if folder.resolve() != folder:
                raise PrepError(f"{folder} is a link to {folder.resolve()}, outside this store.")
            intact.append(_with_intact_indexes(folder))
        except PrepError as error:
            done.note_pinned(error)
            pinned.update(*map(_packs_named_in, [folder / MANIFEST, *folder.glob(f"{SPLITS}/*/{INDEX}")]))
    return intact, pinned


def _packs_named_in(path: Path) -> set[str]:
    """Search a file that may not parse for the names of packs."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError), open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return {found[0].decode() for found in re.finditer(rb"[0-9a-f]{32}\.arrow", data)}
    return set()


def _rounds(plan: Plan, folder: Path) -> Iterator[list[str]]:
    """Yield as many packs at a time as half the free space takes, so that gc works on a disk that the store fills."""
    names: list[str] = []
    room = shutil.disk_usage(folder).free // 2
    for name in plan.rewrites:
        if (size := plan.bytes_after(name)) > room and names:
            yield names
            names, room = [], shutil.disk_usage(folder).free // 2
        names.append(name)
        room -= size
    yield names


def _rewrite_pack(plan: Plan, cache: Cache, name: str) -> list[pa.Table] | Damaged:
    """Add the packs that replace one to the store. Returns the payloads of each, or the damage that prevented it."""
    try:
        copies = [copy_payloads(part, PackFolder(cache.packs), cache.scratch) for part in plan.rewrites[name]]
    except Damaged as error:
        return error
    for pack, _ in copies:
        copy_access(cache.packs / name, pack)
        cache.add_pack(pack)
    return [moved for _, moved in copies]


def _compact(plan: Plan, kept: list[Version], entries: KeptEntries, cache: Cache, done: GcResult) -> set[str]:
    """Repack, point everything at what stays, and delete the rest. Returns the packs that could not be replaced."""
    for version in kept:
        if version.info["format"] == 1:
            cache.adopt_packs(version.path / PACKS)
    moves: list[pa.Table] = []
    needed, spared, lost = packs_of(plan.places), set(plan.pinned), set[str]()
    for names in _rounds(plan, cache.packs):
        # Each new pack waits for the disk, and those that wait together share one flush.
        with ThreadPoolExecutor(_THREADS) as pool:
            results = list(pool.map(partial(_rewrite_pack, plan, cache), names))
        for name, result in zip(names, results, strict=True):
            if not isinstance(result, Damaged):
                moves += result
            elif name in plan.in_versions:
                done.note_not_erased(result)
                spared.add(name)
            else:
                lost.add(name)
        needed -= set(names)
        places, followed = Places([*moves, plan.places]), []
        for version in kept:
            try:
                follow_payloads(version, places, cache)
                followed.append(version.reopened())
            except _LockedOut as error:
                done.note_pinned(error)
                spared |= version.packs()
        kept = followed
        for name, index in cache.indexes():
            index.rewrite(partial(_followed, entries.of_index(name), places))
        _delete_packs(cache, needed.union(spared, *map(packs_of, moves)))
    cache.contents().rewrite()
    return spared | lost


def _followed(kept: Filter, places: Places, entries: pa.Table) -> pa.Table:
    return places.follow(kept(entries))


def _delete_packs(cache: Cache, needed: set[str]) -> None:
    for path in named_by_checksum(cache.packs):
        if path.name not in needed:
            path.unlink()


def _delete_version(folder: Path, scratch: Path) -> None:
    refs, version_id = Refs(folder.parents[2], folder.parent.name), folder.name
    move_latest_from(refs, version_id, scratch)
    # The rename takes it away whole, and must be on disk before its packs go.
    aside = folder.rename(scratch / unique_name())
    sync(refs.folder)
    shutil.rmtree(aside)
    forget_version(refs, version_id, scratch)
    refs.set_mark(version_id, "preview", False)
    refs.set_mark(version_id, "damaged", False)
    forget_users(refs, version_id)


def follow_payloads(version: Version, places: Places, cache: Cache) -> None:
    """Point a version at the packs that stay, and clear what an interrupted change left in it."""
    draft, needed, has_moved = Draft(cache.scratch), set(), False
    for split in version.splits:
        rows = places.follow(before := version.rows(split))
        if any(rows[name] != before[name] for name in reference_columns(rows.schema)):
            draft.add_index(split, rows)
            has_moved = True
        needed |= pack_names(rows)
    files, is_inside = version.info["files"], version.info["format"] == 1
    listed, there = version.packs(), {path.name for path in named_by_checksum(version.path / PACKS)}
    if has_moved or needed != listed or there != (needed if is_inside else set()):
        owner = version.path.stat().st_uid
        for pack in (cache.packs / name for name in needed - listed):
            if owner not in (0, pack.stat().st_uid) and not shared_with(pack):
                raise _LockedOut(
                    f"{version.path} would have to share {pack}, which another user keeps private. "
                    "Let its group read that pack, and run gc again."
                )
        draft.add_packs(needed - listed, cache.packs, is_inside)
        draft.amend(version.path, version.info, files, files.keys() - {f"{PACKS}/{name}" for name in listed - needed})

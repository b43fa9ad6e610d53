"""Erasing from a store on disk whatever no kept version holds.

New packs come first, then the indexes that point into them, and old packs go last. A kill thus leaves every version
whole, and the next gc finishes the work.
"""

import mmap
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError
from prep.store.cache import OLD_PACKS, Cache
from prep.store.cache.rejected_rows import forget_rejected
from prep.store.cache.used_keys import keep_only_notes_of
from prep.store.disk import copy_access, matches, named_by_checksum, shared_with, sync, unique_name
from prep.store.drafts import Draft
from prep.store.gc.kept_entries import Filter, KeptEntries
from prep.store.locking import reading_in, scratch_folders, working_in
from prep.store.pack_reader import PackFolder
from prep.store.records import forget_version, move_latest_from
from prep.store.references import Damaged, pack_names, reference_columns
from prep.store.refs import Refs, store_refs
from prep.store.repack import (
    PAYLOADS,
    Places,
    by_pack,
    copy_payloads,
    in_packs,
    packed_size,
    packs_of,
    partly_used,
    payloads_in,
)
from prep.store.uses import forget_users
from prep.store.versions import INDEX, MANIFEST, PACKS, SPLITS, Version

_THREADS = 8


@dataclass
class Cleared:
    deleted: list[str] = field(default_factory=list)
    """Versions, as NAME@ID."""
    dropped_packs: int = 0
    compacted_packs: int = 0
    freed_bytes: int = 0
    notes: list[str] = field(default_factory=list)
    holding: list[dict] | None = None
    """The kept versions that hold the rows that were asked about, if any were."""


Holding = Callable[[Iterable[tuple[str, str, pa.Table]]], list[dict]]
"""`holders.holding`, with the ids and speakers that were asked about."""


class _LockedOut(PrepError):
    """Root reads two users' private copies of a row, and must not leave one user with the other's."""


@dataclass
class _Plan:
    places: pa.Table
    """The one copy of each payload that stays."""
    rewrites: dict[str, list[pa.Table]]
    """For each pack that has to go, the payloads of the packs that replace it."""
    referred: set[str]
    """The packs that kept versions and entries point into before any change."""
    pinned: set[str]
    """Those that stay as they are, whatever they hold."""


def collect(store: Path, choose: Callable[[], list[Path]], dry_run: bool, holding: Holding | None = None) -> Cleared:
    """`choose` gives the versions to delete. It is asked once nothing else can change the store."""
    store = store.resolve()
    with reading_in(store) if dry_run else working_in(store, alone=True) as scratch:
        folders = version_folders(store)
        leaving = choose()
        done = Cleared(deleted=[f"{folder.parent.name}@{folder.name}" for folder in leaving])
        staying = sorted(set(folders) - set(leaving))
        kept, pinned = _sort_out(staying, done.notes)
        if holding:
            done.holding = holding(_labelled_rows(staying, done.notes))
        holders = [store / OLD_PACKS, store / PACKS]
        holders[:0] = [folder / PACKS for folder in (*leaving, *(version.path for version in kept))]
        packs = {path.name: path for folder in holders for path in named_by_checksum(folder)}
        sizes = {name: path.stat().st_size for name, path in packs.items()}

        held = payloads_in(_all_rows(kept))
        entries = KeptEntries(store, [folder.name for folder in staying], kept, Places([held]))
        held = in_packs(held, packs)
        in_store = {name for name, path in packs.items() if path.parent in holders[-2:]}
        plan = _plan(kept, held, in_packs(payloads_in(entries.with_payloads()), in_store), packs, sizes, pinned)
        dropped = sizes.keys() - packs_of(plan.places) - plan.pinned
        done.dropped_packs, done.compacted_packs = len(dropped), len(plan.rewrites)
        savings = {name: sizes[name] - sum(map(packed_size, parts)) for name, parts in plan.rewrites.items()}
        files = (path for folder in leaving for path in folder.rglob("*") if path.parent != folder / PACKS)
        done.freed_bytes = sum(sizes[name] for name in dropped) + sum(f.stat().st_size for f in files if f.is_file())
        if scratch is not None:
            cache = Cache(store, scratch)
            # What needs no room goes first, in case the disk is full.
            done.notes += [f"Not erased: {path}, which only its owner may delete." for path in forget_rejected(store)]
            for folder in leaving:
                _delete(folder, scratch)
            _delete_packs(cache, plan.referred | plan.pinned)
            for version in kept:
                if version.info["format"] == 1:
                    cache.adopt_packs(version.path / PACKS)
            for name in _carry_out(plan, kept, held, entries, cache, done.notes):
                done.compacted_packs -= 1
                del savings[name]
            keep_only_notes_of(store, {folder.name for folder in staying})
            others = (folder for folder in scratch_folders(store) if folder != scratch)
            done.notes += [
                f"Not erased: {folder}, which another user's run left and only they may delete." for folder in others
            ]
        done.freed_bytes += max(sum(savings.values()), 0)
        return done


def version_folders(store: Path) -> list[Path]:
    """Those that were renamed or copied by hand too. Raises if one cannot be read, since it may hold any pack."""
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


def _all_rows(kept: list[Version]) -> Iterator[pa.Table]:
    return (version.rows(split) for version in kept for split in version.splits)


def _with_intact_indexes(folder: Path) -> Version:
    """Such a version says exactly which payloads it needs, whatever else is damaged."""
    version = Version.open(folder)
    for path in map(version.index_path, version.splits):
        states = version.info["files"][path.relative_to(version.path).as_posix()]
        if not matches(path, [state["xxh3"] for state in states]):
            raise PrepError(f"{path} is missing or damaged. Run its pipeline to rebuild it, or delete the version.")
    return version


def _labelled_rows(folders: list[Path], notes: list[str]) -> Iterator[tuple[str, str, pa.Table]]:
    """A version that gc leaves as it is holds its rows too."""
    for folder in folders:
        label = f"{folder.parent.name}@{folder.name}"
        try:
            version = _with_intact_indexes(folder)
        except PrepError as error:
            notes.append(f"{label} could not be searched, and may hold those rows: {error}")
        else:
            yield from ((label, split, version.rows(split)) for split in version.splits)


def _sort_out(folders: list[Path], notes: list[str]) -> tuple[list[Version], set[str]]:
    """The versions that can be trusted to say what they need, and the packs of the others, which stay as they are."""
    intact, pinned = [], set[str]()
    for folder in folders:
        try:
            if folder.resolve() != folder:
                raise PrepError(f"{folder} is a link to {folder.resolve()}, outside this store.")
            intact.append(_with_intact_indexes(folder))
        except PrepError as error:
            notes.append(f"Left as it is, with all that its packs hold: {error}")
            pinned.update(*map(_packs_named_in, [folder / MANIFEST, *folder.glob(f"{SPLITS}/*/{INDEX}")]))
    return intact, pinned


def _packs_named_in(path: Path) -> set[str]:
    """Search a file that may not parse."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError), open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return {found[0].decode() for found in re.finditer(rb"[0-9a-f]{32}\.arrow", data)}
    return set()


def _plan(
    kept: list[Version],
    held: pa.Table,
    cached: pa.Table,
    packs: Mapping[str, Path],
    sizes: Mapping[str, int],
    pinned: set[str],
) -> _Plan:
    """`held` has the payloads of the kept versions, and `cached` those of the entries that stay."""
    copies = pa.concat_tables([held, cached])
    copies = copies.group_by(PAYLOADS.names, use_threads=False).aggregate([])
    places = _one_copy_each(copies, held, packs)
    places = places.join(_holders_of_format_1(kept), "hash")
    groups = places.group_by("pack").aggregate([("holders", "count_distinct", pc.CountOptions("all"))])
    mixed = packs_of(groups.filter(pc.field("holders_count_distinct") > 1))
    rewrites = {}
    for payloads in by_pack(in_packs(places, (partly_used(places, sizes) | mixed) - pinned)):
        holders = payloads["holders"].fill_null(0)
        parts = [payloads.filter(pc.equal(holders, each)) for each in pc.unique(holders)]
        rewrites[payloads["pack"][0].as_py()] = parts
    return _Plan(places.select(PAYLOADS.names), rewrites, packs_of(copies), pinned)


def _one_copy_each(copies: pa.Table, held: pa.Table, packs: Mapping[str, Path]) -> pa.Table:
    """Of several copies, as a rebuilt cache makes, choose one in an intact pack that the most users can read.

    Among those, the pack that versions use most wins, so that they seldom change.
    """
    counts = copies.group_by("hash").aggregate([([], "count_all")])
    repeated = counts.filter(pc.field("count_all") > 1)["hash"].combine_chunks()
    if not len(repeated):
        return copies
    is_repeated = pc.is_in(copies["hash"], repeated)
    rivals = copies.filter(is_repeated)
    names = list(packs_of(rivals))
    intact = [matches(packs[name], [Path(name).stem]) for name in names]
    merits = pa.table({"pack": names, "intact": intact, "readers": [shared_with(packs[name]) for name in names]})
    ranked = rivals.join(merits, "pack").join(held.group_by("pack").aggregate([("size", "sum")]), "pack")
    order = [(name, "descending") for name in ("intact", "readers", "size_sum", "pack", "offset")]
    ranked = ranked.sort_by(order).select(PAYLOADS.names)
    chosen = ranked.take(pc.index_in(repeated, ranked["hash"].combine_chunks()))
    return pa.concat_tables([copies.filter(pc.invert(is_repeated)), chosen])


def _holders_of_format_1(kept: list[Version]) -> pa.Table:
    """For each hash a number that stands for the set of such versions that hold it.

    They have packs inside their folders. Packs that are split by this number give each just its own media.
    """
    parts = [pa.schema([("hash", pa.binary()), ("id", pa.uint64())]).empty_table()]
    for version in {version.id: version for version in kept if version.info["format"] == 1}.values():
        hashes = pc.unique(payloads_in(_all_rows([version]))["hash"])
        number = pa.scalar(int(version.id, 16), pa.uint64())
        parts.append(pa.table({"hash": hashes, "id": pa.repeat(number, len(hashes))}))
    return pa.concat_tables(parts).group_by("hash").aggregate([("id", "sum")]).rename_columns({"id_sum": "holders"})


def _rounds(rewrites: Mapping[str, list[pa.Table]], folder: Path) -> Iterator[list[str]]:
    """As many packs at a time as half the free space takes, so that a store can be erased on a disk that it fills."""
    names: list[str] = []
    room = shutil.disk_usage(folder).free // 2
    for name, parts in rewrites.items():
        if (size := sum(map(packed_size, parts))) > room and names:
            yield names
            names, room = [], shutil.disk_usage(folder).free // 2
        names.append(name)
        room -= size
    yield names


def _carry_out(
    plan: _Plan, kept: list[Version], held: pa.Table, entries: KeptEntries, cache: Cache, notes: list[str]
) -> set[str]:
    """Repack, point everything at what stays, and delete the rest. Gives the packs that could not be replaced."""
    moves: list[pa.Table] = []
    needed, spared, lost = packs_of(plan.places), set(plan.pinned), set[str]()
    in_versions = packs_of(plan.places.filter(pc.is_in(plan.places["hash"], held["hash"].combine_chunks())))

    def rewrite(name: str) -> list[tuple[Path, pa.Table]] | Damaged:
        try:
            copies = [copy_payloads(part, PackFolder(cache.packs), cache.scratch) for part in plan.rewrites[name]]
        except Damaged as error:
            return error
        for pack, _ in copies:
            copy_access(cache.packs / name, pack)
            cache.add_pack(pack)
        return copies

    for names in _rounds(plan.rewrites, cache.packs):
        # Each new pack waits for the disk, and those that wait together share one flush.
        with ThreadPoolExecutor(_THREADS) as pool:
            results = list(pool.map(rewrite, names))
        for name, result in zip(names, results, strict=True):
            if not isinstance(result, Damaged):
                moves += [moved for _, moved in result]
            elif name in in_versions:
                notes.append(f"Not erased: {result}")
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
                notes.append(f"Left as it is, with all that its packs hold: {error}")
                spared |= version.packs()
        kept = followed
        for name, index in cache.indexes():
            index.rewrite(partial(_followed, entries.of_index(name), places))
        _delete_packs(cache, needed.union(spared, *map(packs_of, moves)))
    cache.contents().rewrite()
    return (spared | lost) & plan.rewrites.keys()


def _followed(kept: Filter, places: Places, entries: pa.Table) -> pa.Table:
    return places.follow(kept(entries))


def _delete_packs(cache: Cache, needed: set[str]) -> None:
    for path in named_by_checksum(cache.packs):
        if path.name not in needed:
            path.unlink()


def _delete(folder: Path, scratch: Path) -> None:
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

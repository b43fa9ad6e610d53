"""Freeing what no kept version needs."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError
from prep.store import versions
from prep.store.cache import CACHED_PACKS, Cache
from prep.store.disk import looking_at, named_by_checksum, unique_name, working_in
from prep.store.drafts import Draft
from prep.store.packs import Place, copy_payloads
from prep.store.records import forget_version
from prep.store.references import Damaged, pack_names, reference_columns, repoint
from prep.store.refs import Refs, store_refs
from prep.store.uses import forget_users
from prep.store.versions import Version

# Rewriting a pack is worth it once this share of it is of use to no version.
_WASTE = 0.1
# Arrow's framing of each payload and of each pack, which no rewrite saves.
_FRAMING_BYTES = 200


@dataclass
class Cleared:
    deleted: list[str] = field(default_factory=list)
    """Versions, as NAME@ID."""
    dropped_packs: int = 0
    compacted_packs: int = 0
    freed_bytes: int = 0
    notes: list[str] = field(default_factory=list)


def _refs_of(folder: Path) -> Refs:
    refs = Refs.holding(folder)
    assert refs is not None
    return refs


def collect(store: Path, choose: Callable[[], list[Path]], dry_run: bool) -> Cleared:
    """`choose` gives the versions to delete. It is asked once nothing else can change the store."""
    store = store.resolve()
    with looking_at(store) if dry_run else working_in(store, alone=True) as scratch:
        leaving = choose()
        done = Cleared(deleted=[f"{folder.parent.name}@{folder.name}" for folder in leaving])
        folders = [refs.folder / name for refs in store_refs(store) for name in refs.ids()]
        kept, pinned = _sort_out([folder for folder in folders if folder not in leaving], done.notes)

        holders = {name: version for version in kept for name in version.packs()}
        live = _live_payloads(kept)
        used = defaultdict(int, _used_bytes(live))
        sizes = {name: (version.path / versions.PACKS / name).stat().st_size for name, version in holders.items()}
        savings = {name: size - used[name] for name, size in sizes.items() if used[name] and name not in pinned}
        sparse = {name: saved for name, saved in savings.items() if saved > _WASTE * sizes[name]}
        needed = pinned | {name for name in holders if used[name]}
        unneeded = [path for path in named_by_checksum(store / CACHED_PACKS) if path.name not in needed]

        leaving_files = [path for folder in leaving for path in folder.rglob("*") if path.is_file()]
        garbage = {
            path.stat().st_ino: path.stat().st_size for path in unneeded + leaving_files if path.name not in needed
        }
        done.dropped_packs, done.compacted_packs = len(unneeded), len(sparse)
        done.freed_bytes = sum(garbage.values()) + sum(sparse.values())
        if scratch is None:
            return done

        cache = Cache(store, scratch)
        # What needs no room goes first, in case the disk is full.
        for path in unneeded:
            path.unlink()
        for folder in leaving:
            _delete(_refs_of(folder), folder.name, scratch)
        moves: dict[Place, Place] = {}
        for name in sparse:
            references = live.filter(pc.equal(live["pack"], name)).to_pylist()
            try:
                pack, moved = copy_payloads(references, holders[name].path / versions.PACKS, scratch)
            except Damaged as error:
                done.notes.append(str(error))
                done.compacted_packs, done.freed_bytes = done.compacted_packs - 1, done.freed_bytes - sparse[name]
                continue
            assert pack is not None
            cache.add_pack(pack)
            moves |= moved
        cache.drop_packs({pack for pack, _ in moves} - {pack for pack, _ in moves.values()}, moves)
        for version in kept:
            _follow(version, moves, cache)
        return done


def _sort_out(folders: list[Path], notes: list[str]) -> tuple[list[Version], set[str]]:
    """The versions that can be trusted to say what they need, and the packs of the others, which stay as they are."""
    intact, pinned = [], set()
    for folder in folders:
        try:
            version = Version.open(folder)
            if version.path != folder:
                raise PrepError(f"{folder} is a link to {version.path}, outside this store.")
            if _refs_of(folder).is_marked(folder.name, "damaged"):
                raise PrepError(f"{folder} is damaged. `prep verify` says where.")
            version.check_whole()
            intact.append(version)
        except PrepError as error:
            notes.append(f"Left as it is: {error}")
            pinned |= {path.name for path in folder.glob(f"{versions.PACKS}/*")}
    return intact, pinned


def _live_payloads(kept: list[Version]) -> pa.Table:
    """Each payload that some version refers to, once."""
    schema = pa.schema([("pack", pa.string()), ("offset", pa.int64()), ("size", pa.int64()), ("hash", pa.binary())])

    def parts() -> Iterator[pa.Table]:
        for rows in (version.rows(split) for version in kept for split in version.splits):
            for column in reference_columns(rows.schema):
                yield pa.table(
                    [pc.struct_field(rows[column], name) for name in schema.names], schema=schema
                ).drop_null()

    live = schema.empty_table()
    for part in parts():
        live = pa.concat_tables([live, part]).group_by(schema.names).aggregate([])
    return live


def _used_bytes(live: pa.Table) -> dict[str, int]:
    totals = live.group_by("pack").aggregate([("size", "sum"), ("size", "count")]).to_pylist()
    return {total["pack"]: total["size_sum"] + _FRAMING_BYTES * (total["size_count"] + 1) for total in totals}


def _delete(refs: Refs, version_id: str, scratch: Path) -> None:
    forget_version(refs, version_id, scratch)
    # The rename takes it away whole, and the scratch folder is deleted at the end.
    (refs.folder / version_id).rename(scratch / unique_name())
    refs.set_mark(version_id, "preview", False)
    refs.set_mark(version_id, "damaged", False)
    forget_users(refs, version_id)


def _follow(version: Version, moves: dict[Place, Place], cache: Cache) -> None:
    """Point a version at the compacted packs, and clear what an interrupted change left in it."""
    moved = {pack for pack, _ in moves}
    draft, needed = Draft(cache.scratch), set()
    for split in version.splits:
        rows = version.rows(split)
        if pack_names(rows) & moved:
            rows = repoint(rows, moves)
            draft.add_index(split, rows)
        needed |= pack_names(rows)
    listed = version.packs()
    there = {path.name for path in named_by_checksum(version.path / versions.PACKS)}
    if needed != listed or needed != there or needed & moved:
        draft.add_packs(needed - listed, cache.packs)
        dropped = {f"{versions.PACKS}/{name}" for name in listed - needed}
        draft.amend(version.path, version.info, version.info["files"], set(version.info["files"]) - dropped)

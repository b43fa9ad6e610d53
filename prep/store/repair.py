"""Finding the rows that damaged files hold, and arranging for the next run to rebuild them."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.store.cache import Cache
from prep.store.cache.index import PAYLOAD
from prep.store.disk import is_intact_pack
from prep.store.locking import working_in
from prep.store.pack_reader import PackFolder, PackReader, Reference
from prep.store.references import Damaged, read_bytes, reference_columns
from prep.store.refs import Refs, store_refs
from prep.store.repack import Places, by_pack, copy_payloads, payloads_in
from prep.store.versions import PACKS, Version, index_name, packs_among


def _is_readable(reference: Reference, packs: PackReader) -> bool:
    try:
        read_bytes(reference, packs)
    except (Damaged, OSError):
        return False
    return True


def damaged_rows(version: Version, damaged: Collection[str]) -> list[dict[str, str]]:
    """Find the rows whose payloads in these damaged files cannot be read."""
    packs = pa.array(list(packs_among(damaged)), pa.string())
    found = []
    for split in version.splits:
        if not len(packs) or index_name(split) in damaged:
            continue
        rows = version.rows(split)
        for column in reference_columns(rows.schema):
            suspects = rows.select([columns.ID, column]).filter(pc.is_in(pc.struct_field(rows[column], "pack"), packs))
            found += [
                {"split": split, "id": row[columns.ID], "column": column}
                for row in suspects.to_pylist()
                if not _is_readable(row[column], version.reader)
            ]
    return found


def prepare_repair(refs: Refs, version_id: str, damaged: Collection[str]) -> None:
    """Make the cache forget the damaged payloads alone, and mark each version that shares them to be rewritten."""
    packs = packs_among(damaged)
    with working_in(refs.store, alone=True) as scratch:
        cache = Cache(refs.store, scratch)
        corrupt = [name for name in packs if not is_intact_pack(cache.packs / name)]

        def in_corrupt_pack(entries: pa.Table) -> pa.ChunkedArray:
            return pc.is_in(pc.struct_field(entries[PAYLOAD], "pack"), pa.array(corrupt, pa.string()))

        reader, indexes = PackFolder(cache.packs), [index for _, index in cache.indexes()]
        suspects = payloads_in(each.filter(in_corrupt_pack(each)) for index in indexes for each in index.entries())
        intact = suspects.filter(pa.array([_is_readable(each, reader) for each in suspects.to_pylist()], pa.bool_()))
        # The corrupt packs stay until gc, so that the versions go on serving their other rows.
        moves = []
        for payloads in by_pack(intact):
            pack, moved = copy_payloads(payloads, reader, scratch)
            cache.add_pack(pack)
            moves.append(moved)
        saved = Places(moves)
        for index in indexes:
            index.rewrite(
                lambda each: saved.follow(each.filter(~in_corrupt_pack(each).to_numpy() | saved.hold(each[PAYLOAD])))
            )

        refs.set_mark(version_id, "damaged", True)
        for other in store_refs(refs.store):
            for version in other.versions()[0]:
                shared = set(corrupt).intersection(version.packs())
                if any(not is_intact_pack(version.locate(PACKS) / name) for name in shared):
                    other.set_mark(version.id, "damaged", True)

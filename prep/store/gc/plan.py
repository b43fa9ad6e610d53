"""Planning a gc on disk: which copy of each payload stays, and which packs are rewritten."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from prep.store import repack
from prep.store.disk import is_intact_pack, shared_with
from prep.store.repack import PAYLOADS, by_pack, in_packs, packed_size, packs_of, partly_used, payloads_in
from prep.store.versions import Version


@dataclass(frozen=True)
class Plan:
    """What a gc on disk does with each pack."""

    places: pa.Table
    """The one copy of each payload that stays."""
    rewrites: dict[str, list[pa.Table]]
    """For each pack that has to go, the payloads of the packs that replace it."""
    referred: set[str]
    """The packs that kept versions and cache entries point into before any change."""
    pinned: set[str]
    """Those that stay as they are, whatever they hold."""
    in_versions: set[str]
    """The packs whose `places` a kept version needs, and not only the cache."""
    sizes: dict[str, int]
    """The bytes of every pack."""

    def unused(self) -> set[str]:
        """The packs that go without a replacement."""
        return self.sizes.keys() - packs_of(self.places) - self.pinned

    def bytes_after(self, pack: str) -> int:
        """About the size of the packs that replace one."""
        return sum(map(packed_size, self.rewrites[pack]))


def plan_gc(kept: list[Version], held: pa.Table, cached: pa.Table, packs: Mapping[str, Path], pinned: set[str]) -> Plan:
    """Plan a gc. `held` has the payloads of the kept versions, and `cached` those of the cache entries that stay."""
    sizes = {name: path.stat().st_size for name, path in packs.items()}
    copies = repack.each_place_once([held, cached])
    places = _one_copy_each(copies, held, packs).join(_holders_of_format_1(kept), "hash")
    groups = places.group_by("pack").aggregate([("holders", "count_distinct", pc.CountOptions("all"))])
    mixed = packs_of(groups.filter(pc.field("holders_count_distinct") > 1))
    rewrites = {}
    for payloads in by_pack(in_packs(places, (partly_used(places, sizes) | mixed) - pinned)):
        holders = payloads["holders"].fill_null(0)
        parts = [payloads.filter(pc.equal(holders, each)) for each in pc.unique(holders)]
        rewrites[payloads["pack"][0].as_py()] = parts
    in_versions = packs_of(repack.among(places, held))
    return Plan(places.select(PAYLOADS.names), rewrites, packs_of(copies), pinned, in_versions, sizes)


def _one_copy_each(copies: pa.Table, held: pa.Table, packs: Mapping[str, Path]) -> pa.Table:
    """Of several copies, as a rebuilt cache makes, choose one in an intact pack that the most users can read.

    Among those, the pack that versions use most wins, so that they seldom change.
    """
    counts = copies.group_by("hash").aggregate([([], "count_all")])
    repeated = counts.filter(pc.field("count_all") > 1)
    if not len(repeated):
        return copies
    candidates = repack.among(copies, repeated)
    names = list(packs_of(candidates))
    intact = [is_intact_pack(packs[name]) for name in names]
    ranks = pa.table({"pack": names, "intact": intact, "readers": [shared_with(packs[name]) for name in names]})
    ranked = candidates.join(ranks, "pack").join(held.group_by("pack").aggregate([("size", "sum")]), "pack")
    order = [(name, "descending") for name in ("intact", "readers", "size_sum", "pack", "offset")]
    return repack.joined([repack.without(copies, repeated), repack.own_copies(repeated, ranked.sort_by(order))])


def _holders_of_format_1(kept: list[Version]) -> pa.Table:
    """For each hash a number that stands for the set of such versions that hold it.

    They have packs inside their folders. Packs that are split by this number give each just its own media.
    """
    parts = [pa.schema([("hash", pa.binary()), ("id", pa.uint64())]).empty_table()]
    for version in {version.id: version for version in kept if version.info["format"] == 1}.values():
        hashes = pc.unique(payloads_in(map(version.rows, version.splits))["hash"])
        number = pa.scalar(int(version.id, 16), pa.uint64())
        parts.append(pa.table({"hash": hashes, "id": pa.repeat(number, len(hashes))}))
    return pa.concat_tables(parts).group_by("hash").aggregate([("id", "sum")]).rename_columns({"id_sum": "holders"})

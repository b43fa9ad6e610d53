"""Copying the wanted payloads out of packs, and pointing references at the copies. It serves gc, push and repair.

A payload is known by its hash. Its pack and offset only say where one copy lies.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.store.keys import KeySet, keys_of
from prep.store.pack_reader import PackReader
from prep.store.packs import PackWriter
from prep.store.references import REFERENCE, read_bytes, reference_columns

PAYLOADS = pa.schema([REFERENCE.field(name) for name in ("pack", "offset", "size", "hash")])
# Arrow puts about 170 bytes before each payload, 130 more before the first, and 8 after the last. A gap that hides
# a payload has those 170 once more, so these bounds lie well between the two cases.
_WIDEST_GAP, _WIDEST_HEAD, _WIDEST_TAIL = 256, 384, 96
_FRAME_BYTES, _PACK_BYTES = 168, 136
_STORED_ORDER = [("pack", "ascending"), ("offset", "ascending")]


def payloads_in(tables: Iterable[pa.Table]) -> pa.Table:
    """The `PAYLOADS` that the tables refer to, each place once."""
    parts, pending = [PAYLOADS.empty_table()], 0
    for table in tables:
        for column in reference_columns(table.schema):
            fields = [pc.struct_field(table[column], name) for name in PAYLOADS.names]
            parts.append(pa.table(fields, schema=PAYLOADS).drop_null())
            pending += len(table)
        # Merging only when as much again has come keeps both time and memory linear.
        if pending > len(parts[0]):
            parts, pending = [each_place_once(parts)], 0
    return each_place_once(parts) if pending else parts[0]


def each_place_once(tables: Iterable[pa.Table]) -> pa.Table:
    return joined(tables).group_by(PAYLOADS.names, use_threads=False).aggregate([])


def _positions(table: pa.Table, others: pa.Table) -> pa.ChunkedArray:
    return pc.index_in(table["hash"], others["hash"].combine_chunks())


def among(table: pa.Table, others: pa.Table) -> pa.Table:
    """The payloads whose content is also among the others."""
    return table.filter(_positions(table, others).is_valid())


def without(table: pa.Table, others: pa.Table) -> pa.Table:
    """The payloads whose content is not among the others."""
    return table.filter(_positions(table, others).is_null())


def distinct(table: pa.Table) -> pa.Table:
    """The first payload with each content."""
    return table.filter(_positions(table, table).to_numpy() == np.arange(len(table)))


def own_copies(theirs: pa.Table, ours: pa.Table) -> pa.Table:
    """For each of their payloads, our copy of it."""
    return ours.take(_positions(theirs, ours))


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([PAYLOADS.empty_table(), *(table.select(PAYLOADS.names) for table in tables)])


def packs_of(payloads: pa.Table) -> set[str]:
    return set(pc.unique(payloads["pack"]).to_pylist())


def in_packs(payloads: pa.Table, names: Iterable[str]) -> pa.Table:
    return payloads.filter(pc.is_in(payloads["pack"], pa.array(list(names), pa.string())))


def _run_starts(values: pa.ChunkedArray) -> np.ndarray:
    """The row at which each run of equal values starts."""
    whole = values.combine_chunks()
    is_next = pc.not_equal(whole[1:], whole[:-1]).to_numpy(zero_copy_only=False)
    return np.flatnonzero(np.append(True, is_next)[: len(whole)])


def runs_of(payloads: pa.Table, column: str) -> Iterator[pa.Table]:
    """Cut payloads wherever a column's value changes."""
    payloads = payloads.combine_chunks()
    return (payloads[start:end] for start, end in pairwise([*_run_starts(payloads[column]), len(payloads)]))


def partly_used(payloads: pa.Table, sizes: Mapping[str, int]) -> set[str]:
    """The packs that hold any other payload than these. `sizes` has each pack's bytes."""
    if not len(payloads):
        return set()
    payloads = payloads.sort_by(_STORED_ORDER)
    firsts = _run_starts(payloads["pack"])
    names = payloads["pack"].take(firsts).to_pylist()
    starts = payloads["offset"].to_numpy()
    ends = starts + payloads["size"].to_numpy()
    has_gap = starts - np.roll(ends, 1) > _WIDEST_GAP
    has_gap[firsts] = starts[firsts] > _WIDEST_HEAD
    tails = np.array([sizes[name] for name in names]) - ends[np.roll(firsts, -1) - 1]
    is_partly = np.logical_or.reduceat(has_gap, firsts) | (tails > _WIDEST_TAIL)
    return {name for name, partly in zip(names, is_partly, strict=True) if partly}


def by_pack(payloads: pa.Table) -> Iterator[pa.Table]:
    """The payloads of one pack at a time, in the order in which they lie."""
    return runs_of(payloads.sort_by(_STORED_ORDER), "pack")


def packed_size(payloads: pa.Table) -> int:
    """Estimate the bytes of a pack that holds just these payloads."""
    return _PACK_BYTES + int((-(-payloads["size"].to_numpy() // 8) * 8 + _FRAME_BYTES).sum())


def copy_payloads(payloads: pa.Table, reader: PackReader, scratch: Path) -> tuple[Path, pa.Table]:
    """Copy one or more payloads to a new pack, checking each. Returns its path and their `PAYLOADS` in it."""
    writer = PackWriter(scratch)
    try:
        copies = [writer.add_bytes(read_bytes(each, reader), {"hash": each["hash"]}) for each in payloads.to_pylist()]
    finally:
        path = writer.close()
    assert path is not None
    return path, pa.Table.from_pylist(copies, PAYLOADS)


class Places:
    """Where payloads lie, by hash. It is made from tables of `PAYLOADS`, and a hash's first place counts."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._payloads = joined(tables).combine_chunks()
        self._hashes = KeySet(keys_of(self._payloads["hash"]))

    def of(self, digest: bytes) -> dict | None:
        """The place of the payload with this hash, if any."""
        (at,) = self._hashes.find(pa.array([digest]))
        return None if at < 0 else self._payloads.slice(at, 1).to_pylist()[0]

    def hold(self, references: pa.ChunkedArray) -> np.ndarray:
        """For each reference, whether its payload is among these."""
        return self._hashes.find(pc.struct_field(references, "hash")) >= 0

    def follow(self, table: pa.Table) -> pa.Table:
        """Point a table's references to any of these payloads at its place here."""

        def moved(chunk: pa.StructArray) -> pa.StructArray:
            fields = dict(zip(REFERENCE.names, chunk.flatten(), strict=True))
            at = self._hashes.find(fields["hash"])
            found = self._payloads.select(["pack", "offset"]).take(pa.array(at, mask=at < 0))
            fields |= {name: pc.coalesce(found[name].combine_chunks(), fields[name]) for name in found.column_names}
            return pa.StructArray.from_arrays(fields.values(), fields=list(REFERENCE), mask=chunk.is_null())

        for column in reference_columns(table.schema):
            followed = pa.chunked_array(map(moved, table[column].chunks), REFERENCE)
            table = table.set_column(table.column_names.index(column), column, followed)
        return table

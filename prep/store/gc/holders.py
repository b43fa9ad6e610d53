"""Which versions hold certain rows or speakers, for whoever must know that a deletion is complete."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from typing import TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.spans import SPAN_SUFFIX


class Holder(TypedDict):
    """A split of a version, with the ids of its rows that match."""

    version: str
    split: str
    ids: list[str]


def _among(values: pa.Array | pa.ChunkedArray, wanted: Collection[str]) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_nested(values.type):
        return pa.repeat(False, len(values))
    spellings = [unicodedata.normalize(form, value) for value in wanted for form in ("NFC", "NFD")]
    return pc.is_in(values.cast(pa.string()), pa.array([*wanted, *spellings], pa.string()))


def _matching_ids(rows: pa.Table, wanted: dict[str, Collection[str]]) -> list[str]:
    """A segment counts under its recording's id, and a window under the id and speaker of each row in it."""
    masks = [_among(rows[name], values) for name, values in wanted.items() if name in rows.column_names]
    ids = rows[columns.ID].cast(pa.string())
    masks.append(_among(pc.replace_substring_regex(ids, SPAN_SUFFIX, ""), wanted[columns.ID]))
    found = [each for mask in masks for each in ids.filter(mask).to_pylist()]
    if columns.SEGMENTS in rows.column_names and pa.types.is_list(rows[columns.SEGMENTS].type):
        inner, owners = pc.list_flatten(rows[columns.SEGMENTS]), pc.list_parent_indices(rows[columns.SEGMENTS])
        for name in wanted.keys() & (inner.type.names if pa.types.is_struct(inner.type) else ()):
            found += ids.take(owners.filter(_among(pc.struct_field(inner, name), wanted[name]))).to_pylist()
    return sorted(set(found))


def _without_speaker(rows: pa.Table) -> int:
    """How many rows name no speaker, neither their own nor those of the rows that were joined into them."""
    if columns.SEGMENTS in rows.column_names and pa.types.is_list(rows[columns.SEGMENTS].type):
        inner = rows[columns.SEGMENTS].type.value_type
        if pa.types.is_struct(inner) and columns.SPEAKER in inner.names:
            rows = rows.select([name for name in (columns.SEGMENTS, columns.SPEAKER) if name in rows.column_names])
            rows = rows.filter(rows[columns.SEGMENTS].is_null())
    return rows[columns.SPEAKER].null_count if columns.SPEAKER in rows.column_names else len(rows)


def holding(
    splits: Iterable[tuple[str, str, pa.Table]], ids: Collection[str], speakers: Collection[str], doubts: list[str]
) -> list[Holder]:
    """Find the rows with these ids or speakers. `splits` has each version's label, a split's name and its rows.

    Where rows cannot be searched for a speaker, `doubts` gets a sentence.
    """
    wanted = {columns.ID: ids, columns.RECORDING: ids, columns.SPEAKER: speakers}
    held: list[Holder] = []
    unnamed: Counter[str] = Counter()
    for label, split, rows in splits:
        if found := _matching_ids(rows, wanted):
            held.append({"version": label, "split": split, "ids": found})
        if speakers:
            unnamed[label] += _without_speaker(rows)
    doubts += (
        f"{count:,} row(s) of {label} have no `speaker`, so they may be this speaker's. Ask for them with --holding-id."
        for label, count in unnamed.items()
        if count
    )
    return held

"""Ids that follow from what a row is, never from where it stands."""

from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep import columns
from prep.sources.records import Records
from prep.sources.tables import Column, as_text, positions, replaced


def _media_ids(row: Mapping[str, Column], count: int) -> Column:
    """Such as `a/b.wav`, or `a/b.wav@2.5+1.25#1` for a segment of channel 1."""
    paths = [row[name] for name in (columns.AUDIO_PATH, columns.VIDEO_PATH) if name in row]
    if not paths:
        return pa.nulls(count, pa.string())
    ids = pc.coalesce(*paths)
    if pc.any(pc.starts_with(ids, "../")).as_py():
        ids = pc.replace_substring_regex(ids, r"^(\.\./)+", "")
    if columns.OFFSET in row:
        span = as_text(row[columns.OFFSET])
        if columns.DURATION in row:
            span = pc.coalesce(pc.binary_join_element_wise(span, as_text(row[columns.DURATION]), "+"), span)
        ids = pc.coalesce(pc.binary_join_element_wise(ids, span, "@"), ids)
    if columns.AUDIO_CHANNEL in row:
        ids = pc.coalesce(pc.binary_join_element_wise(ids, as_text(row[columns.AUDIO_CHANNEL]), "#"), ids)
    return ids


def fill_ids(row: Mapping[str, Column], records: Records) -> Column:
    """The manifest's id, else the media's name, else a hash of the text."""
    ids = row.get(columns.ID)
    if ids is None or ids.null_count:
        ids = _media_ids(row, len(records)) if ids is None else pc.coalesce(ids, _media_ids(row, len(records)))
    if not ids.null_count:
        return ids
    nameless = positions(pc.is_null(ids))
    texts = row[columns.TEXT].take(nameless).to_pylist() if columns.TEXT in row else [None] * len(nameless)
    names = [
        xxhash.xxh3_64_hexdigest(text.encode()) if text else f"{records.file.name}:{line}"
        for text, line in zip(texts, records.lines[nameless].tolist(), strict=True)
    ]
    return replaced(ids, nameless, names)


def make_unique(ids: Column) -> tuple[Column, list[str]]:
    """Later rows with a taken id get ~2, ~3 and so on. Also returns their new ids."""
    # Sorted ids, which are common, prove themselves distinct without hashing.
    if len(ids) < 2 or pc.all(pc.less(ids[:-1], ids[1:])).as_py() or len(pc.unique(ids)) == len(ids):
        return ids, []
    values = ids.to_pylist()
    taken, seen, renamed = set(values), Counter[str](), []
    for position, value in enumerate(values):
        seen[value] += 1
        if seen[value] > 1:
            while (fresh := f"{value}~{seen[value]}") in taken:
                seen[value] += 1
            taken.add(fresh)
            renamed.append(fresh)
            values[position] = fresh
    return pa.array(values, pa.string()), renamed

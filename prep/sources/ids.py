"""Ids that follow from what a row is, never from where it stands."""

from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core import columns
from prep.sources.records import Records
from prep.sources.spellings import in_nfc, nfc
from prep.sources.tabular.tables import Column, are_distinct, as_text, by_name, positions, replaced, with_column

# For media with an absolute path, its folder and file, as in `wav/a.wav`. The column lasts until the splits are made.
SHORT_PATH = "row.short_path"


def media_names(row: Mapping[str, Column]) -> Column | None:
    """Each row's recording, by a name that holds wherever the manifest or the corpus lies."""
    paths = [row[name] for name in (SHORT_PATH, columns.AUDIO_PATH, columns.VIDEO_PATH) if name in row]
    return in_nfc(pc.coalesce(*paths)) if paths else None


def _media_ids(row: Mapping[str, Column], count: int) -> Column:
    """Such as `a/b.wav`, or `a/b.wav@2.5+1.25#1` for a segment of channel 1."""
    if (ids := media_names(row)) is None:
        return pa.nulls(count, pa.string())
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


def _shortest_endings(paths: list[str]) -> list[str]:
    """For each of these distinct paths, the fewest last parts that no other shares, and two at least."""
    endings, open_paths, depth = {}, {path: nfc(path).lstrip("/").split("/") for path in paths}, 2
    while open_paths:
        candidates = {path: "/".join(parts[-depth:]) for path, parts in open_paths.items()}
        counts = Counter(candidates.values())
        for path, ending in candidates.items():
            if counts[ending] == 1 or depth > len(open_paths[path]):
                endings[path] = ending
                del open_paths[path]
        depth += 1
    return [endings[path] for path in paths]


def lengthen_short_paths(rows: pa.Table) -> pa.Table:
    """Where two files have one short path, add folders to it, and to the ids made from it, until they differ."""
    if SHORT_PATH not in rows.column_names:
        return rows
    short = rows[SHORT_PATH]
    paths = pc.coalesce(*(rows[name] for name in (columns.AUDIO_PATH, columns.VIDEO_PATH) if name in rows.column_names))
    count = len(pc.unique(short).drop_null())
    if count == len(short) or count == len(distinct := pc.unique(paths.filter(short.is_valid()))):
        return rows
    longer = pa.array(_shortest_endings(distinct.to_pylist()), pa.string()).take(pc.index_in(paths, distinct))
    ids = rows[columns.ID]
    is_made = pc.equal(ids, _media_ids(by_name(rows), len(rows)))
    rows = with_column(rows, SHORT_PATH, longer)
    made = _media_ids(by_name(rows), len(rows))
    return with_column(rows, columns.ID, pc.if_else(pc.fill_null(is_made, False), made, ids))


def make_unique(ids: Column) -> tuple[Column, list[str]]:
    """Later rows with a taken id get ~2, ~3 and so on. Also returns their new ids."""
    if are_distinct(ids):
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

"""Row ids, made from a row's content and never from its position."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core import columns, spill
from prep.core.distinct import are_distinct, count_distinct, first_rows, numbered
from prep.sources.records import Records
from prep.sources.tabular.tables import Column, as_text, by_name, positions, replaced, with_column
from prep.sources.unicode_names import in_nfc, nfc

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
    """Return each row's id: the manifest's, else the media's name, else a hash of the text."""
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


def _ending(path: str, depth: int) -> str:
    return "/".join(nfc(path).lstrip("/").split("/")[-depth:])


def _endings(depth: int, paths: Column) -> Column:
    return pa.array([_ending(path, depth) for path in paths.to_pylist()], pa.string())


def _distinguishing_depths(paths: pa.ChunkedArray) -> np.ndarray:
    """For each of these distinct paths, the fewest last parts that no other shares, and two at least."""
    depths, rows, depth = np.zeros(len(paths), np.int32), np.arange(len(paths)), 2
    while len(rows):
        codes, endings = numbered(spill.by_slice(partial(_endings, depth), paths))
        has_more = np.asarray(pc.count_substring(endings, "/")) + 1 >= depth
        is_open = ((np.bincount(codes) > 1) & has_more)[codes]
        depths[rows] = depth
        paths, rows, depth = spill.filtered(paths, is_open), rows[is_open], depth + 1
    return depths


def _paths(rows: pa.Table) -> Column:
    return pc.coalesce(*(rows[name] for name in (columns.AUDIO_PATH, columns.VIDEO_PATH) if name in rows.column_names))


def _with_endings(rows: pa.Table, depths: np.ndarray) -> pa.Table:
    """The short paths and ids of rows that keep so many last parts of their paths. 0 stands for no short path."""
    pairs = zip(_paths(rows).to_pylist(), depths.tolist(), strict=True)
    longer = pa.array([_ending(path, depth) if depth else None for path, depth in pairs], pa.string())
    is_made = pc.equal(rows[columns.ID], _media_ids(by_name(rows), len(rows)))
    made = _media_ids(by_name(rows) | {SHORT_PATH: longer}, len(rows))
    return pa.table({SHORT_PATH: longer, columns.ID: pc.if_else(pc.fill_null(is_made, False), made, rows[columns.ID])})


def lengthen_short_paths(rows: pa.Table) -> pa.Table:
    """Where two files have one short path, add folders to it, and to the ids made from it, until they differ."""
    if SHORT_PATH not in rows.column_names or (count := count_distinct(rows[SHORT_PATH])) == len(rows):
        return rows
    codes, paths = numbered(spill.by_slice(_paths, rows))
    is_short = np.bincount(codes, np.asarray(rows[SHORT_PATH].is_valid())) > 0
    if count == np.count_nonzero(is_short):
        return rows
    depths = np.zeros(len(paths), np.int32)
    depths[is_short] = _distinguishing_depths(spill.filtered(paths, is_short))
    changed = spill.collect(_with_endings(rows[span], depths[codes[span]]) for span in spill.spans(len(rows)))
    return with_column(with_column(rows, SHORT_PATH, changed[SHORT_PATH]), columns.ID, changed[columns.ID])


def make_unique(ids: pa.ChunkedArray) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
    """Add ~2, ~3 and so on to repeated ids. Returns all the ids, and the changed ones."""
    if are_distinct(ids):
        return ids, ids[:0]
    codes, values = numbered(ids)
    is_later, last_suffix = ~first_rows(codes), np.ones(len(values), np.int32)
    # A new id can equal only one that was written with a suffix.
    taken = set(values.filter(pc.match_substring(values, "~")).to_pylist())

    def fresh(value: str, code: int) -> str:
        suffix = int(last_suffix[code]) + 1
        while f"{value}~{suffix}" in taken:
            suffix += 1
        last_suffix[code] = suffix
        return f"{value}~{suffix}"

    def renamed(ids: Column, codes: np.ndarray, is_later: np.ndarray) -> Column:
        names = list(map(fresh, ids.filter(is_later).to_pylist(), codes[is_later].tolist()))
        return replaced(ids, np.flatnonzero(is_later), names)

    unique = spill.by_slice(renamed, ids, codes, is_later)
    return unique, spill.filtered(unique, is_later)

"""Putting rows in order of time for a `Merger`, and joining those that it chose into windows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.distinct import numbered
from prep.core.errors import PrepError
from prep.core.segments import ORIGIN, TEXT_FAULTS, Merger
from prep.core.steps import Outcome
from prep.core.timed_columns import FOLLOWS, MARKS, PHONES, PREVIOUS_ID, SCORES, WORD_TIMES
from prep.runner.ledger import Ledger
from prep.runner.rejections import SPAN_COLUMNS, as_mask
from prep.runner.segments.new_rows import (
    DECIMALS,
    carried_rows,
    names_recordings,
    recording_names,
    seconds,
    span_ids,
    without_span,
)
from prep.sources.tabular.tables import Column, by_name
from prep.text.batches import is_blank

_JOINS = "row.joins"
# Recordings lie this many milliseconds (199 days) apart on one timeline, so that one search covers them all.
_APART = 1 << 34
# Seconds by which a word may end after its row.
_OVERHANG = 0.5


def _timeline(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each row's start and end. One with no offset covers its recording, and one with no duration the rest of it."""
    base = numbered(spill.by_slice(recording_names, rows))[0].astype(np.int64) * _APART
    offset, length = (seconds(by_name(rows), name, len(rows)) for name in (columns.OFFSET, columns.STATED_DURATION))
    times = np.nan_to_num(offset), np.nan_to_num(offset + length, nan=np.inf)
    start, end = (base + (np.clip(each, 0, _APART // 1000 - 1) * 1000).round().astype(np.int64) for each in times)
    return start, end


def _adjoins(ledger: Ledger) -> np.ndarray:
    """Which rows can join the one before them.

    A window takes in no row of another split, and none whose words its text would lack: one that is rejected or has
    no transcript.
    """
    rows, count = ledger.rows, len(ledger.rows)
    rejected = ledger.rejections.spans()
    located = rows.select([name for name in rows.column_names if name in (columns.SPLIT, *SPAN_COLUMNS)])
    start, end = _timeline(pa.concat_tables([located, rejected], promote_options="permissive"))
    splits = np.concatenate([numbered(rows[columns.SPLIT])[0], np.full(len(rejected), -1)])
    values = by_name(rows)
    is_segment = np.isfinite(sum(seconds(values, name, count) for name in (columns.OFFSET, columns.STATED_DURATION)))
    files = [values[name] for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in values]
    is_segment &= np.any([each.is_valid().to_numpy() for each in files], axis=0)
    recordings = start[:count] // _APART
    adjoins = np.zeros(count, bool)
    adjoins[1:] = is_segment[1:] & is_segment[:-1] & (np.diff(recordings) == 0) & (np.diff(splits[:count]) == 0)
    if columns.TEXT in values:
        adjoins[1:] &= ~np.diff(is_blank(values[columns.TEXT]).to_numpy())
    for split in np.unique(splits[:count][adjoins]).tolist():
        others = np.flatnonzero(splits != split)
        others = others[np.argsort(start[others], kind="stable")]
        reach = np.concatenate([[-1], np.maximum.accumulate(end[others])])
        asked = np.flatnonzero(adjoins & (splits[:count] == split))
        adjoins[asked] = reach[np.searchsorted(start[others], start[asked])] <= end[asked - 1]
    return adjoins


def arrange(name: str, ledger: Ledger) -> None:
    """Bring each recording's rows together in order of time, and add `row.adjoins`."""
    order = np.lexsort((_timeline(ledger.rows)[0], numbered(ledger.rows[columns.SPLIT])[0]))
    if (np.diff(order) < 0).any():
        ledger.replace_rows(spill.collect(spill.take_in_slices(ledger.rows, order)), order)
    ledger.apply(name, Outcome({columns.ADJOINS: _adjoins(ledger)}))


def with_joins_column(name: str, outcome: Outcome, count: int) -> Outcome:
    """Make an outcome's `joins` a column, so that it follows the rows through its rejections."""
    if outcome.joins is None:
        raise PrepError(f"{name}.run must return prep.Outcome(joins=...), with a boolean for each row.")
    return replace(outcome, columns={**outcome.columns, _JOINS: as_mask(outcome.joins, count, f"{name}: `joins`")})


def merge(name: str, stage: Merger, ledger: Ledger) -> None:
    """Replace the rows by windows. Neighbours are found again, since the stage may have rejected some."""
    adjoins = _adjoins(ledger)
    firsts = np.flatnonzero(~(ledger.rows[_JOINS].to_numpy() & adjoins))
    follows = ledger.rows[FOLLOWS].to_numpy() & adjoins if FOLLOWS in stage.writes() else None
    rows = carried_rows(name, stage, ledger)
    rows = rows if follows is None else rows.drop_columns(FOLLOWS)
    edges = np.append(firsts, len(rows))

    def windows() -> Iterator[pa.Table]:
        for span in spill.spans(len(firsts)):
            bounds = edges[span.start : span.stop + 1]
            yield _windows(rows[bounds[0] : bounds[-1]], bounds - bounds[0])

    ledger.replace_rows(spill.collect(windows()), firsts)
    if follows is not None:
        before = pa.array(np.arange(len(firsts)) - 1, mask=~follows[firsts])
        ledger.apply(name, Outcome({PREVIOUS_ID: ledger.rows[columns.ID].take(before)}))
    advice = "" if adjoins.any() else " None adjoins another: only segments of one file, with an `offset`, can."
    ledger.notes.append(f"{name} merged {len(rows):,} row(s) into {len(firsts):,}.{advice}")


def _has_times(words: pa.DataType) -> bool:
    fields = words.value_type if pa.types.is_list(words) and pa.types.is_struct(words.value_type) else ()
    return {"start", "end"} <= {field.name for field in fields if pa.types.is_floating(field.type)}


def _joined_words(words: pa.Array, start: np.ndarray, end: np.ndarray, bounds: np.ndarray) -> pa.Array:
    """Join each window's words, timed from its start. Null unless all its rows have words that lie within them."""
    counts = pc.list_value_length(words).fill_null(0).to_numpy()
    owners, flat = np.repeat(np.arange(len(words)), counts), words.flatten()
    fields = dict(zip(flat.type.names, flat.flatten(), strict=True))
    for name in ("start", "end"):
        fields[name] = pc.round(pc.add(fields[name], start[owners]), DECIMALS).cast(fields[name].type)
    is_outside = fields["end"].to_numpy(zero_copy_only=False) > end[owners] + _OVERHANG
    lacks = (counts == 0) | (np.bincount(owners, is_outside, len(words)) > 0)
    return pa.ListArray.from_arrays(
        np.append(0, np.cumsum(counts))[bounds].astype(np.int32),
        pa.StructArray.from_arrays(list(fields.values()), list(fields)),
        mask=pa.array(np.logical_or.reduceat(lacks, bounds[:-1])),
    )


def _windows(rows: pa.Table, bounds: np.ndarray) -> pa.Table:
    """Merge the rows between each two bounds into one."""
    old = {name: column.combine_chunks() for name, column in by_name(rows).items()}
    count, firsts, sizes = len(rows), bounds[:-1], np.diff(bounds)
    leaders, is_alone = np.repeat(firsts, sizes), sizes == 1
    offset, stated, duration = (
        seconds(old, name, count) for name in (columns.OFFSET, columns.STATED_DURATION, columns.DURATION)
    )
    start = np.nan_to_num(offset - offset[leaders]).round(DECIMALS)
    end = (start + np.where(np.isnan(offset + stated), duration, stated)).round(DECIMALS)
    length = np.maximum.reduceat(end, firsts)

    def grouped(values: pa.Array) -> pa.ListArray:
        return pa.ListArray.from_arrays(bounds.astype(np.int32), values)

    def unless_alone(own: np.ndarray) -> pa.Array:
        return pa.array(np.where(is_alone, own[firsts], length), from_pandas=True)

    def agreed(values: pa.Array) -> pa.Array:
        if pa.types.is_nested(values.type) or pa.types.is_null(values.type):  # Arrow cannot compare these.
            each = values.to_pylist()
            same = np.array([value == each[leader] for value, leader in zip(each, leaders.tolist(), strict=True)])
        else:
            same = pc.equal(values, values.take(leaders)).fill_null(False).to_numpy(zero_copy_only=False)
        return values.take(pa.array(firsts, mask=~(is_alone | np.logical_and.reduceat(same, firsts))))

    def first_marked(values: pa.Array) -> pa.Array:
        marked = values.fill_null(False) if pa.types.is_boolean(values.type) else values.is_valid()
        at = np.minimum.reduceat(np.where(marked.to_numpy(zero_copy_only=False), np.arange(count), count), firsts)
        return values.take(np.where(at < count, at, firsts))

    new: dict[str, Column] = {}
    inner = {columns.ID: old[columns.ID], "start": pa.array(start), "end": pa.array(end, from_pandas=True)}
    for name, values in old.items():
        if name in (*ORIGIN, columns.ID, columns.OFFSET, columns.DURATION, columns.STATED_DURATION):
            new[name] = values.take(firsts)
        elif name in TEXT_FAULTS:
            new[name] = first_marked(values)
        elif name == WORD_TIMES and _has_times(values.type):
            new[name] = _joined_words(values, start, end, bounds)
        else:
            if name == columns.TEXT or (name == PHONES and pa.types.is_string(values.type)):
                new[name] = pc.binary_join(grouped(values), " ")
            elif name in MARKS and pa.types.is_boolean(values.type):
                new[name] = first_marked(values)
            elif name in SCORES and pa.types.is_floating(values.type):
                new[name] = pa.array(np.fmin.reduceat(seconds(old, name, count), firsts), from_pandas=True)
            else:
                new[name] = agreed(values)
            inner |= {} if name in (*inner, columns.RECORDING) else {name: values}
    names = without_span(new[columns.ID], offset[firsts], stated[firsts])
    if names_recordings(rows):
        names = pc.coalesce(new[columns.RECORDING], names)
    new[columns.ID] = pc.if_else(is_alone, new[columns.ID], span_ids(names, offset[firsts], length))
    new[columns.OFFSET] = pa.array(offset[firsts], from_pandas=True)
    new[columns.DURATION], new[columns.STATED_DURATION] = unless_alone(duration), unless_alone(stated)
    new[columns.SEGMENTS] = grouped(pa.StructArray.from_arrays(list(inner.values()), list(inner)))
    return pa.table(new)

"""Turning the segments that a `Cutter` found into rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.segments import ORIGIN, TEXT_FAULTS, Cutter
from prep.core.spans import END_TOLERANCE
from prep.core.steps import Outcome, Rejection
from prep.runner.ledger import Ledger
from prep.runner.rejections import as_column
from prep.runner.segments.new_rows import DECIMALS, NO_SEGMENTS, carried_rows, seconds, span_ids
from prep.sources.tabular.tables import Column, by_name, trimmed

_SEGMENTS, _ROOM = "row.segments", "row.room"
_SPAN = (columns.OFFSET, columns.DURATION)
_WORDS = (columns.TEXT, columns.SPEAKER, columns.LANG)
_NOT_FIELDS = (columns.ID, columns.RECORDING, columns.AUDIO, columns.VIDEO, *ORIGIN)


def with_segments_column(name: str, stage: Cutter, outcome: Outcome, count: int) -> Outcome:
    """Check an outcome's segments, and make them a column, so that they follow their rows through its rejections."""
    if outcome.segments is None:
        raise PrepError(f"{name}.run must return prep.Outcome(segments=...), with a list of segments for each row.")
    if outcome.columns:
        raise PrepError(f"{name} gave columns for rows that it replaces. Give each segment its own value.")
    shape = f"{name} must give each row a list of mappings that have `offset` and `duration` in seconds"
    try:
        given = as_column(outcome.segments, count, f"{name}: `segments`")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise PrepError(f"{shape} ({error}).") from None
    if given.null_count == count:
        given = pa.nulls(count, pa.list_(pa.null()))
    if not (pa.types.is_list(given.type) or pa.types.is_large_list(given.type)):
        raise PrepError(f"{shape}.")
    if not pa.types.is_null(kind := given.type.value_type):
        numbers = [field.name for field in kind if _is_number(field.type)] if pa.types.is_struct(kind) else []
        if not set(numbers).issuperset(_SPAN):
            raise PrepError(f"{shape}.")
        for field in kind.names:
            if field in _NOT_FIELDS:
                raise PrepError(f"{name} gave its segments '{field}', which prep derives from their recording.")
            if field not in (*_SPAN, *stage.writes()):
                raise PrepError(f"{name} gave its segments '{field}', which its writes() does not name. {shape}.")
    return replace(outcome, columns={_SEGMENTS: given})


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def cut(name: str, stage: Cutter, ledger: Ledger) -> None:
    """Replace each row by its segments. A row whose list is null stays whole."""
    is_empty = pc.equal(pc.list_value_length(ledger.rows[_SEGMENTS]), 0)
    ledger.apply(name, Outcome(rejections=[Rejection(is_empty, NO_SEGMENTS, "no segment was found in it")]))
    segments = ledger.rows[_SEGMENTS]
    is_whole = segments.is_null().to_numpy()
    counts = pc.list_value_length(segments).fill_null(1).to_numpy()
    parents = carried_rows(name, stage, ledger)
    if not is_whole.any():
        parents = parents.drop_columns([column for column in TEXT_FAULTS if column in parents.column_names])
    found = pc.list_flatten(segments)
    fields = found.type.names if pa.types.is_struct(found.type) else []
    texts = parents[columns.TEXT] if columns.TEXT in parents.column_names and columns.TEXT not in fields else None
    has_text = np.zeros(len(parents), bool) if texts is None else trimmed(texts).is_valid().to_numpy()
    if lost := np.count_nonzero(has_text & ~is_whole):
        note = f"{name} gives its segments no text, so the transcripts of {lost:,} row(s) are left out."
        if (has_text & is_whole).any():
            note += (
                " Rows that it leaves whole keep theirs, and beside those a training segment is rejected as "
                "empty_text, unless a later stage such as `transcribe` gives it text."
            )
        ledger.notes.append(note)
    origins = np.repeat(np.arange(len(parents)), counts)

    def children() -> Iterator[pa.Table]:
        done = 0
        for span, rows in zip(spill.spans(len(origins)), spill.take_in_slices(parents, origins), strict=True):
            whole = is_whole[origins[span]]
            count = int(np.count_nonzero(~whole))
            own = found.slice(done, count).combine_chunks().take(pa.array(np.cumsum(~whole) - 1, mask=whole))
            done += count
            given = {field: pc.struct_field(own, [fields.index(field)]) for field in fields}
            yield _children(name, stage, rows, given, whole)

    ledger.replace_rows(spill.collect(children()), origins, is_cut=True)
    ledger.notes.append(f"{name} cut {np.count_nonzero(~is_whole):,} row(s) into {len(found):,}.")
    ledger.apply(name, Outcome(rejections=[_bad_spans(ledger.rows)]))
    ledger.drop_columns([_ROOM])


def _children(
    cutter: str, stage: Cutter, parents: pa.Table, given: dict[str, Column], is_whole: np.ndarray
) -> pa.Table:
    """Make the rows of segments. `parents` has each one's parent, and `given` what the stage said of it."""
    count, old = len(parents), by_name(parents)
    start, length = (seconds(given, name, count).round(DECIMALS) for name in _SPAN)
    base = seconds(old, columns.OFFSET, count)
    # The end of a whole file is known only to the stage that loads it.
    limit = np.where(np.isnan(base) | (not stage.stays_inside), np.nan, seconds(old, columns.STATED_DURATION, count))
    earliest = 0 if stage.stays_inside else -np.nan_to_num(base).round(DECIMALS)
    with np.errstate(invalid="ignore"):
        room = np.where(start >= earliest, np.nan_to_num(limit, nan=np.inf) - start, 0).round(DECIMALS)
        length = np.where(
            (room > 0) & ((length - room).round(DECIMALS) <= END_TOLERANCE), np.fmin(length, room), length
        )
    offset = (np.nan_to_num(base) + start).round(DECIMALS)

    def unless_whole(name: str, values: Column) -> Column:
        had = old.get(name, pa.nulls(count))
        try:
            return pc.if_else(is_whole, had.cast(values.type), values) if is_whole.any() else values
        except pa.ArrowException:
            raise PrepError(
                f"{cutter} gives its segments '{name}' as {values.type}, but rows that stay whole have {had.type}."
            ) from None

    spans = {columns.OFFSET: offset, columns.DURATION: length, columns.STATED_DURATION: length}
    new = {name: pa.array(values, from_pandas=True) for name, values in spans.items()}
    new[columns.ID] = span_ids(old[columns.ID], offset, length)
    own = [*stage.writes(), *(name for name in (columns.TEXT, *TEXT_FAULTS) if name in old)]
    # What the stage writes describes one segment, so a value that it leaves out must not be the parent's.
    for name in (name for name in own if name not in new):
        values = given.get(name, pa.nulls(count))
        kind = pa.string() if name in _WORDS else old.get(name, values).type
        new[name] = values.cast(kind) if name in _WORDS or pa.types.is_null(values.type) else values
    new = {name: unless_whole(name, values) for name, values in new.items()}
    recordings = [old[name].cast(pa.string()) for name in (columns.RECORDING, columns.ID) if name in old]
    new[columns.RECORDING] = pc.coalesce(*recordings)
    return pa.table(old | new | {_ROOM: pa.array(room, mask=is_whole)})


def _bad_spans(rows: pa.Table) -> Rejection:
    """Reject the segments that do not lie within the row that they were cut from."""
    count, values = len(rows), by_name(rows)
    offset, length, room = (seconds(values, name, count) for name in (*_SPAN, _ROOM))
    is_good = np.isfinite(offset) & np.isfinite(length) & (length > 0) & (length <= room)

    def detail(row: int) -> str:
        if np.isnan(offset[row] + length[row]):
            return f"the segment has no `{columns.OFFSET if np.isnan(offset[row]) else columns.DURATION}`"
        return f"{length[row]:g} s from {offset[row]:g} s is no span within the row that it was cut from"

    return Rejection(~is_good & rows[_ROOM].is_valid().to_numpy(), "bad_span", detail, unreadable=True)

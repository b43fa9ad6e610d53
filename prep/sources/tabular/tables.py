"""Columns and tables out of values whose types need not agree."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import spill
from prep.sources.limits import COLUMNS

Column: TypeAlias = pa.Array | pa.ChunkedArray
NO_TEXT = pa.nulls(1, pa.string())[0]


def _text(value: Any) -> str | None:
    if isinstance(value, float):
        # As Arrow spells it, so that a value reads the same whatever else its column holds.
        return None if math.isnan(value) else repr(value).removesuffix(".0")
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode()


def count_leaves(kind: pa.DataType) -> int:
    """How many arrays a column of this type has. Each takes room in every row."""
    return sum(count_leaves(kind.field(number).type) for number in range(kind.num_fields)) or 1


def column_of(values: Sequence[Any]) -> pa.Array:
    """Make a column of values. They keep their type where they share one, and else become text."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        try:
            # Objects keyed by words or ids would have a field for each.
            if not kinds & {dict, list} or count_leaves(pa.infer_type(values)) <= COLUMNS:
                return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    return pa.array([_text(value) for value in values], pa.string())


def columns_of(rows: Sequence[Mapping[str, Any]]) -> dict[str, Column]:
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: column_of([row.get(name) for row in rows]) for name in names}


def as_text(column: Column) -> Column:
    if pa.types.is_nested(column.type):
        return pa.array([_text(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_floating(column.type):
        # Python and pandas write NaN for a missing value of any type.
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.string())


def trimmed(column: Column) -> Column:
    """Convert a column to text without white space around it, and null where that leaves nothing."""
    text = pc.utf8_trim_whitespace(as_text(column))
    lengths = pc.binary_length(text)
    return pc.if_else(lengths.cast(pa.bool_()), text, NO_TEXT) if pc.min(lengths).as_py() == 0 else text


def positions(mask: Column) -> np.ndarray:
    """Where a mask is true."""
    return np.flatnonzero((mask.fill_null(False) if mask.null_count else mask).to_numpy(zero_copy_only=False))


def repeated(value: Any, count: int) -> pa.ChunkedArray:
    """A column of one value, whose chunks all share one buffer."""
    chunk = pa.repeat(value, min(count, spill.SLICE_ROWS))
    return pa.chunked_array([chunk[: span.stop - span.start] for span in spill.spans(count)])


def replaced(column: Column, where: np.ndarray, values: Sequence[Any]) -> Column:
    """The column with new values at these ascending positions."""
    if not len(where):
        return column
    mask = np.zeros(len(column), bool)
    mask[where] = True
    return pc.replace_with_mask(column, pa.array(mask), pa.array(values, column.type))


def by_name(rows: pa.Table) -> dict[str, Column]:
    return dict(zip(rows.column_names, rows.columns, strict=True))


def with_column(rows: pa.Table, name: str, column: Any) -> pa.Table:
    """Replace or add a column."""
    if name in rows.column_names:
        return rows.set_column(rows.column_names.index(name), name, column)
    return rows.append_column(name, column)


def split_cells(lines: Column, count: int, delimiter: str | None = None) -> list[Column]:
    """Split at a delimiter or at white space. The last cell takes the rest, and missing ones are null."""
    if delimiter is None:
        parts = pc.ascii_split_whitespace(lines, max_splits=count - 1)
    else:
        parts = pc.split_pattern(lines, delimiter, max_splits=count - 1)
    cells: list[list[pa.Array]] = [[] for _ in range(count)]
    for chunk in parts.chunks if isinstance(parts, pa.ChunkedArray) else [parts]:
        offsets = chunk.offsets.to_numpy()
        for position, column in enumerate(cells):
            index = offsets[:-1] + position
            column.append(chunk.values.take(pa.array(index, mask=index >= offsets[1:])))
    return [pa.chunked_array(column, pa.string()) for column in cells]


def _in_one_type(parts: list[Column]) -> list[Column]:
    if len({part.type for part in parts}) == 1:
        return parts
    try:
        tables = [pa.table([part], ["value"]) for part in parts]
        joined = pa.concat_tables(tables, promote_options="permissive")["value"]
    except pa.ArrowException:
        texts = spill.Spill()
        for part in parts:
            texts.add(pa.table([spill.by_slice(as_text, part)], ["value"]))
        return [table["value"] for table in texts.parts()]
    ends = np.cumsum([len(part) for part in parts])
    return [joined[end - len(part) : end] for part, end in zip(parts, ends, strict=True)]


def concatenate(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables row-wise. Whole numbers widen to floats, and types that clash become text."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    parts = list(map(by_name, tables))
    for name in {name for part in parts for name in part}:
        holders = [part for part in parts if name in part]
        # A column with no values has no say in the type.
        given = [
            part[name] if part[name].null_count < len(part[name]) else pa.nulls(len(part[name])) for part in holders
        ]
        if any(column.type != pa.null() for column in given):
            for part, column in zip(holders, _in_one_type(given), strict=True):
                part[name] = column
        else:
            for part in holders:
                part[name] = pa.nulls(len(part[name]), holders[0][name].type)
    return pa.concat_tables([pa.table(part) for part in parts], promote_options="default")

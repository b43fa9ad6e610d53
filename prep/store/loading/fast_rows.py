"""A short way from a row's number to its values, for datasets with media and no format.

`datasets` builds a formatter and a one-row table for each row, which takes longer than reading its audio.
`select` and `shuffle` return a plain `Dataset`, so a subclass could not do this.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any

import datasets
import pyarrow as pa
from datasets.features.features import decode_nested_example
from datasets.table import Table

from prep.store.references import REFERENCE, reference_columns

_BLOCK_BYTES = 16 << 10
_Columns = dict[str, Callable[[int], Any]]
"""Each gives its cell in a row as a Python value."""
# By the table's id. A dataset itself can hold nothing more, since it is pickled and fingerprinted whole.
_columns: dict[int, _Columns] = {}


def _has_extension(kind: pa.DataType) -> bool:
    """`datasets` converts these, such as `Array2D`, by column and not by cell."""
    fields = map(kind.field, range(kind.num_fields))
    return isinstance(kind, pa.BaseExtensionType) or any(_has_extension(field.type) for field in fields)


def _cell_reader(column: pa.ChunkedArray) -> Callable[[int], Any]:
    if column.type != REFERENCE or column.null_count:
        return lambda position: column[position].as_py()
    # A struct's own `as_py` takes three times as long.
    fields = list(zip(REFERENCE.names, column.flatten(), strict=True))
    return lambda position: {name: cells[position].as_py() for name, cells in fields}


def _columns_of(table: Table, is_indices: bool = False) -> _Columns:
    """Empty for a table that is left to `datasets`."""
    if (found := _columns.get(id(table))) is None:
        is_ours = is_indices or (reference_columns(table.schema) and not any(map(_has_extension, table.schema.types)))
        found = _columns[id(table)] = {name: _cell_reader(table[name]) for name in table.column_names if is_ours}
        weakref.finalize(table, _columns.pop, id(table), None)
    return found


def _is_plain(dataset: datasets.Dataset) -> bool:
    """A user's subclass may index in its own way."""
    is_formatted = dataset._format_type or dataset._format_kwargs or dataset._format_columns is not None
    return type(dataset) is datasets.Dataset and not is_formatted and bool(_columns_of(dataset._data))


def _rows(dataset: datasets.Dataset, positions: Iterable[int]) -> Iterator[dict[str, Any]]:
    """All cells are read first, while that code is in the processor's cache, which a row's media fills."""
    if dataset._indices is not None:
        mapped = next(iter(_columns_of(dataset._indices, is_indices=True).values()))
        positions = map(mapped, positions)
    columns, features = _columns_of(dataset._data).items(), dataset._info.features
    encoded = [name for name, is_encoded in features._column_requires_decoding.items() if is_encoded]
    rows = [{name: read(position) for name, read in columns} for position in positions]
    for row in rows:
        yield row | {name: decode_nested_example(features[name], row[name]) for name in encoded}


def _has_rows(dataset: datasets.Dataset, keys: list) -> bool:
    """`datasets` takes the other keys, and raises its own errors."""
    return _is_plain(dataset) and {*map(type, keys)} == {int} and 0 <= min(keys) <= max(keys) < len(dataset)


def _indexing(get: Callable) -> Callable:
    @wraps(get)
    def fast(self: datasets.Dataset, key: Any) -> Any:
        return next(_rows(self, [key])) if _has_rows(self, [key]) else get(self, key)

    return fast


def _indexing_many(get: Callable) -> Callable:
    @wraps(get)
    def fast(self: datasets.Dataset, keys: Any) -> list:
        return list(_rows(self, keys)) if type(keys) is list and _has_rows(self, keys) else get(self, keys)

    return fast


def _in_order(dataset: datasets.Dataset) -> Iterator[dict[str, Any]]:
    positions = range(len(dataset))
    row_bytes = dataset.data.nbytes // max(len(dataset.data), 1)
    step = _BLOCK_BYTES // max(row_bytes, 1) + 1
    for start in positions[::step]:
        yield from _rows(dataset, positions[start : start + step])


def _iterating(iterate: Callable) -> Callable:
    @wraps(iterate)
    def fast(self: datasets.Dataset) -> Iterator:
        yield from _in_order(self) if _is_plain(self) else iterate(self)

    return fast


def speed_up_datasets() -> None:
    datasets.Dataset.__getitem__ = _indexing(datasets.Dataset.__getitem__)
    datasets.Dataset.__getitems__ = _indexing_many(datasets.Dataset.__getitems__)
    datasets.Dataset.__iter__ = _iterating(datasets.Dataset.__iter__)

"""A short way from a row's number to its values, for datasets with media and no format.

`datasets` builds a formatter and a one-row table for each row, which takes as long as reading its audio.
`select` and `shuffle` return a plain `Dataset`, so a subclass could not do this.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, TypeVar

import datasets
import pyarrow as pa
from datasets.features.features import decode_nested_example
from datasets.table import Table

from prep.store.loading.cells import Reader, row_reader
from prep.store.references import reference_columns

T = TypeVar("T")

# By the table's id. A dataset itself can hold nothing more, since it is pickled and fingerprinted whole.
_readers: dict[int, Reader] = {}
_has_media: dict[int, bool] = {}


def _remembered(found: dict[int, T], table: Table, find: Callable[[pa.Table], T]) -> T:
    if id(table) not in found:
        found[id(table)] = find(table.table)
        weakref.finalize(table, found.pop, id(table), None)
    return found[id(table)]


def _is_plain(dataset: datasets.Dataset) -> bool:
    """Whether a dataset has media and no format, and is not of a user's subclass, which may index in its own way."""
    if dataset._format_type or dataset._format_kwargs or type(dataset) is not datasets.Dataset:
        return False
    # Concatenating and interleaving leave a format that names every column.
    if dataset._format_columns is not None and not dataset._info.features.keys() <= set(dataset._format_columns):
        return False
    return _remembered(_has_media, dataset._data, lambda table: bool(reference_columns(table.schema)))


def _row(dataset: datasets.Dataset, position: int) -> dict[str, Any]:
    if dataset._indices is not None:
        position, *_ = _remembered(_readers, dataset._indices, row_reader)(position).values()
    row, features = _remembered(_readers, dataset._data, row_reader)(position), dataset._info.features
    for name, is_encoded in features._column_requires_decoding.items():
        if is_encoded:
            row[name] = decode_nested_example(features[name], row[name])
    return row


def _indexing(get: Callable) -> Callable:
    @wraps(get)
    def fast(self: datasets.Dataset, key: Any) -> Any:
        return _row(self, key) if type(key) is int and _is_plain(self) and 0 <= key < len(self) else get(self, key)

    return fast


def _indexing_many(get: Callable) -> Callable:
    @wraps(get)
    def fast(self: datasets.Dataset, keys: Any) -> list:
        is_listed = type(keys) is list and _is_plain(self) and all(type(key) is int for key in keys)
        return [self[key] for key in keys] if is_listed else get(self, keys)

    return fast


def _iterating(iterate: Callable) -> Callable:
    @wraps(iterate)
    def fast(self: datasets.Dataset) -> Iterator:
        yield from map(partial(_row, self), range(len(self))) if _is_plain(self) else iterate(self)

    return fast


def speed_up_datasets() -> None:
    """Wrap the indexing and iteration of `datasets.Dataset`. Other datasets behave as before."""
    datasets.Dataset.__getitem__ = _indexing(datasets.Dataset.__getitem__)
    datasets.Dataset.__getitems__ = _indexing_many(datasets.Dataset.__getitems__)
    datasets.Dataset.__iter__ = _iterating(datasets.Dataset.__iter__)

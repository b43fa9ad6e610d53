"""Single rows of an Arrow table as Python values, straight from its buffers.

Arrow's scalars run far more code, and each row's media pushes that code out of the processor's cache.
"""

from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

Reader = Callable[[int], Any]
"""Gives what `array[position].as_py()` does, for a position from 0."""

_KEPT_BATCHES = 4096


def _is_numeric(array: pa.Array) -> bool:
    return not array.null_count and (pa.types.is_integer(array.type) or array.type in (pa.float32(), pa.float64()))


def _struct_reader(names: list[str], arrays: list[pa.Array]) -> Reader:
    fields = list(zip(names, map(_cell_reader, arrays), strict=True))
    return lambda at: {name: read(at) for name, read in fields}


def _cell_reader(array: pa.Array) -> Reader:
    if array.null_count == len(array):
        return lambda at: None
    if _is_numeric(array):
        return array.to_numpy().data.__getitem__
    kind = None if array.null_count else array.type
    if isinstance(kind, pa.StructType):
        return _struct_reader(kind.names, array.flatten())
    if isinstance(kind, pa.ListType) and _is_numeric(array.values):
        ends, values = array.offsets.to_numpy().data, array.values.to_numpy().data
        return lambda at: values[ends[at] : ends[at + 1]].tolist()
    if kind in (pa.string(), pa.binary()):
        _, offsets, content = array.buffers()
        ends, values = (
            np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset).data,
            memoryview(content or b""),
        )
        if kind == pa.string():
            return lambda at: str(values[ends[at] : ends[at + 1]], "utf-8")
        return lambda at: values[ends[at] : ends[at + 1]].tobytes()
    # Not a scalar: `datasets` converts its own types, such as `Array2D`, only as arrays.
    return lambda at: array.slice(at, 1).to_pylist()[0]


def row_reader(table: pa.Table) -> Reader:
    """Gives each row as a dictionary."""
    batches = table.to_batches()
    starts = [0, *accumulate(map(len, batches))]
    reader_of = lru_cache(_KEPT_BATCHES)(lambda number: _struct_reader(table.column_names, batches[number].columns))

    def read(position: int) -> dict[str, Any]:
        number = bisect_right(starts, position) - 1
        return reader_of(number)(position - starts[number])

    return read

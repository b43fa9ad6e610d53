"""Arrow columns that any release of `datasets` opens."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError
from prep.export.shards import Job


def portable_type(kind: pa.DataType) -> pa.DataType:
    """Return the plain type for the same values. `datasets` 2.19 knows no large lists, views, maps or dictionaries."""
    if pa.types.is_dictionary(kind):
        return portable_type(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, portable_type(field.type)) for field in kind])
    return pa.list_(portable_type(kind.field(0).type)) if pa.types.is_nested(kind) else kind


def stored_type(job: Job, column: str, dtype: type | None = None) -> pa.DataType:
    """Nested lists that hold a payload column's arrays. Every split gets the same type, even one with no arrays."""
    for split in job.splits:
        references = job.rows(split)[column]
        if (first := pc.index(references.is_valid(), True).as_py()) >= 0:
            values = job.version.read_stored(references[first].as_py())
            kind = pa.from_numpy_dtype(dtype or values.dtype)
            for _ in range(max(values.ndim, 1)):
                kind = pa.list_(kind)
            return kind
    return pa.null()


def nested_lists(arrays: Sequence[np.ndarray | None], kind: pa.DataType) -> pa.Array:
    """Turn arrays into one row each, with a level of lists for each axis. The values are copied once."""
    present = [np.atleast_1d(array) for array in arrays if array is not None]
    if not present:
        return pa.nulls(len(arrays), kind)
    if len({(array.ndim, array.dtype) for array in present}) > 1:
        raise PrepError("A column holds arrays of several types or numbers of axes, which one table cannot.")
    nested = pa.array(np.concatenate([array.reshape(-1) for array in present]))
    for axis in range(present[0].ndim - 1, 0, -1):
        counts = [math.prod(array.shape[:axis]) for array in present]
        nested = pa.ListArray.from_arrays(_offsets(np.repeat([array.shape[axis] for array in present], counts)), nested)
    lengths = np.array([0 if array is None else len(np.atleast_1d(array)) for array in arrays])
    mask = pa.array([array is None for array in arrays]) if len(present) < len(arrays) else None
    return pa.ListArray.from_arrays(_offsets(lengths), nested, mask=mask).cast(kind)


def _offsets(lengths: np.ndarray) -> pa.Array:
    return pa.array(np.concatenate([[0], np.cumsum(lengths)])).cast(pa.int32())

"""The distinct values of a column that is too large for one hash table. Values are compared, so nothing collides."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core import spill

_TABLE_BYTES = 64  # that Arrow's hash table takes for each value, beside the value's own


def _count_parts(column: pa.ChunkedArray) -> int:
    """How many hash tables its values need, one after another. Only text is divided."""
    if column.type != pa.string():
        return 1
    needed = math.ceil((column.nbytes + _TABLE_BYTES * len(column)) / (4 * spill.IN_MEMORY_BYTES or 1))
    return min(needed, 256)


def _parts(column: pa.ChunkedArray) -> Iterator[tuple[np.ndarray, pa.ChunkedArray]]:
    """Groups of rows, as positions and values. Equal values are in one group."""
    count, groups = _count_parts(column), np.zeros(len(column), np.uint8)
    if count <= 1:
        yield np.arange(len(column)), column
        return
    for span in spill.spans(len(column)):
        values = column[span].fill_null("").cast(pa.binary()).to_numpy()
        groups[span] = np.fromiter(map(xxhash.xxh32_intdigest, values), np.uint32, len(values)) % count
    for group in np.flatnonzero(np.bincount(groups)):
        yield np.flatnonzero(mask := groups == group), spill.filtered(column, mask)


def _numbered_at_once(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    values = pc.unique(column)
    return np.asarray(pc.index_in(column, values)), values


def first_rows(codes: np.ndarray) -> np.ndarray:
    """For numbers as `numbered` gives them, whether each row is the first with its number."""
    return np.diff(np.maximum.accumulate(codes), prepend=codes.dtype.type(-1)) > 0


def numbered(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.ChunkedArray]:
    """Each row's position among the distinct values, and those values in the order of their first rows.

    Null is one of them.
    """
    if _count_parts(column) <= 1:
        codes, values = _numbered_at_once(column)
        return codes, pa.chunked_array([values])
    codes = np.empty(len(column), np.int32)

    def each_slices_values() -> Iterator[pa.Array]:
        earlier = 0
        for span in spill.spans(len(column)):
            encoded = column[span].combine_chunks().dictionary_encode(null_encoding="encode")
            codes[span] = np.asarray(encoded.indices) + earlier
            earlier += len(encoded.dictionary)
            yield encoded.dictionary

    candidates = spill.collect_column(each_slices_values())
    firsts, is_first = np.empty(len(candidates), np.int32), np.zeros(len(candidates), bool)
    for positions, part in _parts(candidates):
        own = _numbered_at_once(part)[0]
        heads = positions[first_rows(own)]
        firsts[positions], is_first[heads] = heads[own], True
    return (np.cumsum(is_first, dtype=np.int32) - 1)[firsts][codes], spill.filtered(candidates, is_first)


def count_distinct(column: pa.ChunkedArray) -> int:
    """Null does not count."""
    return sum(pc.count_distinct(part).as_py() for _, part in _parts(column))


def are_distinct(column: pa.ChunkedArray) -> bool:
    """Sorted values, which are common, prove it without hashing."""
    if len(column) < 2 or pc.all(pc.less(column[:-1], column[1:])).as_py():
        return True
    return all(len(pc.unique(part)) == len(part) for _, part in _parts(column))

"""The distinct values of a column that is too large for one hash table. Values are compared, so nothing collides."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from prep.core import spill

_TABLE_BYTES = 64  # that Arrow's hash table takes for each value, beside the value's own
_FRUGAL_PARTS = 8
_HASHED_ROWS = 1 << 13  # so that their bytes stay in the processor's cache
_MIXERS = np.cumprod(np.full(32, 0x9E3779B97F4A7C15, np.uint64))


def _count_parts(column: pa.ChunkedArray) -> int:
    """How many hash tables its values need, one after another. Only text is divided."""
    if column.type != pa.string():
        return 1
    size = column.nbytes + _TABLE_BYTES * len(column)
    # Each part is a pass over the column, so a frugal job gets few more than any other.
    least = min(math.ceil(size / (spill.memory_bytes() or 1)), _FRUGAL_PARTS) if spill.is_frugal() else 0
    return min(max(math.ceil(size / (4 * spill.IN_MEMORY_BYTES or 1)), least), 256)


def _rough_hashes(texts: pa.StringArray) -> np.ndarray:
    """A hash of each value's length and last bytes. Equal hashes prove nothing, but unequal ones do."""
    _, offset_buffer, data = (texts := texts.fill_null("")).buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, 4 * texts.offset)
    lengths = np.diff(offsets)
    width = min(int(lengths.max(initial=0)) // 8 * 8 + 8, 8 * len(_MIXERS))
    padded = np.append(np.zeros(width, np.uint8), np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]])
    words = sliding_window_view(padded, width)[offsets[1:] - offsets[0]].view(np.uint64)
    # What stands before a short value belongs to other rows.
    masks = (np.tri(width + 1, width, -1, np.uint8)[:, ::-1] * np.uint8(255)).copy().view(np.uint64)
    words &= masks[np.minimum(lengths, width)]
    words ^= words >> np.uint64(29)
    return (words @ _MIXERS[-width // 8 :] + lengths.astype(np.uint64)) * _MIXERS[0]


def _hashes(column: pa.ChunkedArray) -> np.ndarray:
    hashes = np.empty(len(column), np.uint64)
    for start in range(0, len(column), _HASHED_ROWS):
        hashes[start : start + _HASHED_ROWS] = _rough_hashes(pa.concat_arrays(column.slice(start, _HASHED_ROWS).chunks))
    return hashes


def _parts(column: pa.ChunkedArray) -> Iterator[tuple[np.ndarray, pa.ChunkedArray]]:
    """Groups of rows, as positions and values. Equal values are in one group."""
    if (count := _count_parts(column)) <= 1:
        yield np.arange(len(column)), column
        return
    groups = ((_hashes(column) >> np.uint64(48)).astype(np.uint16) % count).astype(np.uint8)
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
    """Count a column's distinct values, apart from null."""
    return sum(pc.count_distinct(part).as_py() for _, part in _parts(column))


def are_distinct(column: pa.ChunkedArray) -> bool:
    """Whether no two rows are equal. Ascending values or unequal hashes prove it faster than a hash table does."""
    if not column.null_count and pc.all(pc.less(column[:-1], column[1:]), min_count=0).as_py():
        return True
    if column.type == pa.string():
        (hashes := _hashes(column)).sort()
        if (hashes[1:] != hashes[:-1]).all():
            return True
    return all(len(pc.unique(part)) == len(part) for _, part in _parts(column))

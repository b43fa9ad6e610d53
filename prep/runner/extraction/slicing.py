"""Taking rows in any order from a table that may be larger than memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from prep.core import spill


def slice_rows(count: int) -> int:
    """How many of `count` rows to hold at a time."""
    # A slice in random order touches every batch of a table and every block of an index, so there must be few slices.
    return max(spill.slice_rows(count), count // spill.FEW_SLICES)


def spans(count: int) -> Iterator[slice]:
    step = slice_rows(count)
    return (slice(start, start + step) for start in range(0, count or 1, step))


def only_columns(rows: pa.Table, names: Iterable[str]) -> pa.Table:
    """Those of these columns that exist. If none does, a column of nulls keeps the count of rows."""
    present = [name for name in dict.fromkeys(names) if name in rows.column_names]
    return rows.select(present) if present else pa.table({"": pa.nulls(len(rows))})


def pieces(rows: pa.Table, positions: np.ndarray, ends: Iterable[int]) -> Iterator[tuple[slice, pa.Table]]:
    """Cut `positions` at `ends`, and give each span with a copy of its rows, which pickles at its own size."""
    step = slice_rows(len(positions))
    held, held_from, start = rows.slice(0, 0), 0, 0
    for end in ends:
        if end > held_from + len(held):
            held, held_from = spill.take_rows(rows, positions[start : max(end, start + step)]).combine_chunks(), start
        yield slice(start, end), held.take(np.arange(start, end) - held_from)
        start = end

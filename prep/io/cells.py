"""Media in the cells of Parquet and Arrow files, read a few rows at a time."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from prep.core.addresses import is_url
from prep.core.errors import Unreadable
from prep.io.members import identity
from prep.io.paths import open_binary
from prep.io.remote.ranges import mirror
from prep.io.wrapping import as_movie, as_wave

BATCH_ROWS = 8
# Mapped pages count as this process's memory until the file is closed.
MAPPED_BYTES = 64 << 20


def is_parquet(path: str) -> bool:
    with open_binary(path) as file:
        return file.read(4) == b"PAR1"


def open_arrow(path: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """An Arrow file or stream, mapped, so that the columns that nobody looks at are never read."""
    mapped = pa.memory_map(str(mirror(path)) if is_url(path) else path)
    if mapped.read_at(6, 0) == b"ARROW1":
        file = pa.ipc.open_file(mapped)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pa.ipc.open_stream(mapped)
    return stream.schema, iter(stream)


def open_parquet(path: str) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(open_binary(path) if is_url(path) else path, buffer_size=1 << 20, pre_buffer=False)


def _parquet_batches(path: str, column: str, row: int) -> Iterator[tuple[int, pa.Array]]:
    with open_parquet(path) as file:
        start = 0
        for group in range(file.num_row_groups):
            end = start + file.metadata.row_group(group).num_rows
            if row < end:
                for batch in file.iter_batches(BATCH_ROWS, [group], [column], use_threads=False):
                    yield start, batch[column]
                    start += len(batch)
            start = end


def _arrow_batches(path: str, column: str) -> Iterator[tuple[int, pa.Array]]:
    start = 0
    for batch in open_arrow(path)[1]:
        yield start, batch[column]
        start += len(batch)


class _Cursor:
    """Moves forward through one column, so that consecutive rows cost one pass."""

    def __init__(self, path: str, column: str) -> None:
        self.path, self.column = path, column
        self.parquet = is_parquet(path)
        self.batches: Iterator[tuple[int, pa.Array]] | None = None
        self.start, self.cells, self.served = 0, pa.nulls(0), 0

    def cell(self, row: int) -> pa.Array:
        far_ahead = self.parquet and row > self.start + 128 * BATCH_ROWS
        batches, self.batches = self.batches, None
        if batches is None or row < self.start or far_ahead or self.served > MAPPED_BYTES:
            self.start, self.cells, self.served = 0, pa.nulls(0), 0
            place = (self.path, self.column)
            batches = _parquet_batches(*place, row) if self.parquet else _arrow_batches(*place)
        while row >= self.start + len(self.cells):
            self.start, self.cells = next(batches)
        self.batches = batches
        cell = self.cells.slice(row - self.start, 1)
        self.served += 0 if self.parquet else cell.nbytes
        return cell


@lru_cache(maxsize=2)
def _cursor(path: str, column: str, _: tuple[object, ...]) -> _Cursor:
    return _Cursor(path, column)


def _as_array(cell: pa.Array) -> np.ndarray:
    if isinstance(cell, pa.ExtensionArray):
        cell = cell.storage
    shape = []
    while pa.types.is_nested(cell.type):
        lengths = cell.value_lengths().unique()
        if len(lengths) > 1 or cell.null_count:
            raise Unreadable("undecodable", "the cell is not a regular array")
        shape.append(lengths[0].as_py() if len(lengths) else 0)
        cell = cell.flatten()
    return cell.to_numpy(zero_copy_only=False).reshape(shape)


def read_cell(path: str, where: str) -> bytes:
    """Return a cell's media as a file's bytes. `where` is the rest of a `cell:` member."""
    row, rate, column = where.split(":", 2)
    try:
        cell = _cursor(path, column, identity(path)).cell(int(row))
    except (pa.ArrowInvalid, StopIteration, KeyError) as error:
        raise OSError(f"row {row} of column '{column}' cannot be read: {error}") from None
    in_struct = pa.types.is_struct(cell.type)
    if in_struct and cell[0].is_valid:
        cell = cell.field("bytes" if "bytes" in cell.type.names else "array")
    if not cell[0].is_valid:
        raise Unreadable("empty", f"its '{column}' cell is empty")
    if not rate:
        return cell[0].as_py()
    values = _as_array(cell)
    if values.ndim > 2:
        return as_movie(values, float(rate))
    # `datasets` puts channels first.
    return as_wave(values.T if values.ndim == 2 and len(values) < values.shape[1] else values, round(float(rate)))

"""Tables larger than memory: written a slice at a time to a file with no name, and mapped back."""

import errno
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeVar
from weakref import WeakSet

import numpy as np
import pyarrow as pa

from prep.core.errors import PrepError

# Read both as `spill.NAME`, so that a test can lower them.
IN_MEMORY_BYTES = 64 << 20
"""A table stays in memory up to this size, once any table has been spilled."""
SLICE_ROWS = 1 << 16
"""The rows that row-local work takes at a time."""

# Until then it may be this many times as large, since a job that fits in memory is faster there.
_BEFORE_FIRST_SPILL = 10
# The limits of a frugal job. Its slices grow with its rows, so that they stay few.
_FRUGAL_BYTES, _FRUGAL_ROWS = 8 << 20, 1 << 13
FEW_SLICES = 32

Rows = TypeVar("Rows", pa.Table, pa.ChunkedArray)
_folder: ContextVar[Path | None] = ContextVar("spill_folder", default=None)
_frugal: ContextVar[bool] = ContextVar("spill_frugal", default=False)


@contextmanager
def spilling_to(folder: Path, frugal: bool = False) -> Iterator[None]:
    """Put spilled tables on the disk of `folder`, which is made if one spills. They stay valid after the block.

    A `frugal` job spills early and takes small slices. That suits one with media, beside which a row costs little time.
    """
    tokens = _folder.set(folder), _frugal.set(frugal)
    try:
        yield
    finally:
        _folder.reset(tokens[0])
        _frugal.reset(tokens[1])


def folder() -> Path | None:
    """The folder that `spilling_to` named, if any."""
    return _folder.get()


def is_frugal() -> bool:
    return _frugal.get()


def memory_bytes() -> int:
    """`IN_MEMORY_BYTES`, or less in a frugal job."""
    return min(IN_MEMORY_BYTES, _FRUGAL_BYTES) if is_frugal() else IN_MEMORY_BYTES


def slice_rows(count: int) -> int:
    """How many of `count` rows to take at a time: `SLICE_ROWS`, or fewer in a frugal job."""
    return min(SLICE_ROWS, max(_FRUGAL_ROWS, count // FEW_SLICES)) if is_frugal() else SLICE_ROWS


def _default_folder() -> Path:
    # /tmp is often held in memory, and /var/tmp is not.
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return Path("/var/tmp")
    return Path(tempfile.gettempdir())


class _Mapping:
    """A mapped file, which lives as long as an array refers to it."""

    def __init__(self, file: IO[bytes]) -> None:
        with pa.memory_map(f"/dev/fd/{file.fileno()}") as mapped:
            self.buffer = mapped.read_buffer()
        self.addresses = range(self.buffer.address, self.buffer.address + self.buffer.size)


_mappings: WeakSet[_Mapping] = WeakSet()


def _is_mapped(column: pa.ChunkedArray) -> bool:
    """Whether nearly all of its bytes lie in spilled files."""
    if not (spans := [mapping.addresses for mapping in _mappings]):
        return False
    sizes = {buffer.address: buffer.size for chunk in column.chunks for buffer in chunk.buffers() if buffer}
    mapped = sum(size for address, size in sizes.items() if any(address in span for span in spans))
    return mapped > 0.95 * sum(sizes.values())


class Spill:
    """Collects the parts of a table, and moves them to disk once they are too large for memory.

    A column that is already spilled is not written again. The file has no name, so its space is freed when the last
    array that refers to it goes, or the process dies.
    """

    def __init__(self) -> None:
        self._folder = _folder.get() or _default_folder()
        self._file: IO[bytes] | None = None
        self._bytes = self._released_bytes = 0
        self._held: list[tuple[pa.Table, list[int]]] = []
        """Each part, with the positions of its columns that are in memory."""
        self._written: list[tuple[pa.Schema, list[pa.ChunkedArray | None], slice]] = []
        """Each part's schema, its columns with None for those in the file, and where they are in it."""

    def add(self, part: pa.Table | pa.RecordBatch) -> None:
        """Add a part, and write out those in memory if they have grown too large."""
        table = pa.Table.from_batches([part]) if isinstance(part, pa.RecordBatch) else part
        resident = [at for at, column in enumerate(table.columns) if not _is_mapped(column)]
        self._held.append((table, resident))
        self._bytes += table.select(resident).nbytes
        if self._file or self._bytes > memory_bytes() * (1 if _mappings or is_frugal() else _BEFORE_FIRST_SPILL):
            try:
                self._write_held()
            except OSError as error:
                cause = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror
                raise PrepError(
                    f"The rows are too many for memory, and cannot be kept in {self._folder}: {cause}. Make room "
                    "there, or choose another disk: with `output` for a build, and with TMPDIR for other commands."
                ) from None

    def _write_held(self) -> None:
        if self._file is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        # A stream for each part, since their schemas may differ.
        for table, resident in self._held:
            start, written = self._file.tell(), table.select(resident)
            with pa.ipc.new_stream(self._file, written.schema) as writer:
                writer.write_table(written)
            others = [None if at in resident else column for at, column in enumerate(table.columns)]
            self._written.append((table.schema, others, slice(start, self._file.tell())))
        self._file.flush()
        self._held.clear()
        if is_frugal() and self._bytes > self._released_bytes + _FRUGAL_BYTES:
            # Arrow's allocator keeps freed pages for a second, in which it can gather several times what is in use.
            pa.default_memory_pool().release_unused()
            self._released_bytes = self._bytes

    def parts(self) -> list[pa.Table]:
        """End the collection, and give each part as it was added."""
        if self._file is None:
            return [table for table, _ in self._held]
        with self._file:
            _mappings.add(mapping := _Mapping(self._file))
        whole, parts = pa.foreign_buffer(mapping.buffer.address, mapping.buffer.size, mapping), []
        for schema, others, span in self._written:
            read = iter(pa.ipc.open_stream(whole[span]).read_all().columns)
            parts.append(pa.table([next(read) if column is None else column for column in others], schema=schema))
        self._file, self._written, self._held = None, [], [(part, []) for part in parts]
        return parts

    def table(self) -> pa.Table:
        """End the collection of at least one part. A column that a part lacks, or has untyped, is null there."""
        return pa.concat_tables(self.parts(), promote_options="default")


def collect(parts: Iterable[pa.Table | pa.RecordBatch]) -> pa.Table:
    """Join at least one part into a table, which is mapped from disk if it is large."""
    spill = Spill()
    for part in parts:
        spill.add(part)
    return spill.table()


def collect_column(parts: Iterable[pa.Array | pa.ChunkedArray], kind: pa.DataType | None = None) -> pa.ChunkedArray:
    """As `collect`, for one column. Given its type, there need be no part."""
    arrays = chain([] if kind is None else [pa.chunked_array([], kind)], parts)
    column = collect(pa.table([array], ["values"]) for array in arrays)["values"]
    return pa.chunked_array([chunk for chunk in column.chunks if len(chunk)], column.type)


def spans(count: int) -> Iterator[slice]:
    """Cut that many rows into slices of `slice_rows`. No rows give one empty slice."""
    step = slice_rows(count)
    return (slice(start, min(start + step, count)) for start in range(0, count or 1, step))


def slices(rows: Rows) -> Iterator[Rows]:
    """Views of the rows, cut as by `spans`."""
    return (rows[span] for span in spans(len(rows)))


def by_slice(function: Callable[..., Any], *columns: Any) -> pa.ChunkedArray:
    """Make a column with a row-local function of tables, Arrow columns or NumPy arrays of one length."""
    return collect_column(function(*(column[span] for column in columns)) for span in spans(len(columns[0])))


def filtered(rows: Rows, mask: np.ndarray) -> Rows:
    """`rows.filter(mask)` in bounded memory. Rows that lie together, as a split's do, are not copied."""
    start, count = int(mask.argmax()) if len(mask) else 0, np.count_nonzero(mask)
    if mask[start : start + count].all():
        return rows.slice(start, count)
    parts = (rows[span].filter(mask[span]) for span in spans(len(rows)) if mask[span].any())
    return collect(parts) if isinstance(rows, pa.Table) else collect_column(parts)


def taken(rows: Rows, positions: np.ndarray) -> Rows:
    """`rows.take(positions)` for distinct, ascending positions. Arrow's own first joins each column's chunks."""
    mask = np.zeros(len(rows), bool)
    mask[positions] = True
    return filtered(rows, mask)


def take_rows(rows: pa.Table, positions: np.ndarray) -> pa.Table:
    """`rows.take(positions)` for any positions, in memory for just those rows. Arrow's own first joins every chunk."""
    batches, order = rows.to_batches(), np.argsort(positions, kind="stable")
    ascending, starts = positions[order], np.cumsum([0, *map(len, batches)])
    bounds = ascending.searchsorted(starts)
    touched = np.flatnonzero(np.diff(bounds)).tolist()
    parts = [batches[at].take(ascending[bounds[at] : bounds[at + 1]] - starts[at]) for at in touched]
    table = pa.Table.from_batches(parts, rows.schema)
    return table if np.array_equal(positions, ascending) else table.take(np.argsort(order))


def take_in_slices(rows: pa.Table, positions: np.ndarray) -> Iterator[pa.Table]:
    """Yield `take_rows` for a slice of the positions at a time."""
    return (take_rows(rows, positions[span]) for span in spans(len(positions)))

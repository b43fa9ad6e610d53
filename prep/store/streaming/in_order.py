"""Reading ahead for a caller that takes one row at a time, once it is seen to take them in order."""

import threading
from collections.abc import Generator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.store.keys import keys_of, prefixes_of
from prep.store.pack_reader import Reference
from prep.store.streaming.read_ahead import Fetched, Source, read_ahead

# Rows that a filter may have left out between two reads.
_LONGEST_STEP = 4
_ROWS_TO_START = 3


class InOrder:
    """Follows the reads of one split's column of references."""

    def __init__(self, source: Source, column: pa.ChunkedArray, most_bytes: int, cache_bytes: int) -> None:
        self._source, self._column, self._most_bytes = source, column, most_bytes
        self._hashes = keys_of(pc.struct_field(column, "hash").fill_null(bytes(16)))
        keys = prefixes_of(self._hashes)
        self._order = keys.argsort(kind="stable")
        self._keys = keys[self._order]
        self._cached_share = cached_share(cache_bytes, pc.sum(pc.struct_field(column, "size")).as_py() or 0)
        self._lock = threading.Lock()
        # The run of rows that is being read, the length of the one before, and where reading ahead stops.
        self._first, self._last, self._earlier_run, self._end = 0, -1, 0, 0
        self._latest = b"", b""
        self._ahead: Generator[Fetched, None, None] | None = None

    def position(self, digest: bytes) -> int | None:
        """Find a row with this payload: the next one, if several have it."""
        key = np.frombuffer(digest, np.uint64)[0]
        rows = self._order[self._keys.searchsorted(key) : self._keys.searchsorted(key, "right")]
        position = int(rows[rows.searchsorted(self._last + 1) % len(rows)]) if len(rows) else None
        return position if position is not None and self._hashes[position].tobytes() == digest else None

    def reference(self, position: int) -> Reference:
        return self._column[position].as_py()

    def _rows(self, start: int, end: int, slow_start: bool) -> Generator[Fetched, None, None]:
        self._end = min(end, len(self._column))
        rows = ([(self._source, each)] if each else [] for each in map(self.reference, range(start, self._end)))
        return read_ahead(rows, self._most_bytes, self._cached_share, slow_start)

    def read(self, digest: bytes) -> bytearray | None:
        """Return a payload of this column that was read ahead or starts reading ahead, and otherwise None."""
        if (position := self.position(digest)) is None:
            return None
        with self._lock:
            # As when a loop takes `split[i]` once for each column.
            if position == self._last:
                return bytearray(self._latest[1]) if digest == self._latest[0] else None
            # One that raises is finished, so it is put back only afterwards.
            step, ahead, self._ahead = position - self._last, self._ahead, None
            if not 0 < step <= _LONGEST_STEP:
                run, ahead = self._last + 1 - self._first, None
                # A DataLoader's worker jumps after each batch. Its rows are read at once, and none of another's.
                if run == self._earlier_run >= _ROWS_TO_START:
                    ahead, step = self._rows(position, position + run, slow_start=False), 1
                self._first, self._earlier_run = position, run
            self._last = position
            if ahead is None or position >= self._end:
                if position + 1 - self._first < _ROWS_TO_START:
                    return None
                ahead, step = self._rows(position, len(self._column), slow_start=True), 1
            data = [next(ahead) for _ in range(step)][-1][digest][0]
            self._ahead, self._latest = ahead if position + 1 < self._end else None, (digest, bytes(data))
            return data


def cached_share(cache_bytes: int, data_bytes: int) -> float:
    """The share to cache of data that is read again and again. More than fits would evict each row before its reuse."""
    return 1 if data_bytes <= cache_bytes else 0.9 * cache_bytes / data_bytes

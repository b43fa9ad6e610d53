"""The payloads of a table's rows that lie in buckets: which are neighbours, and fetching them for batches."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.store.streaming.in_order import cached_share
from prep.store.streaming.read_ahead import Fetched, Wanted, read_ahead
from prep.store.streaming.version import BucketVersion

_BLOCK_BYTES = 1 << 20
_LEAST_BLOCKS = 1024


def blocks_of(packs: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each row's block: a run of about 1 MB of a pack. Blocks of a small split are smaller, to mix as well."""
    order = np.lexsort((offsets, packs))
    parts = np.cumsum(sizes[order]) // np.clip(sizes.sum() // _LEAST_BLOCKS, 1, _BLOCK_BYTES)
    blocks = np.zeros(len(order), np.int32)
    blocks[order[1:]] = np.cumsum((np.diff(parts) != 0) | (np.diff(packs[order]) != 0))
    return blocks


class Stream:
    """Fetches a dataset's payloads. `columns` hold references, and `positions` has each dataset row's place in them."""

    def __init__(
        self, versions: Sequence[BucketVersion], columns: Sequence[pa.ChunkedArray], positions: np.ndarray | None = None
    ) -> None:
        self._versions, self._columns = versions, columns
        self._positions = np.arange(len(columns[0])) if positions is None else positions
        self._holders = {pack: version for version in versions for pack in version.packs()}

    def _field(self, column: pa.ChunkedArray, name: str) -> np.ndarray:
        return pc.struct_field(column, name).fill_null(0).to_numpy()[self._positions]

    def _sizes(self) -> np.ndarray:
        return np.sum([self._field(column, "size") for column in self._columns], axis=0)

    def blocks(self) -> np.ndarray:
        """Each row's block, by where its largest column lies."""
        largest = max(self._columns, key=lambda column: self._field(column, "size").sum())
        names = pa.array(sorted(self._holders), pa.string())
        packs = pc.index_in(pc.struct_field(largest, "pack"), names).fill_null(-1).to_numpy()[self._positions]
        return blocks_of(packs, self._field(largest, "offset"), self._sizes())

    def _wanted(self, batch: Sequence[int]) -> Wanted:
        references = (column[row].as_py() for row in self._positions[batch].tolist() for column in self._columns)
        return [(holder, each) for each in references if each and (holder := self._holders.get(each["pack"]))]

    def fetch(self, batches: Iterable[list[int]]) -> Iterator[tuple[list[int], Fetched]]:
        """Each batch of row numbers with its payloads, which are read ahead."""
        version = min(self._versions, key=lambda version: version.cache_size)
        share = cached_share(version.cache.capacity, int(self._sizes().sum()))
        planned, served = tee(batches)
        for fetched in read_ahead(map(self._wanted, planned), version.ahead_bytes, share):
            yield next(served), fetched

"""Committing what workers give while they go on, so that a killed run keeps it."""

import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import pyarrow as pa

from prep.core.extractors import Extractor
from prep.runner.extraction.tasks import Reply
from prep.store.cache import Cache, without_secrets
from prep.store.cache.index import Index

# Seconds between commits. One for all the tasks of a while costs the driver the same with any number of workers.
_LONGEST_WAIT, _SHORTEST_WAIT = 1, 0.02
# Content hashes may wait longer: without its hash a file is read again, but not decoded.
_LONGEST_WAIT_OF_HASHES = 10
# Waiting on the disk overlaps with decoding, and several syncs share one journal commit.
_SYNC_THREADS = 32
_MOST_UNSYNCED = 256


class Committer:
    """Puts each reply's pack on disk, and only then its entries into the index. Leaving it commits the rest."""

    def __init__(self, extractor: Extractor, index: Index, cache: Cache) -> None:
        self._extractor, self._index, self._cache, self._contents = extractor, index, cache, cache.contents()
        self._threads = ThreadPoolExecutor(_SYNC_THREADS + 1)
        self._syncing: deque[Future[None]] = deque()
        self._synced: deque[Reply] = deque()
        self._is_over = threading.Event()
        self._started = self._hashes_due = time.monotonic()
        self._hashes: list[pa.Table] = []

    def __enter__(self) -> Self:
        self._committing = self._threads.submit(self._keep_committing)
        return self

    def add(self, reply: Reply) -> None:
        """Queue a reply. Raises what went wrong with earlier ones, such as a full disk."""
        self._syncing.append(self._threads.submit(self._sync, reply, time.monotonic() + self._interval() / 4))
        while self._syncing and (self._syncing[0].done() or len(self._syncing) > _MOST_UNSYNCED):
            self._syncing.popleft().result()
        if self._committing.done():
            self._committing.result()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_over.set()
        self._threads.shutdown()
        if kind is not None:
            # The first error is the one to show.
            with suppress(OSError):
                self._commit()
            return
        self._commit()
        for work in (*self._syncing, self._committing):
            work.result()
        self._contents.finish()

    def _interval(self, longest: float = _LONGEST_WAIT) -> float:
        """A tenth of the work so far, within bounds."""
        return min(max((time.monotonic() - self._started) / 10, _SHORTEST_WAIT), longest)

    def _sync(self, reply: Reply, when: float) -> None:
        if reply.pack is not None:
            # The worker is handing the pack to the disk, and an earlier sync would take that work over.
            self._is_over.wait(when - time.monotonic())
            self._cache.add_pack(reply.pack)
        self._synced.append(reply)

    def _keep_committing(self) -> None:
        while not self._is_over.wait(self._interval()):
            self._commit()

    def _commit(self) -> None:
        if replies := [self._synced.popleft() for _ in range(len(self._synced))]:
            self._index.add(without_secrets(pa.concat_tables(reply.entries for reply in replies), self._extractor))
            self._hashes += (reply.contents for reply in replies)
        if self._hashes and (self._is_over.is_set() or time.monotonic() >= self._hashes_due):
            self._contents.add(pa.concat_tables(self._hashes))
            self._hashes, self._hashes_due = [], time.monotonic() + self._interval(_LONGEST_WAIT_OF_HASHES)

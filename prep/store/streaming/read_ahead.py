"""Fetching the payloads of batches before they are needed.

The coming batches are known, so just their bytes are asked for, with neighbours in a pack joined into one request.
Each byte is thus fetched once, whatever the order, the rank and the cache's size. Those decide only how many
requests it takes.
"""

from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Protocol

from prep.store.pack_reader import Reference, byte_ranges

Fetched = dict[bytes, list[bytearray]]
"""By hash, a copy of the payload for each time that a batch has it."""

MOST_AHEAD_BYTES = 512 << 20
_REQUESTS = 48
_REQUEST_BYTES = 8 << 20
_BATCH_OVERHEAD_BYTES = 512
_fetched: ContextVar[Fetched | None] = ContextVar("fetched", default=None)


class Source(Protocol):
    def fetch(self, references: Sequence[Reference], cached_share: float) -> dict[bytes, bytearray]:
        """Fetch and check neighbouring payloads of one pack, by hash. That share of all hashes is to be cached."""


Wanted = list[tuple[Source, Reference]]


@contextmanager
def supplying(fetched: Fetched) -> Iterator[None]:
    """Let this thread's reads take these payloads."""
    token = _fetched.set(fetched)
    try:
        yield
    finally:
        _fetched.reset(token)


def supplied(digest: bytes) -> bytearray | None:
    """Take a payload that `supplying` gave this thread, if any."""
    copies = (_fetched.get() or {}).get(digest)
    return copies.pop() if copies else None


def _requests(wanted: Wanted) -> list[tuple[Source, list[Reference]]]:
    """Group the payloads into range requests, each payload once, with the one that is needed first at the front."""
    turns: dict[bytes, int] = {}
    for turn, (_, reference) in enumerate(wanted):
        turns.setdefault(reference["hash"], turn)
    runs = byte_ranges((wanted[turn][1] for turn in turns.values()), _REQUEST_BYTES)
    runs.sort(key=lambda run: min(turns[each["hash"]] for each in run))
    return [(wanted[turns[run[0]["hash"]]][0], run) for run in runs]


class _Requested:
    """The payloads of some batches, on their way. Each is let go with its last use."""

    def __init__(self, pool: ThreadPool, wanted: Wanted, cached_share: float) -> None:
        self._uses = Counter(reference["hash"] for _, reference in wanted)
        self._results: dict[bytes, AsyncResult[dict[bytes, bytearray]]] = {}
        for source, run in _requests(wanted):
            result = pool.apply_async(source.fetch, (run, cached_share))
            self._results.update((reference["hash"], result) for reference in run)

    def take(self, wanted: Wanted) -> Fetched:
        fetched: Fetched = {}
        for digest in (reference["hash"] for _, reference in wanted):
            self._uses[digest] -= 1
            arrived = self._results[digest].get()
            fetched.setdefault(digest, []).append(arrived[digest].copy() if self._uses[digest] else arrived.pop(digest))
        return fetched


def _bytes_in(wanted: Wanted) -> int:
    # A batch costs memory and planning even if it has no bytes to fetch.
    return sum(reference["size"] for _, reference in wanted) + _BATCH_OVERHEAD_BYTES


def read_ahead(
    batches: Iterable[Wanted], most_bytes: int, cached_share: float = 1, slow_start: bool = False
) -> Generator[Fetched, None, None]:
    """Yield each batch's payloads. Up to `most_bytes` wait in memory, or two batches if those are more.

    With `slow_start`, for a reader that may stop at any time, no more is requested than twice what it has taken.
    """
    coming = iter(batches)
    waiting: deque[tuple[Wanted, _Requested]] = deque()
    following, held, taken = next(coming, None), 0, 0
    with ThreadPool(_REQUESTS) as pool:
        while following is not None or waiting:
            room = min(most_bytes, 2 * taken) if slow_start else most_bytes
            # Requesting many batches at once is what finds the neighbours.
            if held <= room * 2 // 3 or len(waiting) < 2:
                added: list[Wanted] = []
                while following is not None and (held + _bytes_in(following) <= room or len(waiting) + len(added) < 2):
                    added.append(following)
                    held += _bytes_in(following)
                    following = next(coming, None)
                requested = _Requested(pool, [each for batch in added for each in batch], cached_share)
                waiting.extend((batch, requested) for batch in added)
            batch, requested = waiting.popleft()
            held, taken = held - _bytes_in(batch), taken + _bytes_in(batch)
            yield requested.take(batch)

"""The worker's side of extraction. Payloads go straight into a pack; only keys and measurements come back."""

import math
import mmap
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from prep.core.addresses import is_url
from prep.core.errors import PrepError, Unreadable
from prep.core.extractors import Extracted, FileExtractor, Request, Results, RowExtractor
from prep.executors.base import die_after
from prep.io.fetched import FetchedFile
from prep.io.files import MediaFile, StatSignature, stat_signature
from prep.io.remote import objects
from prep.runner.extraction.fetching import fetch_ahead
from prep.runner.extraction.tasks import TRACE, Failure, Job, Task, TaskResult, cache_key, failure_from
from prep.store.cache import DETAIL, KEY, PAYLOAD, REASON, entry_schema
from prep.store.packs import PackWriter
from prep.store.references import read_array

_ATTEMPTS = 3
# Bytes a second, far below any decoder: a large file gets this much longer before it counts as hung.
_SLOWEST_RATE = 100_000
# Setting the alarm at each step would cost a fiftieth of a run.
_REARM_SECONDS = 0.1
# Decoding a row evicts the interpreter from the CPU's caches, so small jobs take each step together: a sixth faster.
_BURST_JOBS = 24
_BURST_WEIGHT = 4 << 20

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work that pauses between its steps, so that other jobs can take theirs."""


def stat_files(batch: tuple[int, Sequence[tuple[str, str | None]]]) -> tuple[int, list[StatSignature | Failure]]:
    start, places = batch
    signatures: list[StatSignature | Failure] = []
    objects.forget()
    objects.learn(path for path, _ in places if is_url(path))
    for path, member in places:
        try:
            signatures.append(stat_signature(path, member))
        except (OSError, ValueError) as error:
            signatures.append(failure_from(error))
    return start, signatures


def run_task(task: Task) -> TaskResult:
    # Once glibc has freed a block this large it recycles smaller ones, and rows stop faulting in fresh pages.
    np.empty(30 << 20, np.uint8)
    return _Worker(task).run()


def _bursts(jobs: Sequence[Job]) -> Iterator[range]:
    start, weight = 0, 0.0
    for number, job in enumerate(jobs):
        if number > start and (number - start == _BURST_JOBS or weight + job.weight > _BURST_WEIGHT):
            yield range(start, number)
            start, weight = number, 0.0
        weight += job.weight
    yield range(start, len(jobs))


class _Worker:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._cached = np.load(task.cached_keys, mmap_mode="r").view(np.ndarray)
        self._pack = PackWriter(task.scratch)
        self._entries: dict[bytes, dict[str, Any]] = {}
        self._result = TaskResult()
        self._number = 0
        self._patience = self._deadline = self._armed_at = 0.0
        self._in_progress: set[bytes] = set()

    def run(self) -> TaskResult:
        trace = self._task.scratch / self._task.name
        with _mapped(trace, TRACE.pack(0, math.inf)) as self._trace:
            ahead = fetch_ahead([(job.path, job.member, job.stat_signature) for job in self._task.jobs])
            with closing(ahead):
                for burst in _bursts(self._task.jobs):
                    self._take_turns({number: self._answer(self._task.jobs[number], next(ahead)) for number in burst})
        die_after(0)
        trace.unlink()
        self._result.pack = self._pack.close()
        schema = entry_schema(self._task.extractor)
        self._result.entries = pa.Table.from_pylist(list(self._entries.values()), schema)
        return self._result

    def _take_turns(self, running: dict[int, Steps[Sequence[bytes | Failure]]]) -> None:
        heaviest = max(self._task.jobs[number].weight for number in running)
        self._patience, self._armed_at = self._task.hang_seconds + heaviest / _SLOWEST_RATE, -math.inf
        while running:
            for self._number, steps in list(running.items()):
                self._heartbeat()
                try:
                    next(steps)
                except StopIteration as done:
                    self._result.answers.update(zip(self._task.jobs[self._number].positions, done.value, strict=True))
                    del running[self._number]

    def _heartbeat(self) -> None:
        now = time.monotonic()
        if now - self._armed_at > _REARM_SECONDS:
            self._armed_at, self._deadline = now, time.time() + self._patience
            die_after(self._patience + _REARM_SECONDS)
        TRACE.pack_into(self._trace, 0, self._number, self._deadline)

    def _answer(self, job: Job, fetched: FetchedFile | None) -> Steps[Sequence[bytes | Failure]]:
        try:
            return (yield from self._compute(job) if job.path is None else self._read(job, job.path, fetched))
        except (PrepError, ImportError):
            raise
        except Exception as error:
            # One odd file must not cost the run. A fault that hits every row trips `max_unreadable`.
            return [failure_from(error)] * len(job.positions)

    def _read(self, job: Job, path: str, fetched: FetchedFile | None) -> Steps[list[bytes]]:
        """Results count only if the file stood still from hashing to the end of decoding."""
        before = job.stat_signature
        for _ in range(_ATTEMPTS):
            file = self._fetch(path, job.member, fetched) if is_url(path) else MediaFile(path, job.member)
            content, fetched = file.content_hash(), None
            yield
            keys, entries = yield from self._extract(job, file, content)
            after = stat_signature(path, job.member)
            if before is not None and after.digest == before.digest:
                self._entries.update(entries)
                if before.settled:
                    self._result.contents[before.digest] = content
                return keys
            before = after
        raise Unreadable("changing", "it kept changing while it was read")

    def _fetch(self, url: str, member: str | None, fetched: FetchedFile | None) -> MediaFile:
        """Waiting for the network is no hang, or an outage would cost rows."""
        file = fetched or FetchedFile(url, member, self._task.scratch)
        die_after(0)
        self._armed_at = -math.inf
        file.fetch()
        self._heartbeat()
        return file

    def _compute(self, job: Job) -> Steps[list[bytes]]:
        keys, entries = yield from self._extract(job, None, b"")
        self._entries.update(entries)
        return keys

    def _extract(self, job: Job, file: MediaFile | None, content: bytes) -> Steps[tuple[list[bytes], dict[bytes, Any]]]:
        keys = [cache_key(content, request, self._task.payload_inputs) for request in job.requests]
        # A copy of this content earlier in the burst is about to give these results.
        while not self._in_progress.isdisjoint(keys):
            yield
        wanted = {key: request for key, request in zip(keys, job.requests, strict=True) if not self._is_known(key)}
        if not wanted:
            return keys, {}
        self._in_progress.update(wanted)
        try:
            yield
            entries = yield from self._entries_for(file, wanted)
        finally:
            self._in_progress.difference_update(wanted)
        if len(entries) < len(wanted):
            raise PrepError(f"{type(self._task.extractor).__name__} gave no result for some rows of {job.path}.")
        return keys, entries

    def _entries_for(self, file: MediaFile | None, wanted: Mapping[bytes, Request]) -> Steps[dict[bytes, Any]]:
        order, entries = list(wanted), {}
        requests = [Request(request.span, self._with_arrays(request.values)) for request in wanted.values()]
        try:
            for given in self._results(file, requests):
                # Only the extractor knows where it holds little. At a result it may hold a whole video decoder.
                if given is None:
                    yield
                    continue
                key = order[given[0]]
                entries[key] = self._entry(key, given[1])
                self._heartbeat()
        except Unreadable as error:
            return {key: self._entry(key, error) for key in order}
        return entries

    def _is_known(self, key: bytes) -> bool:
        return key in self._entries or bool(self._cached.searchsorted(key) != self._cached.searchsorted(key, "right"))

    def _with_arrays(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        return {
            name: read_array(value, self._task.packs) if value and name in self._task.payload_inputs else value
            for name, value in values.items()
        }

    def _results(self, file: MediaFile | None, requests: list[Request]) -> Results:
        extractor = self._task.extractor
        if isinstance(extractor, FileExtractor) and file is not None:
            return extractor.extract(file, requests)
        assert isinstance(extractor, RowExtractor)
        return enumerate(extractor.extract(request.values) for request in requests)

    def _entry(self, key: bytes, result: Extracted | Unreadable) -> dict[str, Any]:
        if isinstance(result, Unreadable):
            return {KEY: key, REASON: result.reason, DETAIL: result.detail}
        with _store_errors(self._task.scratch):
            payload = None if result.payload is None else self._pack.add(result.payload, result.encoding)
        return {KEY: key, PAYLOAD: payload, **result.measurements}


def _mapped(path: Path, content: bytes) -> mmap.mmap:
    """A new file that can be written without a system call."""
    with _store_errors(path.parent), open(path, "w+b", buffering=0) as file:
        file.write(content)
        return mmap.mmap(file.fileno(), 0)


@contextmanager
def _store_errors(folder: Path) -> Iterator[None]:
    """A full disk is the run's problem and not a row's."""
    try:
        yield
    except OSError as error:
        raise PrepError(f"Cannot write to {folder}: {error.strerror or error}. Finished rows are cached.") from None

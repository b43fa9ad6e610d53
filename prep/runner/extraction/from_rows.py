"""Running a `RowExtractor` in a worker: in batches of like length if it takes them, and else row by row."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

from prep.core.errors import PrepError, Unreadable
from prep.core.extractors import Extracted, Resources, RowExtractor
from prep.runner.extraction.tasks import SEVERAL, Failure, Job, cache_key, failure_from
from prep.runner.extraction.workbench import FATAL, Workbench

_LOADER_THREADS = 2

Inputs = list[dict[str, Any]]


class _Row(NamedTuple):
    number: int
    job: Job
    key: bytes
    values: dict[str, Any]


def extract_from_rows(extractor: RowExtractor, bench: Workbench) -> None:
    """Answer each row of a task, running the extractor once for each key that is not cached."""
    task, rows = bench.task, {}
    for number, job in enumerate(task.jobs):
        for position, request in zip(job.positions, job.requests, strict=True):
            key = bench.result.answers[position] = cache_key(b"", request, task.payload_inputs)
            if key not in rows and not bench.is_known(key):
                rows[key] = _Row(number, job, key, dict(request.values))

    runner = _Runner(extractor, bench)
    if extractor.takes_batches and not task.row_by_row:
        batches = list(_batches(list(rows.values()), task.payload_inputs, extractor.resources))
    else:
        batches = [[row] for row in rows.values()]
    # After a crash, nothing may run beside the row that would get the blame.
    threads = _LOADER_THREADS if extractor.resources.gpu and not task.row_by_row else 0
    with closing(_load_ahead(runner.load, batches, threads)) as inputs:
        for batch, loaded in zip(batches, inputs, strict=True):
            runner.run(batch, loaded)
    bench.result.answers = {position: runner.failures.get(key, key) for position, key in bench.result.answers.items()}


def _length(row: _Row, payload_inputs: Sequence[str]) -> int:
    """The elements of a row's arrays, strings and lists."""
    arrays = (math.prod(row.values[name]["shape"]) for name in payload_inputs if row.values[name])
    return sum(arrays) + sum(len(value) for value in row.values.values() if isinstance(value, str | bytes | list))


def _batches(rows: list[_Row], payload_inputs: Sequence[str], resources: Resources) -> Iterator[list[_Row]]:
    """Batch the rows longest first, so that little is padding and a batch's first row sets its size."""
    rows = sorted(rows, key=lambda row: -_length(row, payload_inputs))
    start = 0
    while start < len(rows):
        fitting = resources.batch_elements // max(_length(rows[start], payload_inputs), 1)
        size = max(min(fitting, resources.batch_rows), 1)
        yield rows[start : start + size]
        start += size


def _load_ahead(
    load: Callable[[list[_Row]], Inputs], batches: Sequence[list[_Row]], threads: int
) -> Generator[Callable[[], Inputs], None, None]:
    """For each batch, a call that gives its inputs. Threads read the next ones while the GPU works."""
    if not threads:
        yield from (partial(load, batch) for batch in batches)
        return
    with ThreadPoolExecutor(threads, "prep-loader") as loaders:
        loading: deque[Future[Inputs]] = deque()
        for batch in batches:
            loading.append(loaders.submit(load, batch))
            if len(loading) > threads:
                yield loading.popleft().result
        while loading:
            yield loading.popleft().result


class _WrongCount(PrepError):
    """A batch gave too few or too many results. Which is whose cannot be told, and a retry would hide the fault."""


class _Runner:
    def __init__(self, extractor: RowExtractor, bench: Workbench) -> None:
        self._extractor = extractor
        self._bench = bench
        self._takes_batches = extractor.takes_batches
        self.failures: dict[Any, Failure] = {}

    def load(self, batch: list[_Row]) -> Inputs:
        # A batch that fails may have changed its inputs, which the retry must not see.
        return [self._bench.with_arrays(deepcopy(row.values) if len(batch) > 1 else row.values) for row in batch]

    def run(self, batch: list[_Row], inputs: Callable[[], Inputs]) -> None:
        if len(batch) == 1:
            self._run_alone(batch[0], inputs)
        elif not self._run_together(batch, inputs):
            for row in batch:
                self._run_alone(row, partial(self.load, [row]))

    def _run_together(self, batch: list[_Row], inputs: Callable[[], Inputs]) -> bool:
        self._bench.heartbeat(SEVERAL, sum(row.job.weight for row in batch))
        try:
            for row, result in zip(batch, self._results(inputs()), strict=True):
                self._bench.entries[row.key] = self._bench.store(row.key, result)
        except _WrongCount:
            raise
        except Exception:
            # Even a fatal one may come of the batch's size. If not, a row alone raises it again.
            return False
        return True

    def _run_alone(self, row: _Row, inputs: Callable[[], Inputs]) -> None:
        bench = self._bench
        bench.heartbeat(row.number, row.job.weight)
        bench.entries.pop(row.key, None)
        try:
            try:
                (result,) = self._results(inputs())
            except Unreadable as error:
                result = error
            bench.entries[row.key] = bench.store(row.key, result)
        except FATAL:
            raise
        except Exception as error:
            self.failures[row.key] = failure_from(error)

    def _results(self, inputs: Inputs) -> Sequence[Extracted | Unreadable]:
        if not self._takes_batches:
            return [self._extractor.extract(values) for values in inputs]
        rows, given = len(inputs), self._extractor.extract_batch(inputs)
        results = [] if given is None or isinstance(given, Extracted) else list(given)
        if len(results) != rows:
            raise _WrongCount(
                f"{type(self._extractor).__name__}.extract_batch must return a list with one result for each row, "
                f"and gave {len(results)} for a batch of {rows}."
            )
        return results

"""Handing the rows that the cache cannot answer to workers, and committing what comes back."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from prep.core.extractors import Extractor, FileExtractor
from prep.core.progress import progress_bar
from prep.executors import Executor
from prep.io.locations import Location
from prep.runner.extraction.commits import Committer
from prep.runner.extraction.crash_recovery import CrashRecovery
from prep.runner.extraction.jobs import Pace, divide
from prep.runner.extraction.keys import RowKeys
from prep.runner.extraction.tasks import Layout, Task
from prep.runner.extraction.worker import answer_task
from prep.store.cache import Cache
from prep.store.cache.index import Index, Snapshot
from prep.store.disk import unique_name

# A GPU waits between two tasks, and wants full batches.
_GPU_TASK_SCALE = 4


@dataclass(frozen=True)
class Computation:
    """One step's work on the rows that are not cached."""

    label: str
    extractor: Extractor
    layout: Layout
    rows: pa.Table
    signatures: np.ndarray | None
    keys: RowKeys
    index: Index
    cache: Cache
    executor: Executor
    hang_seconds: float

    def run(self, misses: np.ndarray, known: Snapshot) -> None:
        """Note the keys of the rows at `misses`, and add to the index those entries that `known` lacks."""
        extractor, layout, keys, scratch = self.extractor, self.layout, self.keys, self.cache.scratch
        step, recovery, gpu = unique_name(), CrashRecovery(keys.note), extractor.resources.gpu
        with (
            self.executor.for_step(gpu) as chosen,
            Committer(extractor, self.index, self.cache) as committer,
            nullcontext(misses) if layout.media else keys.one_row_each(misses) as wanted,
            progress_bar(self.label, len(wanted)) as advance,
        ):
            scale, pace, by_length = _GPU_TASK_SCALE if gpu else 1, Pace(), extractor.takes_batches
            shareable = partial(self._shareable, chosen)
            works = divide(
                layout, self.rows, wanted, self.signatures, chosen.workers, by_length, scale, pace, shareable
            )
            sent = extractor.for_workers(scratch)
            tasks = (Task(sent, layout, work, known, scratch, self.hang_seconds, step) for work in works)
            for reply in chosen.map(answer_task, tasks, recovery.replace):
                recovery.note_success()
                pace.note(reply.rate / scale)
                committer.add(reply)
                keys.note(reply.answers)
                advance(len(reply.answers.positions))

    def _shareable(self, executor: Executor, locations: list[Location]) -> set[Location]:
        from prep.runner.extraction.sharing import shareable

        assert isinstance(self.extractor, FileExtractor)
        return shareable(self.extractor, executor, self.hang_seconds, locations)

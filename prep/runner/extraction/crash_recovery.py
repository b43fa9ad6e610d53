"""What to do when a worker dies: find out whether a row killed it, and let that cost only the row."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from prep.core.errors import PrepError
from prep.runner.extraction.tasks import SEVERAL, Answers, Failure, Task, last_trace
from prep.store.disk import unique_name

# Pre-emption and the out-of-memory killer also end workers, so one death rejects no row.
_MOST_CRASHES = 3
_MOST_HANGS = 2
_MOST_UNTRACED_DEATHS = 10
_POISON_FILES_IN_A_ROW = 20


class CrashRecovery:
    """Retries the tasks of dead workers, and rejects a poison row: one that kills its worker every time."""

    def __init__(self, reject: Callable[[Answers], None]) -> None:
        self._reject = reject
        self._deaths: Counter[int] = Counter()
        self._untraced_deaths: Counter[int] = Counter()
        self._poison_files = 0

    def note_success(self) -> None:
        self._poison_files = 0

    def replace(self, task: Task) -> Sequence[Task]:
        """Return the tasks that replace a lost one: the job that its worker was on alone, and the rest together."""
        trace = last_trace(task)
        # Under `row_by_row` no batch holds several jobs, so a death in one is as unexplained as one with no trace.
        if trace is None or (trace.job == SEVERAL and task.row_by_row):
            first = int(task.work.positions[0])
            self._untraced_deaths[first] += 1
            if self._untraced_deaths[first] > _MOST_UNTRACED_DEATHS:
                raise PrepError("Workers keep dying outside any row's work. Finished rows are cached.")
            return [replace(task, name=unique_name())]

        task = replace(task, row_by_row=True, name=unique_name())
        if trace.job == SEVERAL:
            return [task]

        suspect = task.only([trace.job])
        others = [job for job in range(len(task.work.counts)) if job != trace.job]
        again = [task.only(others)] if others else []
        hung, first = time.time() >= trace.deadline, int(suspect.work.positions[0])
        self._deaths[first] += 1
        if self._deaths[first] < (_MOST_HANGS if hung else _MOST_CRASHES):
            return [suspect, *again]
        self._reject_poison_rows(suspect, hung)
        return again

    def _reject_poison_rows(self, task: Task, hung: bool) -> None:
        positions, seconds = task.work.positions.tolist(), task.hang_seconds
        process = "the decoder" if task.layout.media else f"the process that ran {type(task.extractor).__name__}"
        failure = Failure("crashed", f"it crashed {process}, or took all the memory, each time it was tried")
        if hung:
            failure = Failure("timed_out", f"it gave no result for over {seconds:g} s (hang_seconds) each time")
        self._reject(Answers.of(dict.fromkeys(positions, failure)))
        self._poison_files += 1
        if self._poison_files >= _POISON_FILES_IN_A_ROW:
            raise PrepError(
                f"{self._poison_files} files in a row failed alike: {failure.detail}. Finished rows are cached. "
                "If memory is short, run again with fewer --workers."
            )

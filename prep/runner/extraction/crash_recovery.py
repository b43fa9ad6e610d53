"""What to do when a worker dies: find out whether a row killed it, and let that cost only the row."""

import time
from collections import Counter
from collections.abc import MutableSequence, Sequence
from dataclasses import replace

from prep.core.errors import PrepError
from prep.runner.extraction.tasks import SEVERAL, Failure, Task, last_trace
from prep.store.disk import unique_name

# Pre-emption and the out-of-memory killer also end workers, so one death convicts no row.
_MOST_CRASHES = 3
_MOST_HANGS = 2
_DEATHS_BEFORE_STARTING = 10
_POISON_FILES_IN_A_ROW = 20


class CrashRecovery:
    def __init__(self, answers: MutableSequence[bytes | Failure | None]) -> None:
        self._answers = answers
        self._deaths: Counter[int] = Counter()
        self._false_starts: Counter[int] = Counter()
        self._poison_files = 0

    def note_success(self) -> None:
        self._poison_files = 0

    def replace(self, task: Task) -> Sequence[Task]:
        """The job that the worker was on runs again alone, and the others together."""
        trace = last_trace(task)
        if trace is None:
            first = task.jobs[0].positions[0]
            self._false_starts[first] += 1
            if self._false_starts[first] > _DEATHS_BEFORE_STARTING:
                raise PrepError("Workers keep dying outside any row's work. Finished rows are cached.")
            return [replace(task, name=unique_name())]

        task = replace(task, row_by_row=True, name=unique_name())
        if trace.job == SEVERAL:
            return [task]

        suspect = task.jobs[trace.job]
        groups = [[job for job in task.jobs if job is not suspect]]
        hung = time.time() >= trace.deadline
        self._deaths[suspect.positions[0]] += 1
        if self._deaths[suspect.positions[0]] < (_MOST_HANGS if hung else _MOST_CRASHES):
            groups.insert(0, [suspect])
        else:
            self._reject_poison_rows(suspect.positions, hung, task.hang_seconds)
        return [replace(task, jobs=jobs, name=unique_name()) for jobs in groups if jobs]

    def _reject_poison_rows(self, positions: Sequence[int], hung: bool, seconds: float) -> None:
        failure = Failure("crashed", "it crashed the decoder, or took all the memory, each time it was tried")
        if hung:
            failure = Failure("timed_out", f"it gave no result for over {seconds:g} s (hang_seconds) each time")
        for position in positions:
            self._answers[position] = failure
        self._poison_files += 1
        if self._poison_files >= _POISON_FILES_IN_A_ROW:
            raise PrepError(
                f"{self._poison_files} files in a row failed alike: {failure.detail}. Finished rows are cached. "
                "If memory is short, run again with fewer --workers."
            )

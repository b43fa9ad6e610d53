"""What to do when a worker dies: find out whether a row killed it, and let that cost only the row."""

import time
from collections import Counter
from collections.abc import MutableSequence, Sequence
from dataclasses import replace

from prep.errors import PrepError
from prep.extraction.tasks import Failure, Task, last_trace
from prep.store.disk import unique_name

# Pre-emption and the out-of-memory killer also end workers, so one death convicts no row.
_DEATHS_TO_CONVICT = 3
_HANGS_TO_CONVICT = 2
_DEATHS_BEFORE_STARTING = 10
_CONVICTIONS_IN_A_ROW = 20


class Losses:
    def __init__(self, answers: MutableSequence[bytes | Failure | None]) -> None:
        self._answers = answers
        self._deaths: Counter[int] = Counter()
        self._false_starts: Counter[int] = Counter()
        self._convictions = 0

    def note_success(self) -> None:
        self._convictions = 0

    def replace(self, task: Task) -> Sequence[Task]:
        """The job that the worker was on runs again alone, and the others together."""
        trace = last_trace(task)
        if trace is None:
            first = task.jobs[0].positions[0]
            self._false_starts[first] += 1
            if self._false_starts[first] > _DEATHS_BEFORE_STARTING:
                raise PrepError("Workers keep dying outside any row's work. Finished rows are cached.")
            return [replace(task, name=unique_name())]

        suspect = task.jobs[trace.job]
        groups = [[job for job in task.jobs if job is not suspect]]
        hung = time.time() >= trace.deadline
        self._deaths[suspect.positions[0]] += 1
        if self._deaths[suspect.positions[0]] < (_HANGS_TO_CONVICT if hung else _DEATHS_TO_CONVICT):
            groups.insert(0, [suspect])
        else:
            self._convict(suspect.positions, hung, task.hang_seconds)
        return [replace(task, jobs=jobs, name=unique_name()) for jobs in groups if jobs]

    def _convict(self, positions: Sequence[int], hung: bool, seconds: float) -> None:
        failure = Failure("crashed", "it crashed the decoder, or took all the memory, each time it was tried")
        if hung:
            failure = Failure("timed_out", f"it gave no result for over {seconds:g} s (hang_seconds) each time")
        for position in positions:
            self._answers[position] = failure
        self._convictions += 1
        if self._convictions >= _CONVICTIONS_IN_A_ROW:
            raise PrepError(
                f"{self._convictions} files in a row failed alike: {failure.detail}. Finished rows are cached. "
                "If memory is short, run again with fewer --workers."
            )

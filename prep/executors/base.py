"""The contract of an executor, and the watchdog that its workers run under."""

import math
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from threadpoolctl import threadpool_limits

from prep.core.errors import PrepError

Task = TypeVar("Task")
Result = TypeVar("Result")

_in_worker = False


def give_up(task: Any) -> Sequence[Any]:
    raise PrepError("A worker died, as happens when memory runs out. Run again, with fewer --workers if it was that.")


class Executor(Protocol):
    @property
    def workers(self) -> int: ...

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        on_loss: Callable[[Task], Sequence[Task]] = give_up,
    ) -> Iterator[Result]:
        """Yield results as they come. When a worker dies, `on_loss` gives the tasks to run in place of its own."""

    def close(self) -> None:
        """Leave no worker behind."""


def become_worker() -> None:
    """Mark this process as one that may be killed. Workers are processes, so each takes one thread."""
    global _in_worker
    if not _in_worker:
        _in_worker = True
        threadpool_limits(1)


def die_after(seconds: float) -> None:
    """Kill this worker unless called again in time; 0 disarms. The kernel does it, so it works inside C code too."""
    if _in_worker:
        signal.alarm(min(math.ceil(seconds), 1 << 30))

"""The contract of an executor, and what its workers have: a watchdog, and what they set up for a step."""

import math
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from prep.core.errors import PrepError

Task = TypeVar("Task")
Result = TypeVar("Result")

_in_worker = False
_kept: dict[str, Any] = {}


def give_up(task: Any) -> Sequence[Any]:
    """The default `on_loss`: fail the run."""
    raise PrepError("A worker died, as happens when memory runs out. Run again, with fewer --workers if it was that.")


class Executor(Protocol):
    """An unordered map over worker processes."""

    @property
    def workers(self) -> int: ...

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        on_loss: Callable[[Task], Sequence[Task]] = give_up,
    ) -> Iterator[Result]:
        """Yield results as they come, and take each task only when there is room for it.

        When a worker dies, `on_loss` gives the tasks to run in place of its own.
        """

    def for_step(self, gpu: bool) -> AbstractContextManager["Executor"]:
        """The executor for one step: this one, or with `gpu` one process for each GPU, which ends with the step."""

    def close(self) -> None:
        """Leave no worker behind."""


class Backlog(Generic[Task]):
    """The tasks that wait for a worker. Those of a lost worker go first, and the others are drawn one at a time."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._source = iter(tasks)
        self._drawn: deque[Task] = deque()

    def has_more(self) -> bool:
        if not self._drawn:
            self._drawn.extend(islice(self._source, 1))
        return bool(self._drawn)

    def take(self) -> Task:
        return self._drawn.popleft()

    def put_first(self, tasks: Sequence[Task]) -> None:
        self._drawn.extendleft(reversed(tasks))


def once_for_step(step: str, make: Callable[[], Result]) -> Result:
    """Call `make` once for each step in this process. Its result may hold a model, so an earlier step's is dropped."""
    if (made := _kept.get(step)) is None:
        forget_step()
        made = _kept[step] = make()
    return made


def forget_step() -> None:
    _kept.clear()


def become_worker() -> None:
    """Mark this process as one that may be killed. Workers are processes, so each takes one thread."""
    global _in_worker
    if not _in_worker:
        from threadpoolctl import threadpool_limits

        _in_worker = True
        threadpool_limits(1)


def die_after(seconds: float) -> None:
    """Kill this worker unless called again in time; 0 disarms. The kernel does it, so it works inside C code too."""
    if _in_worker:
        signal.alarm(min(math.ceil(seconds), 1 << 30))

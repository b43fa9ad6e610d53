"""Where tasks run. An executor is one unordered map, and no stage knows which is in use."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Protocol, TypeVar

from threadpoolctl import threadpool_limits

from prep.errors import PrepError

Task = TypeVar("Task")
Result = TypeVar("Result")


class Executor(Protocol):
    workers: int

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]: ...

    def close(self) -> None: ...


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_executor(workers: int | None) -> Executor:
    workers = usable_cpus() if workers is None else workers
    if workers < 1:
        raise PrepError(f"The number of workers must be at least 1, not {workers}.")
    return InProcess() if workers == 1 else LocalPool(workers)


class InProcess:
    workers = 1

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        with threadpool_limits(1):
            yield from map(function, tasks)

    def close(self) -> None:
        pass


def _start_worker(driver: int) -> None:
    # Ctrl-C reaches the whole process group; the driver alone acts on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)

    def leave_with_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=leave_with_driver, daemon=True).start()


class LocalPool:
    """Processes on this machine, started at the first task."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._others = set(multiprocessing.active_children())
        # Forking spares each worker the imports, and a user's script the `__main__` guard.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._pool = ProcessPoolExecutor(workers, context, initializer=_start_worker, initargs=(os.getpid(),))

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterator[Result]:
        try:
            for future in as_completed([self._pool.submit(function, task) for task in tasks]):
                yield future.result()
        except BrokenProcessPool:
            raise PrepError(
                "A worker died, as happens when memory runs out. Finished rows are cached: "
                "run again, with fewer --workers if it was memory."
            ) from None

    def close(self) -> None:
        for worker in set(multiprocessing.active_children()) - self._others:
            worker.kill()
        self._pool.shutdown(cancel_futures=True)

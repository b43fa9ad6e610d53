"""Executors on this machine.

The standard library's pools break as a whole when one worker dies, and do not say whose task it had.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from prep.core.errors import PrepError
from prep.core.user_modules import own_folders, use_folders
from prep.executors import gpus
from prep.executors.base import Backlog, Executor, Result, Task, become_worker, die_after, forget_step, give_up
from prep.executors.cpus import usable_cpus

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# Forking spares each worker the imports, and a user's script the `__main__` guard. Elsewhere it is not safe.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_WORKER_NAME = "prep-worker"
_STDIN = "<stdin>"
_UNGUARDED_EXIT = 86
_UNGUARDED = 'Each new process imports your script again, so call prep under `if __name__ == "__main__":`.'


def local_executor(workers: int | None) -> Executor:
    """Make an executor on this machine.

    0 workers is this process, where a debugger reaches and a crash ends the run.
    """
    if workers is not None and workers < 0:
        raise PrepError(f"The number of workers cannot be {workers}.")
    process = multiprocessing.current_process()
    if getattr(process, "_inheriting", False):
        # A spawned process is importing the script that started it. Our own driver says so itself, once.
        sys.exit(_UNGUARDED_EXIT if process.name == _WORKER_NAME else _UNGUARDED)
    return InProcess() if workers == 0 else LocalPool(workers)


class InProcess:
    """Runs each task in the calling process."""

    workers = 1

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        on_loss: Callable[[Task], Sequence[Task]] = give_up,
    ) -> Iterator[Result]:
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):
            yield from map(function, tasks)

    @contextmanager
    def for_step(self, gpu: bool) -> Iterator[Executor]:
        try:
            yield self
        finally:
            forget_step()

    def close(self) -> None:
        pass


def _serve(connection: "Connection", driver: int, folders: Sequence[str]) -> None:
    """A worker's main loop: run the calls that come through the pipe, until it closes or the driver dies."""

    def exit_with_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=exit_with_driver, daemon=True).start()
    # Ctrl-C reaches the whole process group; the driver alone acts on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    # Or the collector would go through all of the driver's objects, and so copy their pages.
    gc.freeze()
    become_worker()
    if folders:
        use_folders(folders)
    with suppress(EOFError, ConnectionError):
        while True:
            function, task = connection.recv()
            reply: tuple[Any, Exception | None]
            try:
                reply = function(task), None
            except Exception as error:
                error.add_note("In a worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
                reply = None, error
            die_after(0)
            connection.send(reply)


@contextmanager
def _visible_gpu(gpu: str | None) -> Iterator[None]:
    """Set CUDA_VISIBLE_DEVICES while a worker starts.

    A spawned one imports the user's script before any code of ours.
    """
    if gpu is None:
        yield
        return
    before, os.environ[gpus.VISIBLE] = os.environ.get(gpus.VISIBLE), gpu
    try:
        yield
    finally:
        if before is None:
            del os.environ[gpus.VISIBLE]
        else:
            os.environ[gpus.VISIBLE] = before


@contextmanager
def _children_allowed() -> Iterator[None]:
    """Let a worker of a `multiprocessing.Pool` start ours. Python forbids it for fear of orphans, and we leave none."""
    process = multiprocessing.current_process()
    was_daemon, process.daemon = process.daemon, False
    try:
        yield
    finally:
        process.daemon = was_daemon


@contextmanager
def _stdin_script_hidden() -> Iterator[None]:
    """Hide a script from standard input, which a spawned worker would try to run again as the file `<stdin>`."""
    main = vars(sys.modules["__main__"])
    hidden = {"__file__": main.pop("__file__")} if main.get("__file__") == _STDIN else {}
    try:
        yield
    finally:
        main.update(hidden)


class LocalPool:
    """Processes that start as tasks need them, and are replaced when they die."""

    def __init__(self, workers: int | None, devices: Sequence[str] = ()) -> None:
        """By default a worker for each CPU. With `devices`, each worker has one of those GPUs to itself."""
        self.workers = workers or usable_cpus()
        self._limit = workers
        # CUDA does not survive a fork.
        method = "spawn" if devices and gpus.cuda_has_started() else START_METHOD
        self._context: Any = multiprocessing.get_context(method)
        self._processes: dict[Connection, multiprocessing.Process] = {}
        self._free_devices = list(devices)
        self._devices: dict[Connection, str] = {}

    @contextmanager
    def for_step(self, gpu: bool) -> Iterator[Executor]:
        # With no GPU, the step itself knows whether it can do without.
        if gpu and (devices := gpus.visible_gpus()[: self._limit]):
            with closing(LocalPool(len(devices), devices)) as pool:
                yield pool
        else:
            yield self

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        on_loss: Callable[[Task], Sequence[Task]] = give_up,
    ) -> Iterator[Result]:
        from selectors import EVENT_READ, PollSelector

        waiting = Backlog(tasks)
        running: dict[Any, Task] = {}
        replies = PollSelector()
        results: list[Result] = []
        worker: Any
        while running or results or waiting.has_more():
            while len(running) < self.workers and waiting.has_more():
                worker = next((idle for idle in self._processes if idle not in running), None)
                # Starting a hundred workers takes longer than a short task does, so one that is done goes first.
                if worker is None and replies.select(0):
                    break
                worker = worker or self._start()
                running[worker] = waiting.take()
                replies.register(worker, EVENT_READ)
                # A worker that died while idle shows as a loss below.
                with suppress(ConnectionError):
                    worker.send_bytes(self._pickled((function, running[worker])))
            # Only now, so that no worker waits on what the caller does with them.
            yield from results
            results = []
            for ready, _ in replies.select() if running else ():
                replies.unregister(worker := ready.fileobj)
                task = running.pop(worker)
                try:
                    result, error = worker.recv()
                except (EOFError, OSError):
                    if self._stop(worker, timeout=1) == _UNGUARDED_EXIT:
                        raise PrepError(_UNGUARDED) from None
                    waiting.put_first(on_loss(task))
                    continue
                if error is not None:
                    raise error
                results.append(result)

    def _pickled(self, call: Any) -> bytes:
        """Pickle a call.

        Classes go by name where a worker can find them, and those of a function or notebook by value.
        """
        has_script = getattr(sys.modules["__main__"], "__file__", _STDIN) != _STDIN
        if self._context.get_start_method() == "fork" or has_script:
            with suppress(pickle.PicklingError, AttributeError):
                return pickle.dumps(call)
        import cloudpickle

        return cloudpickle.dumps(call)

    def _start(self) -> "Connection":
        # Before the fork, so that no worker has to.
        import threadpoolctl  # noqa: F401

        ours, theirs = self._context.Pipe()
        # A forked worker has the driver's own modules, even if their files have been edited since.
        folders = [] if self._context.get_start_method() == "fork" else own_folders()
        process = self._context.Process(target=_serve, args=(theirs, os.getpid(), folders), name=_WORKER_NAME)
        if self._free_devices:
            self._devices[ours] = self._free_devices.pop(0)
        with _children_allowed(), _stdin_script_hidden(), _visible_gpu(self._devices.get(ours)):
            process.start()
        self._processes[ours] = process
        theirs.close()
        return ours

    def _stop(self, worker: "Connection", timeout: float = 0) -> int | None:
        """Kill a worker that has not ended within `timeout` seconds, and return its exit code."""
        process = self._processes.pop(worker)
        process.join(timeout)
        process.kill()
        process.join()
        worker.close()
        if worker in self._devices:
            self._free_devices.append(self._devices.pop(worker))
        return process.exitcode

    def close(self) -> None:
        # All at once, since each takes a while to give back its memory.
        for process in self._processes.values():
            process.kill()
        for worker in list(self._processes):
            self._stop(worker)

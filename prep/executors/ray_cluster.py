"""An executor on a Ray cluster. Ray places the tasks; retries are ours, since they must find the row at fault."""

import json
import logging
import sys
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from prep.core.errors import PrepError
from prep.executors import ray_worker
from prep.executors.base import Backlog, Executor, Result, Task, forget_step, give_up
from prep.executors.ray_session import ray, ray_session

logger = logging.getLogger(__name__)

# One running and one queued: no CPU waits for the driver, and an autoscaler sees demand.
_TASKS_PER_CPU = 2
_RECOUNT_SECONDS = 1
_WARN_AFTER_SECONDS = 60
_LOSSES = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.RayActorError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.ObjectLostError,
)


def _folders_of(modules: Iterable[str]) -> dict[str, str]:
    """The entry of `sys.path` that holds each of a user's modules. Classes in a script travel by value instead."""
    folders = {}
    for name in sorted(set(modules)):
        spec = sys.modules[name].__spec__
        if name.partition(".")[0] not in ("prep", "__main__") and spec and spec.origin:
            depth = name.count(".") + bool(spec.submodule_search_locations)
            folders[name] = str(Path(spec.origin).absolute().parents[depth])
    return folders


class _RayPool(ABC):
    """The unordered map over one of a cluster's resources."""

    def __init__(self, resource: str, limit: int | None) -> None:
        self._resource = resource
        self._limit = limit
        self._running: dict[Any, Any] = {}
        self._count, self._counted_at = 0, -float("inf")

    @abstractmethod
    def _has_room(self) -> bool: ...

    @abstractmethod
    def _submit(self, call: bytes) -> Any: ...

    @abstractmethod
    def _release(self, reference: Any, lost: bool) -> None: ...

    def _starting(self) -> list[Any]:
        """References to wait for besides those of tasks."""
        return []

    def _counted(self) -> int:
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._count, self._counted_at = int(ray.cluster_resources().get(self._resource, 0)), time.monotonic()
        return self._count

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        on_loss: Callable[[Task], Sequence[Task]] = give_up,
    ) -> Iterator[Result]:
        waiting = Backlog(tasks)
        results: list[Result] = []
        answered_at = time.monotonic()
        while self._running or results or waiting.has_more():
            while waiting.has_more() and self._has_room():
                task = waiting.take()
                self._running[self._submit(ray.cloudpickle.dumps((function, task)))] = task
            yield from results
            results = []
            for reference in self._finished(waiting.has_more()):
                task, answered_at = self._running.pop(reference), time.monotonic()
                try:
                    results.append(_result(reference))
                except _LOSSES:
                    self._release(reference, lost=True)
                    waiting.put_first(on_loss(task))
                else:
                    self._release(reference, lost=False)
            if time.monotonic() - answered_at > _WARN_AFTER_SECONDS:
                answered_at = time.monotonic()
                logger.warning(
                    f"Waiting for Ray: {len(self._running)} tasks, {self._counted()} {self._resource}s in all."
                )

    def _finished(self, needs_workers: bool) -> list[Any]:
        """Wait for tasks to finish. It returns each second even with none, so that new nodes get work."""
        pending = [*self._running, *(self._starting() if needs_workers else ())]
        if pending and ray.wait(pending, timeout=_RECOUNT_SECONDS)[0]:
            ready = ray.wait(pending, num_returns=len(pending), timeout=0)[0]
            return [reference for reference in ready if reference in self._running]
        return []


def _result(reference: Any) -> Any:
    try:
        result, failure = ray.get(reference)
    except (*_LOSSES, ray.exceptions.RayTaskError):
        raise
    except ray.exceptions.RayError as error:
        raise PrepError(f"The Ray cluster failed. Finished rows are cached. {error}") from None
    if failure:
        raise PrepError(failure)
    return result


class RayCluster(_RayPool):
    """Runs tasks on a Ray cluster's CPUs, and those of a GPU step on its GPUs."""

    def __init__(self, address: str | None, limit: int | None, code: Sequence[Callable]) -> None:
        """At most `limit` tasks run at once. `code` is the functions and classes that they will use."""
        if limit is not None and limit < 1:
            raise PrepError(f"The number of workers on Ray cannot be {limit}.")
        super().__init__("CPU", limit)
        modules = _folders_of(item.__module__ for item in code)
        expected = ray_worker.installed(list(modules))
        self._arguments = uuid.uuid4().hex, expected, modules
        ray.cloudpickle.register_pickle_by_value(ray_worker)
        self._stack = ExitStack()
        self._session = self._stack.enter_context(ray_session(address, limit))
        # Ray keeps separate workers for each environment, so none is the caller's, or holds a stage's older code.
        own = {"runtime_env": {"env_vars": {"PREP_CODE": json.dumps(expected)}}} if self._session == "borrowed" else {}
        self._serve = ray.remote(num_cpus=1, max_retries=0, **own)(ray_worker.serve)
        # Workers start and import the code while the driver reads the manifests.
        for _ in range(self.workers if code else 0):
            self._submit(ray.cloudpickle.dumps((len, code)))

    @property
    def workers(self) -> int:
        return self._limit or max(self._counted(), 1)

    def _has_room(self) -> bool:
        return len(self._running) < self.workers * (1 if self._limit else _TASKS_PER_CPU)

    def _submit(self, call: bytes) -> Any:
        return self._serve.remote(*self._arguments, call)

    def _release(self, reference: Any, lost: bool) -> None:
        pass

    @contextmanager
    def for_step(self, gpu: bool) -> Iterator[Executor]:
        try:
            # Any other cluster may yet gain a GPU from its autoscaler.
            if gpu and (self._session != "private" or ray.cluster_resources().get("GPU")):
                with closing(_GpuActors(self._limit, self._arguments)) as actors:
                    yield actors
            else:
                yield self
        finally:
            # The driver itself repeats rows that it doubts.
            forget_step()

    def close(self) -> None:
        with self._stack:
            # By force, as a decoder in C code would not notice an interrupt.
            while self._running:
                ray.cancel(self._running.popitem()[0], force=True)


class _GpuActors(_RayPool):
    """An actor for each GPU. A task's process would be given another GPU each time, or have to load its model again."""

    def __init__(self, limit: int | None, arguments: tuple) -> None:
        super().__init__("GPU", limit)
        # No CPU, so that a node with more GPUs than free CPUs still uses them all.
        self._new_actor = partial(ray.remote(num_gpus=1, num_cpus=0)(ray_worker.Server).remote, *arguments)
        self._placing: dict[Any, Any] = {}
        self._idle: list[Any] = []
        self._busy: dict[Any, Any] = {}

    @property
    def workers(self) -> int:
        return max(self._counted(), 1) if self._limit is None else min(max(self._counted(), 1), self._limit)

    def _has_room(self) -> bool:
        """Whether an actor is idle.

        Only one that has answered counts, so no task waits on a GPU that another job holds.
        """
        for reference in (
            ray.wait(self._starting(), num_returns=len(self._placing), timeout=0)[0] if self._placing else ()
        ):
            # One that died shows as the loss of its first task.
            self._idle.append(self._placing.pop(reference))
        # One more than there are GPUs shows an autoscaler the demand.
        wanted = min(self._counted() + 1, self._limit or sys.maxsize)
        while not self._idle and len(self._placing) + len(self._busy) < wanted:
            actor = self._new_actor()
            self._placing[actor.start.remote()] = actor
        return bool(self._idle)

    def _starting(self) -> list[Any]:
        return list(self._placing)

    def _submit(self, call: bytes) -> Any:
        actor = self._idle.pop()
        reference = actor.serve.remote(call)
        self._busy[reference] = actor
        return reference

    def _release(self, reference: Any, lost: bool) -> None:
        actor = self._busy.pop(reference)
        if lost:
            ray.kill(actor)
        else:
            self._idle.append(actor)

    def for_step(self, gpu: bool) -> AbstractContextManager[Executor]:
        return nullcontext(self)

    def close(self) -> None:
        for actor in (*self._placing.values(), *self._idle, *self._busy.values()):
            ray.kill(actor)

"""An executor on a Ray cluster. Ray places the tasks; retries are ours, since they must find the row at fault."""

import json
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prep.core.errors import PrepError
from prep.executors import ray_worker
from prep.executors.base import Result, Task, give_up
from prep.executors.ray_session import ray, ray_session

# One running and one queued: no CPU waits for the driver, and an autoscaler sees demand.
_TASKS_PER_CPU = 2
_RECOUNT_SECONDS = 1
_PATIENCE_SECONDS = 60
_LOSSES = (
    ray.exceptions.WorkerCrashedError,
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


class RayCluster:
    def __init__(self, address: str | None, limit: int | None, code: Sequence[Callable]) -> None:
        """At most `limit` tasks run at once. `code` is the functions and classes that they will use."""
        if limit is not None and limit < 1:
            raise PrepError(f"The number of workers on Ray cannot be {limit}.")
        self._limit = limit
        self._run = uuid.uuid4().hex
        self._modules = _folders_of(item.__module__ for item in code)
        self._expected = ray_worker.installed(list(self._modules))
        self._running: dict[Any, Any] = {}
        self._cpus, self._counted_at = 0, -float("inf")
        ray.cloudpickle.register_pickle_by_value(ray_worker)
        self._stack = ExitStack()
        borrowed = self._stack.enter_context(ray_session(address, limit))
        # Ray keeps separate workers for each environment, so none is the caller's, or holds a stage's older code.
        own = {"runtime_env": {"env_vars": {"PREP_CODE": json.dumps(self._expected)}}} if borrowed else {}
        self._serve = ray.remote(num_cpus=1, max_retries=0, **own)(ray_worker.serve)
        # Workers start and import the code while the driver reads the manifests.
        for _ in range(self.workers if code else 0):
            self._submit(len, code)

    def _submit(self, function: Callable, task: Any) -> Any:
        return self._serve.remote(self._run, self._expected, self._modules, ray.cloudpickle.dumps((function, task)))

    @property
    def workers(self) -> int:
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._cpus, self._counted_at = int(ray.cluster_resources().get("CPU", 0)), time.monotonic()
        return self._limit or max(self._cpus, 1)

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        on_loss: Callable[[Task], Sequence[Task]] = give_up,
    ) -> Iterator[Result]:
        waiting = deque(tasks)
        results: list[Result] = []
        heard_at = time.monotonic()
        while waiting or self._running or results:
            window = self.workers * (1 if self._limit else _TASKS_PER_CPU)
            while waiting and len(self._running) < window:
                task = waiting.popleft()
                self._running[self._submit(function, task)] = task
            yield from results
            results = []
            for reference in self._finished():
                task, heard_at = self._running.pop(reference), time.monotonic()
                try:
                    result, complaint = ray.get(reference)
                except _LOSSES:
                    waiting.extendleft(reversed(on_loss(task)))
                    continue
                except ray.exceptions.RayTaskError:
                    raise
                except ray.exceptions.RayError as error:
                    raise PrepError(f"The Ray cluster failed. Finished rows are cached. {error}") from None
                if complaint:
                    raise PrepError(complaint)
                results.append(result)
            if time.monotonic() - heard_at > _PATIENCE_SECONDS:
                heard_at = time.monotonic()
                print(f"Waiting for Ray: {len(self._running)} tasks, {self._cpus} CPUs in all.", file=sys.stderr)

    def _finished(self) -> list[Any]:
        """Comes back each second even with none, so that new nodes get work."""
        pending = list(self._running)
        if pending and ray.wait(pending, timeout=_RECOUNT_SECONDS)[0]:
            return ray.wait(pending, num_returns=len(pending), timeout=0)[0]
        return []

    def close(self) -> None:
        with self._stack:
            # By force, as a decoder in C code would not notice an interrupt.
            while self._running:
                ray.cancel(self._running.popitem()[0], force=True)

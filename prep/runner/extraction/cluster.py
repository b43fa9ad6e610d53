"""Extraction on other machines. A node's word counts only where it sees the same files as the driver."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from prep.core.errors import PrepError, Unreadable, suggest
from prep.core.extractors import Extractor
from prep.executors import Executor, local_executor
from prep.executors.base import give_up
from prep.io.files import MediaFile, stat_signature
from prep.runner.extraction.tasks import Failure, Job, Task, TaskResult, cache_key
from prep.runner.extraction.worker import run_task
from prep.store.disk import unique_name

# Every node imports this module, and has no use for the manifest readers.
if TYPE_CHECKING:
    from prep.config.pipeline import Pipeline

EXECUTORS = ("local", "ray")
# A wrong mount, permission or installation on one node would cause these too.
_DOUBTFUL_REASONS = ("missing", "io_error", "error")


def choose_executor(name: str, address: str | None, workers: int | None, pipeline: "Pipeline") -> Executor:
    if name not in EXECUTORS:
        raise PrepError(f"There is no executor '{name}'. {suggest(name, EXECUTORS)}")
    if name == "local":
        if address is not None:
            raise PrepError("An address names a Ray cluster, so it needs --executor ray.")
        return local_executor(workers)
    from prep.executors.ray_cluster import RayCluster

    steps = [part for entry in pipeline.entries for part in entry.step.parts()]
    extractors = [type(step) for step in steps if isinstance(step, Extractor)]
    return CrossChecked(RayCluster(address, workers, [_run_on_node, *extractors] if extractors else []))


class _NodeResult(NamedTuple):
    result: TaskResult
    node: str
    doubts: Task
    """The task, with only those jobs that another machine might have answered otherwise."""


class CrossChecked:
    """Sends extraction to a cluster, and has the driver confirm whatever could depend on the node."""

    def __init__(self, cluster: Executor) -> None:
        self._cluster = cluster

    @property
    def workers(self) -> int:
        return self._cluster.workers

    def map(self, function: Callable, tasks: Sequence, on_loss: Callable = give_up) -> Iterator[Any]:
        if function is not run_task:
            # The rest is looking at files, and only the driver's machine says which exist.
            with closing(local_executor(None)) as pool:
                yield from pool.map(function, tasks, on_loss)
            return
        for node_result in self._cluster.map(_run_on_node, tasks, on_loss):
            for job in node_result.doubts.jobs:
                _confirm(job, node_result)
            yield node_result.result

    def close(self) -> None:
        self._cluster.close()


def _run_on_node(task: Task) -> _NodeResult:
    from prep.executors.ray_worker import node_name

    # The driver has just written this file, under a new name.
    if not task.cached_keys.exists() or not os.access(task.scratch, os.W_OK):
        raise PrepError(
            f"the store {task.packs.parent.parent} is not the driver's, or cannot be written. "
            "Put it on a file system that every node mounts at the same path, as the same user."
        )
    result = run_task(task)
    return _NodeResult(result, node_name(), replace(task, jobs=[job for job in task.jobs if _in_doubt(job, result)]))


def _in_doubt(job: Job, result: TaskResult) -> bool:
    answer = result.answers[job.positions[0]]
    if isinstance(answer, Failure):
        return answer.reason in _DOUBTFUL_REASONS
    if job.path is None or job.stat_signature is None or job.stat_signature.digest in result.contents:
        return False
    try:
        return stat_signature(job.path, job.member).digest != job.stat_signature.digest
    except OSError:
        return True


def _confirm(job: Job, node_result: _NodeResult) -> None:
    task, answer = node_result.doubts, node_result.result.answers[job.positions[0]]
    if isinstance(answer, Failure):
        ours = run_task(replace(task, jobs=[job], name=unique_name())).answers[job.positions[0]]
        if isinstance(ours, Failure) and ours.reason == answer.reason:
            return
        difference = f"fails there ({answer.detail}), but not on the driver"
    else:
        try:
            content = MediaFile(job.path or "", job.member).content_hash()
        except (OSError, Unreadable):
            content = b""
        if cache_key(content, job.requests[0], task.payload_inputs) == answer:
            return
        difference = "holds other bytes there than on the driver"
    raise PrepError(
        f"On the node {node_result.node}: {job.path or type(task.extractor).__name__} {difference}. "
        "Every node must see the same files at the same paths. Finished rows are cached."
    )

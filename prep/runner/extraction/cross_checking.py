"""Extraction on a cluster, where the driver confirms whatever could depend on the node."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from prep.core.errors import PrepError, Unreadable
from prep.executors import Executor, local_executor
from prep.executors.base import give_up
from prep.io.files import MediaFile, stat_signature
from prep.runner.extraction.tasks import Failure, Job, Reply, Task, TaskResult, cache_key
from prep.runner.extraction.worker import answer_task, run_task

# A wrong mount, permission or installation on one node would cause these too.
_DOUBTFUL_REASONS = ("missing", "io_error", "error")


class _NodeResult(NamedTuple):
    reply: Reply
    node: str
    doubts: list[tuple[Task, bytes | Failure]]
    """Each job that another machine might have answered otherwise, as a task, with its first row's answer."""


class CrossChecked:
    """Sends extraction to a cluster, and has the driver confirm whatever could depend on the node."""

    def __init__(self, cluster: Executor) -> None:
        self._cluster = cluster

    @property
    def workers(self) -> int:
        return self._cluster.workers

    def map(self, function: Callable, tasks: Iterable, on_loss: Callable = give_up) -> Iterator[Any]:
        if function is not answer_task:
            # The rest is looking at files, and only the driver's machine says which exist.
            with closing(local_executor(None)) as pool:
                yield from pool.map(function, tasks, on_loss)
            return
        for node_result in self._cluster.map(run_on_node, tasks, on_loss):
            for task, answer in node_result.doubts:
                _confirm(task, answer, node_result.node)
            yield node_result.reply

    @contextmanager
    def for_step(self, gpu: bool) -> Iterator[Executor]:
        with self._cluster.for_step(gpu) as chosen:
            yield CrossChecked(chosen)

    def close(self) -> None:
        self._cluster.close()


def run_on_node(task: Task) -> _NodeResult:
    """Run a task on a node, and list the answers that the driver has to confirm."""
    from prep.executors.ray_worker import node_name

    # The driver has just made this folder, under a new name.
    if not os.access(task.scratch, os.W_OK):
        raise PrepError(
            f"the store {task.packs.parent} is not the driver's, or cannot be written. "
            "Put it on a file system that every node mounts at the same path, as the same user."
        )
    result = run_task(task)
    doubts = [
        (task.only([number]), result.answers[job.positions[0]])
        for number, job in enumerate(task.jobs)
        if _in_doubt(job, result)
    ]
    return _NodeResult(Reply.of(result), node_name(), doubts)


def _in_doubt(job: Job, result: TaskResult) -> bool:
    """Whether a job failed as a misconfigured node would, or its file looks different here than on the driver."""
    answer = result.answers[job.positions[0]]
    if isinstance(answer, Failure):
        return answer.reason in _DOUBTFUL_REASONS
    if job.location is None or job.stat_signature is None or job.stat_signature.digest in result.contents:
        return False
    try:
        return stat_signature(job.location).digest != job.stat_signature.digest
    except OSError:
        return True


def _content_of(job: Job) -> bytes:
    try:
        return MediaFile(job.location).content_hash() if job.location else b""
    except (OSError, Unreadable):
        return b""


def _fails_here_too(task: Task, failure: Failure) -> bool:
    (job,) = task.jobs
    if task.extractor.resources.gpu:
        # The driver may have no GPU, so it can only tell whether the file is there to be read.
        return failure.reason != "missing" or not _content_of(job)
    ours = run_task(task).answers[job.positions[0]]
    return isinstance(ours, Failure) and ours.reason == failure.reason


def _confirm(task: Task, answer: bytes | Failure, node: str) -> None:
    """Raise unless the driver gets the same answer as the node."""
    (job,) = task.jobs
    if isinstance(answer, Failure):
        agrees, difference = _fails_here_too(task, answer), f"fails there ({answer.detail}), but not on the driver"
    else:
        agrees = cache_key(_content_of(job), job.requests[0], task.payload_inputs) == answer
        difference = "holds other bytes there than on the driver"
    if agrees:
        return
    subject = job.location.path if job.location else type(task.extractor).__name__
    raise PrepError(
        f"On the node {node}: {subject} {difference}. "
        "Every node must see the same files at the same paths. Finished rows are cached."
    )

"""The worker's side of extraction. Payloads go straight into a pack; only keys and measurements come back."""

import numpy as np

from prep.core.errors import PrepError
from prep.core.extractors import Extractor, FileExtractor, RowExtractor
from prep.executors.base import once_for_step
from prep.runner.extraction.from_files import extract_from_files
from prep.runner.extraction.from_rows import extract_from_rows
from prep.runner.extraction.tasks import Reply, Task, TaskResult
from prep.runner.extraction.workbench import FATAL, Workbench


def answer_task(task: Task) -> Reply:
    return Reply.of(run_task(task))


def run_task(task: Task) -> TaskResult:
    """Set the extractor up if this worker has not, and run it on a task's jobs."""
    # Once glibc has freed a block this large it recycles smaller ones, and rows stop faulting in fresh pages.
    # That saves a fifth of the work on folders of frames.
    np.empty(30 << 20, np.uint8)
    # Before the watchdog starts: loading a model may take long, and its failure is no row's fault.
    extractor = once_for_step(task.step, lambda: _set_up(task.extractor))
    bench = Workbench(task)
    if isinstance(extractor, FileExtractor):
        extract_from_files(extractor, bench)
    else:
        assert isinstance(extractor, RowExtractor)
        extract_from_rows(extractor, bench)
    return bench.close()


def _set_up(extractor: Extractor) -> Extractor:
    try:
        return extractor.worker_copy()
    except FATAL:
        raise
    except Exception as error:
        raise PrepError(f"{type(extractor).__name__}.setup failed: {type(error).__name__}: {error}") from error

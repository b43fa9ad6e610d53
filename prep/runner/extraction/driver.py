"""The driver's side of extraction: look rows up, hand out the misses, and commit what comes back."""

import os
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.addresses import is_url
from prep.core.extractors import Extractor, FileExtractor
from prep.core.progress import progress_bar
from prep.core.steps import Outcome, Rejection
from prep.executors import Executor
from prep.runner.extraction.crash_recovery import CrashRecovery
from prep.runner.extraction.jobs import batch_jobs, make_jobs
from prep.runner.extraction.tasks import KEY_DTYPE, Failure, Job, Task, cache_key
from prep.runner.extraction.worker import run_task, stat_files
from prep.store.cache import DETAIL, KEY, PAYLOAD, REASON, Cache
from prep.store.disk import unique_name
from prep.store.references import reference_columns

_STATS_PER_TASK = 5000
_SAVE_HASHES_SECONDS = 10
# Waiting on the disk overlaps with decoding, and several syncs share one journal commit.
_COMMIT_THREADS = 4


@dataclass(frozen=True)
class Extraction:
    outcome: Outcome
    computed: int
    """Rows that the cache could not answer."""


def extract(
    label: str, extractor: Extractor, rows: pa.Table, cache: Cache, executor: Executor, hang_seconds: float
) -> Extraction:
    payload_inputs = reference_columns(rows.select(extractor.inputs()).schema)
    answers: list[bytes | Failure | None] = [None] * len(rows)
    jobs = make_jobs(extractor, rows)
    contents: Sequence[bytes | None] = [b""] * len(jobs)
    if isinstance(extractor, FileExtractor):
        jobs = _stat_files(jobs, extractor.media, answers, executor)
        contents = cache.known_contents([job.stat_signature.digest if job.stat_signature else None for job in jobs])
    for job, content in zip(jobs, contents, strict=True):
        if content is not None:
            for position, request in zip(job.positions, job.requests, strict=True):
                answers[position] = cache_key(content, request, payload_inputs)

    cached = cache.entries(extractor)
    is_cached = pc.is_in(_keys(answers), cached[KEY]).to_pylist()
    misses = [job for job in jobs if not all(is_cached[position] for position in job.positions)]
    fresh = []
    if misses:
        cached_keys = cache.scratch / f"{unique_name()}.npy"
        np.save(cached_keys, np.sort(np.array(cached[KEY].to_pylist(), KEY_DTYPE)))
        batches = batch_jobs(misses, payload_inputs, executor.workers)
        shared = payload_inputs, cache.packs, cache.scratch, cached_keys, hang_seconds, unique_name()
        tasks = [Task(extractor, batch, *shared) for batch in batches]
        fresh = _run(label, tasks, answers, cache, executor)

    entries = pa.concat_tables([cached, *fresh])
    found = pc.index_in(_keys(answers), entries[KEY])
    computed = pc.sum(pc.greater_equal(found, len(cached))).as_py() or 0
    return Extraction(_outcome(extractor, rows, entries.take(found), answers), computed)


def _keys(answers: Sequence[bytes | Failure | None]) -> pa.Array:
    return pa.array([answer if isinstance(answer, bytes) else None for answer in answers], pa.binary())


def _stat_files(jobs: list[Job], media: str, answers: list[bytes | Failure | None], executor: Executor) -> list[Job]:
    """The jobs whose files are there, stamped. The rows of the others get their failure."""
    failed = [(job, Failure(f"no_{media}", f"the row names no {media}")) for job in jobs if job.path is None]
    jobs = [job for job in jobs if job.path is not None]
    # Neighbours in a bucket come in one page of its listing.
    ordered = sorted(jobs, key=lambda job: job.path or "") if jobs and is_url(jobs[0].path or "") else jobs
    places = [(job.path or "", job.member) for job in ordered]
    step = min(_STATS_PER_TASK, len(jobs) // executor.workers + 1)
    batches = [(start, places[start : start + step]) for start in range(0, len(places), step)]
    # Starting workers takes longer than a few thousand files do, but a folder stands for many.
    is_quick = len(places) <= _STATS_PER_TASK and not (places and os.path.isdir(places[0][0]))
    # The driver stamps a batch itself when its worker dies, since looking at a file cannot be what killed it.
    orphans: list[tuple[int, list[tuple[str, str | None]]]] = []

    def adopt(batch: tuple[int, list[tuple[str, str | None]]]) -> tuple[()]:
        orphans.append(batch)
        return ()

    stamped = map(stat_files, batches) if is_quick else executor.map(stat_files, batches, adopt)
    for start, signatures in chain(stamped, map(stat_files, orphans)):
        for job, stat_signature in zip(ordered[start : start + step], signatures, strict=True):
            if isinstance(stat_signature, Failure):
                failed.append((job, stat_signature))
            else:
                job.stat_signature = stat_signature
    for job, failure in failed:
        for position in job.positions:
            answers[position] = failure
    return [job for job in jobs if job.stat_signature is not None]


def _run(
    label: str, tasks: list[Task], answers: list[bytes | Failure | None], cache: Cache, executor: Executor
) -> list[pa.Table]:
    """Run the tasks and commit each as it ends, so that a killed run keeps them. Returns the new entries."""
    fresh = []
    contents: dict[bytes, bytes] = {}
    saved_at = time.monotonic()
    commits: deque[Future[None]] = deque()
    losses = CrashRecovery(answers)
    total = sum(len(job.positions) for task in tasks for job in task.jobs)
    with ThreadPoolExecutor(_COMMIT_THREADS) as committer, progress_bar(label, total) as advance:
        for result in executor.map(run_task, tasks, losses.replace):
            losses.note_success()
            for position, answer in result.answers.items():
                answers[position] = answer
            if len(result.entries):
                fresh.append(result.entries)
                commits.append(committer.submit(cache.add, tasks[0].extractor, result.entries, result.pack))
            contents.update(result.contents)
            if time.monotonic() - saved_at > _SAVE_HASHES_SECONDS:
                commits.append(committer.submit(cache.add_contents, contents))
                contents, saved_at = {}, time.monotonic()
            while commits and commits[0].done():
                commits.popleft().result()
            advance(len(result.answers))
        cache.add_contents(contents)
    for commit in commits:
        commit.result()
    return fresh


def _outcome(extractor: Extractor, rows: pa.Table, entries: pa.Table, answers: list[bytes | Failure | None]) -> Outcome:
    reasons = entries[REASON].to_pylist()
    for position, answer in enumerate(answers):
        if isinstance(answer, Failure):
            reasons[position] = answer.reason
    media = extractor.media if isinstance(extractor, FileExtractor) else "audio"
    file_column = columns.AUDIO_FILE if media == "audio" else columns.VIDEO_FILE

    def detail(position: int) -> str:
        answer = answers[position]
        cause = answer.detail if isinstance(answer, Failure) else entries[DETAIL][position].as_py()
        path = rows[file_column][position].as_py() if file_column in rows.column_names else None
        return f"{path}: {cause}" if path else cause

    by_row = pa.array(reasons, pa.string())
    rejections = [
        Rejection(pc.equal(by_row, reason), reason, detail, unreadable=True)
        for reason in pc.unique(by_row).drop_null().to_pylist()
    ]
    written = {name: entries[name] for name in extractor.measurements}
    if payload_column := extractor.payload_column():
        written[payload_column] = entries[PAYLOAD]
    return Outcome(written, rejections)

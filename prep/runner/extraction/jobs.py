"""Turning rows into jobs, and jobs into batches of work that keep every worker busy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from prep.core import columns
from prep.core.extractors import Extractor, FileExtractor, Request
from prep.core.spans import Span
from prep.runner.extraction.tasks import Job

# A batch is one pack, and the most work that a killed run loses on each worker.
_SMALLEST_BATCH = 256 << 10
_LARGEST_BATCH = 16 << 20
_LONG_JOB = _LARGEST_BATCH // 4
_ROW_WEIGHT = 16 << 10


def _values(rows: pa.Table, column: str) -> list[Any]:
    return rows[column].to_pylist() if column in rows.column_names else [None] * len(rows)


def make_jobs(extractor: Extractor, rows: pa.Table) -> list[Job]:
    """Jobs in the order of their first rows. Rows with no file share a job whose path is None."""
    inputs = rows.select(extractor.inputs()).to_pylist() if extractor.inputs() else [{}] * len(rows)
    whole = Span()
    if not isinstance(extractor, FileExtractor):
        return [Job([position], [Request(whole, values)]) for position, values in enumerate(inputs)]

    is_audio = extractor.media == "audio"
    names = (columns.AUDIO_FILE, columns.AUDIO_MEMBER) if is_audio else (columns.VIDEO_FILE, columns.VIDEO_MEMBER)
    channels = _values(rows, columns.AUDIO_CHANNEL) if is_audio else [None] * len(rows)
    fields = [_values(rows, name) for name in (*names, columns.OFFSET, columns.STATED_DURATION)]
    jobs: dict[tuple[str | None, str | None], Job] = {}
    for position, (path, member, offset, duration, channel) in enumerate(zip(*fields, channels, strict=True)):
        span = (
            whole
            if offset is None and channel is None
            else Span(offset or 0.0, None if offset is None else duration, channel)
        )
        job = jobs.get((path, member)) or jobs.setdefault((path, member), Job([], [], path, member))
        job.positions.append(position)
        job.requests.append(Request(span, inputs[position]))
    return list(jobs.values())


def batch_jobs(jobs: Sequence[Job], payload_inputs: Sequence[str], workers: int) -> Iterator[list[Job]]:
    """Long recordings go first and batches shrink towards the end, so that the workers finish together."""
    sharing = Counter(job.path for job in jobs)
    for job in jobs:
        payloads = (request.values[name] for request in job.requests for name in payload_inputs)
        job.weight = _ROW_WEIGHT * len(job.positions) + sum(payload["size"] for payload in payloads if payload)
        job.weight += job.stat_signature.size / sharing[job.path] if job.stat_signature else 0
    remaining = sum(job.weight for job in jobs)
    share = max(remaining / workers, _LARGEST_BATCH)
    batch: list[Job] = []
    weight = 0.0
    parts = (part for whole in jobs for part in _split(whole, round(whole.weight / share)))
    for job in sorted(parts, key=lambda job: -job.weight if job.weight > _LONG_JOB else 0):
        batch.append(job)
        weight += job.weight
        if weight >= min(max(remaining / (3 * workers), _SMALLEST_BATCH), _LARGEST_BATCH):
            yield batch
            batch, remaining, weight = [], remaining - weight, 0.0
    if batch:
        yield batch


def _split(job: Job, parts: int) -> Iterator[Job]:
    """A recording's segments stay together, unless they alone would leave the other workers idle."""
    parts = min(parts, len(job.positions))
    if parts <= 1:
        yield job
        return
    order = sorted(range(len(job.positions)), key=lambda row: job.requests[row].span.offset)
    for part in range(parts):
        rows = order[len(order) * part // parts : len(order) * (part + 1) // parts]
        positions, requests = [job.positions[row] for row in rows], [job.requests[row] for row in rows]
        yield replace(job, positions=positions, requests=requests, weight=job.weight / parts)

"""What the driver and its workers tell each other, and the keys that they agree on."""

import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash

from prep.core import columns
from prep.core.errors import Unreadable
from prep.core.extractors import Extractor, FileExtractor, Request
from prep.core.spans import Span
from prep.io.files import StatSignature
from prep.io.locations import Location
from prep.io.remote.objects import Info
from prep.store.cache import CONTENTS
from prep.store.cache.index import KeyProbe, Snapshot
from prep.store.disk import unique_name
from prep.store.keys import KEY_DTYPE
from prep.store.references import CONTENT_FIELDS, reference_columns

TRACE = struct.Struct("<qd")
SEVERAL = -1
"""In a trace: the worker is on a batch of jobs."""


class Failure(NamedTuple):
    """A row that could not be read this time. It may be next time, so it is never cached."""

    reason: str
    detail: str


class Layout(NamedTuple):
    """The columns that say what an extractor is asked for each row."""

    media: str | None
    """`audio` or `video`, or None where the extractor reads no file."""
    inputs: Sequence[str]
    payload_inputs: Sequence[str]
    whole_files: bool = False

    @classmethod
    def of(cls, extractor: Extractor, rows: pa.Table) -> Self:
        media = extractor.media if isinstance(extractor, FileExtractor) else None
        inputs = list(extractor.inputs())
        whole_files = isinstance(extractor, FileExtractor) and extractor.whole_files
        return cls(media, inputs, reference_columns(rows.select(inputs).schema), whole_files)

    @property
    def location_columns(self) -> tuple[str, str]:
        if self.media == "video":
            return columns.VIDEO_FILE, columns.VIDEO_MEMBER
        return columns.AUDIO_FILE, columns.AUDIO_MEMBER

    @property
    def request_columns(self) -> list[str]:
        spans = [columns.OFFSET, columns.STATED_DURATION, columns.AUDIO_CHANNEL] if self.media else []
        return [*spans, *self.inputs]

    def locations(self, rows: pa.Table) -> list[Location | None]:
        places = zip(*(_values(rows, name) for name in self.location_columns), strict=True)
        return [None if path is None else Location(path, member) for path, member in places]

    def requests(self, rows: pa.Table) -> list[Request]:
        inputs = rows.select(self.inputs).to_pylist() if self.inputs else [{}] * len(rows)
        return list(map(Request, self._spans(rows), inputs))

    def _spans(self, rows: pa.Table) -> Iterator[Span]:
        whole, nothing = Span(), [None] * len(rows)
        offsets = _values(rows, columns.OFFSET) if self.media and not self.whole_files else nothing
        channels = _values(rows, columns.AUDIO_CHANNEL) if self.media == "audio" else nothing
        for offset, duration, channel in zip(offsets, _values(rows, columns.STATED_DURATION), channels, strict=True):
            if offset is None and channel is None:
                yield whole
            else:
                yield Span(offset or 0.0, None if offset is None else duration, channel)


def _values(rows: pa.Table, column: str) -> list[Any]:
    return rows[column].to_pylist() if column in rows.column_names else [None] * len(rows)


def signature_dtype(tag_bytes: int = 1) -> np.dtype:
    """A `StatSignature` as an array's item. `path` is a hash, and `tag` an object's ETag."""
    flags = [("settled", bool), ("is_object", bool)]
    return np.dtype([("digest", KEY_DTYPE), ("size", np.int64), ("path", np.uint64), *flags, ("tag", f"S{tag_bytes}")])


def signature_array(signatures: Sequence[tuple[str, StatSignature]]) -> np.ndarray:
    """Pack pairs of a path and its stat signature."""
    items = [
        (digest, size, xxhash.xxh3_64_intdigest(path.encode()), settled, bool(info), info.tag.encode() if info else b"")
        for path, (digest, size, settled, info) in signatures
    ]
    return np.array(items, signature_dtype(max([1, *(len(item[-1]) for item in items)])))


def _signature(digest: bytes, size: int, _: int, settled: bool, is_object: bool, tag: bytes) -> StatSignature:
    return StatSignature(digest, size, settled, Info(size, tag.decode()) if is_object else None)


@dataclass
class Job:
    """The rows that share one file, or a single row where the extractor reads no file."""

    positions: list[int]
    requests: list[Request]
    location: Location | None = None
    stat_signature: StatSignature | None = None
    weight: float = 0
    """A guess at the work, in bytes of input."""


@dataclass(frozen=True)
class Work:
    """Some jobs as columns, which is how the driver holds them. The rows of a job stand together."""

    rows: pa.Table
    positions: np.ndarray
    """Of each row, in the step's table."""
    counts: np.ndarray
    """The rows of each job."""
    weights: np.ndarray
    signatures: np.ndarray | None
    """Of each job's file, if the extractor reads files."""

    def only(self, jobs: Sequence[int]) -> "Work":
        chosen = np.isin(np.arange(len(self.counts)), jobs)
        rows = np.repeat(chosen, self.counts)
        signatures = None if self.signatures is None else self.signatures[chosen]
        return Work(self.rows.filter(rows), self.positions[rows], self.counts[chosen], self.weights[chosen], signatures)


@dataclass(frozen=True)
class Task:
    """What a worker is sent: an extractor, and the jobs to run it on."""

    extractor: Extractor
    layout: Layout
    work: Work
    cached: Snapshot
    scratch: Path
    hang_seconds: float
    step: str
    """The same for all tasks of one extraction, so that a worker sets the extractor up once."""
    row_by_row: bool = False
    """Set after a worker's death, so that the trace names the very job at fault and not its batch."""
    name: str = field(default_factory=unique_name)

    @property
    def packs(self) -> Path:
        return self.cached.packs

    @property
    def payload_inputs(self) -> Sequence[str]:
        return self.layout.payload_inputs

    @cached_property
    def jobs(self) -> list[Job]:
        """The work as objects, for a worker."""
        work, jobs, start = self.work, [], 0
        positions, requests = work.positions.tolist(), self.layout.requests(work.rows)
        for end, weight in zip(np.cumsum(work.counts).tolist(), work.weights.tolist(), strict=True):
            jobs.append(Job(positions[start:end], requests[start:end], weight=weight))
            start = end
        if work.signatures is not None:
            locations = self.layout.locations(work.rows.take(np.cumsum(work.counts) - 1))
            for job, location, item in zip(jobs, locations, work.signatures.tolist(), strict=True):
                job.location, job.stat_signature = location, _signature(*item)
        return jobs

    @cached_property
    def _probe(self) -> KeyProbe:
        return KeyProbe(self.cached)

    def is_cached(self, key: bytes) -> bool:
        """Whether the cache has a key. That of a moved or touched file is known only once a worker has hashed it."""
        return key in self._probe

    def only(self, jobs: Sequence[int]) -> "Task":
        """A new task with some of these jobs."""
        return replace(self, work=self.work.only(jobs), name=unique_name())


class Trace(NamedTuple):
    """The job that a worker is on, kept in a file so that it outlives the worker."""

    job: int
    deadline: float


def last_trace(task: Task) -> Trace | None:
    try:
        return Trace(*TRACE.unpack((task.scratch / task.name).read_bytes()))
    except (OSError, struct.error):
        return None


@dataclass
class TaskResult:
    """What a worker has made of a task."""

    answers: dict[int, bytes | Failure] = field(default_factory=dict)
    """The cache key of each row, by its position in the table."""
    contents: dict[bytes, bytes] = field(default_factory=dict)
    """Content hashes by stat signature."""
    entries: pa.Table = None
    pack: Path | None = None
    rate: float = 0
    """The weight that the worker got through in a second."""


class Answers(NamedTuple):
    """The keys of some rows, as they cross to the driver. A row that failed has a key that stands for its failure."""

    positions: np.ndarray
    keys: np.ndarray
    failures: Mapping[bytes, Failure]

    @classmethod
    def of(cls, answers: Mapping[int, bytes | Failure]) -> Self:
        failures = {answer for answer in answers.values() if isinstance(answer, Failure)}
        stand_ins = {failure: xxhash.xxh3_128_digest(repr(failure).encode()) for failure in failures}
        keys = b"".join(stand_ins[answer] if isinstance(answer, Failure) else answer for answer in answers.values())
        positions = np.fromiter(answers, np.int64, len(answers))
        return cls(positions, np.frombuffer(keys, KEY_DTYPE), {key: failure for failure, key in stand_ins.items()})


class Reply(NamedTuple):
    """A `TaskResult` as columns, which is how it crosses to the driver."""

    answers: Answers
    contents: pa.Table
    entries: pa.Table
    pack: Path | None
    rate: float

    @classmethod
    def of(cls, result: TaskResult) -> Self:
        contents = pa.table([list(result.contents), list(result.contents.values())], schema=CONTENTS)
        return cls(Answers.of(result.answers), contents, result.entries, result.pack, result.rate)


def cache_key(content: bytes, request: Request, payload_inputs: Sequence[str]) -> bytes:
    """Hash a file's content, a span and a row's inputs.

    A payload counts by its content, so a change flows downstream.
    """
    span = request.span
    text = f"{span.offset!r},{span.duration!r},{span.channel!r}"
    if request.values:
        values = {
            name: [value[part] for part in CONTENT_FIELDS] if value and name in payload_inputs else value
            for name, value in request.values.items()
        }
        text += json.dumps(values, sort_keys=True, default=repr)
    return xxhash.xxh3_128_digest(content + text.encode())


def failure_from(error: Exception) -> Failure:
    """Turn an exception into a rejection's reason and detail."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Failure("missing", "there is no such file")
    if isinstance(error, OSError):
        return Failure("io_error", error.strerror or str(error))
    if isinstance(error, Unreadable):
        return Failure(error.reason, error.detail)
    if isinstance(error, MemoryError):
        return Failure("out_of_memory", "there was not enough memory to decode it")
    return Failure("error", f"{type(error).__name__}: {error}")

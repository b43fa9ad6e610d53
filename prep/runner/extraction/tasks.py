"""What the driver and its workers tell each other, and the keys that they agree on."""

import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from prep.core.errors import Unreadable
from prep.core.extractors import Extractor, Request
from prep.io.files import StatSignature
from prep.io.locations import Location
from prep.store.disk import unique_name
from prep.store.references import CONTENT_FIELDS

TRACE = struct.Struct("<qd")
SEVERAL = -1
"""In a trace: the worker is on a batch of jobs."""
KEY_DTYPE = "S16"


class Failure(NamedTuple):
    """A row that could not be read this time. It may be next time, so it is never cached."""

    reason: str
    detail: str


@dataclass
class Job:
    """The rows that share one file, or a single row where the extractor reads no file."""

    positions: list[int]
    requests: list[Request]
    path: str | None = None
    member: str | None = None
    stat_signature: StatSignature | None = None
    weight: float = 0
    """A guess at the work, in bytes of input."""

    @property
    def location(self) -> Location | None:
        return None if self.path is None else Location(self.path, self.member)


@dataclass(frozen=True)
class Task:
    extractor: Extractor
    jobs: Sequence[Job]
    payload_inputs: Sequence[str]
    packs: Path
    scratch: Path
    cached_keys: Path
    """A sorted array. A file that was moved or touched is only found to be cached once it is hashed."""
    hang_seconds: float
    step: str
    """The same for all tasks of one extraction, so that a worker sets the extractor up once."""
    row_by_row: bool = False
    """Set after a worker's death, so that the trace names the very job at fault and not its batch."""
    name: str = field(default_factory=unique_name)

    @cached_property
    def _cached(self) -> np.ndarray:
        return np.load(self.cached_keys, mmap_mode="r").view(np.ndarray)

    def is_cached(self, key: bytes) -> bool:
        return bool(self._cached.searchsorted(key) != self._cached.searchsorted(key, "right"))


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
    answers: dict[int, bytes | Failure] = field(default_factory=dict)
    """The cache key of each row, by its position in the table."""
    contents: dict[bytes, bytes] = field(default_factory=dict)
    """Content hashes by stamp."""
    entries: pa.Table = None
    pack: Path | None = None


def cache_key(content: bytes, request: Request, payload_inputs: Sequence[str]) -> bytes:
    """Another extractor's output counts by its content, so a change upstream flows down."""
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
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Failure("missing", "there is no such file")
    if isinstance(error, OSError):
        return Failure("io_error", error.strerror or str(error))
    if isinstance(error, Unreadable):
        return Failure(error.reason, error.detail)
    if isinstance(error, MemoryError):
        return Failure("out_of_memory", "there was not enough memory to decode it")
    return Failure("error", f"{type(error).__name__}: {error}")

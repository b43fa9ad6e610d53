"""Finding the cache key of each row without reading its file: by its stat signature, then its content hash."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.addresses import is_url
from prep.executors import Executor
from prep.io.files import StatSignature, stat_signature
from prep.io.locations import Location
from prep.io.remote import objects
from prep.runner.extraction.slicing import only_columns, pieces, spans
from prep.runner.extraction.tasks import (
    Answers,
    Failure,
    Layout,
    cache_key,
    failure_from,
    signature_array,
    signature_dtype,
)
from prep.store.cache import CONTENT, CONTENTS, Cache
from prep.store.keys import KEY_DTYPE, keys_of

# Starting workers takes longer than this many rows do.
ROWS_PER_TASK = 5000

Result = TypeVar("Result")


class RowKeys:
    """The key of each of a step's rows, as far as it is known."""

    def __init__(self, count: int) -> None:
        self.keys = np.zeros(count, KEY_DTYPE)
        self.is_known = np.zeros(count, bool)
        self.failures: dict[bytes, Failure] = {}

    def note(self, answers: Answers) -> None:
        self.keys[answers.positions], self.is_known[answers.positions] = answers.keys, True
        self.failures.update(answers.failures)

    @contextmanager
    def one_row_each(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """Give the first of these rows for each key, and at the end copy what was noted for it to the others.

        Two batches could give one key two results, and a later run might then find the other.
        """
        _, firsts, numbers = np.unique(self.keys[positions], return_index=True, return_inverse=True)
        yield positions[np.sort(firsts)]
        self.keys[positions] = self.keys[positions[firsts]][numbers]


class _Slice(NamedTuple):
    layout: Layout
    rows: pa.Table
    positions: np.ndarray
    contents: np.ndarray | None = None


def stat_files(layout: Layout, rows: pa.Table, keys: RowKeys, executor: Executor) -> np.ndarray:
    """The stat signature of each row's file. A row whose file is not there gets its failure as its key."""
    rows = only_columns(rows, [*layout.location_columns, columns.OFFSET])
    paths = rows[layout.location_columns[0]]
    first = paths[pc.index(paths.is_valid(), True).as_py()].as_py() if paths.null_count < len(paths) else ""
    # A recording's segments then cost one stat call, and neighbours in a bucket come in one page of its listing.
    has_segments = columns.OFFSET in rows.column_names and rows[columns.OFFSET].null_count < len(rows)
    positions = pc.sort_indices(paths).to_numpy().view(np.int64) if has_segments or is_url(first) else None
    positions = np.arange(len(rows)) if positions is None else positions
    slices = (_Slice(layout, piece, positions[span]) for span, piece in _cut(rows, positions, executor))

    signatures = np.zeros(len(rows), signature_dtype())
    # A folder of frames stands for many files.
    is_quick = len(rows) <= ROWS_PER_TASK and not os.path.isdir(first)
    for found, part, failed in _spread(_stat_slice, slices, None if is_quick else executor):
        if part.itemsize > signatures.itemsize:
            signatures = signatures.astype(part.dtype)
        signatures[found] = part
        keys.note(failed)
    return signatures


def _stat_slice(task: _Slice) -> tuple[np.ndarray, np.ndarray, Answers]:
    locations = task.layout.locations(task.rows)
    objects.forget()
    objects.learn(location.path for location in locations if location and location.is_remote)
    stats = {location: _stat(location) for location in dict.fromkeys(locations) if location}
    found, failed = {}, {}
    for position, location in zip(task.positions.tolist(), locations, strict=True):
        if location is None:
            failed[position] = Failure(f"no_{task.layout.media}", f"the row names no {task.layout.media}")
        elif isinstance(stat := stats[location], Failure):
            failed[position] = stat
        else:
            found[position] = location.path, stat
    return np.fromiter(found, np.int64, len(found)), signature_array(list(found.values())), Answers.of(failed)


def _stat(location: Location) -> StatSignature | Failure:
    try:
        return stat_signature(location)
    except (OSError, ValueError) as error:
        return failure_from(error)


def find_keys(
    layout: Layout, rows: pa.Table, signatures: np.ndarray | None, keys: RowKeys, cache: Cache, executor: Executor
) -> None:
    """Note the key of each row that reads no file, or one that was hashed before under the same stat signature."""
    contents, positions = None, np.arange(len(rows))
    if signatures is not None:
        contents, is_hashed = _known_contents(signatures, cache)
        positions = np.flatnonzero(is_hashed)
    slices = (
        _Slice(layout, piece, positions[span], None if contents is None else contents[positions[span]])
        for span, piece in _cut(only_columns(rows, layout.request_columns), positions, executor)
    )
    for answers in _spread(_key_slice, slices, executor if len(positions) > ROWS_PER_TASK else None):
        keys.note(answers)


def _known_contents(signatures: np.ndarray, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
    known = cache.contents().snapshot(len(signatures))
    contents, is_hashed = np.zeros(len(signatures), KEY_DTYPE), np.zeros(len(signatures), bool)
    for span in spans(len(signatures)):
        entries, runs = known.find(signatures["digest"][span], CONTENTS)
        is_hashed[span] = runs >= 0
        contents[span][runs >= 0] = keys_of(entries[CONTENT].drop_null())
    return contents, is_hashed


def _key_slice(task: _Slice) -> Answers:
    contents = [b""] * len(task.rows) if task.contents is None else task.contents.tolist()
    pairs = zip(contents, task.layout.requests(task.rows), strict=True)
    keys = b"".join(cache_key(content, request, task.layout.payload_inputs) for content, request in pairs)
    return Answers(task.positions, np.frombuffer(keys, KEY_DTYPE), {})


def _cut(rows: pa.Table, positions: np.ndarray, executor: Executor) -> Iterator[tuple[slice, pa.Table]]:
    count = len(positions)
    step = min(ROWS_PER_TASK, count // executor.workers + 1)
    return pieces(rows, positions, (min(start + step, count) for start in range(0, count, step)))


def _spread(
    function: Callable[[_Slice], Result], slices: Iterator[_Slice], executor: Executor | None
) -> Iterator[Result]:
    """Map in any order. The driver takes a slice itself when its worker dies, since no such work can have killed it."""
    orphans: list[_Slice] = []

    def adopt(task: _Slice) -> tuple[()]:
        orphans.append(task)
        return ()

    return chain(executor.map(function, slices, adopt) if executor else map(function, slices), map(function, orphans))

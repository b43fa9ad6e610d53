"""Grouping rows into jobs, and jobs into pieces of work that keep every worker busy."""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import chain, pairwise, tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.io.locations import Location
from prep.runner.extraction.slicing import only_columns, pieces
from prep.runner.extraction.tasks import Layout, Work

# A task is one pack, and the most work that a killed run loses on each worker.
SMALLEST_TASK = 256 << 10
LARGEST_TASK = 16 << 20
_ROW_WEIGHT = 16 << 10
# Every task costs the driver the same, so quick ones grow: to this many seconds, and this many times the largest.
_TASK_SECONDS, _MOST_GROWTH = 1, 4
# The work that is left is cut as if into this many tasks for each worker.
_TASKS_EACH = 3
# What a task costs the driver. With shorter ones than this for each worker, they would queue for it.
_DRIVER_SECONDS = 0.003
# Each part of a shared file hashes all of it, and FLAC decodes more slowly in parts. So a file may end this much late.
_LATENESS = 1.15


class Pace:
    """How large and how small a task may be, by how fast the earlier ones went."""

    def __init__(self) -> None:
        self.largest: float = LARGEST_TASK
        self._slowest = 0.0

    def note(self, rate: float) -> None:
        self.largest = min(max(rate * _TASK_SECONDS, LARGEST_TASK), LARGEST_TASK * _MOST_GROWTH)
        self._slowest = min(rate, self._slowest or rate)

    def smallest(self, workers: int) -> float:
        return self._slowest * workers * _DRIVER_SECONDS


def divide(
    layout: Layout,
    rows: pa.Table,
    positions: np.ndarray,
    signatures: np.ndarray | None,
    workers: int,
    by_length: bool = False,
    scale: int = 1,
    pace: Pace | None = None,
    shareable: Callable[[list[Location]], set[Location]] = set,
) -> Iterator[Work]:
    """Share out the rows at `positions`. Long jobs go first and tasks shrink, so that the workers finish together.

    With `by_length` all jobs go longest first, and `scale` multiplies the size of tasks. Each task is cut only when
    it is asked for, by the `pace` of that moment. `shareable` picks the long files that several workers may share.
    """
    jobs = np.arange(len(positions)) if signatures is None else _number_alike(signatures["digest"][positions])
    weights = np.bincount(jobs, _row_weights(layout, rows, positions))
    if signatures is not None:
        weights += _file_weights(signatures, positions, jobs)
        if not layout.whole_files:
            weights = _share_late_files(jobs, weights, workers, layout, rows, positions, shareable)
    order = np.argsort(-weights if by_length else np.where(weights > LARGEST_TASK / 4, -weights, 0), kind="stable")
    positions = positions[np.argsort(np.argsort(order)[jobs], kind="stable")]
    counts, weights = np.bincount(jobs)[order], weights[order]
    del jobs, order
    row_ends = np.cumsum(counts)
    # A batch's last bits may depend on its rows, which must then not depend on the clock.
    ends, same = tee(_task_ends(weights, workers, scale, Pace() if pace is None or by_length else pace))

    wanted = [*(layout.location_columns if layout.media else ()), *layout.request_columns]
    tasks = pieces(only_columns(rows, wanted), positions, (int(row_ends[end - 1]) for end in same))
    for (start, end), (span, piece) in zip(pairwise(chain([0], ends)), tasks, strict=True):
        own = None if signatures is None else signatures[positions[span][np.cumsum(counts[start:end]) - 1]]
        yield Work(piece, positions[span], counts[start:end], weights[start:end], own)


def _number_alike(values: np.ndarray) -> np.ndarray:
    """Number the distinct values in the order in which they first appear."""
    _, firsts, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]


def _row_weights(layout: Layout, rows: pa.Table, positions: np.ndarray) -> np.ndarray:
    weights = np.full(len(positions), _ROW_WEIGHT)
    for name in layout.payload_inputs:
        weights += pc.struct_field(rows[name], "size").fill_null(0).to_numpy()[positions]
    return weights


def _file_weights(signatures: np.ndarray, positions: np.ndarray, jobs: np.ndarray) -> np.ndarray:
    """The size of each job's file, which the jobs in one archive share."""
    samples = np.empty(jobs.max() + 1, np.int64)
    samples[jobs] = positions
    _, paths, sharing = np.unique(signatures["path"][samples], return_inverse=True, return_counts=True)
    return signatures["size"][samples] / sharing[paths]


def _parts_of_late_jobs(weights: np.ndarray, workers: int) -> dict[int, int]:
    """Into how many parts to cut each large job that, taken longest first, would end after the workers' even share."""
    share, loads, parts = weights.sum() / workers, [0.0] * workers, {}
    large = np.flatnonzero(weights > LARGEST_TASK)
    for job in large[np.argsort(-weights[large], kind="stable")].tolist():
        weight, count = weights[job], 1
        if weight > (room := share * _LATENESS - loads[0]):
            part = max(min(room, share / _TASKS_EACH), LARGEST_TASK)
            count = parts[job] = min(math.ceil(weight / part), workers)
        for _ in range(count):
            heapq.heapreplace(loads, loads[0] + weight / count)
    return parts


def _share_late_files(
    jobs: np.ndarray,
    weights: np.ndarray,
    workers: int,
    layout: Layout,
    rows: pa.Table,
    positions: np.ndarray,
    shareable: Callable[[list[Location]], set[Location]],
) -> np.ndarray:
    """Renumber the segments of each recording that would leave other workers idle. Returns the new weights."""
    counts = np.bincount(jobs)
    parts = {job: min(count, counts[job]) for job, count in _parts_of_late_jobs(weights, workers).items()}
    if not (late := [job for job in sorted(parts) if parts[job] > 1]):
        return weights
    members = np.flatnonzero(np.isin(jobs, late))
    ((_, table),) = pieces(
        only_columns(rows, [*layout.location_columns, columns.OFFSET]), positions[members], [len(members)]
    )
    has_offsets = columns.OFFSET in table.column_names
    offsets = table[columns.OFFSET].cast(pa.float64()).fill_null(0).to_numpy() if has_offsets else members
    in_time = np.split(np.lexsort((offsets, jobs[members])), np.cumsum(counts[late])[:-1])
    locations = layout.locations(table.take([segments[0] for segments in in_time]))
    shared = shareable([location for location in locations if location])
    for job, location, segments in zip(late, locations, in_time, strict=True):
        if location in shared:
            weights[job] /= parts[job]
            for part in np.array_split(members[segments], parts[job])[1:]:
                jobs[part], weights = len(weights), np.append(weights, weights[job])
    return weights


def _task_ends(weights: np.ndarray, workers: int, scale: int, pace: Pace) -> Iterator[int]:
    totals, end, done, count = np.cumsum(weights), 0, 0.0, _TASKS_EACH * workers
    while end < len(totals):
        # Never larger than the first, which the pace of quick rows could ask for while slow ones remain.
        shrinking = min(max((totals[-1] - done) / count, pace.smallest(workers) * scale), totals[-1] / count)
        wanted = min(max(shrinking, SMALLEST_TASK * scale), pace.largest * scale)
        yield (end := min(int(totals.searchsorted(done + wanted)) + 1, len(totals)))
        done = totals[end - 1]

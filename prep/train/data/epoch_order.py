"""One epoch's draws, cut into batches and dealt to steps and ranks."""

import heapq

import numpy as np

from prep.core.errors import PrepError

_MIXED_BLOCKS = 128


class EpochOrder:
    """Batches one epoch's draws. `lengths` and `bins` are by draw, and `full_sizes` is each bin's batch size."""

    def __init__(
        self, lengths: np.ndarray, bins: np.ndarray, full_sizes: np.ndarray, steps: int, world_size: int, static: bool
    ) -> None:
        self._lengths, self._bin_of_row, self._world_size, self._static = lengths, bins, world_size, static
        self._shortest, self._longest = np.full(len(full_sizes), np.inf), np.zeros(len(full_sizes))
        np.minimum.at(self._shortest, bins, lengths)
        np.maximum.at(self._longest, bins, lengths)
        counts = np.bincount(bins, minlength=len(full_sizes))
        self._batch_counts = _batch_counts(counts, full_sizes, steps, world_size)
        sizes = zip(counts, self._batch_counts, full_sizes, strict=True)
        self.bounds = np.cumsum(np.concatenate([[0], *(_batch_sizes(*entry, static) for entry in sizes)]))
        """Where each batch starts in the order of the draws."""

    def shuffled(self, random: np.random.Generator, jitter: float | None) -> tuple[np.ndarray, np.ndarray]:
        """Draws by bin, so that neighbours make a batch, and batch numbers by step and rank."""
        rows = random.permutation(len(self._lengths))
        rows = self._by_bin(rows[self._by_length(rows, random, jitter)])
        whole, leftovers = [], []
        for batches in self._batches_by_bin():
            batches, spare = random.permutation(batches), len(batches) % self._world_size
            leftovers.append(batches[:spare])
            whole.append(batches[spare:])
        return rows, random.permutation(np.concatenate(whole + leftovers).reshape(-1, self._world_size))

    def by_block(self, blocks: np.ndarray, random: np.random.Generator, jitter: float) -> tuple[np.ndarray, np.ndarray]:
        """As `shuffled`, with the draws of a block near each other in time and on one rank."""
        count, ranks = int(blocks.max()) + 1, self._world_size
        # From 0 to 1. It wraps around, or an epoch would start on very few blocks.
        times = (random.permutation(count)[blocks] + _MIXED_BLOCKS * random.random(len(blocks))) / count % 1
        rows = self._by_bin(np.argsort(times))
        # Sorting a pool of 2 / jitter batches pads little more than sorting the whole bin with that noise.
        pool_size = int(np.ceil(2 / max(jitter, 1e-9)))
        pools, whole, leftovers = [], [], []
        for batches in filter(len, self._batches_by_bin()):
            pools.append(batches[0] + (batches - batches[0]) * max(len(batches) // pool_size, 1) // len(batches))
            spare = random.choice(len(batches), len(batches) % ranks, replace=False)
            leftovers.append(batches[spare])
            whole.append(np.delete(batches, spare).reshape(ranks, -1).T)
        order = self._by_length(rows, random, jitter)
        pool_of_row = np.repeat(np.concatenate(pools), np.diff(self.bounds))
        rows = rows[order[np.argsort(pool_of_row[order], kind="stable")]]
        steps = random.permutation(np.concatenate([*whole, np.concatenate(leftovers).reshape(-1, ranks)]))
        # The first rank's stretch is the first 1 / ranks of all times.
        starts = times[rows[self.bounds[steps[:, 0]]]] * ranks % 1
        return rows, steps[np.argsort(starts, kind="stable")]

    def _by_length(self, rows: np.ndarray, random: np.random.Generator, jitter: float | None) -> np.ndarray:
        """The order that sorts these draws by length plus noise."""
        # Static batches are padded to the caps whatever they hold, so sorting would only make them less random.
        if self._static:
            return np.arange(len(rows))
        noise = 0 if jitter is None else jitter * random.random(len(rows))
        keys = self._lengths[rows] + noise * (self._longest - self._shortest)[self._bin_of_row[rows]]
        return np.argsort(keys, kind="stable")

    def _by_bin(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(self._bin_of_row[rows].astype(np.uint16), kind="stable")]

    def _batches_by_bin(self) -> list[np.ndarray]:
        return np.split(np.arange(self._batch_counts.sum()), np.cumsum(self._batch_counts)[:-1])


def _batch_counts(rows: np.ndarray, full_sizes: np.ndarray, steps: int, world_size: int) -> np.ndarray:
    """Each bin's number of batches: the fewest that hold its rows, and as many more as fill all ranks' steps."""
    counts = -(-rows // full_sizes)
    missing = steps * world_size - int(counts.sum())
    if missing < 0 or steps * world_size > rows.sum():
        raise PrepError(
            f"{rows.sum()} rows in at least {counts.sum()} batches cannot give {world_size} ranks equal numbers of "
            "steps without repeating a row. Use fewer ranks or a larger budget."
        )

    def priority(number: int) -> tuple[float, float, int]:
        # First the bins nearest to a whole step, which then need no mixing.
        lacking = int(-counts[number] % world_size) or world_size
        # Steps to spare go to the fullest batches, whatever their bin.
        size = rows[number] / counts[number] / (full_sizes[number] if has_spare_steps else 1)
        return lacking, -size, number

    has_spare_steps = missing >= world_size
    queue = sorted(map(priority, np.flatnonzero(counts < rows).tolist()))
    for _ in range(missing):
        number = heapq.heappop(queue)[-1]
        counts[number] += 1
        if counts[number] < rows[number]:
            heapq.heappush(queue, priority(number))
    return counts


def _batch_sizes(rows: int, batches: int, full_size: int, static: bool) -> np.ndarray:
    """Sizes that differ by one at most; or, for fixed shapes, as many full batches as can be."""
    numbers = np.arange(batches + 1)
    if static:
        return np.diff(np.minimum(numbers * full_size, rows - batches + numbers))
    return np.diff(numbers * rows // max(batches, 1))

"""Rows counted by length, which is all that the optimiser needs of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from prep.buckets.units import first_fit

MAX_LEVELS = 1024
"""An axis with more distinct lengths than this is rounded up to this many of them."""

# Whole-number weights keep sums exact, so that an empty cell is exactly zero.
_WEIGHT_STEPS = 4096


@dataclass(frozen=True, eq=False)
class Histogram:
    inputs: np.ndarray
    """The lengths that may be input caps, ascending."""
    outputs: np.ndarray
    """Likewise for outputs; a single zero for 1D."""
    below: np.ndarray
    """`below[i, j]` counts the rows among the first `i` inputs whose output is at most `outputs[j]`."""
    real_input: float
    """The sum of the inputs before any rounding."""
    real_output: float

    @classmethod
    def of(
        cls,
        inputs: np.ndarray,
        outputs: np.ndarray | None,
        weights: np.ndarray | None,
        least_cap: Callable[[np.ndarray], np.ndarray],
    ) -> "Histogram":
        """Count rows by input and output length. `least_cap` gives the smallest allowed cap for each length."""
        if weights is not None:
            weights = np.maximum(1, np.rint(weights * (_WEIGHT_STEPS / weights.mean())))

        def total(lengths: np.ndarray) -> float:
            return float(lengths.sum() if weights is None else (lengths * weights).sum())

        input_levels, cells = _levels(least_cap(inputs))
        output_levels, real_output = np.zeros(1, dtype=np.int64), 0.0
        if outputs is not None:
            output_levels, output_cells = _levels(least_cap(outputs))
            cells, real_output = cells * len(output_levels) + output_cells, total(outputs)
        shape = len(input_levels), len(output_levels)
        below = np.zeros((shape[0] + 1, shape[1]))
        below[1:] = np.bincount(cells, weights, minlength=shape[0] * shape[1]).reshape(shape).cumsum(0).cumsum(1)
        return cls(input_levels, output_levels, below, total(inputs), real_output)


def spread_evenly(levels: np.ndarray, counts: np.ndarray, number: int) -> np.ndarray:
    """Positions of up to `number` levels, the last included, about where the best caps would lie.

    Padding is least when the density of caps follows the square root of the density of rows.
    """
    gaps = np.diff(levels, prepend=levels[0]).astype(np.float64)
    mass = np.cumsum(np.sqrt(counts * gaps))
    positions = np.searchsorted(mass, mass[-1] * np.arange(1, number) / number, side="right") - 1
    return distinct(np.append(positions, len(levels) - 1))


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique`, without the 10 ms that it takes to import `numpy.ma`."""
    ascending = np.sort(values, axis=None)
    return ascending[np.append(True, ascending[1:] != ascending[:-1])]


def _levels(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    levels, counts = np.unique(lengths, return_counts=True)
    if len(levels) > MAX_LEVELS:
        levels = levels[spread_evenly(levels, counts, MAX_LEVELS)]
    return levels, first_fit(levels, lengths)

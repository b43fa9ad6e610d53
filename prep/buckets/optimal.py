"""Bins with the least padding, by dynamic programming over the length histogram.

Under the strict rule, input caps cut the rows into buckets and each bucket chooses its output caps alone.
An inner programme therefore prices a candidate bucket at each number of sub-buckets, and an outer one
chains buckets and shares out the bins. Small histograms try every bucket and are exact. Larger ones run
the same programmes several times, each time over candidate cuts near the best so far.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from prep.buckets.bins import Bins
from prep.buckets.histogram import Histogram, distinct, spread_evenly

_EXACT_WORK = 3e7  # Cells of the inner programme: about 20 ms.
_CUTS_PER_BUCKET = 4
_NUDGES = np.arange(-2, 3)
_CAP_CHOICES = 20
_BLOCK_CELLS = 1 << 20


def optimal_bins_1d(histogram: Histogram, limit: int) -> Bins:
    ladder = _Ladder(histogram.inputs, histogram.below[1:, -1], limit)
    return Bins(ladder.caps(limit))


def optimal_bins_2d(histogram: Histogram, limit: int, output_weight: float) -> Bins:
    """At most `limit` bins that minimise padded input + `output_weight` * padded output."""
    search = _Search(histogram, limit, output_weight)
    inputs, outputs = len(histogram.inputs), len(histogram.outputs)
    depth = min(limit, outputs)
    if inputs**2 * outputs**2 * depth / 4 <= _EXACT_WORK and inputs <= 64:
        return search.bins(search.best(*np.triu_indices(inputs + 1, 1), depth, outputs))
    return search.bins(search.refine())


class _Ladder:
    """The best caps on one axis, for each number of caps up to `limit`."""

    def __init__(self, levels: np.ndarray, below: np.ndarray, limit: int) -> None:
        self._levels = levels
        # step[top, previous]: the padded size of the rows above one cap, up to the next.
        step = levels[:, None] * (below[:, None] - below)
        step[~np.tri(len(levels), k=-1, dtype=bool)] = np.inf
        padded, tops = levels * below, np.arange(len(levels))
        costs, self._previous = [padded[-1]], []
        for _ in range(min(limit, len(levels)) - 1):
            options = step + padded
            self._previous.append(options.argmin(1))
            padded = options[tops, self._previous[-1]]
            costs.append(padded[-1])
        self.costs = np.pad(costs, (0, limit - len(costs)), mode="edge")

    def caps(self, number: int) -> np.ndarray:
        chosen = [len(self._levels) - 1]
        for previous in reversed(self._previous[: number - 1]):
            chosen.append(previous[chosen[-1]])
        return self._levels[chosen[::-1]]


@dataclass(frozen=True)
class _Plan:
    cuts: np.ndarray
    """Bucket `b` holds the input levels from `cuts[b]` to just before `cuts[b + 1]`."""
    sub_buckets: np.ndarray
    cost: float


@dataclass(frozen=True)
class _Search:
    histogram: Histogram
    limit: int
    output_weight: float

    def refine(self) -> _Plan:
        levels, counts = self.histogram.inputs, np.diff(self.histogram.below[:, -1])
        side = math.isqrt(self.limit)
        cuts = np.append(0, spread_evenly(levels, counts, min(self.limit, 2 * side)) + 1)
        plan = self._improve(_Plan(cuts, np.array([side]), np.inf), *_regrouped(cuts))
        # Regrouping can only double or halve the number of buckets, so repeat it while it pays well.
        while True:
            earlier, plan = plan, self._improve(plan, *_regrouped(plan.cuts))
            if earlier.cost - plan.cost <= 0.03 * (plan.cost - self._real_size()):
                break
        for fraction in (8, 16, 48):
            plan = self._improve(plan, *_nudged(plan.cuts, fraction))
        return plan

    def _real_size(self) -> float:
        below = self.histogram.below
        real_input = (np.diff(below[:, -1]) * self.histogram.inputs).sum()
        return real_input + self.output_weight * (np.diff(below[-1], prepend=0) * self.histogram.outputs).sum()

    def _improve(self, plan: _Plan, starts: np.ndarray, ends: np.ndarray) -> _Plan:
        depth = self._depth(plan)
        found = self.best(starts, ends, depth, max(_CAP_CHOICES, 2 * depth))
        return found if found.cost < plan.cost else plan

    def _depth(self, plan: _Plan) -> int:
        """The most sub-buckets worth trying for one bucket."""
        spare = self.limit - int(plan.sub_buckets.sum()) if plan.cost < np.inf else 0
        return min(self.limit, len(self.histogram.outputs), int(plan.sub_buckets.max()) * 5 // 4 + 1 + spare)

    def best(self, starts: np.ndarray, ends: np.ndarray, depth: int, choices: int) -> _Plan:
        """The best chain of the given buckets, each with up to `depth` caps out of `choices` of its outputs."""
        block = max(1, _BLOCK_CELLS // max(len(self.histogram.outputs), choices**2 // 2))
        padded_outputs = [
            self._padded_outputs(starts[at : at + block], ends[at : at + block], depth, choices)
            for at in range(0, len(starts), block)
        ]
        return self._chain(starts, ends, np.concatenate(padded_outputs))

    def _padded_outputs(self, starts: np.ndarray, ends: np.ndarray, depth: int, choices: int) -> np.ndarray:
        """`_Ladder.costs` for many buckets at once, over evenly ranked outputs of each."""
        below = self.histogram.below[ends] - self.histogram.below[starts]
        occupied = np.empty(below.shape, dtype=bool)
        occupied[:, 0], occupied[:, 1:] = below[:, 0] > 0, below[:, 1:] > below[:, :-1]
        sizes = np.count_nonzero(occupied, axis=1)
        choices = min(choices, int(sizes.max()))
        ranks = (np.arange(1, choices + 1)[:, None] * sizes - 1) // choices
        cells = np.flatnonzero(occupied)[np.cumsum(sizes) - sizes + ranks]
        caps, counts = self.histogram.outputs[cells % below.shape[1]].astype(np.float64), below.ravel()[cells]

        steps = [caps[at + 1 :] * (counts[at + 1 :] - counts[at]) for at in range(choices - 1)]
        padded = caps * counts
        costs = [padded[-1].copy()]
        for used in range(1, depth):
            # Going down, each entry is read before this round can change it.
            for at in range(choices - 2, used - 2, -1):
                np.minimum(padded[at + 1 :], steps[at] + padded[at], out=padded[at + 1 :])
            costs.append(padded[-1].copy())
        return np.stack(costs, axis=1)

    def _chain(self, starts: np.ndarray, ends: np.ndarray, padded_outputs: np.ndarray) -> _Plan:
        rows, depth = self.histogram.below[:, -1], padded_outputs.shape[1]
        padded_inputs = self.histogram.inputs[ends - 1] * (rows[ends] - rows[starts])
        costs = padded_inputs[:, None] + self.output_weight * padded_outputs
        # least[cut, depth + n]: the least cost of everything before a cut, with at most n bins.
        least = np.full((len(rows), depth + self.limit + 1), np.inf)
        least[0, depth:] = 0
        # before[cut, k, n] is `least` with k + 1 of the n bins set aside.
        before = sliding_window_view(least, self.limit + 1, axis=1)[:, depth - 1 :: -1]
        order = np.argsort(ends, kind="stable")
        starts, ends, costs = starts[order], ends[order], costs[order]
        bounds = np.searchsorted(ends, np.arange(len(rows) + 1)).tolist()
        for end in distinct(ends).tolist():
            ending = slice(bounds[end], bounds[end + 1])
            least[end, depth:] = (before[starts[ending]] + costs[ending, :, None]).min(axis=(0, 1))

        cuts, sub_buckets, left = [len(rows) - 1], [], self.limit
        while cuts[-1] and least[-1, -1] < np.inf:
            ending = slice(bounds[cuts[-1]], bounds[cuts[-1] + 1])
            bucket, extra = divmod(int((before[starts[ending], :, left] + costs[ending]).argmin()), depth)
            cuts.append(int(starts[ending][bucket]))
            sub_buckets.append(extra + 1)
            left -= extra + 1
        return _Plan(np.array(cuts[::-1]), np.array(sub_buckets[::-1]), least[-1, -1])

    def bins(self, plan: _Plan) -> Bins:
        """Keep the plan's cuts, and choose output caps again from all outputs."""
        starts, ends, depth = plan.cuts[:-1], plan.cuts[1:], self._depth(plan)
        ladders = []
        for below in self.histogram.below[ends] - self.histogram.below[starts]:
            occupied = np.diff(below, prepend=0) > 0
            ladders.append(_Ladder(self.histogram.outputs[occupied], below[occupied], depth))
        shares = self._chain(starts, ends, np.array([ladder.costs for ladder in ladders])).sub_buckets
        output_caps = [ladder.caps(share) for ladder, share in zip(ladders, shares, strict=True)]
        input_caps = np.repeat(self.histogram.inputs[ends - 1], [len(caps) for caps in output_caps])
        return Bins(input_caps, np.concatenate(output_caps))


def _regrouped(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Candidate buckets between points that divide the present ones, up to twice as wide as those."""
    inner = cuts[:-1, None] + np.diff(cuts)[:, None] * np.arange(_CUTS_PER_BUCKET) // _CUTS_PER_BUCKET
    points = distinct(np.append(inner, cuts[-1]))
    first, last = np.triu_indices(len(points), 1)
    near = last - first <= 2 * _CUTS_PER_BUCKET
    return points[first[near]], points[last[near]]


def _nudged(cuts: np.ndarray, fraction: int) -> tuple[np.ndarray, np.ndarray]:
    """Candidate buckets whose ends lie a few steps from the present ones. A step is 1/`fraction` of a bucket."""
    widths = np.diff(cuts)
    steps = np.pad(np.maximum(1, (widths[:-1] + widths[1:]) // (2 * fraction)), 1)
    points = np.clip(cuts[:, None] + steps[:, None] * _NUDGES, 0, cuts[-1])
    starts, ends = np.divmod(distinct(points[:-1, :, None] * (cuts[-1] + 1) + points[1:, None, :]), cuts[-1] + 1)
    return starts[starts < ends], ends[starts < ends]

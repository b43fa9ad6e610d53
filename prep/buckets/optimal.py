"""Bins with the least padding, by dynamic programming over the length histogram.

Under the strict rule, input caps cut the rows into buckets and each bucket chooses its output caps alone.
An inner programme (`Bins1D`) therefore prices a candidate bucket at each number of sub-buckets, and an
outer one chains buckets and shares out the bins. Small histograms try every bucket and are exact. Larger
ones run the same programmes several times, each time over candidate cuts near the best so far.

Padding, 1 - real / padded, does not add up over buckets; padded sizes do. But it is concave in them, so
the best plan also minimises padded input + rate * padded output at some rate, which is searched for.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from prep.buckets.bins import Bins
from prep.buckets.bins_1d import Bins1D, padded_outputs
from prep.buckets.histogram import Histogram, distinct, spread_evenly

_EXACT_WORK = 5e7  # Cells of both programmes: some tens of milliseconds.
_TYPICAL_HULL = 20
_CUTS_PER_BUCKET, _LEAST_CUTS = 4, 40
_NUDGES = np.arange(-2, 3)
_CAP_CHOICES, _MOST_CAP_CHOICES = 24, 64


def optimal_bins_1d(histogram: Histogram, limit: int) -> Bins:
    return Bins(Bins1D(histogram.inputs, histogram.below[1:, -1], limit).caps(limit))


def optimal_bins_2d(histogram: Histogram, limit: int, output_weight: float) -> Bins:
    """At most `limit` bins that minimise input padding + `output_weight` * output padding."""
    search = _Search(histogram, limit, output_weight)
    inputs, outputs = len(histogram.inputs), len(histogram.outputs)
    if outputs == 1:
        caps = optimal_bins_1d(histogram, limit).inputs
        return Bins(caps, histogram.outputs.repeat(len(caps)))
    pricing = inputs**2 / 2 * min(limit, outputs) * outputs**2 / 2
    chaining = inputs**2 / 2 * min(limit, outputs) * min(limit, inputs * outputs) * _TYPICAL_HULL
    if pricing + chaining <= _EXACT_WORK:
        return search.bins(search.exact())
    return search.bins(search.refined())


class _Candidates(NamedTuple):
    """Buckets in order of their ends. One holds the input levels from its start to just before its end."""

    starts: np.ndarray
    ends: np.ndarray
    padded_outputs: np.ndarray
    """By bucket and number of sub-buckets."""


class _Plan(NamedTuple):
    cuts: np.ndarray
    sub_buckets: np.ndarray
    padded_input: float
    padded_output: float


class _Search(NamedTuple):
    histogram: Histogram
    limit: int
    output_weight: float

    def exact(self) -> _Plan:
        """Walk the convex hull of all plans' padded sizes, passing over stretches that cannot hold a better one."""
        ends, starts = np.tril_indices(len(self.histogram.inputs) + 1, -1)
        outputs = len(self.histogram.outputs)
        candidates = self._price(starts, ends, min(self.limit, outputs), outputs)
        # The best plan's own rate lies between these two, because no plan pads less than nothing or more than this.
        rows, real = self.histogram.below[-1, -1], self.histogram
        low = self._chain(candidates, self._rate(real.real_input, rows * real.outputs[-1]))
        high = self._chain(candidates, self._rate(rows * real.inputs[-1], real.real_output))
        best, stretches = min(low, high, key=self._cost), [(low, high)]
        while stretches:
            low, high = stretches.pop()
            gained, lost = low.padded_output - high.padded_output, high.padded_input - low.padded_input
            if gained <= 0 or lost <= 0 or self._padding(low.padded_input, high.padded_output) >= self._cost(best):
                continue
            found = self._chain(candidates, lost / gained)
            if high.padded_output < found.padded_output < low.padded_output:
                best = min(best, found, key=self._cost)
                stretches += [(low, found), (found, high)]
        return best

    def refined(self) -> _Plan:
        histogram, side = self.histogram, math.isqrt(self.limit)
        cuts = spread_evenly(histogram.inputs, np.diff(histogram.below[:, -1]), min(self.limit, 2 * side)) + 1
        candidates = self._price(*_regrouped(np.append(0, cuts)), self._depth(side), _CAP_CHOICES)
        plan = self._chain(candidates, self._rate(histogram.real_input, histogram.real_output))
        # One regrouping can only go so far from the present cuts, so repeat it while it pays.
        while True:
            earlier, plan = plan, self._improved(plan, *_regrouped(plan.cuts))
            if self._cost(plan) >= 0.997 * self._cost(earlier):
                break
        for fraction in (8, 16, 48):
            plan = self._improved(plan, *_nudged(plan.cuts, fraction))
        return plan

    def bins(self, plan: _Plan) -> Bins:
        """Keep the plan's cuts, and choose output caps again from all outputs."""
        starts, ends, depth = plan.cuts[:-1], plan.cuts[1:], self._depth_after(plan)
        sub_bins = []
        for below in self.histogram.below[ends] - self.histogram.below[starts]:
            occupied = np.diff(below, prepend=0) > 0
            sub_bins.append(Bins1D(self.histogram.outputs[occupied], below[occupied], depth))
        candidates = _Candidates(starts, ends, np.array([bins.padded_sizes for bins in sub_bins]))
        shares = self._chain(candidates, 1.0).sub_buckets
        output_caps = [bins.caps(share) for bins, share in zip(sub_bins, shares, strict=True)]
        input_caps = np.repeat(self.histogram.inputs[ends - 1], [len(caps) for caps in output_caps])
        return Bins(input_caps, np.concatenate(output_caps))

    def _padding(self, padded_input: float, padded_output: float) -> float:
        of_input = 1 - self.histogram.real_input / padded_input if padded_input else 0
        of_output = 1 - self.histogram.real_output / padded_output if padded_output else 0
        return max(0.0, of_input + self.output_weight * of_output)

    def _cost(self, plan: _Plan) -> float:
        return self._padding(plan.padded_input, plan.padded_output)

    def _rate(self, padded_input: float, padded_output: float) -> float:
        """How much padded input costs as much as one padded output token, near these sizes."""
        real_input, real_output = self.histogram.real_input, self.histogram.real_output
        if not real_input or not real_output:
            return self.output_weight
        return self.output_weight * real_output / real_input * (padded_input / padded_output) ** 2

    def _improved(self, plan: _Plan, starts: np.ndarray, ends: np.ndarray) -> _Plan:
        candidates = self._price(starts, ends, self._depth_after(plan), _CAP_CHOICES)
        return min(plan, self._chain(candidates, self._rate(plan.padded_input, plan.padded_output)), key=self._cost)

    def _depth(self, sub_buckets: int) -> int:
        """The most sub-buckets worth trying, where one bucket now has so many."""
        return min(self.limit, len(self.histogram.outputs), sub_buckets * 5 // 4 + 1)

    def _depth_after(self, plan: _Plan) -> int:
        return self._depth(int(plan.sub_buckets.max() + self.limit - plan.sub_buckets.sum()))

    def _price(self, starts: np.ndarray, ends: np.ndarray, depth: int, choices: int) -> _Candidates:
        choices = max(choices, min(2 * depth, _MOST_CAP_CHOICES))
        order = np.argsort(ends, kind="stable")
        starts, ends = starts[order], ends[order]
        return _Candidates(starts, ends, padded_outputs(self.histogram, starts, ends, depth, choices))

    def _chain(self, candidates: _Candidates, rate: float) -> _Plan:
        """The chain of candidates with the least padded input + `rate` * padded output."""
        starts, ends, depth = candidates.starts, candidates.ends, candidates.padded_outputs.shape[1]
        rows = self.histogram.below[:, -1]
        padded_inputs = self.histogram.inputs[ends - 1] * (rows[ends] - rows[starts])
        costs = padded_inputs[:, None] + rate * candidates.padded_outputs
        # least[cut, depth + n]: the least cost of everything before a cut, with at most n bins.
        least = np.full((len(rows), depth + self.limit + 1), np.inf)
        least[0, depth:] = 0
        # before[cut, k, n] is `least` with k + 1 of the n bins set aside.
        before = sliding_window_view(least, self.limit + 1, axis=1)[:, depth - 1 :: -1]
        bounds = np.searchsorted(ends, np.arange(len(rows) + 1)).tolist()
        for end in distinct(ends).tolist():
            ending = slice(bounds[end], bounds[end + 1])
            least[end, depth:] = (before[starts[ending]] + costs[ending, :, None]).min(axis=(0, 1))

        chain, cut, left = [], len(rows) - 1, self.limit
        while cut:
            ending = slice(bounds[cut], bounds[cut + 1])
            bucket, extra = divmod(int((before[starts[ending], :, left] + costs[ending]).argmin()), depth)
            chain.append((ending.start + bucket, extra))
            cut, left = starts[ending.start + bucket], left - extra - 1
        chosen, extras = np.array(chain[::-1]).T
        sizes = padded_inputs[chosen].sum(), candidates.padded_outputs[chosen, extras].sum()
        return _Plan(np.append(0, ends[chosen]), extras + 1, *sizes)


def _regrouped(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Candidate buckets between points that divide the present ones, up to twice as wide as those."""
    parts = max(_CUTS_PER_BUCKET, _LEAST_CUTS // (len(cuts) - 1))
    inner = cuts[:-1, None] + np.diff(cuts)[:, None] * np.arange(parts) // parts
    points = distinct(np.append(inner, cuts[-1]))
    first, last = np.triu_indices(len(points), 1)
    near = last - first <= 2 * parts
    return points[first[near]], points[last[near]]


def _nudged(cuts: np.ndarray, fraction: int) -> tuple[np.ndarray, np.ndarray]:
    """Candidate buckets whose ends lie a few steps from the present ones. A step is 1/`fraction` of a bucket."""
    widths = np.diff(cuts)
    steps = np.pad(np.maximum(1, (widths[:-1] + widths[1:]) // (2 * fraction)), 1)
    points = np.clip(cuts[:, None] + steps[:, None] * _NUDGES, 0, cuts[-1])
    starts, ends = np.divmod(distinct(points[:-1, :, None] * (cuts[-1] + 1) + points[1:, None, :]), cuts[-1] + 1)
    return starts[starts < ends], ends[starts < ends]

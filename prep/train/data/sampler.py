"""A batch sampler on length bins, for PyTorch's `DataLoader(batch_sampler=...)`. It imports no torch."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from prep.buckets.bins import NO_BIN, Bins, rows_within
from prep.buckets.estimate import (
    BINS_FILE,
    MAX_BINS,
    BucketOptions,
    Lengths,
    histogram_of,
    least_padding,
)
from prep.buckets.histogram import spread_evenly
from prep.buckets.mixing import MixSettings, mix_options
from prep.buckets.saved import SavedBins
from prep.buckets.units import audio_tokens
from prep.core import columns
from prep.core.errors import PrepError
from prep.train.data.draws import WeightedDraws, numbered_draws
from prep.train.data.epoch_order import EpochOrder

# Rows past the last cap get further buckets, each at most this much longer than the one before.
_OVERFLOW_GROWTH = 1.5
# The search takes the square of the lengths that may be caps, and more of them would hardly lower the padding.
_CHOICES_PER_BIN = 16
# Epochs whose lengths tell how many batches any other may need.
_TRIAL_EPOCHS = 4

Vary = Callable[[int, np.ndarray, np.ndarray], ArrayLike]
SizeLimits = Sequence[int] | Callable[[np.ndarray, np.ndarray | None], ArrayLike]


class Shape(NamedTuple):
    """What a static batch is padded to."""

    rows: int
    input: float
    """In the unit of the sampler's `lengths`."""
    output: int | None


class BucketBatchSampler:
    """Batches of row numbers, as a pure function of the lengths, the seed and the epoch.

    Without `weights`, every row comes once per epoch. Rows x longest row never exceeds `budget`. All ranks and epochs
    take the same number of steps, each from one bin, except for a few that gather the bins' leftover batches.

    `bins` is a list of caps or of pairs of caps, or the number of bins to fit. `lengths`, `budget` and
    the caps share a unit, unless `token_seconds` is given: then only the caps are in tokens.
    Within a bin, rows are sorted by length plus noise of `jitter` times the bin's range.
    `static` keeps batches within the budget when they are padded to `shape()`.
    `evaluation` gives one order in every epoch, and serves a row that is longer than the budget alone.
    `blocks` numbers each row's block of neighbours in a pack, for streaming. Blocks are then shuffled, rows are
    shuffled among the nearest 128 blocks, and each rank takes its own stretch of that order.

    `weights` says how often each row is drawn, relative to the others. `groups` labels sets of rows, such as
    languages, whose shares must hold in each epoch even where their rows have equal weights.
    `vary(epoch, rows, repeats)` gives the lengths of an epoch's draws, as after a change of speed; `repeats` counts
    a row's draws in the epoch from 0. `lengths` are then the longest that each row can get.
    `batch_sizes` limits the rows in a batch of each bin, beside `budget` or in its place. It is a list, or a function
    that is called once, with the longest inputs and outputs of the bins that can hold rows.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        output_lengths: ArrayLike | None = None,
        *,
        budget: float | None = None,
        bins: int | Sequence[Any] = 30,
        token_seconds: float | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        jitter: float = 0.25,
        static: bool = False,
        evaluation: bool = False,
        blocks: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        vary: Vary | None = None,
        batch_sizes: SizeLimits | None = None,
    ) -> None:
        self._lengths = _checked(lengths, "lengths")
        outputs = None if output_lengths is None else _checked(output_lengths, "output_lengths").astype(np.int64)
        if outputs is not None and len(outputs) != len(self._lengths):
            raise PrepError(f"There are {len(self._lengths)} lengths but {len(outputs)} output lengths.")
        if not 0 <= rank < world_size:
            raise PrepError(f"rank must be from 0 to world_size - 1, and is {rank} of {world_size}.")
        if budget is None and batch_sizes is None:
            raise PrepError("Give a `budget`, or `batch_sizes`.")
        if not ((budget is None or 0 < budget < np.inf) and 0 <= jitter < np.inf and seed >= 0):
            raise PrepError("The budget must be a number above 0, and neither jitter nor seed may be below 0.")
        self._seed, self._rank, self._world_size, self._token_seconds = seed, rank, world_size, token_seconds
        self._jitter, self._static, self._evaluation = jitter, static, evaluation
        self._epoch = self._first_step = 0
        self.blocks = None if blocks is None else np.asarray(blocks)
        self._outputs, self._vary = outputs, vary
        self._weighted = _weighted(weights, groups, len(self._lengths), seed)

        all_rows = np.arange(len(self._lengths))
        trials = [self._varied(epoch, all_rows, 0 * all_rows) for epoch in range(_TRIAL_EPOCHS if vary else 1)]
        expected = self._weighted.expected if self._weighted else None
        self.bins = _covering_bins(bins, Lengths(self._as_caps(trials[0]), outputs, expected))
        for reached in [*trials[1:], self._lengths] if vary else ():
            self.bins = self.bins.covering(self._as_caps(reached), outputs)
        self._bin_of_row = self.bins.assign(self._as_caps(self._lengths), outputs)
        is_used = self._measure_bins()
        if budget is not None and (widest := self.widths[is_used].max()) > budget and not evaluation:
            raise PrepError(f"One row takes {widest:g}, and the budget is {budget:g}. Raise it or drop such rows.")
        self.batch_sizes = self._full_sizes(budget, batch_sizes, is_used)
        """The most rows in a batch of each bin."""

        if self._weighted or vary:
            self.steps_per_epoch = self._steps_for_any_epoch(trials, is_used)
        else:
            counts = np.bincount(self._bin_of_row, minlength=len(self.bins))
            self.steps_per_epoch = -(int((-counts // self.batch_sizes).sum()) // world_size)
        self._planned: tuple[int, np.ndarray, np.ndarray, EpochOrder] | None = None
        self._plan(0)

    @classmethod
    def from_version(
        cls,
        version: str | os.PathLike[str],
        split: str,
        *,
        batch_seconds: float | None = None,
        mix: MixSettings | Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Make a sampler for `prep.load(version)[split]`, on the version's own bins unless `options` give some.

        A training split is drawn by its sources' weights, and by `mix` as under `train:`. The version's bins know
        nothing of a `mix`, so as many are fitted to it, unless they are frozen.
        `lengths` stands in for the rows' durations.
        """
        from prep.config.any_version import open_version
        from prep.text.batches import list_lengths

        found = open_version(version)
        rows, labels = found.rows(split), None
        if columns.DURATION not in rows.column_names:
            raise PrepError(f"{found.label} has no durations to batch by. Add load_audio to its pipeline.")
        options.setdefault("evaluation", not found.splits[split]["training"])
        if "weights" not in options and not options["evaluation"]:
            options |= mix_options(rows, mix)
        has_two_axes = np.ndim(options.get("bins", [])) == 2
        if "bins" not in options and (found.path / BINS_FILE).is_file():
            saved = SavedBins.parse((found.path / BINS_FILE).read_bytes(), found.path / BINS_FILE)
            if saved.caps_audio:
                refits = mix and options.get("weights") is not None and not _has_frozen_bins(found.info["pipeline"])
                bins = min(len(saved.bins), MAX_BINS) if refits else saved.bins.as_list()
                options |= {"bins": bins, "token_seconds": saved.token_seconds}
                has_two_axes = saved.bins.outputs is not None
        if has_two_axes and columns.LABELS in rows.column_names:
            labels = list_lengths(rows[columns.LABELS])
        lengths = options.pop("lengths", rows[columns.DURATION].to_numpy())
        return cls(lengths, labels, budget=batch_seconds, **options)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that iteration serves. Naming the epoch that `resume` chose keeps its place."""
        if epoch != self._epoch:
            self._epoch, self._first_step = epoch, 0

    def resume(self, steps_done: int) -> int:
        """Go on after so many batches per rank, counted from the start of epoch 0. Returns the epoch."""
        if steps_done < 0:
            raise PrepError(f"Cannot resume after {steps_done} steps.")
        self._epoch, self._first_step = divmod(steps_done, self.steps_per_epoch)
        return self._epoch

    def __len__(self) -> int:
        return self.steps_per_epoch - self._first_step

    def __iter__(self) -> Iterator[list[int]]:
        return (rows for rows, _ in self.draws())

    def draws(self) -> Iterator[tuple[list[int], list[int]]]:
        """Each batch's rows, and numbers from 0 that tell apart the draws of one row in this epoch."""
        rows, repeats, plan = self._plan(0 if self._evaluation else self._epoch)
        random = np.random.default_rng([0] if self._evaluation else [self._seed, self._epoch])
        if self.blocks is None or self._evaluation:
            order, steps = plan.shuffled(random, None if self._evaluation else self._jitter)
        else:
            order, steps = plan.by_block(self._blocks_of(rows, repeats), random, self._jitter)
        batches = (order[plan.bounds[at] : plan.bounds[at + 1]] for at in steps[self._first_step :, self._rank])
        return ((rows[batch].tolist(), repeats[batch].tolist()) for batch in batches)

    def shape(self, longest: float, longest_output: int | None = None) -> Shape:
        """The static shape of the batch whose longest input and output these are. It may have fewer rows."""
        if not self._static:
            raise PrepError("Only a sampler with static=True has fixed shapes.")
        outputs = None if longest_output is None else np.array([longest_output])
        number = self.bins.assign(self._as_caps(np.array([longest])), outputs)[0]
        if number == NO_BIN and self._vary and self.bins.outputs is not None:
            holds = (self.widths >= longest) & (self.bins.outputs >= longest_output)
            number = holds.argmax() if holds.any() else NO_BIN
        if number == NO_BIN:
            raise PrepError(f"No batch of this sampler has lengths up to {longest:g} and {longest_output}.")
        output = None if self.bins.outputs is None else int(self.bins.outputs[number])
        return Shape(int(self.batch_sizes[number]), self.widths[number].item(), output)

    def _as_caps(self, lengths: np.ndarray) -> np.ndarray:
        return audio_tokens(lengths, self._token_seconds) if self._token_seconds else lengths

    def _varied(self, epoch: int, rows: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        if self._vary is None:
            return self._lengths[rows]
        lengths = _checked(self._vary(epoch, rows, repeats), "vary")
        if lengths.shape != rows.shape or (lengths > self._lengths[rows] * (1 + 1e-9)).any():
            raise PrepError("`vary` must give a length for each draw, and none above the row's own in `lengths`.")
        return np.minimum(lengths, self._lengths[rows])

    def _bins_of(self, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        if self._vary is None:
            return self._bin_of_row[rows]
        found = self.bins.assign(self._as_caps(lengths), None if self._outputs is None else self._outputs[rows])
        # A shortened row may have more output than any bin of its length takes.
        return np.where(found == NO_BIN, self._bin_of_row[rows], found)

    def _measure_bins(self) -> np.ndarray:
        """Set the width of each bin. Returns which bins can hold rows."""
        self.widths = np.zeros(len(self.bins))
        """The longest input of each bin, or 0 if it holds no row."""
        np.maximum.at(self.widths, self._bin_of_row, self._lengths)
        is_used = np.bincount(self._bin_of_row, minlength=len(self.bins)) > 0
        caps = self.bins.inputs * self._token_seconds if self._token_seconds else self.bins.inputs
        if self._vary:
            self.widths = np.maximum(self.widths, np.minimum(caps, self._lengths.max()))
            is_used = self.bins.inputs <= self.bins.inputs[is_used].max()
        if self._static:
            self.widths = np.maximum(caps, self.widths).astype(np.result_type(caps, self._lengths))
        return is_used

    def _full_sizes(self, budget: float | None, given: SizeLimits | None, is_used: np.ndarray) -> np.ndarray:
        """Work out each bin's batch size, from the budget and the given limits."""
        within = None if budget is None else np.maximum(1, rows_within(budget, self.widths))
        if given is None:
            assert within is not None
            return within
        outputs = self.bins.outputs
        if outputs is None and self._outputs is not None:
            outputs = np.zeros(len(self.bins), np.int64)
            np.maximum.at(outputs, self._bin_of_row, self._outputs)
            # A shortened row takes its output to an earlier bin.
            outputs = np.maximum.accumulate(outputs[::-1])[::-1] if self._vary else outputs
        sizes, asked = np.ones(len(self.bins), np.int64), is_used | (not callable(given))
        found = np.asarray(
            given(self.widths[asked], None if outputs is None else outputs[asked]) if callable(given) else given
        )
        if found.shape != (asked.sum(),) or found.dtype.kind not in "iu" or found.min() < 1:
            raise PrepError(f"`batch_sizes` must give a whole number from 1 for each of the {asked.sum()} bins.")
        sizes[asked] = found
        return sizes if within is None else np.minimum(sizes, within)

    def _steps_for_any_epoch(self, trials: list[np.ndarray], is_used: np.ndarray) -> int:
        """Steps that hold any epoch's draws. One that needs fewer gets batches that are a little smaller."""
        rows = np.arange(len(self._lengths))
        expected = self._weighted.expected if self._weighted else np.ones(len(rows))
        # A draw costs the part of a batch that it fills.
        costs = np.array([1 / self.batch_sizes[self._bins_of(rows, lengths)] for lengths in trials])
        usual, reach = costs.mean(0), 1 / self.batch_sizes[self._bin_of_row] - costs.min(0)
        reach = np.maximum(reach, np.ptp(costs, axis=0))
        chance = expected % 1
        of_draws = (chance * (1 - chance) * (usual - np.average(usual, weights=expected)) ** 2).sum()
        # A row's error in the trials counts once for each of its draws.
        of_lengths = ((expected + expected**2 / len(trials)) * reach**2).sum() / 4
        # Seven standard deviations, and a last batch with one row in every bin.
        spare = 7 * np.sqrt(of_draws + of_lengths) + (1 - 1 / self.batch_sizes[is_used]).sum()
        draws = round(expected.sum())
        batches = int(expected @ usual + spare + 1e-6)
        return max(1, min(-(-batches // self._world_size), draws // self._world_size))

    def _plan(self, epoch: int) -> tuple[np.ndarray, np.ndarray, EpochOrder]:
        """The row and the repeat of each draw, and their batches."""
        epoch = epoch if self._weighted or self._vary else 0
        if self._planned is None or self._planned[0] != epoch:
            counts = self._weighted.counts(epoch) if self._weighted else np.ones(len(self._lengths), np.int64)
            rows, repeats = numbered_draws(counts)
            lengths = self._varied(epoch, rows, repeats)
            shape = self.batch_sizes, self.steps_per_epoch, self._world_size, self._static
            self._planned = epoch, rows, repeats, EpochOrder(lengths, self._bins_of(rows, lengths), *shape)
        return self._planned[1:]

    def _blocks_of(self, rows: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        blocks = np.asarray(self.blocks)
        if blocks.shape != self._lengths.shape or blocks.dtype.kind not in "iu" or blocks.min() < 0:
            raise PrepError(f"`blocks` must be a whole number from 0 for each of the {len(self._lengths)} rows.")
        if not self._weighted:
            return blocks
        # Each pass over a block comes at its own time, or a small source would come all at once.
        return np.unique(repeats * (int(blocks.max()) + 1) + blocks[rows].astype(np.int64), return_inverse=True)[1]


def _has_frozen_bins(pipeline: Mapping[str, Any]) -> bool:
    return any(stage.get("estimate_buckets", {}).get("bins") for stage in pipeline.get("stages", ()))


def _weighted(weights: ArrayLike | None, groups: ArrayLike | None, count: int, seed: int) -> WeightedDraws | None:
    """Set up weighted draws. None if every row comes once."""
    if weights is None:
        return None
    values = _checked(weights, "weights").astype(np.float64)
    if len(values) != count or not values.any():
        raise PrepError(f"`weights` must have a number for each of the {count} rows, and not all may be 0.")
    values = values / values.max()
    return None if values.min() > 1 - 1e-9 else WeightedDraws(values, groups, seed)


def _checked(lengths: ArrayLike, name: str) -> np.ndarray:
    values = np.asarray(lengths)
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "iuf":
        raise PrepError(f"`{name}` must be a list of numbers, one per row, with at least one row.")
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        raise PrepError(f"`{name}` has {values[bad[0]]} for row {bad[0]}; each must be a number from 0 up.")
    return values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)


def _covering_bins(given: int | Sequence[Any], lengths: Lengths) -> Bins:
    """Fit so many bins, or read the given ones, and extend them until every row has one."""
    if isinstance(given, int):
        if not 1 <= given <= MAX_BINS:
            raise PrepError(f"The number of bins must be from 1 to {MAX_BINS}, and is {given}.")
        options, (levels, counts) = BucketOptions(), np.unique(lengths.inputs, return_counts=True)
        if len(levels) > (most := _CHOICES_PER_BIN * given):
            levels = levels[spread_evenly(levels, counts, most)]
            lengths = Lengths(levels[np.searchsorted(levels, lengths.inputs)], lengths.outputs, lengths.weights)
        fitted = least_padding(histogram_of(lengths, options), options, given, two_axes=lengths.outputs is not None)
        # Rows that are never drawn count for nothing in the fit.
        return fitted if lengths.weights is None else fitted.covering(lengths.inputs, lengths.outputs)
    bins = Bins.from_list(given)
    reach = bins.inputs[-1] or 1
    while reach < lengths.inputs.max():
        reach *= _OVERFLOW_GROWTH
        within = lengths[lengths.inputs <= reach]
        bins = bins.covering(within.inputs, within.outputs)
    return bins.covering(lengths.inputs, lengths.outputs)

"""Gathers measured examples: filters them, accounts for each, and keeps only their numbers."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from prep.bin_estimation.measuring import Measured
from prep.bin_estimation.options import LIMITED, LengthOptions
from prep.buckets.estimate import BucketOptions, Lengths, known_weights
from prep.core.errors import PrepError


@dataclass(frozen=True)
class Collected:
    lengths: Lengths
    seconds: np.ndarray | None
    """None unless every example is an audio row."""
    read: int
    rejected: dict[str, int]
    """By reason. Rows that `num_examples` passes over are read but not rejected."""
    notes: list[str]
    unsampled: Lengths | None = None
    """The rows that `num_examples` passed over."""


@dataclass
class _Part:
    inputs: np.ndarray
    outputs: np.ndarray
    seconds: np.ndarray | None
    weights: np.ndarray | float | None


@dataclass
class Collector:
    options: LengthOptions
    buckets: BucketOptions
    read: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    _unreadable: dict[str, str] = field(default_factory=dict)
    _parts: list[_Part] = field(default_factory=list)

    def reject(self, reason: str, rows: int, unreadable_example: str | None = None) -> None:
        """Account for rows that were never measured."""
        self.read += rows
        self.rejected[reason] += rows
        if unreadable_example:
            self._unreadable.setdefault(reason, unreadable_example)

    def add(self, measured: Measured, *, is_audio: bool, weights: np.ndarray | None = None) -> None:
        if self.buckets.unit == "seconds" and not is_audio:
            return self.reject("not_audio", len(measured.inputs))
        tokens = measured.inputs + measured.outputs if self.buckets.measure_total_length else measured.inputs
        rates = measured.outputs / measured.seconds if is_audio else np.nan
        kept = np.ones(len(tokens), bool)
        for name, values in zip(LIMITED, (measured.seconds, tokens, rates, measured.ratios), strict=True):
            low, high = self.options.limits(name)
            # NaN passes every limit: a text has no duration.
            for reason, limit, beyond in ((f"min_{name}", low, np.less), (f"max_{name}", high, np.greater)):
                if limit is not None:
                    dropped = kept & beyond(values, limit)
                    self.rejected[reason] += int(dropped.sum())
                    kept &= ~dropped
        self.read += len(kept)
        inputs = tokens if self.buckets.sub_buckets is None else measured.inputs
        seconds = measured.seconds[kept] if is_audio else None
        self._parts.append(
            _Part(inputs[kept], measured.outputs[kept], seconds, None if weights is None else weights[kept])
        )
        return None

    @contextmanager
    def source(self, share: float | None) -> Iterator[None]:
        """The rows read meanwhile share out `share` of all draws. As in training, filters come after the draw."""
        first, read, unread = len(self._parts), self.read, self._never_drawn()
        yield
        if share is not None and (rows := self.read - read - (self._never_drawn() - unread)):
            for part in self._parts[first:]:
                part.weights = share / rows

    def _never_drawn(self) -> int:
        return sum(self.rejected[reason] for reason in {"skipped", *self._unreadable})

    def finish(self) -> Collected:
        rejected = {reason: count for reason, count in self.rejected.most_common() if count}
        self._check_readable()
        parts = [part for part in self._parts if len(part.inputs)]
        self._parts = []
        if not parts:
            reasons = ", ".join(f"{count:,} as {reason}" for reason, count in rejected.items())
            cause = f"All {self.read:,} rows were rejected ({reasons})" if self.read else "The input has no rows"
            raise PrepError(f"{cause}, so there is nothing to estimate bins from.")

        all_audio = all(part.seconds is not None for part in parts)
        seconds = np.concatenate([part.seconds for part in parts]) if all_audio else None
        in_seconds = seconds is not None and self.buckets.unit == "seconds"
        lengths = Lengths(
            seconds if seconds is not None and in_seconds else np.concatenate([part.inputs for part in parts]),
            None if self.buckets.sub_buckets is None else np.concatenate([part.outputs for part in parts]),
            _weights(parts),
        )
        unsampled = None
        if (chosen := self._chosen(lengths)) is not None:
            drawn = 0 < self.options.num_examples < len(lengths)
            if drawn:
                is_left = np.ones(len(lengths), bool) if lengths.weights is None else lengths.weights > 0
                is_left[chosen] = False
                unsampled = lengths[is_left]
            lengths, seconds = lengths[chosen], None if seconds is None else seconds[chosen]
            lengths = Lengths(lengths.inputs, lengths.outputs) if drawn else lengths
        return Collected(lengths, seconds, self.read, rejected, self.notes, unsampled)

    def _check_readable(self) -> None:
        for reason, example in self._unreadable.items():
            self.notes.append(f"{self.rejected[reason]:,} row(s) are unreadable as '{reason}', such as {example}")
        unreadable = sum(self.rejected[reason] for reason in self._unreadable)
        if unreadable > self.options.max_unreadable * self.read:
            commonest = max(self._unreadable, key=self.rejected.__getitem__)
            raise PrepError(
                f"{unreadable:,} of {self.read:,} rows are unreadable, which is more than --max-unreadable "
                f"({self.options.max_unreadable:g}) allows.\nThe commonest cause is '{commonest}', "
                f"as in {self._unreadable[commonest]}"
            )

    def _chosen(self, lengths: Lengths) -> np.ndarray | None:
        """The rows to go on with, if not all."""
        wanted, weights = self.options.num_examples, lengths.weights
        if weights is not None and not weights.any():
            return None
        if not 0 < wanted < len(lengths):
            return None if weights is None or weights.all() else weights > 0
        random = np.random.default_rng(self.options.seed)
        if weights is not None:
            return random.choice(len(lengths), wanted, p=weights / weights.sum())
        return np.arange(wanted) if self.buckets.method == "nemo" else random.choice(len(lengths), wanted, False)


def _weights(parts: list[_Part]) -> np.ndarray | None:
    if all(part.weights is None for part in parts):
        return None
    weights = (np.nan if part.weights is None else part.weights for part in parts)
    return known_weights(
        np.concatenate([np.broadcast_to(w, len(p.inputs)) for w, p in zip(weights, parts, strict=True)])
    )

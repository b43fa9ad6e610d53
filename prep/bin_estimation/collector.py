"""Gathering the numbers of measured examples, and taking them through the length limits on a ledger."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from prep.bin_estimation.measuring import Measured
from prep.bin_estimation.options import LIMITED, LengthOptions
from prep.bin_estimation.transforms import SPEEDS
from prep.buckets.estimate import BucketOptions, Lengths, known_weights
from prep.buckets.headroom import duration_error
from prep.core import columns
from prep.core.steps import Outcome, Rejection
from prep.runner.ledger import Ledger, Wording
from prep.sources.records import LEFT_OUT
from prep.stages.filter_length import outside_limits

_SPLIT, _SAMPLE = "input", 1000
_WORDING = Wording("", "The input has no rows.", "--max-unreadable", "No bins were estimated.")
_FLOATS, _INTEGERS = ("seconds", "ratios", "weight"), ("inputs", "outputs")
_SCHEMA = pa.schema(
    {**dict.fromkeys(_FLOATS, pa.float64()), **dict.fromkeys(_INTEGERS, pa.int64()), "is_audio": pa.bool_()}
)


@dataclass(frozen=True)
class Collected:
    """The lengths to fit bins on, and an account of the other rows."""

    lengths: Lengths
    seconds: np.ndarray | None
    """None unless every example is an audio row."""
    read: int
    rejected: dict[str, int]
    """By reason. Rows that `num_examples` passes over are read but not rejected."""
    notes: list[str]
    unsampled: Lengths | None
    """The rows that `num_examples` passed over."""
    passing: int
    """The number of rows within the limits."""
    duration_error: float
    """The seconds by which a row's audio may differ from its stated duration."""


@dataclass
class Collector:
    """Gathers measured rows in parts, and then filters and samples them."""

    options: LengthOptions
    buckets: BucketOptions
    notes: list[str] = field(default_factory=list)
    duration_error: float = 0
    _parts: list[pa.Table] = field(default_factory=list)
    _unmeasured: Counter[str] = field(default_factory=Counter)
    _unreadable: dict[str, str] = field(default_factory=dict)
    """An example of each reason."""

    def reject(self, reason: str, rows: int, unreadable_example: str | None = None) -> None:
        """Count rows that were rejected before they were measured."""
        self._unmeasured[reason] += rows
        if unreadable_example:
            self._unreadable.setdefault(reason, unreadable_example)

    def allow_for_rounding(self, stated: np.ndarray) -> None:
        """Raise `duration_error` to the rounding that these durations show."""
        if len(stated := stated[:_SAMPLE][stated[:_SAMPLE] > 0]):
            slowest = min(SPEEDS) if self.options.perturb_speed else 1
            self.duration_error = max(self.duration_error, duration_error(stated) / slowest)

    def add(self, measured: Measured, *, is_audio: bool, weights: np.ndarray | None = None) -> None:
        count = len(measured.inputs)
        if self.buckets.unit == "seconds" and not is_audio:
            self.reject("not_audio", count)
            return
        if not is_audio:
            self.allow_for_rounding(measured.seconds)
        floats = measured.seconds, measured.ratios, pa.nulls(count) if weights is None else weights
        self._parts.append(
            pa.table([*floats, measured.inputs, measured.outputs, np.full(count, is_audio)], schema=_SCHEMA)
        )

    @contextmanager
    def source(self, share: float | None) -> Iterator[None]:
        """The rows read meanwhile share out `share` of all draws. As in training, filters come after the draw."""
        first, before = len(self._parts), self._drawn()
        yield
        if share is not None and (rows := self._drawn() - before):
            at = _SCHEMA.get_field_index("weight")
            self._parts[first:] = [
                part.set_column(at, "weight", pa.repeat(share / rows, len(part))) for part in self._parts[first:]
            ]

    def _drawn(self) -> int:
        """Count the rows so far that NeMo's loader would draw, filtered or not."""
        never = {*LEFT_OUT, *self._unreadable}
        return sum(map(len, self._parts)) + sum(rows for why, rows in self._unmeasured.items() if why not in never)

    def _ledger(self) -> Ledger:
        """A row for each example. Those that were never measured stand last, hold nulls, and are rejected."""
        blanks = pa.table([pa.nulls(self._unmeasured.total(), kind) for kind in _SCHEMA.types], schema=_SCHEMA)
        rows, self._parts = pa.concat_tables([*self._parts, blanks]), []
        rows = rows.append_column(columns.SPLIT, pa.repeat(_SPLIT, len(rows)))
        ledger = Ledger(rows, [_SPLIT], self.options.max_unreadable, wording=_WORDING)
        rejections, start = [], len(rows) - len(blanks)
        for reason, count in self._unmeasured.items():
            mask = np.zeros(len(rows), bool)
            mask[start : (start := start + count)] = True
            rejections.append(Rejection(mask, reason, self._unreadable.get(reason, ""), reason in self._unreadable))
        ledger.apply("read", Outcome(rejections=rejections))
        return ledger

    def _tokens(self, rows: pa.Table) -> np.ndarray:
        inputs = rows["inputs"].to_numpy()
        return inputs + rows["outputs"].to_numpy() if self.buckets.measure_total_length else inputs

    def _beyond_limits(self, rows: pa.Table) -> Iterator[Rejection]:
        """Reject the rows outside the limits, unrounded as in NeMo. NaN passes every limit: a text has no duration."""
        measures: dict[str, Callable[[], np.ndarray]] = {
            "duration": rows["seconds"].to_numpy,
            "tokens": lambda: self._tokens(rows),
            "tps": lambda: np.where(rows["is_audio"], rows["outputs"].to_numpy() / rows["seconds"].to_numpy(), np.nan),
            "tpt": rows["ratios"].to_numpy,
        }
        for name in filter(self.options.is_limited, LIMITED):
            for beyond in outside_limits(measures[name](), self.options.limits(name), (f"min_{name}", f"max_{name}")):
                if beyond.reason in self.options.text_limits:
                    beyond = replace(beyond, mask=np.asarray(beyond.mask) & ~rows["is_audio"].to_numpy())
                yield beyond

    def finish(self) -> Collected:
        """Apply the length limits, and draw the sample if one was asked for."""
        ledger = self._ledger()
        read = len(ledger.rows) + self._unmeasured.total()
        ledger.apply("the limits", Outcome(rejections=list(self._beyond_limits(ledger.rows))))
        rows, rejected = ledger.rows, dict(ledger.rejections.reasons[_SPLIT].most_common())
        for reason, example in self._unreadable.items():
            self.notes.append(f"{rejected[reason]:,} row(s) are unreadable as '{reason}', such as {example}")

        seconds = rows["seconds"].to_numpy() if rows["is_audio"].to_numpy().all() else None
        inputs = self._tokens(rows) if self.buckets.sub_buckets is None else rows["inputs"].to_numpy()
        lengths = Lengths(
            seconds if seconds is not None and self.buckets.unit == "seconds" else inputs,
            None if self.buckets.sub_buckets is None else rows["outputs"].to_numpy(),
            None if rows["weight"].null_count == len(rows) else known_weights(rows["weight"].to_numpy()),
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
        return Collected(lengths, seconds, read, rejected, self.notes, unsampled, len(rows), self.duration_error)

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

"""A set of bins, and NeMo's strict rule for the bin that a row belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prep.buckets.units import first_fit
from prep.core.errors import PrepError

NO_BIN = -1


@dataclass(frozen=True)
class Padding:
    """1 - real length / length when each row is padded to its bin's caps."""

    input: float
    output: float | None
    total: float
    """Over input and output together."""


@dataclass(frozen=True, eq=False)
class Bins:
    """Inclusive caps, one entry per bin. Bins that share an input cap are the sub-buckets of one bucket."""

    inputs: np.ndarray
    outputs: np.ndarray | None = None
    """None for 1D bins."""
    max_ratios: np.ndarray | None = None
    """The most output per unit of input that each bin takes: NeMo's `max_tps`."""

    @classmethod
    def from_list(cls, caps: Sequence[Any]) -> "Bins":
        """Read `[cap, ...]` or `[[input cap, output cap], ...]`, which must be sorted."""
        try:
            table = np.asarray(caps)
        except ValueError:
            table = np.empty(0)
        if not table.size or table.dtype.kind not in "iuf" or table.ndim == 0 or table.shape[1:] not in ((), (2,)):
            raise PrepError("Bins must be a list of numbers, or a list of [input cap, output cap] pairs.")
        if not np.all(np.isfinite(table) & (table >= 0)):
            raise PrepError("A bin's cap must be a finite number that is not negative.")
        if table.tolist() != sorted(table.tolist()):
            raise PrepError("Bins must be sorted, by input cap and then by output cap.")
        return cls(table) if table.ndim == 1 else cls(table[:, 0], table[:, 1].astype(np.int64))

    def as_list(self) -> list[Any]:
        if self.outputs is None:
            return self.inputs.tolist()
        return [list(pair) for pair in zip(self.inputs.tolist(), self.outputs.tolist(), strict=True)]

    def __len__(self) -> int:
        return len(self.inputs)

    def assign(self, inputs: np.ndarray, outputs: np.ndarray | None = None) -> np.ndarray:
        """Each row's bin, or `NO_BIN`: of those with the least input cap that fits, the first that fits its output."""
        order = np.lexsort([self.inputs] if self.outputs is None else [self.outputs, self.inputs])
        input_caps = self.inputs[order]
        first = first_fit(input_caps, inputs)
        numbers = np.append(order, NO_BIN).astype(np.int32)
        if self.outputs is None:
            return numbers[first]
        if outputs is None:
            raise PrepError("These bins have output caps, so each row needs an output length.")

        # One search over (bucket, output) keys. A row that overflows its bucket lands in the next one.
        buckets = np.searchsorted(input_caps, input_caps)
        stride = int(max(self.outputs.max(), np.max(outputs, initial=0))) + 1
        found = first_fit(buckets * stride + self.outputs[order], first * stride + outputs)
        assigned = np.where(np.append(buckets, NO_BIN)[found] == first, numbers[found], NO_BIN)
        if self.max_ratios is not None:
            assigned[outputs / inputs > self.max_ratios[assigned]] = NO_BIN
        return assigned

    def covering(self, inputs: np.ndarray, outputs: np.ndarray | None = None) -> "Bins":
        """Add as few bins as give every row one. No row that had a bin changes its caps."""
        plain = Bins(self.inputs, self.outputs)
        lost = plain.assign(inputs, outputs) == NO_BIN
        if not lost.any():
            return plain
        input_caps = np.unique(np.append(self.inputs, max(inputs.max(), self.inputs.max())))
        if self.outputs is None or outputs is None:
            return Bins(input_caps)
        bucket = np.searchsorted(input_caps, inputs[lost])
        added = [[input_caps[b], outputs[lost][bucket == b].max()] for b in np.unique(bucket)]
        return Bins.from_list(sorted(self.as_list() + added))

    def padding(self, rows: np.ndarray, real_input: float, real_output: float, input_scale: float) -> Padding:
        """Compute the padding with so many `rows` in each bin. `input_scale` is the tokens in one unit of input."""
        real, padded = real_input * input_scale, (rows * self.inputs).sum() * input_scale
        if self.outputs is None:
            return Padding(_wasted(real, padded), None, _wasted(real, padded))
        padded_output = (rows * self.outputs).sum()
        total = _wasted(real + real_output, padded + padded_output)
        return Padding(_wasted(real, padded), _wasted(real_output, padded_output), total)

    def widths(self, *, with_outputs: bool) -> np.ndarray:
        return self.inputs + self.outputs if with_outputs and self.outputs is not None else self.inputs


def rows_within(budget: float, widths: np.ndarray) -> np.ndarray:
    """The most rows of each width whose total does not compare above `budget`. A width of 0 counts as 1."""
    widths = np.where(widths > 0, widths, 1)
    rows = np.rint(budget / widths)
    return (rows - (rows * widths > budget)).astype(np.int64)


def _wasted(real: float, padded: float) -> float:
    return round(max(0.0, float(1 - real / padded)), 9) if padded else 0.0

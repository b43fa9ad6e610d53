"""Counting a view's rows by the values of a column."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.report.explore import scored
from prep.report.explore.selection import Selector, View
from prep.report.explore.table import REASON, STATUS, RowTable

_BARS, _VALUES, _USUAL = 30, 4, 8


def round_edges(low: float, high: float, is_whole: bool) -> list[float]:
    """Choose round edges for a histogram.

    A bar holds its lower edge and not its upper, so the last lies above `high`.
    """
    least = max((high - low) / _BARS, abs(high) * 1e-9, float(is_whole)) if high > low else max(abs(high) * 1e-9, 1)
    digits = -math.floor(math.log10(least))
    step = next(factor * 10.0**-digits for factor in (1, 2, 5, 10) if factor * 10.0**-digits >= least)
    edges = [round(at * step, digits) for at in range(math.floor(low / step) - 1, math.floor(high / step) + 3)]
    first, last = np.searchsorted(edges, [low, high], "right")
    return edges[first - 1 : last + 1]


class Histograms:
    def __init__(self, table: RowTable, selector: Selector) -> None:
        self._table, self._selector = table, selector
        self._binned = lru_cache(12)(self._uncached_bins)
        splits = [columns.SPLIT] * (len(table.version.splits) > 1)
        first = [scored.RATE] if table.results else [STATUS, REASON] * (REASON in table.kinds) + splits
        others = (columns.DURATION, columns.CER, "alignment_score", "mos", columns.LANG, columns.SPEAKER)
        self.usual = [name for name in (*first, *others) if name in table.kinds][:_USUAL]

    def _uncached_bins(self, column: str) -> tuple[np.ndarray, list[float] | pa.Array]:
        """Each row's bar, and the edges or values of the bars. A row with no number is in one bar beyond those."""
        if self._table.kinds[column] == "text":
            encoded = pc.dictionary_encode(self._table.texts(column).fill_null("")).combine_chunks()
            return encoded.indices.to_numpy(), encoded.dictionary
        numbers = self._table.numbers(column)
        known = np.isfinite(numbers)
        low, high = (float(end(numbers[known])) if known.any() else 0.0 for end in (np.min, np.max))
        edges = round_edges(low, high, pa.types.is_integer(self._table.column(column).type))
        return np.where(known, np.searchsorted(edges, numbers, "right") - 1, len(edges) - 1).astype(np.uint8), edges

    def of_view(self, view: View) -> list[dict[str, Any]]:
        """Count the view's rows for each histogram.

        Each ignores its own choice of bars, so that others can still be chosen.
        """
        return [self._count(name, view) for name in self._table.chosen_columns(view.getlist("histogram"), self.usual)]

    def _count(self, column: str, view: View) -> dict[str, Any]:
        bars, labels = self._binned(column)
        counts = np.bincount(bars[self._selector.mask(view, without=column)], minlength=len(labels))
        if isinstance(labels, list):
            return {"column": column, "edges": labels, "counts": counts[: len(labels) - 1].tolist()}
        if column == REASON:
            counts[np.asarray(pc.equal(labels, ""))] = 0
        commonest = [at for at in np.argsort(-counts, kind="stable")[:_VALUES].tolist() if counts[at]]
        return {
            "column": column,
            "values": [labels[at].as_py() for at in commonest],
            "counts": counts[commonest].tolist(),
            "others": int(np.count_nonzero(counts)) - len(commonest),
        }

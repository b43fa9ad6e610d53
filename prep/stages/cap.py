"""The stage `cap`."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import Field, PositiveInt, PrivateAttr, model_validator

from prep.core import columns, spill
from prep.core.distinct import numbered
from prep.core.errors import PrepError
from prep.core.extractors import FileExtractor
from prep.core.segments import RowMaker
from prep.core.steps import Filter, Outcome, Rejection, Step
from prep.core.weights import pools

# Sums of whole microseconds are exact, so rows that just fill a cap are kept.
_PER_SECOND = 10**6


class Cap(Filter):
    """Keep at most so many hours, minutes or rows of each speaker, language or other group, chosen by a stable hash."""

    by: str | None = Field(None, description="Each value of this column has the cap. By default all rows share it.")
    hours: float | None = Field(None, gt=0, le=1e9, description="The most hours in a group.")
    minutes: float | None = Field(None, gt=0, le=1e9, description="The most minutes in a group.")
    rows: PositiveInt | None = Field(None, lt=2**62, description="The most rows in a group.")
    seed: int = Field(0, ge=0, lt=2**64, description="Another seed keeps other rows.")

    _durations_follow: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.hours and self.minutes:
            raise ValueError("give `hours` or `minutes`, not both")
        if not (self.hours or self.minutes or self.rows):
            raise ValueError("give `hours`, `minutes` or `rows`, as in `cap: {by: speaker, minutes: 20}`")
        return self

    @property
    def _seconds(self) -> float:
        return 3600 * (self.hours or 0) + 60 * (self.minutes or 0)

    def among(self, steps: Sequence[Step]) -> Self:
        """Plan the stage.

        Before `load_audio` it goes by any durations in the manifest, and runs again on the true ones.
        """
        place = next(at for at, step in enumerate(steps) if step is self)
        later = takewhile(lambda step: not isinstance(step, RowMaker), steps[place + 1 :])
        planned = self.model_copy()
        planned._durations_follow = bool(self._seconds) and any(
            isinstance(step, FileExtractor) and step.payload_column() == columns.AUDIO for step in later
        )
        return planned

    def after_loading(self) -> Self | None:
        again = self.model_copy()
        again._durations_follow = False
        return again if self._durations_follow else None

    def reads(self) -> Sequence[str]:
        needs_durations = self._seconds and not self._durations_follow
        return (*([self.by] if self.by else ()), *([columns.DURATION] if needs_durations else ()))

    def run(self, rows: pa.Table) -> Outcome:
        pool = pools(rows)
        applies = (pool == 0) | (self.apply_to == "all")
        codes, values = self._groups(rows)
        is_named = np.asarray(values.is_valid())[codes]
        notes = []
        if (unnamed := np.count_nonzero(applies & ~is_named)) and not self._durations_follow:
            notes.append(f"cap: {unnamed:,} row(s) have no {self.by}, so no cap applies to them.")
        applies &= is_named
        groups = pool.astype(np.int64) * len(values) + codes
        if self._durations_follow:
            # A group in which any row has no duration waits for them all.
            applies &= np.bincount(groups, np.isnan(_known_seconds(rows)))[groups] == 0
        limits = [(np.ones(len(rows), np.int64), self.rows)] if self.rows else []
        if self._seconds:
            limits.append((self._durations(rows, applies), round(self._seconds * _PER_SECOND)))

        # A row that alone is over the cap must not cost its group the rows that follow it.
        capped = applies & np.any([sizes > most for sizes, most in limits], axis=0)
        is_over = np.any([np.bincount(groups, sizes * applies) > most for sizes, most in limits], axis=0)
        ranked = self._ranked(rows, applies & ~capped & is_over[groups], groups)
        is_first = np.diff(groups[ranked], prepend=-1) != 0
        for sizes, most in limits:
            totals = np.cumsum(sizes[ranked])
            before_group = np.maximum.accumulate(np.where(is_first, totals - sizes[ranked], 0))
            capped[ranked[totals - before_group > most]] = True

        given = [(self.hours, "hour"), (self.minutes, "minute"), (self.rows, "row")]
        limit = " or ".join(f"{amount:,.10g} {unit}{'s' * (amount != 1)}" for amount, unit in given if amount)

        def detail(row: int) -> str:
            group = f"The {self.by} '{values[int(codes[row])]}' has" if self.by else "There is"
            return f"{group} more than the cap of {limit}."

        return Outcome(rejections=[Rejection(capped, "capped", detail)], notes=notes)

    def _groups(self, rows: pa.Table) -> tuple[np.ndarray, pa.ChunkedArray]:
        if self.by is None:
            return np.zeros(len(rows), np.int32), pa.chunked_array([[""]])
        if pa.types.is_nested(rows[self.by].type):
            raise PrepError(f"'{self.by}' holds lists or media, so cap cannot group rows by it.")
        text = rows[self.by].cast(pa.string())
        return numbered(pc.if_else(pc.equal(text, ""), None, text))

    def _durations(self, rows: pa.Table, applies: np.ndarray) -> np.ndarray:
        seconds = _known_seconds(rows)
        if (unknown := applies & np.isnan(seconds)).any():
            raise PrepError(
                f"{unknown.sum():,} row(s) have no duration to count towards the cap, such as "
                f"'{rows[columns.ID][int(unknown.argmax())]}'. Add `load_audio`, or cap `rows`."
            )
        return np.rint(np.where(applies, seconds, 0) * _PER_SECOND).astype(np.int64)

    def _ranked(self, rows: pa.Table, chosen: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The chosen rows by group, and then by a hash of their id, which no other row has a say in."""
        ids = spill.filtered(rows[columns.ID], chosen)
        each = (name for part in spill.slices(ids) for name in part.cast(pa.binary()).to_pylist())
        hashes = np.fromiter((xxhash.xxh3_64_intdigest(name, self.seed) for name in each), np.uint64, len(ids))
        return np.flatnonzero(chosen)[np.lexsort([hashes, groups[chosen]])]


def _known_seconds(rows: pa.Table) -> np.ndarray:
    """Return the durations, with NaN where a row has no usable one."""
    if columns.DURATION not in rows.column_names:
        return np.full(len(rows), np.nan)
    seconds = rows[columns.DURATION].cast(pa.float64()).to_numpy()
    return np.where(np.isfinite(seconds) & (seconds >= 0), seconds, np.nan)

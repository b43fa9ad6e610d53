"""The rows of a run. Only the ledger drops rows, and it writes each one down, so read = kept + rejected.

A large table is mapped from disk. In memory the ledger holds nine bytes a row: its position, and whether it stays.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.errors import AllRejected, PrepError
from prep.core.steps import Outcome
from prep.runner.lineage import Lineage
from prep.runner.rejections import RejectedRows, as_column, as_mask, count_values
from prep.sources.rows.ids import make_unique
from prep.sources.tabular.column_types import ColumnTypes
from prep.sources.tabular.tables import Column, by_name, with_column
from prep.store.version_info import SplitSummary

if TYPE_CHECKING:
    from prep.runner.segments.coverage import Coverage


def _with_columns(rows: pa.Table, written: Mapping[str, Column]) -> pa.Table:
    """Add or replace columns. Those in memory move to disk once they are large together."""
    for name, column in written.items():
        rows = with_column(rows, name, column)
    return spill.collect([rows]) if len(rows) > spill.slice_rows(len(rows)) else rows


def _filtered(old: dict[str, pa.ChunkedArray], keep: np.ndarray) -> dict[str, Column]:
    """Filter one column at a time, and let go of each old one, so that neither memory nor disk holds two tables."""
    kept: dict[str, Column] = {}
    small: dict[str, Column] = {}
    mask = pa.array(keep)
    for name in list(old):
        is_large = old[name].nbytes > spill.memory_bytes()
        small[name] = spill.filtered(old.pop(name), keep) if is_large else old.pop(name).filter(mask)
        if not old or sum(column.nbytes for column in small.values()) > spill.memory_bytes():
            kept |= by_name(spill.collect([pa.table(small)]))
            small.clear()
    return kept


class Wording(NamedTuple):
    """How a command's errors name a split, the limit on unreadable rows, and what failing means."""

    of_split: str = " of the split '{}'"
    empty: str = "The split '{}' has no rows."
    limit: str = "max_unreadable"
    result: str = "Nothing was published."


_OF_A_BUILD = Wording()


class Ledger:
    """A run's kept rows, with its rejected rows, notes and artefacts."""

    def __init__(
        self,
        rows: pa.Table,
        splits: list[str],
        max_unreadable: float,
        types: ColumnTypes | None = None,
        wording: Wording = _OF_A_BUILD,
    ) -> None:
        self.files: dict[str, bytes] = {}
        self.notes: list[str] = []
        self.rejections = RejectedRows()
        self.lineage = Lineage()
        self.coverage: Coverage | None = None
        self._rows = _with_columns(rows, {})
        self._types = types or ColumnTypes()
        self._to_keep: np.ndarray | None = None
        self._splits = splits
        self._wording = wording
        self._max_unreadable = max_unreadable
        self._read = count_values(rows[columns.SPLIT])
        self._unreadable_before: Counter[str] = Counter()
        """Those from before rows were last cut or merged. They were held to the limit as a share of the old rows."""
        self._positions = np.arange(len(rows))
        self._judged = 0
        self._check_splits()

    @property
    def rows(self) -> pa.Table:
        """The rows that are kept. Rejected ones go only here, when their stage has let go of the table."""
        if self._to_keep is not None:
            old, schema, self._rows = by_name(self._rows), self._rows.schema, None
            self._rows, self._to_keep = pa.table(_filtered(old, self._to_keep), schema=schema), None
            if retyped := dict(self._types.of_rows(self._positions)):
                self._rows = _with_columns(self._rows, retyped)
        return self._rows

    def drop_columns(self, names: list[str]) -> None:
        self._rows = self._rows.drop_columns(names)

    def rename(self, name: str, new: str) -> None:
        self._rows = self._rows.rename_columns({name: new})
        self._types.rename(name, new)

    def replace_rows(self, rows: pa.Table, origins: np.ndarray, is_cut: bool = False) -> None:
        """Take new rows, which count as read in place of the kept ones. `origins` has each one's old row."""
        if self.coverage and is_cut:
            self.coverage.measured(self.rows)
        counts = count_values(rows[columns.SPLIT])
        self._read.subtract(count_values(self.rows[columns.SPLIT]))
        self._read.update(counts)
        if len(rows) != len(self.rows):
            self._unreadable_before = Counter({split: self.rejections.unreadable[split].total() for split in counts})
        # The rows of a split stand together.
        ends = np.cumsum(list(counts.values())).tolist()
        ids = (
            make_unique(rows[columns.ID][end - count : end])[0]
            for count, end in zip(counts.values(), ends, strict=True)
        )
        self._rows = _with_columns(rows, {columns.ID: spill.collect_column(ids)})
        self.lineage.replaced(len(self._positions), origins, is_cut)
        self._positions, self._types = self._positions[origins], ColumnTypes()

    def apply(self, stage: str, outcome: Outcome, training_only: bool = False) -> None:
        """Take a stage's outcome for all rows. Raises if a split is left empty or too much of it is unreadable."""
        dropped, written = self._take(stage, outcome, self.rows, self._positions, training_only)
        self.files.update(outcome.files)
        self.notes += outcome.notes
        self._settle(dropped, written)

    def apply_slices(self, stage: str, outcomes: Iterable[Outcome], training_only: bool = False) -> None:
        """As `apply`, with an outcome for each of `spill.slices(self.rows)`."""
        slices, dropped, parts = list(spill.slices(self.rows)), np.zeros(len(self.rows), bool), spill.Spill()
        notes: dict[str, None] = {}
        files: dict[str, bytes] = {}
        for window, rows, outcome in zip(spill.spans(len(dropped)), slices, outcomes, strict=True):
            dropped[window], written = self._take(stage, outcome, rows, self._positions[window], training_only)
            parts.add(pa.table({name: _decoded(column) for name, column in written.items()}))
            notes.update(dict.fromkeys(outcome.notes))
            for path, content in outcome.files.items():
                if files.setdefault(path, content) != content:
                    raise PrepError(
                        f"{stage} is row_local, and its file '{path}' differs from slice to slice. "
                        "Give the file from `conclude`, which sees all the rows."
                    )
        self.files.update(files)
        self.notes += notes
        self._settle(dropped, _joined(stage, parts.parts(), slices))

    def _take(
        self, stage: str, outcome: Outcome, rows: pa.Table, positions: np.ndarray, training_only: bool
    ) -> tuple[np.ndarray, dict[str, Column]]:
        """Write down an outcome's rejections. Returns the rows to drop, and its columns in Arrow."""
        count = len(rows)
        dropped = np.zeros(count, bool)
        for rejection in outcome.rejections:
            mask = as_mask(rejection.mask, count, f"{stage}: the mask for '{rejection.reason}'") & ~dropped
            if training_only and mask.any():
                mask &= rows[columns.TRAINING].to_numpy()
            if mask.any():
                self.rejections.add(stage, rejection, rows, mask, positions, self._judged)
                if self.coverage:
                    self.coverage.rejected(rows, mask, rejection.reason)
                dropped |= mask
        self._judged += count
        given = outcome.columns.items()
        return dropped, {name: as_column(values, count, f"{stage}: the column '{name}'") for name, values in given}

    def _settle(self, dropped: np.ndarray, written: Mapping[str, Column]) -> None:
        """Write a step's columns, and mark its rejected rows to be dropped."""
        for name in written:
            self._types.cells.pop(name, None)
        if written:
            self._rows = _with_columns(self._rows, written)
        if dropped.any():
            self._to_keep = ~dropped
            self.lineage.filtered(self._to_keep)
            self._positions = self._positions[self._to_keep]
            self._check_splits()

    def rejected(self) -> pa.Table:
        """The lines of rejected.jsonl, in manifest order."""
        return self.rejections.table()

    def summary(self) -> dict[str, SplitSummary]:
        """Count each split's rows and seconds, for version.json."""
        summary: dict[str, SplitSummary] = {}
        wanted = [name for name in (columns.TRAINING, columns.DURATION) if name in self.rows.column_names]
        for split in self._splits:
            rows = self.rows.select(wanted).filter(pc.equal(self.rows[columns.SPLIT], split))
            reasons = self.rejections.reasons[split]
            summary[split] = {
                "training": rows[columns.TRAINING][0].as_py(),
                "read": self._read[split],
                "kept": len(rows),
                "rejected": reasons.total(),
                "seconds": _total(rows[columns.DURATION]) if columns.DURATION in wanted else None,
                "reasons": dict(reasons.most_common()),
            }
        return summary

    def _check_splits(self) -> None:
        """Raise if a split is empty, or too much of it is unreadable."""
        of_split, empty, limit, result = self._wording
        for split in self._splits:
            read, named = self._read[split], of_split.format(split)
            unreadable = self.rejections.unreadable[split].total() - self._unreadable_before[split]
            if read == 0:
                raise PrepError(f"{empty.format(split)} {result}")
            if unreadable / read > self._max_unreadable:
                raise PrepError(
                    f"{unreadable:,} of {read:,} rows{named} are unreadable, which is more than "
                    f"{limit} ({self._max_unreadable:g}) allows. {result}\n"
                    + self.rejections.commonest(split, unreadable_only=True)
                )
            if self.rejections.reasons[split].total() == read:
                message = f"All {read:,} rows{named} were rejected. {result}\n{self.rejections.commonest(split)}"
                raise AllRejected(message, self.rejections.reasons[split])


def _total(seconds: pa.ChunkedArray) -> float | None:
    """Sum seconds in NumPy, because the last bits of Arrow's sum depend on the chunks."""
    return float(np.nansum(seconds.to_numpy())) if seconds.null_count < len(seconds) else None


def _decoded(column: Column) -> Column:
    """Decode a dictionary column. Each slice has a dictionary of its own, and Arrow cannot join all of them."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _joined(stage: str, parts: list[pa.Table], slices: list[pa.Table]) -> dict[str, Column]:
    """Join the columns that slices gave. A slice that lacks one keeps the values that it had, or gets nulls."""
    joined = {}
    for name in dict.fromkeys(name for part in parts for name in part.column_names):
        pieces = []
        for part, rows in zip(parts, slices, strict=True):
            holder = next((table for table in (part, rows) if name in table.column_names), None)
            pieces.append(pa.table({name: pa.nulls(len(rows))}) if holder is None else holder.select([name]))
        try:
            joined[name] = pa.concat_tables(pieces, promote_options="permissive")[name]
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise PrepError(f"{stage}: the column '{name}' changes its type from slice to slice ({error}).") from None
    return joined

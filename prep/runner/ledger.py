"""The rows of a run. Only this drops rows, and it writes each one down, so read = kept + rejected."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.steps import Outcome, Rejection
from prep.sources.discovery.prefixes import suggest_swap
from prep.sources.tabular.column_types import ColumnTypes
from prep.sources.tabular.tables import with_column

_POSITION, _UNREADABLE = "position", "unreadable"
_REJECTED = pa.schema(
    [*((name, pa.string()) for name in columns.REJECTED_FIELDS), (_POSITION, pa.int64()), (_UNREADABLE, pa.bool_())]
)


def _counts(values: pa.ChunkedArray) -> Counter[str]:
    return Counter({item["values"]: item["counts"] for item in pc.value_counts(values).to_pylist()})


def _as_column(values: Any, length: int, what: str) -> pa.Array | pa.ChunkedArray:
    # pandas matches values to rows by their index, which sorting and grouping shuffle.
    if type(values).__module__.startswith("pandas") and hasattr(values, "sort_index"):
        in_order = values.sort_index()
        values = in_order if np.array_equal(in_order.index, np.arange(length)) else values
    column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if len(column) != length:
        raise PrepError(f"{what} has {len(column):,} values for {length:,} rows.")
    return column


def _drain(chunks: list[pa.Array], keep: pa.Array, kind: pa.DataType) -> pa.ChunkedArray:
    """Filter a column, freeing each chunk as it is done."""
    kept, start = [], 0
    chunks.reverse()
    while chunks:
        chunk = chunks.pop()
        # Arrow's own pool could not reuse what NumPy's arrays leave behind.
        kept.append(pc.filter(chunk, keep.slice(start, len(chunk)), memory_pool=pa.system_memory_pool()))
        start += len(chunk)
    return pa.chunked_array(kept, kind)


class Ledger:
    def __init__(
        self, rows: pa.Table, splits: list[str], max_unreadable: float, types: ColumnTypes | None = None
    ) -> None:
        self._rows = rows
        self._types = types or ColumnTypes()
        self._to_keep: np.ndarray | None = None
        self.files: dict[str, bytes] = {}
        self.notes: list[str] = []
        self._splits = splits
        self._max_unreadable = max_unreadable
        self._read = _counts(rows[columns.SPLIT])
        self._positions = np.arange(len(rows))
        self._rejected = _REJECTED.empty_table()
        self._check_splits()

    @property
    def rows(self) -> pa.Table:
        """Rejected rows go only now, when their stage has let go of the table, so that it is never held twice."""
        if self._to_keep is not None:
            keep, schema = pa.array(self._to_keep), self._rows.schema
            old = [(column.chunks, column.type) for column in self._rows.columns]
            self._rows, self._to_keep = None, None
            self._rows = pa.table([_drain(chunks, keep, kind) for chunks, kind in old], schema=schema)
            for name, column in self._types.of_rows(self._positions):
                self._rows = with_column(self._rows, name, column)
        return self._rows

    @rows.setter
    def rows(self, rows: pa.Table) -> None:
        self._rows = rows

    def rename(self, name: str, new: str) -> None:
        self.rows = self.rows.rename_columns({name: new})
        self._types.rename(name, new)

    def apply(self, stage: str, outcome: Outcome, training_only: bool = False) -> None:
        """Take a stage's outcome. Raises if a split is left empty or too much of it is unreadable."""
        count = len(self.rows)
        open_to_rejection = self.rows[columns.TRAINING].to_numpy() if training_only else np.ones(count, bool)
        dropped = np.zeros(count, bool)
        for rejection in outcome.rejections:
            mask = _as_column(rejection.mask, count, f"{stage}: the mask for '{rejection.reason}'")
            mask = pc.fill_null(mask.cast(pa.bool_()), False).to_numpy(zero_copy_only=False)
            mask = mask & open_to_rejection & ~dropped
            if mask.any():
                self._write_down(stage, rejection, mask)
                dropped |= mask
        for name, values in outcome.columns.items():
            column = _as_column(values, count, f"{stage}: the column '{name}'")
            self.rows = with_column(self.rows, name, column)
            self._types.cells.pop(name, None)
        self.files.update(outcome.files)
        self.notes += outcome.notes
        if dropped.any():
            self._to_keep = ~dropped
            self._positions = self._positions[~dropped]
            self._check_splits()

    def _write_down(self, stage: str, rejection: Rejection, mask: np.ndarray) -> None:
        rows = self.rows.select([columns.ID, columns.SPLIT, columns.SOURCE_FILE, columns.SOURCE_LINE]).filter(mask)
        ids, splits, files, lines = (column.cast(pa.string()) for column in rows.columns)
        detail: str | Callable[[int], str] = rejection.detail
        details = [detail(row) for row in np.flatnonzero(mask).tolist()] if callable(detail) else [detail] * len(rows)
        stages, reasons, unreadable = (pa.repeat(v, len(rows)) for v in (stage, rejection.reason, rejection.unreadable))
        sources = pc.binary_join_element_wise(files, lines, ":", null_handling="skip")
        values = [ids, splits, sources, stages, reasons, details, self._positions[mask], unreadable]
        self._rejected = pa.concat_tables([self._rejected, pa.table(values, schema=_REJECTED)])

    def rejected(self) -> pa.Table:
        """In manifest order."""
        return self._rejected.sort_by(_POSITION).select(columns.REJECTED_FIELDS)

    def _rejected_from(self, split: str) -> pa.Table:
        return self._rejected.filter(pc.equal(self._rejected["split"], split))

    def summary(self) -> dict[str, dict[str, Any]]:
        summary = {}
        wanted = [name for name in (columns.TRAINING, columns.DURATION) if name in self.rows.column_names]
        for split in self._splits:
            rows = self.rows.select(wanted).filter(pc.equal(self.rows[columns.SPLIT], split))
            rejected = self._rejected_from(split)
            summary[split] = {
                "training": rows[columns.TRAINING][0].as_py(),
                "read": self._read[split],
                "kept": len(rows),
                "rejected": len(rejected),
                "seconds": pc.sum(rows[columns.DURATION]).as_py() if columns.DURATION in wanted else None,
                "reasons": dict(_counts(rejected["reason"]).most_common()),
            }
        return summary

    def _check_splits(self) -> None:
        for split in self._splits:
            read, rejected = self._read[split], self._rejected_from(split)
            unreadable = rejected.filter(rejected[_UNREADABLE])
            if read == 0:
                raise PrepError(f"The split '{split}' has no rows. Nothing was published.")
            if len(unreadable) / read > self._max_unreadable:
                raise PrepError(
                    f"{len(unreadable):,} of {read:,} rows of the split '{split}' are unreadable, which is more than "
                    f"max_unreadable ({self._max_unreadable:g}) allows. Nothing was published.\n"
                    + _commonest(unreadable)
                )
            if len(rejected) == read:
                raise PrepError(
                    f"All {read:,} rows of the split '{split}' were rejected. Nothing was published.\n"
                    + _commonest(rejected)
                )


def _commonest(rejected: pa.Table) -> str:
    reason, count = _counts(rejected["reason"]).most_common(1)[0]
    alike = rejected.filter(pc.equal(rejected["reason"], reason))
    first = alike.slice(0, 1).to_pylist()[0]
    message = (
        f"The commonest cause is '{reason}', in {count:,} rows at {first['stage']}. The first is {first['source']}"
    )
    message += f": {first['detail']}" if first["detail"] else "."
    if reason == "missing":
        manifest = first["source"].rpartition(":")[0]
        details = alike.filter(pc.starts_with(alike["source"], manifest))["detail"].to_pylist()
        if advice := suggest_swap([detail.rpartition(": ")[0] for detail in details], manifest):
            message += f"\n{advice}"
    return message

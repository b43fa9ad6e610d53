"""A version's kept rows and then its rejected ones, as one table. A row's number is its place in it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.report.database import rejected_table
from prep.report.explore import scored
from prep.report.explore.flags import Flags
from prep.store.cache.rejected_rows import read_rejected
from prep.store.versions import Version

STATUS, STAGE, REASON, DETAIL, SOURCE = (f"row.{name}" for name in ("status", "stage", "reason", "detail", "source"))


def kind_of(type_: pa.DataType) -> str | None:
    """`number` or `text` for a column that can be sorted and filtered."""
    type_ = type_.value_type if pa.types.is_dictionary(type_) else type_
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return "number"
    is_plain = pa.types.is_boolean(type_) or pa.types.is_temporal(type_) or "string" in str(type_)
    return "text" if is_plain and not pa.types.is_nested(type_) else None


def _rejected(version: Version) -> dict[str, pa.ChunkedArray]:
    lines, content = rejected_table(version), read_rejected(version)
    names = {columns.ID: "id", columns.SPLIT: "split", STAGE: "stage", REASON: "reason", DETAIL: "detail"}
    found = dict(zip(content.column_names, content.columns, strict=True)) if content else {}
    return found | {name: lines[field] for name, field in (names | {SOURCE: "source"}).items()}


def _joined(kept: pa.Table, rejected: dict[str, pa.ChunkedArray], count: int) -> pa.Table:
    """Append the rejected rows to the kept ones, copying no kept value.

    Columns that only rejected rows have share one array of nulls.
    """
    joined = {}
    nothing: dict[pa.DataType, pa.ChunkedArray] = {}
    for name in dict.fromkeys([*kept.column_names, *rejected]):
        if name in kept.column_names:
            ours = kept[name]
        else:
            type_ = rejected[name].type
            ours = nothing[type_] = nothing.get(type_) or pa.chunked_array([pa.nulls(len(kept), type_)])
        try:
            theirs = rejected[name].cast(ours.type).chunks
        except (KeyError, pa.ArrowException):
            theirs = [pa.nulls(count, ours.type)]
        joined[name] = pa.chunked_array([*ours.chunks, *theirs], ours.type)
    codes = np.repeat(np.array([0, 1], np.int8), [len(kept), count])
    return pa.table(joined | {STATUS: pa.DictionaryArray.from_arrays(codes, ["kept", "rejected"])})


class RowTable:
    def __init__(self, version: Version, results: Path | None = None, split: str | None = None) -> None:
        """`results` is a file of `prep eval`, and `split` the one that it scored."""
        version.check_whole(read_up_to=0)
        self.version, self.results = version, results
        kept = pa.concat_tables(map(version.rows, version.splits))
        self.kept = len(kept)
        count = sum(each["rejected"] for each in version.splits.values())
        self.rows = _joined(kept, _rejected(version) if count else {}, count)
        if results:
            self.rows = scored.with_results(self.rows, version, results, split)
        names = sorted(self.rows.column_names, key=lambda name: (columns.is_detail(name), name != columns.ID))
        self.kinds = {name: kind for name in names if (kind := kind_of(self.rows[name].type))}
        usual = [columns.SPLIT] * (len(version.splits) > 1) + [columns.TEXT, columns.DURATION, columns.CER]
        usual = [columns.TEXT, scored.HYPOTHESIS, scored.RATE] if results else usual
        self.shown = [name for name in (columns.ID, *usual) if name in self.kinds]
        self.flags = Flags(version, kept)

    def about(self) -> dict[str, Any]:
        return {
            "kept": self.kept,
            "rejected": len(self.rows) - self.kept,
            "columns": self.kinds,
            "shown": self.shown,
            "findings": self.flags.counts,
            "eval": self.results and f"scores from {self.results.name}",
        }

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self.kinds:
            raise PrepError(f"The version has no column '{name}' of plain values. {suggest(name, self.kinds)}")
        return self.rows[name]

    def chosen_columns(self, names: list[str], usual: list[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name in self.kinds] if names else usual

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as floats, with NaN where a row has no value."""
        return self.column(name).cast(pa.float64(), safe=False).to_numpy()

    def texts(self, name: str) -> pa.ChunkedArray:
        return pc.cast(self.column(name), pa.string())

    def value(self, name: str, number: int) -> Any:
        return self.rows[name][number].as_py() if name in self.rows.schema.names else None

    def plain_value(self, name: str, number: int) -> Any:
        """Return a value in a form that JSON and a browser's numbers can hold."""
        value = self.value(name, number)
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        is_exact = value is None or isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**53)
        return value if is_exact else str(value)

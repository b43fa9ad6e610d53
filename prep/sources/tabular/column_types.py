"""The types of a manifest's own columns, told from the rows that are kept."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from prep.core import columns, spill
from prep.core.regex import Regex
from prep.sources.tabular.numbers import may_be_numbers, plain_numbers
from prep.sources.tabular.tables import Column, concatenate, with_column

_SAMPLE = 64
# Any word but those that stand for a missing number.
_WORD = Regex(r"[^\W\d_]{5}|^(?![nN])[^\W\d_]+\Z")


class Notation(NamedTuple):
    """How one manifest writes the numbers of a column that is held as text."""

    stated: str | None = None
    """The decimal mark, where it is certain."""
    likely: str | None = None
    has_floats: bool = False
    """The file typed whole numbers as floats, so 1 stands for 1.0."""
    proven: str | None = None
    """The decimal mark of the file's other columns."""


def as_numbers(text: Column, notation: Notation) -> Column:
    column = plain_numbers(text, notation.stated, notation.likely, notation.proven)
    return column.cast(pa.float64(), safe=False) if notation.has_floats and column.type == pa.int64() else column


def _without_fractions(floats: Column) -> Column:
    """As whole numbers, if all are."""
    try:
        return floats.cast(pa.int64()) if floats.null_count < len(floats) else floats
    except pa.ArrowInvalid:
        return floats


def _may_change(column: Column, notations: list[Notation]) -> bool:
    """Text may be numbers in the rows that are kept, and floats may be whole numbers that one fraction widened."""
    if column.type == pa.float64() and not any(notation.has_floats for notation in notations):
        return _without_fractions(column).type == pa.float64()
    return column.type == pa.string()


def readable(rows: pa.Table) -> np.ndarray:
    has_problems = columns.PROBLEM in rows.column_names
    return rows[columns.PROBLEM].is_null().to_numpy() if has_problems else np.ones(len(rows), bool)


@dataclass
class ColumnTypes:
    """Keeps the cells as written, so that a column can become numbers once the rows that prevent it are rejected."""

    manifests: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    """Each row's manifest, as a position in `notations`."""
    notations: Sequence[Mapping[str, Notation]] = ()
    cells: dict[str, Column] = field(default_factory=dict)
    """The columns that may yet change their type."""

    @classmethod
    def apply(
        cls, rows: pa.Table, manifests: np.ndarray, notations: Sequence[Mapping[str, Notation]]
    ) -> tuple[pa.Table, "ColumnTypes"]:
        """The rows with numbers where every readable row has one. The other rows get null there."""
        names = {name for each in notations for name in each}.intersection(rows.column_names)
        changing = (name for name in names if _may_change(rows[name], [n[name] for n in notations if name in n]))
        types = cls(manifests, notations, {name: rows[name] for name in changing})
        if not types.cells:
            return rows, types
        usable = readable(rows)
        places = pa.array(np.cumsum(usable) - 1, mask=~usable)
        for name, column in types.of_rows(np.flatnonzero(usable)):
            rows = with_column(rows, name, column if usable.all() else column.take(places))
        return rows, types

    def of_rows(self, kept: np.ndarray) -> Iterator[tuple[str, Column]]:
        """The columns that are numbers in the rows at these ascending positions."""
        for name, cells in list(self.cells.items()):
            # A column of words shows in its first rows, and need not be kept twice.
            first = cells[: kept[:_SAMPLE].max(initial=0) + 1].take(kept[:_SAMPLE])
            is_text = cells.type == pa.string()
            if is_text and sum(bool(_WORD.search(cell or "")) for cell in first.to_pylist()) > _SAMPLE / 2:
                del self.cells[name]
                continue
            if is_text and not may_be_numbers(first):
                continue
            column = spill.taken(cells, kept)
            column = self._typed(name, column, self.manifests[kept]) if is_text else _without_fractions(column)
            if column.type != cells.type:
                yield name, column
            if column.type == pa.int64():
                del self.cells[name]

    def rename(self, name: str, new: str) -> None:
        if name in self.cells:
            self.cells[new] = self.cells.pop(name)
            self.notations = [{**each, new: each[name]} if name in each else each for each in self.notations]

    def _typed(self, name: str, text: Column, manifests: np.ndarray) -> Column:
        kinds = list(dict.fromkeys(each.get(name) for each in self.notations))
        if len(kinds) == 1 and kinds[0] is not None:
            return as_numbers(text, kinds[0])
        by_row = np.array([kinds.index(each.get(name)) for each in self.notations])[manifests]
        parts = [(kind, text.filter(by_row == number)) for number, kind in enumerate(kinds)]
        typed = [part if kind is None else as_numbers(part, kind) for kind, part in parts]
        if any(part.type == pa.string() and part.null_count < len(part) for part in typed):
            return text
        joined = concatenate([pa.table([part], [name]) for part in typed])[name]
        return joined.take(np.argsort(np.argsort(by_row, kind="stable")))

"""Columns in which a manifest says which split each row belongs to."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.io.paths import as_path, exists
from prep.io.remote.client import Refused
from prep.io.remote.unfinished import LEVELS, RECORD
from prep.sources.roles import find_column
from prep.sources.splitting.names import is_training_name, split_in
from prep.sources.tabular.tables import trimmed

_NAMES = ("split", "splits", "data_split", "subset", "set", "partition")
_LISTED = 20


def marking_columns(names: Collection[str]) -> list[str]:
    return [found for name in _NAMES if (found := find_column(name, names))]


def _marks_in(rows: pa.Table, column: str) -> list[str | None]:
    """The distinct values, with None for rows that could be read and have none."""
    cells = rows[column]
    if pa.types.is_nested(cells.type):
        return []
    if cells.null_count and columns.PROBLEM in rows.column_names:
        cells = cells.filter(pc.or_(pc.is_valid(cells), pc.is_null(rows[columns.PROBLEM])))
    return pc.unique(trimmed(pc.unique(cells))).to_pylist()


def find_marks(rows: pa.Table) -> tuple[str, list[str | None]]:
    """The first column that names a split, and its values. A later one may tell of an earlier division."""
    for column in marking_columns(rows.column_names):
        if any(map(split_in, filter(None, marks := _marks_in(rows, column)))):
            return column, marks
    return "", []


def is_exported(rows: pa.Table) -> bool:
    """Whether the rows come from an export, whose files are its splits whatever a column says."""
    with suppress(Refused):
        folders = as_path(rows[columns.SOURCE_FILE][0].as_py()).parents[:LEVELS]
        return any(exists(folder / RECORD) for folder in folders)
    return False


def misplaced(marks: Sequence[str | None], rows: pa.Table, training: bool) -> list[str]:
    """Those of several marks that are for evaluation in a training split, or the reverse."""
    wrong = [mark for mark in marks if mark and split_in(mark) and is_training_name(mark) != training]
    return wrong if wrong and len(marks) > 1 and not is_exported(rows) else []


def refuse_mixed(rows: pa.Table, path: str, chosen: Collection[str], split: str, training: bool) -> None:
    """Raise if a column marks rows for the other kind of split. `chosen` are the columns that `where:` names."""
    column, marks = find_marks(rows)
    if find_column(column, chosen) or not (wrong := misplaced(marks, rows, training)):
        return
    refused = set(wrong)
    fitting = [mark for mark in marks if mark not in refused] or wrong[:1]
    some, every = (json.dumps(values[:_LISTED], ensure_ascii=False) for values in (fitting, marks))
    raise PrepError(
        f"{path}: its column '{column}' marks rows as {wrong[0]!r:.80}, and split '{split}' would "
        f"{'train' if training else 'evaluate'} on them. Choose rows with `where: {{{column}: {some}}}` on the "
        "source, or take them all by listing every value"
        + (f": `where: {{{column}: {every}}}`." if len(marks) <= _LISTED else ".")
    )

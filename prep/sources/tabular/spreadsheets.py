"""Workbooks of Excel and LibreOffice. A sheet gives the rows that it would give as CSV."""

import datetime
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from prep.core.errors import PrepError, suggest
from prep.io.paths import AnyPath, open_binary
from prep.sources import limits
from prep.sources.records import Records
from prep.sources.roles import assign_roles
from prep.sources.spec import Source
from prep.sources.tabular.column_types import Notation
from prep.sources.tabular.delimited import as_records, column_names
from prep.sources.tabular.dialect import TITLE_LINES, find_header
from prep.sources.tabular.numbers import proven_mark

_SAMPLED_ROWS = 200


@contextmanager
def _workbook(path: AnyPath) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    try:
        with open_binary(path) as file:
            if zipfile.is_zipfile(file):
                limits.check_zip(path, zipfile.ZipFile(file))
            file.seek(0)
            yield CalamineWorkbook.from_filelike(file)
    except PasswordError:
        raise PrepError(f"{path}: the workbook has a password. Save it without one.") from None
    except (CalamineError, zipfile.BadZipFile) as error:
        raise PrepError(
            f"{path}: this is not a whole workbook: {error}. Save it as CSV, or as a workbook again."
        ) from None


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(abs(seconds), 6), 60)
    return f"{'-' * (seconds < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:09.6f}".rstrip("0").rstrip(".")


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        # Every number is a float to Excel, so speaker 12 arrives as 12.0.
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else repr(cell)
    if isinstance(cell, datetime.time):
        return _clock(cell.hour * 3600 + cell.minute * 60 + cell.second + cell.microsecond / 1e6)
    return _clock(cell.total_seconds()) if isinstance(cell, datetime.timedelta) else str(cell)


def _header(path: AnyPath, sheet: Any, source: Source) -> tuple[int, list[str]]:
    """The position of the header, which is -1 where the source gives one, and the names of the columns."""
    if source.header:
        spare = [""] * (sheet.width - len(source.header))
        return -1, column_names(path, 1, [*source.header, *spare])
    top = sheet.start[0]
    rows = [list(map(_text, row)) for row in sheet.to_python(nrows=TITLE_LINES)]
    lines = ["\t".join(" ".join(cell.split()) for cell in row) for row in rows]
    position, _ = find_header(path, lines, source.model_copy(update={"delimiter": "\t"}))
    return position, column_names(path, top + position + 1, rows[position])


def _manifests(path: AnyPath, book: Any, source: Source) -> list[str]:
    """The visible sheets that name media, or else those that have a header, or else the first that has anything."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    ranks = {}
    for entry in book.sheets_metadata:
        is_shown = entry.typ == SheetTypeEnum.WorkSheet and entry.visible == SheetVisibleEnum.Visible
        if is_shown and (sheet := book.get_sheet_by_name(entry.name, load_merged_cells=False)).start:
            try:
                position, names = _header(path, sheet, source)
                names_media = bool({"audio", "video"} & assign_roles(names, source.columns).keys())
                ranks[entry.name] = 1 + (names_media and sheet.height > position + 1)
            except PrepError:
                ranks[entry.name] = 0
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    return best if any(ranks.values()) else best[:1]


def manifest_sheets(path: AnyPath) -> list[str]:
    with _workbook(path) as book:
        return _manifests(path, book, Source(path=str(path)))


def _choose(path: AnyPath, book: Any, source: Source) -> str | None:
    if wanted := source.sheet or source.split:
        if wanted not in book.sheet_names:
            raise PrepError(f"{path}: there is no sheet '{wanted}'. {suggest(wanted, book.sheet_names)}")
        return wanted
    names = book.sheet_names if len(book.sheet_names) == 1 else _manifests(path, book, source)
    if len(names) > 1:
        raise PrepError(
            f"{path}: the sheets {', '.join(map(repr, names))} are all manifests. Give each as a source of its own, "
            f"with `sheet: {names[0]!r}` and so on."
        )
    return next(iter(names), None)


def _cells(sheet: Any) -> list[list[Any]]:
    """A cell that is merged downwards, such as a recording beside its segments, stands in each of its rows."""
    from python_calamine import MergedCellsNotSupported

    rows, (top, left) = sheet.to_python(), sheet.start
    try:
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        return rows
    for (first, column), (last, _) in merged:
        if 0 <= first - top < len(rows) and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row.append((column - left, rows[first - top][column - left]))
    for row in rows:
        inherited, row[sheet.width :] = row[sheet.width :], []
        # A row that is merged in every column is only a taller row.
        if any(cell != "" for cell in row):
            for column, value in inherited:
                row[column] = value
    return rows


def read_workbook(path: AnyPath, source: Source) -> Iterator[Records]:
    with _workbook(path) as book:
        if (name := _choose(path, book, source)) is None:
            return
        sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
        if not sheet.start:
            return
        position, names = _header(path, sheet, source)
        cells = _cells(sheet)
    header = cells[position] if position >= 0 else None
    lines = [
        line
        for line, row in enumerate(cells)
        if line > position and row != header and any(not isinstance(cell, str) or cell.strip() for cell in row)
    ]
    by_column = [[cells[line][at] if at < sheet.width else "" for line in lines] for at in range(len(names))]
    table = pa.table([pa.array(map(_text, column), pa.string()) for column in by_column], names)
    records = as_records(path, table, np.array(lines, np.int64) + sheet.start[0] + 1, [], "\t")
    typed = []
    for name, column in zip(names, by_column, strict=True):
        # What the workbook holds as a number has no doubtful decimal mark, unlike what was typed as text.
        has_fractions = any(isinstance(cell, float) and not cell.is_integer() for cell in column)
        if has_fractions and not any(isinstance(cell, str) and "," in cell for cell in column):
            records.notations[name] = Notation(stated=".")
        typed += [cell for cell in column[:_SAMPLED_ROWS] if isinstance(cell, str)]
    records.decimal = "," if proven_mark([pa.array(typed, pa.string())]) == "," else None
    yield records

"""Numbers as people write them."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.sources.tabular.tables import NO_TEXT, Column, positions, replaced, trimmed

if TYPE_CHECKING:
    from prep.sources.records import Records

_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
_DECIMAL = r"^(-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?|-?[0-9](\.[0-9]+)?[eE][-+][0-9]{1,2})$"
_EITHER_WAY = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"
_FRACTION = r"^-?(0|[1-9][0-9]*)([.,][0-9]+|(\.[0-9]+)?[eE][-+][0-9]{1,2})$"
_NO_NUMBER = ["na", "n/a", "#n/a", "nan", "null"]
NOT_STATED = [*_NO_NUMBER, "none", "-"]
_CLOCK = Regex(r"(?:([0-9]+):)?([0-9]+):([0-5][0-9](?:\.[0-9]+)?)")
_GROUPED = Regex(r"[1-9][0-9]{0,2}([,' \u00a0\u202f\u2019][0-9]{3})+(\.[0-9]*)?")
_EVIDENCE_ROWS = 1000
_SWAP_MARKS = str.maketrans(",.", ".,")


def _all_match(text: Column, pattern: str) -> bool:
    # Most columns of words fail at once.
    return all(pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in (text[:64], text))


def _would_change(text: Column, mark: str, is_stated: bool, is_likely: bool) -> bool:
    """Whether these decimals could mean something that floats would lose."""
    marked = text.filter(pc.match_substring(text, mark))
    long = marked.filter(pc.greater(pc.binary_length(marked), 18))
    if len(positions(pc.match_substring_regex(long, r"[1-9](\D?[0-9]){16}\D?[0-9]*[1-9]($|[eE])"))):
        return True
    if is_stated or not len(marked):
        return False
    has_zeros = bool(len(positions(pc.match_substring_regex(marked, r"[.,][0-9]+0$"))))
    # 1.200 may be twelve hundred, unless a value such as 0.200 or 1.25 shows what the mark is for.
    if _all_match(marked, _EITHER_WAY.replace("^", "^-?")):
        return has_zeros or not is_likely or len(marked) < len(text) - text.null_count
    # Fixed decimals end in zeros all alike. Beside 1.1, a 1.10 is a release or a section.
    decimals = pc.subtract(pc.binary_length(marked), pc.find_substring(marked, mark))
    return has_zeros and len(pc.unique(decimals)) > 1


def in_one_spelling(text: pa.Array) -> pa.Array:
    """Writes 1.0, 1,00 and 1e+0 as 1. Other text, such as 007, stays."""
    rows = positions(pc.match_substring_regex(text, _FRACTION))
    values = (f"{Decimal(value.replace(',', '.')):f}" for value in text.take(rows).to_pylist())
    return replaced(text, rows, [value.rstrip("0").rstrip(".") if "." in value else value for value in values])


def proven_mark(cells: Iterable[Column]) -> str | None:
    """The decimal mark that these columns' values show, if they agree. 1,234 shows none."""
    plain = [text.filter(pc.invert(pc.match_substring_regex(text, _EITHER_WAY))) for text in cells]
    marks = [
        mark
        for mark in ".,"
        if any(pc.any(pc.match_substring_regex(text, rf"^-?[0-9]+[{mark}][0-9]+$")).as_py() for text in plain)
    ]
    return marks[0] if len(marks) == 1 else None


def _ungrouped(text: Column, mark: str, is_stated: bool, is_proven: bool) -> Column | None:
    """Without separators of thousands, as in 1,250.75. None if a cell is no number, or if 1,250 could be 1.25."""
    separator = "[,' \u00a0\u202f\u2019]" if mark == "." else "[.' \u00a0\u202f\u2019]"
    grouped = rf"^-?[1-9][0-9]{{0,2}}({separator}[0-9]{{3}}){{1,4}}([{mark}][0-9]+)?$"
    if not _all_match(text, grouped + "|" + _DECIMAL.replace(r"\.", f"[{mark}]")):
        return None
    # Without decimals anywhere, 555 123 456 is as likely a telephone's number, and 1,250 a list.
    proof = pc.match_substring(text, mark)
    if not is_stated:
        proof = pc.and_(proof, pc.invert(pc.match_substring_regex(text, _EITHER_WAY)))
    is_clear = pc.any(proof).as_py() or (is_proven and _all_match(text, r"^-?[0-9]+(\D[0-9]{3}|(,[0-9]{3})*)$"))
    if not is_clear or not pc.any(pc.match_substring_regex(text, separator)).as_py():
        return None
    return pc.replace_substring_regex(text, separator, "")


def may_be_numbers(cells: Column) -> bool:
    """False if `plain_numbers` leaves any column that holds these cells as text."""
    return _all_match(trimmed(cells), rf"(?i)^[^a-df-z]*[0-9]$|^({'|'.join(_NO_NUMBER)})$")


def plain_numbers(column: Column, stated: str | None, likely: str | None, proven: str | None = None) -> Column:
    """Cells as numbers if each is plainly one, so that "007" stays text. Empty cells and NA among numbers are null.

    The decimal mark may be stated on the source, likely from the file's delimiter, or proven by its other columns.
    """
    text = trimmed(column)
    if (numbers := _numbers(text, stated, likely)) is not None:
        return numbers
    if text.null_count == len(text) or not may_be_numbers(text[:64]):
        return text
    known = pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_NO_NUMBER)), NO_TEXT, text)
    known = pc.replace_substring(known, "\u2212", "-")
    numbers = None if known.equals(text) else _numbers(known, stated, likely)
    for mark in stated or ".,":
        if numbers is None and (plain := _ungrouped(known, mark, mark == stated, mark == proven)) is not None:
            numbers = _numbers(plain, stated, mark)
    return text if numbers is None else numbers


def _numbers(text: Column, stated: str | None, likely: str | None) -> Column | None:
    if text.null_count == len(text):
        return None
    if _all_match(text, _WHOLE):
        return text.cast(pa.int64())
    usual = stated or likely or "."
    for mark in dict.fromkeys([".", usual]):
        is_numeric = _all_match(text, _DECIMAL.replace(r"\.", f"[{mark}]"))
        if is_numeric and not _would_change(text, mark, mark == stated, mark == usual):
            return pc.replace_substring(text, ",", ".").cast(pa.float64())
    return None


@dataclass
class DecimalEvidence:
    """What the batches so far have shown of one column's decimal mark."""

    proven: set[str] = field(default_factory=set)
    assumed: str | None = None
    """The mark by which values such as 1,234 were read."""


def _decimal_mark(records: "Records", name: str, text: Column, earlier: DecimalEvidence) -> str:
    """The mark for this batch, which must not give another meaning to values that are already read."""
    mark = _likely_mark(records, name, text, earlier.proven)
    if earlier.assumed not in (None, mark):
        raise PrepError(
            f"{records.file}:{records.lines[0]}: from about here {name} has '{mark}' for its decimal mark, and the "
            f"rows above were read with '{earlier.assumed}'. Say which it is on the source, with `decimal:`."
        )
    if len(positions(pc.match_substring_regex(text, _EITHER_WAY))):
        earlier.assumed = mark
    return mark


def _likely_mark(records: "Records", name: str, text: Column, shown: set[str]) -> str:
    """The mark that the column's own values prove, where 1,234 alone proves nothing. They add to `shown`."""
    open_to_doubt = pc.match_substring_regex(text, _EITHER_WAY)
    plain = text.filter(pc.invert(open_to_doubt))
    shown |= {mark for mark in ".," if len(positions(pc.match_substring_regex(plain, rf"[0-9]\{mark}[0-9]+\D*$")))}
    proven = sorted(shown)
    if len(proven) == 1 and (proven == ["."] or records.decimal == ","):
        return proven[0]
    doubtful = positions(pc.and_(open_to_doubt, pc.match_substring(text, ",")))
    if len(proven) == 1 or not len(doubtful):
        return proven[0] if len(proven) == 1 else "."
    if not proven and records.decimal:
        return records.decimal
    raise PrepError(
        f"{records.file}:{records.lines[doubtful[0]]}: the comma in {name} '{text[doubtful[0]]}' could mark decimals "
        'or thousands. Say which on the source, with `decimal: ","` or `decimal: "."`.'
    )


def _spelled_seconds(value: str, decimal: str) -> float | None:
    if decimal == "." and value.isascii() and value.replace(".", "", 1).isdigit():
        return float(value)
    value = re.sub(r"\s*(s|secs?|seconds?)$", "", unicodedata.normalize("NFKC", value).lstrip("'")).replace(
        "\u2212", "-"
    )
    if decimal == ",":
        value = value.translate(_SWAP_MARKS)
    value = re.sub(r"[^0-9.]", "", value) if _GROUPED.fullmatch(value) else value.replace(",", ".")
    if clock := _CLOCK.fullmatch(value):
        return round(int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3]), 9)
    try:
        return float(value)
    except ValueError:
        return None


def rough_seconds(column: Column, decimal: str | None = None) -> np.ndarray:
    """A few cells as times, to judge what their column is. NaN where a cell is none."""
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type) or pa.types.is_duration(column.type):
        return np.full(len(column), np.nan)
    texts = trimmed(column).to_pylist()
    seconds = {text: _spelled_seconds(text, decimal or ".") for text in set(texts) if text and len(text) < 40}
    values = np.array([seconds.get(text) for text in texts], float)
    return np.where(np.isinf(values), np.nan, values)


def read_seconds(records: "Records", name: str, decimal: str | None, earlier: DecimalEvidence) -> np.ndarray:
    """A column of times as floats. Rows where it is no number get a problem; they and empty cells are NaN."""
    column = records.fields[name]
    if pa.types.is_duration(column.type):
        column = pc.divide(column.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.float64(), safe=False), 1e9)
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = trimmed(column)
    try:
        if column.type == pa.string() and (decimal == "," or (not decimal and earlier.proven == {","})):
            raise pa.ArrowInvalid
        seconds = column.cast(pa.float64(), safe=False)
        if column.type == pa.string() and not decimal and "." not in earlier.proven:
            first = column[:_EVIDENCE_ROWS]
            if len(positions(pc.match_substring_regex(first, _EITHER_WAY))):
                earlier.assumed = "."
            earlier.proven.update(proven_mark([first]) or "")
    except pa.ArrowInvalid:
        text = pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(NOT_STATED)), NO_TEXT, column)
        mark = decimal or _decimal_mark(records, name, text, earlier)
        seconds = pa.array([value and _spelled_seconds(value, mark) for value in text.to_pylist()], pa.float64())
        unread = pc.and_(pc.is_valid(text), pc.is_null(seconds))
        records.flag(
            unread, "bad_span", lambda row: f"{name} is '{text[row]}', which is not a number of seconds or h:mm:ss.s"
        )
    values = seconds.to_numpy(zero_copy_only=False)
    endless = np.isinf(values)
    records.flag(endless, "bad_span", f"{name} is infinite")
    return np.where(endless, np.nan, values)

"""Printing. Results go to standard output, and users' text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from prep.core.regex import Regex

# Control codes, and the marks that reorder the rest of a line.
_UNPRINTABLE = Regex("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep_lines: bool = False) -> str:
    if keep_lines:
        return "\n".join(map(printable, text.split("\n")))
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def print_notes(notes: Iterable[object], label: str = "Note") -> None:
    for note in notes:
        print(f"{label}: {printable(str(note))}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, default=str))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Iterable[int] = ()) -> None:
    """`right` gives the columns to align right. Cells are never wrapped or cut, so ids can be copied."""
    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    right = set(right)
    for line in lines:
        pads = [" " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [pads[at] + cell if at in right else cell + pads[at] for at, cell in enumerate(line)]
        print("  ".join(cells).rstrip())


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def hours(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds / 3600:,.{2 if seconds >= 3600 else 4}f}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"

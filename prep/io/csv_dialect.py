"""Splitting the lines of delimited text, for manifests and for files of landmarks alike."""

import re
from dataclasses import dataclass
from functools import cached_property

DELIMITERS = "\t,;|"
QUOTED = r'"(?:[^"]|"")*"'


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: bool = True

    @classmethod
    def of_line(cls, line: str) -> "Dialect | None":
        """Sniff a line that has no header to go by. None if it holds no delimiter."""
        # A comma can also be a decimal mark, so it comes after the delimiters that stand in for it.
        return next((cls(mark) for mark in ";\t,|" if mark in line), None)

    @cached_property
    def escaped(self) -> str:
        """The delimiter, for patterns."""
        return f"\\x{ord(self.delimiter):02x}"

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        return re.compile(rf" *({QUOTED}) *(?={self.escaped}|\Z)|[^{self.escaped}]*")

    def split(self, record: str) -> list[str]:
        """A quote counts only if it opens a cell and another closes it. Any other is part of the text."""
        if not self.quoting or '"' not in record:
            return record.split(self.delimiter)
        cells, position = [], 0
        while position <= len(record) and (cell := self._cell.match(record, position)):
            cells.append(cell[1][1:-1].replace('""', '"') if cell[1] else cell[0])
            position = cell.end() + 1
        return cells

    def regular(self, cells: int) -> str:
        """The pattern of a line that any CSV parser reads alike."""
        cell = rf'(?:{QUOTED}|[^"{self.escaped}]*)' if self.quoting else f"[^{self.escaped}]*"
        return rf"^{cell}(?:{self.escaped}{cell}){{{cells - 1}}}\n$"


def rough_cells(line: str) -> list[str]:
    """Split at every delimiter, for a first look at a file whose own is not yet known."""
    return re.split(f"[{DELIMITERS}]", line)

"""CSV and its kin. Arrow parses the regular lines; the others are read one by one, so that none harms the next."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from prep.core import spill
from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.limits import check_width
from prep.sources.paths import MEDIA_FILE
from prep.sources.records import MALFORMED, Problem, Records, Row
from prep.sources.roles import assign_roles
from prep.sources.spec import Source
from prep.sources.tabular.dialect import TITLE_LINES, Dialect, find_header, uses_quoting
from prep.sources.tabular.tables import by_name, trimmed
from prep.sources.tabular.text_files import Block, read_blocks
from prep.text.batches import utf8_bytes

# The most lines that one quoted cell may span.
CELL_LINES = 100
_SAMPLED_LINES = 200
_SCAN_CHARACTERS = 1 << 17  # so that a block stays in the processor's cache


def column_names(path: AnyPath, line: int, cells: list[str]) -> list[str]:
    """In lower case with underscores, so that how a header was typed does not count."""
    check_width(path, line, len(cells))
    names = [re.sub(r"\s+", "_", cell.strip().lower()) or f"#{number}" for number, cell in enumerate(cells, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise PrepError(f"{path}:{line}: two columns are called '{repeated[0]}'. Rename or remove one.")
    return names


def _parse_regular(lines: pa.ChunkedArray, names: list[str], dialect: Dialect) -> pa.Table:
    tables = [pa.table({name: pa.array([], pa.string()) for name in names})]
    for chunk in filter(len, lines.chunks):
        offsets = np.frombuffer(chunk.buffers()[1], np.int32)[chunk.offset :]
        longest = pc.max(pc.binary_length(chunk)).as_py()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(chunk.buffers()[2][offsets[0] : offsets[len(chunk)]]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 20, 2 * longest)),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=dialect.quoting and '"'),
            pyarrow.csv.ConvertOptions(column_types=tables[0].schema, check_utf8=False),
        )
        tables.append(table)
    return pa.concat_tables(tables)


class _Irregular:
    """Reads the lines that have a stray quote, a cell of several lines or another number of cells."""

    def __init__(self, lines: pa.ChunkedArray, first_line: int, table: "_Table") -> None:
        names, dialect, roles = table.names, table.dialect, table.roles
        self.lines, self.first_line, self.names, self.dialect = lines, first_line, names, dialect
        # A delimiter inside a cell also leaves a spare empty cell, in a row whose last column is empty.
        is_last_filled = names[-1] in (roles.get(role) for role in ("audio", "video", "text", "text_file"))
        self.most_cells = math.inf if is_last_filled else max(len(names), table.usual_cells)
        self.needed = max((names.index(name) + 1 for name in roles.values()), default=len(names))
        self.media = [names.index(roles[role]) for role in ("audio", "video", "text_file") if role in roles]
        self.opens_cell = re.compile(rf'(^|{dialect.escaped}) *"([^"]|"")*$')

    def _looks_like_row(self, line: str, first: list[str]) -> bool:
        cells = self.dialect.split(line)
        if len(cells) < self.needed:
            return False
        if any(re.search(MEDIA_FILE, first[column].strip()) for column in self.media if column < len(first)):
            return any(re.search(MEDIA_FILE, cells[column].strip()) for column in self.media)
        # A first line that has not reached its media is no row by itself.
        if self.media and any(re.search(MEDIA_FILE, cell.strip()) for cell in cells):
            return False
        return len(cells) >= len(self.names) and (len(first) >= len(self.names) or len(cells) > len(self.names))

    def _record(self, position: int) -> tuple[list[str], int]:
        """The cells of the record that starts on this line, and how many lines it takes."""
        text = self.lines[position].as_py()[:-1]
        cells = self.dialect.split(text)
        if self.dialect.quoting and self.opens_cell.search(text):
            for extra, line in enumerate(self.lines[position + 1 : position + CELL_LINES].to_pylist(), 1):
                if self._looks_like_row(line[:-1], cells):
                    break
                text += "\n" + line[:-1]
                joined = self.dialect.split(text)
                if len(joined) == len(self.names) and re.fullmatch(self.dialect.regular(len(joined)), text + "\n"):
                    return joined, extra + 1
        return cells, 1

    def read(self, position: int) -> tuple[Row, int]:
        cells, taken = self._record(position)
        width = len(self.names)
        row = Row(self.first_line + position, dict(zip(self.names, cells + [""] * width, strict=False)))
        cut_short = len(cells) < self.needed or (len(cells) < width and self.opens_cell.match(cells[-1]))
        if cut_short or len(cells) > self.most_cells or any(cell.strip() for cell in cells[width:]):
            detail = f"the line has {len(cells)} cells where there are {width} columns"
            if len(cells) > width:
                detail += f"; a cell that holds {self.dialect.delimiter!r} needs quotes around it"
            row = Row(self.first_line + position, dict.fromkeys(self.names), problem=Problem(MALFORMED, detail))
        return row, taken


def as_records(path: AnyPath, table: pa.Table, numbers: np.ndarray, others: list[Row], delimiter: str) -> Records:
    if others:
        numbers = np.concatenate([numbers, [row.line for row in others]])
        table = pa.concat_tables([table, pa.Table.from_pylist([row.fields for row in others], table.schema)])
        table, numbers = table.take(np.argsort(numbers)), np.sort(numbers)
    fields = by_name(table)
    for name in filter(re.compile(r"#[0-9]+").fullmatch, table.column_names):
        # A first column without a name is the index that pandas and R write.
        column = fields.pop(name)
        if name != "#1" and trimmed(column).null_count < len(column):
            fields[f"column_{name[1:]}"] = column
    problems = {int(np.searchsorted(numbers, row.line)): row.problem for row in others if row.problem}
    return Records(path, numbers, fields, problems=problems, untyped=True, decimal="," if delimiter == ";" else None)


@dataclass(frozen=True)
class _Table:
    path: AnyPath
    header: str
    names: list[str]
    dialect: Dialect
    roles: dict[str, str]
    usual_cells: int
    """More than the names, where lines end in delimiters and the header does not."""

    def parse(self, lines: pa.ChunkedArray, first_line: int, count: int) -> tuple[Records, int]:
        """The records that start in the first `count` lines, and how many lines they take."""
        own = lines[:count]
        filled = self._filled(own)
        if not self.dialect.quoting or not any(b'"' in chunk.buffers()[2].to_pybytes() for chunk in own.chunks):
            # Only the number of cells can be wrong then, and Arrow checks that.
            with suppress(pa.ArrowInvalid):
                return self._records(own, filled, first_line, []), count
        regular = filled & pc.match_substring_regex(own, self.dialect.regular(len(self.names))).to_numpy()

        reader = _Irregular(lines, first_line, self)
        others, end = [], 0
        for start in np.flatnonzero(filled & ~regular).tolist():
            if start >= end:
                row, taken = reader.read(start)
                others.append(row)
                end = start + taken
                regular[start:end] = False
        return self._records(own, regular, first_line, others), max(count, end)

    def _filled(self, lines: pa.ChunkedArray) -> np.ndarray:
        """Joined files repeat their header, and spreadsheets write an empty row as bare delimiters."""
        # The first byte clears most lines.
        starts = [start.encode()[0] for start in f'\ufeff \t\n\f\r"{self.dialect.delimiter}']
        firsts = [data[offsets[:-1]] for data, offsets in map(utf8_bytes, filter(len, lines.chunks))]
        filled = ~np.isin(np.concatenate([np.zeros(0, np.uint8), *firsts]), starts)
        doubtful = lines.filter(~filled)
        blank = pc.match_substring_regex(doubtful, rf'^(\s|\x{{feff}}|{self.dialect.escaped}|"")*$')
        filled[~filled] = ~pc.or_(blank, pc.equal(doubtful, f"\ufeff{self.header}\n")).to_numpy()
        return filled & pc.not_equal(lines, f"{self.header}\n").to_numpy()

    def _records(self, lines: pa.ChunkedArray, regular: np.ndarray, first_line: int, others: list[Row]) -> Records:
        table = _parse_regular(lines if regular.all() else lines.filter(regular), self.names, self.dialect)
        return as_records(self.path, table, np.flatnonzero(regular) + first_line, others, self.dialect.delimiter)


def _usual_cells(lines: pa.ChunkedArray, dialect: Dialect) -> int:
    """As many as nine in ten of the first rows have. Fewer could all be sentences with a comma."""
    rows = (dialect.split(line[:-1]) for line in lines[:_SAMPLED_LINES].to_pylist())
    counts = sorted(len(cells) for cells in rows if "".join(cells).strip())
    return counts[len(counts) // 10] if counts else 0


def _look_ahead(path: AnyPath, source: Source, held: deque[Block], blocks: Iterator[Block]) -> Iterator[Block]:
    """The whole file. `blocks` move to `held` while they fit in memory, so only a larger file is decoded twice."""
    size = 0
    for block in blocks:
        held.append(block)
        if (size := size + len(block.data)) >= spill.memory_bytes():
            yield from read_blocks(path, source.encoding, size=_SCAN_CHARACTERS)
            return
    yield from held


def read_delimited(path: AnyPath, source: Source, quoting_by_default: bool = True) -> Iterator[Records]:
    blocks = read_blocks(path, source.encoding)
    if (first := next(blocks, None)) is None:
        return
    held = deque([first])
    lines = pa.chunked_array([first.lines()])
    head = [line[:-1] for line in lines[:TITLE_LINES].to_pylist()]
    position, delimiter = find_header(path, head, source)
    header = head[position] if position >= 0 else ""
    quoting = source.quoting
    if quoting is None:
        quoting = uses_quoting(_look_ahead(path, source, held, blocks), header, delimiter, quoting_by_default)
    dialect = Dialect(delimiter, quoting)
    names = column_names(path, position + 1, list(source.header or dialect.split(header)))
    lines, first_line = lines[position + 1 :], position + 2
    table = _Table(path, header, names, dialect, assign_roles(names, source.columns), _usual_cells(lines, dialect))
    held.popleft()
    for block in chain((held.popleft() for _ in range(len(held))), blocks):
        # The last lines wait for the next block, where a quoted cell may go on.
        if len(lines) > CELL_LINES:
            records, taken = table.parse(lines, first_line, len(lines) - CELL_LINES)
            yield records
            lines, first_line = lines[taken:], first_line + taken
        lines = pa.chunked_array([*lines.chunks, block.lines()], pa.string())
    yield table.parse(lines, first_line, len(lines))[0]

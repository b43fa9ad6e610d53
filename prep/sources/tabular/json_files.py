"""JSON Lines in bounded memory, and whole JSON documents."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pydantic_core import from_json

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.discovery.probe import Probe
from prep.sources.records import MALFORMED, Problem, Records, Row, notation_of
from prep.sources.tabular.column_types import Notation
from prep.sources.tabular.tables import by_name, count_leaves, positions
from prep.sources.tabular.text_files import Block, read_blocks, read_whole

_SAMPLE_BYTES = 32 << 10
_ARROW_KEYS = 200
_SAMPLE_LINES = 16


def read_document(path: AnyPath, encoding: str | None) -> Any:
    try:
        return from_json(read_whole(path, encoding))
    except ValueError as error:
        line = re.search(r"at line ([0-9]+)", str(error))
        raise PrepError(f"{path}:{line[1] if line else 1}: this is not valid JSON: {error}") from None


def _row(line: int, value: Any) -> Row:
    if isinstance(value, dict):
        return Row(line, value)
    return Row(line, {}, problem=Problem(MALFORMED, "the record is not a JSON object"))


def _parse_lines(block: Block) -> Iterator[Row]:
    for line, text in enumerate(block.data.decode().split("\n"), block.first_line):
        # Joining files with `cat` leaves their byte-order marks inside.
        if text := text.lstrip("\ufeff").strip():
            try:
                yield _row(line, from_json(text))
            except ValueError as error:
                cause = str(error).replace("line 1 ", "")
                yield Row(line, {}, problem=Problem(MALFORMED, f"the line is not valid JSON: {cause}"))


def _is_document(probe: Probe) -> bool:
    return bool(probe.lines) and (probe.lines[0].lstrip().startswith("[") or probe.lines[0].strip() == "{")


def json_rows(path: AnyPath, encoding: str | None) -> Iterator[Iterator[Row]]:
    """The objects of a JSON array or of JSON Lines, some at a time."""
    if _is_document(Probe(path, encoding)):
        document = read_document(path, encoding)
        values = document if isinstance(document, list) else [document]
        yield (_row(number, value) for number, value in enumerate(values, 1))
    else:
        yield from map(_parse_lines, read_blocks(path, encoding))


def _parse_with_arrow(block: Block) -> pa.Table:
    def parse(schema: pa.Schema | None, size: int | None = None) -> pa.Table:
        options = pyarrow.json.ParseOptions(explicit_schema=schema)
        table = pyarrow.json.read_json(pa.py_buffer(block.data)[:size], parse_options=options)
        if count_leaves(pa.struct(table.schema)) > _ARROW_KEYS:
            raise pa.ArrowInvalid("every row would take room for every key")
        return table

    if (sample := block.data.find(b"\n", _SAMPLE_BYTES)) > 0:
        parse(None, sample)
    table = parse(None)
    # Arrow takes strings that look like dates for dates, and whole numbers past 64 bits for floats.
    if dates := [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]:
        table = parse(pa.schema(dates))
    for column in table.columns:
        huge = pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53
        if huge or "timestamp[" in str(column.type):
            raise pa.ArrowInvalid("a value would change")
    return table


def _notations(table: pa.Table, line: Callable[[int], str]) -> Iterator[tuple[str, Notation]]:
    """Arrow reads 1 as 1.0 beside a fraction, so a few lines show how a column's whole numbers are written."""
    for name, column in by_name(table).items():
        if column.type == pa.float64():
            whole = positions(pc.equal(pc.floor(column), column))[:_SAMPLE_LINES]
            yield name, notation_of(from_json(line(row))[name] for row in whole)


def _parse_block(path: AnyPath, block: Block) -> Records:
    """Arrow parses a block whose lines are one object each, of agreeing types. Python parses any other."""
    lines = block.lines()
    objects = np.flatnonzero(pc.starts_with(lines, "{").to_numpy(zero_copy_only=False))
    if len(objects) == len(lines) or len(objects) + pc.ascii_is_space(lines).true_count == len(lines):
        try:
            table = _parse_with_arrow(block)
            if len(table) == len(objects):
                notations = dict(_notations(table, lambda row: lines[objects[row]].as_py()))
                return Records(path, objects + block.first_line, by_name(table), notations=notations)
        except (pa.ArrowException, ValueError):
            pass
    return Records.of(path, list(_parse_lines(block)))


def read_json_records(path: AnyPath, encoding: str | None) -> Iterator[Records]:
    if _is_document(Probe(path, encoding)):
        return (Records.of(path, list(rows)) for rows in json_rows(path, encoding))
    return (_parse_block(path, block) for block in read_blocks(path, encoding))

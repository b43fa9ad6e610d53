"""`prep query`."""

import codecs
import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from prep.cli.common import AsJson, FirstVersion, Store
from prep.cli.terminal import print_notes, print_table, printable
from prep.core.errors import PrepError
from prep.io.sheets import as_text

_TABLE_ROWS = 1000
Rows = Iterable[Sequence[Any]]


def query(
    version: FirstVersion,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="A query on the tables rows, rejected and findings.")],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="Write the result to a CSV file.")
    ] = None,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Run SQL on a version's rows, rejected rows and findings."""
    if as_json and (as_csv or out):
        raise PrepError("Give --json, or else --csv or --out. To save JSON, redirect it with `> FILE`.")
    from prep.config.locate import find_version
    from prep.config.reads import pipeline_reads
    from prep.report.database import run_query

    found = find_version(version, store)
    if out:
        from prep.guard.files import OutputFile

        (file := OutputFile(out, "query", found.path, pipeline_reads(version))).check()
    names, rows = run_query(found, sql)
    if out:
        with file.open() as stream:
            # The mark tells Excel that it is UTF-8.
            count = _write_csv(codecs.getwriter("utf-8-sig")(stream), names, rows)
        print(f"Wrote {count:,} row(s) to {printable(str(out))}", file=sys.stderr)
    elif as_csv:
        _write_csv(sys.stdout, names, rows, sys.stdout.isatty())
    elif as_json:
        _print_json(names, rows)
    else:
        _print_table(names, rows)


def _plain(value: Any) -> Any:
    """Convert a value to what JSON can hold, which has no NaN or infinity."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value.hex() if isinstance(value, bytes) else str(value)


def _cell(value: Any) -> str | int | float:
    if type(value := _plain(value)) in (str, int, float):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _write_csv(stream: Any, names: Sequence[str], rows: Rows, is_terminal: bool = False) -> int:
    # Quotes keep a cell whole where semicolons part the columns.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")

    def write(row: Sequence[Any]) -> None:
        cells = (as_text(_cell(value)) for value in row)
        writer.writerow(printable(cell) if is_terminal and isinstance(cell, str) else cell for cell in cells)

    write(names)
    return sum(1 for _ in map(write, rows))


def _print_json(names: Sequence[str], rows: Rows) -> None:
    lines = (json.dumps(dict(zip(names, map(_plain, row), strict=True))) for row in rows)
    sys.stdout.write('{"rows": [' + next(lines, ""))
    sys.stdout.writelines(f", {line}" for line in lines)
    print("]}")


def _print_table(names: Sequence[str], rows: Rows) -> None:
    shown = [[*map(_cell, row)] for row in islice(rows, _TABLE_ROWS + 1)]
    right = [at for at in range(len(names)) if any(not isinstance(row[at], str) for row in shown)]
    cells = ([str(float(f"{cell:.7g}") if isinstance(cell, float) else cell) for cell in row] for row in shown)
    print_table([*map(printable, names)], islice(cells, _TABLE_ROWS), right)
    if len(shown) > _TABLE_ROWS:
        print_notes([f"These are the first {_TABLE_ROWS:,} rows. --csv and --json give them all."])

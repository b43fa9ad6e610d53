"""A version as SQL tables in DuckDB, which reads the mapped rows where they lie."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb.func import PythonUDFType

from prep.core import columns
from prep.core.errors import PrepError
from prep.store.tables import read_rejected
from prep.store.versions import REJECTED, Version

if TYPE_CHECKING:
    from prep.report.findings import Flagged

_FETCHED_ROWS = 10_000
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # By default it would spill into the working directory.
    "temp_directory": "",
}
_FLAGS = pa.schema({**dict.fromkeys(("id", "split", "finding", "severity"), pa.string()), "position": pa.int64()})


def rows_table(version: Version) -> pa.Table:
    """The kept rows of all splits, in the order of a report's rows, with `split` after `id`. Nothing is copied."""
    rows = pa.concat_tables(map(version.rows, version.splits))
    # SQL's names ignore case.
    rows = rows.rename_columns([f"source_{name}" if name.lower() == "split" else name for name in rows.column_names])
    return rows.add_column(1, "split", rows[columns.SPLIT])


def rejected_table(version: Version) -> pa.Table:
    """The lines of rejected.jsonl."""
    return read_rejected(version.path / REJECTED)


def _add_findings(connection: duckdb.DuckDBPyConnection, flagged: Sequence["Flagged"]) -> None:
    """Create the view `findings`, with a line for each check and each row that it flags.

    `position` is the row's place in `rows_table`. `finding` repeats `check`, which SQL reserves. `detail` is worded row
    by row, so only for a query that uses it.
    """
    parts = [_FLAGS.empty_table()]
    for item in flagged:
        positions, mask = np.flatnonzero(item.finding.mask), pa.array(item.finding.mask)
        identity = (item.corpus.rows[column].filter(mask) for column in (columns.ID, columns.SPLIT))
        about = (pa.repeat(each, len(positions)) for each in (item.check.name, item.check.severity))
        parts.append(pa.table([*identity, *about, positions], schema=_FLAGS))
    describers = {item.check.name: item.finding.describe for item in flagged}

    def details(names: pa.ChunkedArray, positions: pa.ChunkedArray) -> pa.Array:
        asked = zip(names.to_pylist(), positions.to_pylist(), strict=True)
        return pa.array([describers[name](row) for name, row in asked], pa.string())

    text, number = connection.sqltype("VARCHAR"), connection.sqltype("BIGINT")
    connection.create_function("finding_detail", details, [text, number], text, type=PythonUDFType.ARROW)
    shown = 'id, split, finding AS "check", finding, severity, finding_detail(finding, position) AS detail, position'
    connection.from_arrow(pa.concat_tables(parts)).project(shown).create_view("findings")


def connect(tables: Mapping[str, pa.Table], **settings: str | int) -> duckdb.DuckDBPyConnection:
    """A database in memory with a view of each table. It can reach no file, address or extension."""
    connection = duckdb.connect(config={**_SETTINGS, **settings})
    connection.execute("SET enable_progress_bar = false; SET enable_external_access = false")
    connection.execute("SET lock_configuration = true")
    for name, table in tables.items():
        connection.register(name, table)
    return connection


def run_query(version: Version, sql: str) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """Run one read-only query. Returns the distinct names of its columns, and its rows as they are fetched."""
    version.check_whole()
    tables = {"rows": rows_table(version), "rejected": rejected_table(version)}
    with _as_prep_errors():
        statements = (connection := connect(tables)).extract_statements(sql)
        if len(statements) != 1 or statements[0].type not in (
            duckdb.StatementType.SELECT,
            duckdb.StatementType.EXPLAIN,
        ):
            raise PrepError(
                "Give one query that reads, such as SELECT or DESCRIBE. A version never changes: "
                "to edit rows, use the stage `correct`, and to save a result, use --out."
            )
        # The checks take far longer than most queries.
        if "findings" in sql.lower():
            from prep.report.findings import examine_version

            _add_findings(connection, examine_version(version).flagged)
        else:
            _add_findings(connection, [])  # For SHOW TABLES.
        connection.execute(sql)
    names: list[str] = []
    for name, *_ in connection.description:
        while name in names:
            name += "_1"
        names.append(name)

    def rows() -> Iterator[tuple[Any, ...]]:
        with connection, _as_prep_errors():
            while batch := connection.fetchmany(_FETCHED_ROWS):
                yield from batch

    return names, rows()


@contextmanager
def _as_prep_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        advice = ""
        if isinstance(error, duckdb.PermissionException | duckdb.CatalogException):
            advice = "A query reads only the tables rows, rejected and findings."
        elif isinstance(error, duckdb.ParserException | duckdb.BinderException):
            advice = '`DESCRIBE rows` lists the columns. Put "offset", "check" and names with a dot in double quotes.'
        raise PrepError(f"{error}\n{advice}".strip()) from None

"""Sources that are tables in memory: DataFrames, Arrow tables and `datasets.Dataset`s.

A table is read as a Parquet file of its rows in the working directory would be. Workers need embedded media in a
file, so the run copies the table into its scratch folder.
"""

import os
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.records import Records
from prep.sources.spec import Source
from prep.sources.tabular.tables import column_of

_BATCH_BYTES = 32 << 20
_BATCH_ROWS = 100_000


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without an import: a library that is not imported yet has made no object."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def is_table(value: Any) -> bool:
    return (
        hasattr(type(value), "__arrow_c_stream__")
        or is_instance(value, "pandas", "DataFrame")
        or is_instance(value, "datasets", "Dataset")
    )


@dataclass(frozen=True)
class TableReader:
    """Reads a source that is a table in memory."""

    table: Any
    key: str
    """Where the pipeline has it, such as `splits.train`."""
    written: Collection[str]
    """The columns that the pipeline's stages write."""
    scratch: Path | None = None
    """A folder that workers see too, and that lasts as long as the run."""
    format: ClassVar[str] = "memory"

    def read(self, path: AnyPath, source: Source) -> Iterator[Records]:
        from prep.config.readers.loaded_split import is_loaded_split, loaded_records
        from prep.sources.tabular.embedded import read_columnar

        if source.split or source.format not in (None, "arrow"):
            option = "split" if source.split else "format"
            raise PrepError(f"{self.key}: `{option}` is an option for files, and this source is a table.")
        assert self.scratch is not None
        copy = self.scratch / f"{self.key}.arrow"
        try:
            schema, batches = self._batches()
            if len(set(schema.names)) < len(schema):
                twice = next(name for name in schema.names if schema.names.count(name) > 1)
                raise PrepError(f"{self.key}: the table has two columns called '{twice}'.")
            if is_loaded_split(schema):
                yield from loaded_records(self.table, schema, batches, path, source, copy, self.written)
                return
            with pa.ipc.new_stream(str(copy), schema) as writer:
                for batch in batches:
                    writer.write_table(batch)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise PrepError(f"{self.key}: this {type(self.table).__name__} is no table of rows: {error}") from None
        try:
            records = read_columnar(copy, source)
        except PrepError as error:
            raise PrepError(str(error).replace(str(copy), self.key)) from None
        yield replace(records, file=path)

    def _batches(self) -> tuple[pa.Schema, Iterator[pa.Table]]:
        table = self.table
        if is_instance(table, "datasets", "Dataset"):
            if table.format["type"] == "custom":
                raise PrepError(
                    f"{self.key}: this Dataset has a transform, which changes its rows only as they are read. "
                    "Apply it with `map`, or drop it with `with_format(None)`."
                )
            # This format follows the indices of select, filter and shuffle, and decodes no media.
            rows = table.with_format("arrow")
            size = max(1, min(_BATCH_ROWS, _BATCH_BYTES * len(table.data) // max(table.data.nbytes, 1)))
            return table.data.schema, (batch.combine_chunks() for batch in rows.iter(size))
        rows = self._from_frame() if is_instance(table, "pandas", "DataFrame") else pa.table(table)
        return rows.schema, iter([rows])

    def _from_frame(self) -> pa.Table:
        frame = self.table
        # An index with no name is only the rows' numbers.
        if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
            frame = frame.reset_index(named)
        made = [self._from_series(name, values) for name, values in frame.items()]
        return pa.table(made, list(map(str, frame.columns)))

    def _from_series(self, name: Any, values: Any) -> pa.Array:
        try:
            column = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            cells = [None if missing else cell for cell, missing in zip(values, values.isna(), strict=True)]
            cells = [os.fspath(cell) if isinstance(cell, os.PathLike) else cell for cell in cells]
            for row, cell in enumerate(cells, 1):
                if not isinstance(cell, str | int | float | None):
                    raise PrepError(
                        f"{self.key}: Arrow has no type for the column '{name}', whose row {row} holds a "
                        f"{type(cell).__name__}. Convert it or drop it."
                    ) from None
            # As in JSON Lines, a column of both numbers and text is text.
            return column_of(cells)
        return column

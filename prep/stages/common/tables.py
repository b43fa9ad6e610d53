"""Reading columns that rows may lack, and naming new ones."""

import pyarrow as pa

from prep.core import columns


def column_or_nulls(rows: pa.Table, name: str, kind: pa.DataType) -> pa.ChunkedArray:
    """Return the column as `kind`, or nulls if the rows lack it."""
    return rows[name].cast(kind) if name in rows.column_names else pa.chunked_array([pa.nulls(len(rows), kind)])


def check_new_column(name: str, content: str) -> str:
    """Return a name that a user chose for a stage's output. Raises `ValueError` if it is malformed or is prep's."""
    if not name.isidentifier() or name in [value for key, value in vars(columns).items() if key.isupper()]:
        raise ValueError(f"'{name}' cannot hold {content}. Choose a new name of letters, digits and '_'")
    return name

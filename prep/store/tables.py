"""A version's tables as files: a split's index, and the rejected rows."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from prep.core import columns
from prep.core.arrow_start import allow_nanoseconds


def write_table(path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
    """Write an uncompressed Arrow stream: the only kind of file that `datasets` maps without copying."""
    with open(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for part in parts:
            writer.write_table(part)


def map_table(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_stream(file).read_all()
    allow_nanoseconds(table.schema)
    return table


def read_rejected(path: Path) -> pa.Table:
    """Read rejected.jsonl."""
    from pyarrow import json as arrow_json

    schema = pa.schema(dict.fromkeys(columns.REJECTED_FIELDS, pa.string()))
    if not path.stat().st_size:
        return schema.empty_table()
    options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="infer")
    return arrow_json.read_json(path, arrow_json.ReadOptions(block_size=1 << 24), options)

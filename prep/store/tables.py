"""A split's index as a file, and the payloads that it points to."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.arrow_start import allow_nanoseconds
from prep.store import references


def write_table(path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
    """Uncompressed, in the stream format: the only kind that `datasets` maps without copying."""
    with open(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for part in parts:
            writer.write_table(part)


def map_table(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_stream(file).read_all()
    allow_nanoseconds(table.schema)
    return table


def read_payload(reference: Mapping[str, Any], packs: Path, indexes: Iterable[Path]) -> bytearray:
    try:
        return references.read_bytes(reference, packs)
    except references.Damaged:
        # Compaction or repair may have moved the payload since the caller read the index.
        with suppress(OSError, pa.ArrowInvalid):
            for hashes, order, column in _by_hash(tuple((path, path.stat().st_ino) for path in indexes)):
                found = order[hashes.searchsorted(reference["hash"], sorter=order) % len(order)]
                if (moved := column[found].as_py()) and moved["hash"] == reference["hash"]:
                    return references.read_bytes(moved, packs)
        raise


@lru_cache(maxsize=8)
def _by_hash(indexes: tuple[tuple[Path, int], ...]) -> list[tuple[np.ndarray, np.ndarray, pa.ChunkedArray]]:
    """For each payload column of these index files: its hashes, their sorted order, and the column."""
    found = []
    for table in (map_table(path) for path, _ in indexes):
        for column in (table[name] for name in references.reference_columns(table.schema)):
            hashes = pc.struct_field(column, "hash").fill_null(bytes(16)).cast(pa.binary(16)).combine_chunks()
            keys = np.frombuffer(hashes.buffers()[1], "S16", len(hashes), 16 * hashes.offset)
            found.append((keys, keys.argsort(), column))
    return found

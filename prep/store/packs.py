"""A pack is an Arrow stream with one binary column of payloads, named after its own checksum."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from prep.media import payloads
from prep.store.disk import unique_name
from prep.store.references import describe

SCHEMA = pa.schema([("payload", pa.large_binary())])
_ALIGNMENT = 8


class _HashedFile:
    """A file for Arrow to write to, which hashes what passes through."""

    closed = False

    def __init__(self, path: Path) -> None:
        self.file = open(path, "wb")  # noqa: SIM115
        self.hasher = xxhash.xxh3_128()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.hasher.update(data)
        self.size += self.file.write(data)

    def tell(self) -> int:
        return self.size


def write_payload(writer: pa.ipc.RecordBatchStreamWriter, data: memoryview | bytearray, tell: Callable[[], int]) -> int:
    """Write a payload as a batch of its own, and return its offset. `tell` gives the bytes written so far."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    column = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    writer.write_batch(pa.RecordBatch.from_arrays([column], schema=SCHEMA))
    # The payload is the batch's last buffer, followed only by its padding.
    return tell() - len(data) - (-len(data) % _ALIGNMENT)


class PackWriter:
    """Writes each payload as it comes, as a batch of its own, so that none is copied or kept."""

    def __init__(self, scratch: Path) -> None:
        self._folder = scratch / unique_name()
        self._sink: _HashedFile | None = None
        self._references: list[dict[str, Any]] = []

    def add(self, values: np.ndarray, encoding: str | None, encoded: bytes | None = None) -> dict[str, Any]:
        """Store an array and return its reference, which `close` completes."""
        values = np.ascontiguousarray(values)
        encoding = encoding or values.dtype.name
        data = payloads.encode(values, encoding) if encoded is None else memoryview(encoded)
        return self.add_bytes(data, describe(data, encoding, values.shape))

    def add_bytes(self, data: memoryview | bytearray, content: Mapping[str, Any]) -> dict[str, Any]:
        """Store encoded bytes, and return `content` with their place added."""
        if self._sink is None:
            self._folder.mkdir()
            self._sink = _HashedFile(self._folder / "unnamed")
            self._writer = pa.ipc.new_stream(self._sink, SCHEMA)
        offset = write_payload(self._writer, data, self._sink.tell)
        self._references.append({**content, "offset": offset, "size": len(data)})
        return self._references[-1]

    def close(self) -> Path | None:
        """Finish the pack and return its path, or None if nothing was added. It is not yet safe on disk."""
        if self._sink is None:
            return None
        with self._sink.file:
            self._writer.close()
        path = (self._folder / "unnamed").rename(self._folder / f"{self._sink.hasher.hexdigest()}.arrow")
        for reference in self._references:
            reference["pack"] = path.name
        return path

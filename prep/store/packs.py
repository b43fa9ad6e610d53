"""A pack is an Arrow stream with one binary column of payloads, named after its own checksum."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from prep.media import payloads
from prep.store.disk import unique_name
from prep.store.references import describe

_SCHEMA = pa.schema([("payload", pa.large_binary())])
_ALIGNMENT = 8


class _HashedFile:
    """A file for Arrow to write to, which hashes what passes through."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.hasher, self.size = file, xxhash.xxh3_128(), 0

    def write(self, data: bytes) -> None:
        self.hasher.update(data)
        self.size += self.file.write(data)


class PackStream:
    """Writes a pack to an open file. Each payload goes out as it comes, so that none is copied or kept."""

    def __init__(self, file: BinaryIO) -> None:
        self._sink = _HashedFile(file)
        self._writer = pa.ipc.new_stream(self._sink, _SCHEMA)

    def add(self, data: memoryview | bytearray) -> int:
        """Write a payload as a batch of its own, and return its offset."""
        offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
        column = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
        self._writer.write_batch(pa.RecordBatch.from_arrays([column], schema=_SCHEMA))
        # The payload is the batch's last buffer, followed only by its padding.
        return self._sink.size - len(data) - (-len(data) % _ALIGNMENT)

    def finish(self) -> str:
        """End the pack and return its name. The file stays open."""
        self._writer.close()
        return f"{self._sink.hasher.hexdigest()}.arrow"


class PackWriter:
    """Writes a pack in a scratch folder, and gives a reference for each payload."""

    def __init__(self, scratch: Path) -> None:
        self._folder = scratch / unique_name()
        self._stream: PackStream | None = None
        self._references: list[dict[str, Any]] = []

    def add(self, values: np.ndarray, encoding: str | None, encoded: bytes | None = None) -> dict[str, Any]:
        """Store an array and return its reference, which `close` completes."""
        values = np.ascontiguousarray(values)
        encoding = encoding or values.dtype.name
        data = payloads.encode(values, encoding) if encoded is None else memoryview(encoded)
        return self.add_bytes(data, describe(data, encoding, values.shape))

    def add_bytes(self, data: memoryview | bytearray, content: Mapping[str, Any]) -> dict[str, Any]:
        """Store encoded bytes, and return `content` with their place added."""
        if self._stream is None:
            self._folder.mkdir()
            self._file = open(self._folder / "unnamed", "wb")  # noqa: SIM115
            self._stream = PackStream(self._file)
        self._references.append({**content, "offset": self._stream.add(data), "size": len(data)})
        return self._references[-1]

    def close(self) -> Path | None:
        """Finish the pack and return its path, or None if nothing was added. It is not yet safe on disk."""
        if self._stream is None:
            return None
        with self._file:
            name = self._stream.finish()
        for reference in self._references:
            reference["pack"] = name
        return (self._folder / "unnamed").rename(self._folder / name)

"""A pack is an Arrow stream with one binary column, holding the payloads of one task."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from prep.media import payloads
from prep.store.disk import unique_name
from prep.store.references import describe

SCHEMA = pa.schema([("payload", pa.large_binary())])
_ALIGNMENT = 8


class PackWriter:
    """Writes each payload as it comes, as a batch of its own, so that none is copied or kept."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{unique_name()}.arrow"
        self._file: io.BufferedWriter | None = None

    def add(self, values: np.ndarray, encoding: str | None) -> dict[str, Any]:
        """Store an array and return its reference."""
        values = np.ascontiguousarray(values)
        encoding = encoding or values.dtype.name
        data = payloads.encode(values, encoding)
        if self._file is None:
            self._file = open(self.path, "wb")  # noqa: SIM115
            self._writer = pa.ipc.new_stream(self._file, SCHEMA)
        offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
        column = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
        self._writer.write_batch(pa.RecordBatch.from_arrays([column], schema=SCHEMA))
        # The payload is the batch's last buffer, followed only by its padding.
        offset = self._file.tell() - len(data) - (-len(data) % _ALIGNMENT)
        return {"pack": self.path.name, "offset": offset, "size": len(data), **describe(values, encoding)}

    def close(self) -> Path | None:
        """The pack's path, or None if nothing was added. It is not yet safe on disk."""
        if self._file is None:
            return None
        with self._file:
            self._writer.close()
        # Versions share this file through hard links, so nothing may write to it again.
        self.path.chmod(0o444)
        return self.path

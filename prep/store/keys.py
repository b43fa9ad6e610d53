"""Cache keys and payload hashes, which have 16 bytes each, as NumPy arrays."""

import numpy as np
import pyarrow as pa

KEY_DTYPE = np.dtype("V16")


def keys_of(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """View a binary column of keys, with no nulls, as a NumPy array."""
    if not len(column):
        return np.empty(0, KEY_DTYPE)
    fixed = column.cast(pa.binary(KEY_DTYPE.itemsize))
    fixed = fixed.combine_chunks() if isinstance(fixed, pa.ChunkedArray) else fixed
    return np.frombuffer(fixed.buffers()[1], KEY_DTYPE, len(fixed), fixed.offset * KEY_DTYPE.itemsize)


def key_column(keys: np.ndarray) -> pa.Array:
    """The inverse of `keys_of`."""
    data = pa.py_buffer(np.ascontiguousarray(keys).view(np.uint8))
    return pa.Array.from_buffers(pa.binary(KEY_DTYPE.itemsize), len(keys), [None, data]).cast(pa.binary())


def prefixes_of(keys: np.ndarray) -> np.ndarray:
    """The first 8 bytes of each key, as a number that is quick to sort and search."""
    return np.ascontiguousarray(keys).view("<u8")[::2]


class KeySet:
    """Finds 16-byte hashes among some that it sorts once, so that a look-up costs only what it asks for."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = keys.view("S16").argsort(kind="stable")
        self._sorted = keys.view("S16")[self._order]

    def find(self, wanted: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The position of each among the keys, and -1 for one that is null or absent."""
        if not len(self._sorted):
            return np.full(len(wanted), -1)
        keys = keys_of(wanted.fill_null(bytes(16))).view("S16")
        at = self._sorted.searchsorted(keys) % len(self._sorted)
        return np.where(self._sorted[at] == keys, self._order[at], -1)

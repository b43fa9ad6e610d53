"""Columns of text in pieces of bounded size, and as NumPy arrays of code points."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Texts: TypeAlias = pa.Array | pa.ChunkedArray

CODE_POINTS = 0x110000
BATCH_BYTES = 1 << 19
_SEARCHED_BYTES = 1 << 24
_ROW_OVERHEAD = 16  # bytes; bounds the number of rows in a batch of empty texts


def batches(texts: Texts, size: int = BATCH_BYTES) -> Iterator[pa.StringArray]:
    """Yield consecutive rows, about `size` bytes at a time."""
    if not len(texts):
        return
    ends = np.cumsum(byte_lengths(texts) + _ROW_OVERHEAD, dtype=np.int64)
    cuts = np.searchsorted(ends, np.arange(size, ends[-1], size))
    for start, stop in pairwise(sorted({0, *cuts.tolist(), len(texts)})):
        # Copied, because a slice far into a large_string array cannot take 32-bit offsets.
        part = texts.slice(start, stop - start)
        yield pa.concat_arrays(part.chunks if isinstance(part, pa.ChunkedArray) else [part]).cast(pa.string())


def byte_lengths(texts: Texts) -> np.ndarray:
    is_plain = pa.types.is_string(texts.type) or pa.types.is_large_string(texts.type)
    return zero_for_null(pc.binary_length(texts if is_plain else texts.cast(pa.large_string())))


def is_blank(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.fill_null(pc.or_(pc.equal(text, ""), pc.utf8_is_space(text)), True)


def list_lengths(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return zero_for_null(pc.list_value_length(lists))


def zero_for_null(counts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(counts.fill_null(0) if counts.null_count else counts)


def utf8_bytes(batch: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """The rows end to end, with no string made of each, and where each starts and the last ends."""
    batch = batch.fill_null("") if batch.null_count else batch
    _, offset_buffer, data = batch.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(batch) + 1, 4 * batch.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def joined(batch: pa.StringArray) -> str:
    return str(utf8_bytes(batch)[0].data, "utf-8")


def character_lengths(batch: pa.StringArray, text: str) -> np.ndarray:
    """Return each row's length in characters. `text` is the batch, joined."""
    return zero_for_null(pc.binary_length(batch) if text.isascii() else pc.utf8_length(batch))


def code_points(text: str) -> np.ndarray:
    if text.isascii():
        return np.frombuffer(text.encode(), np.uint8)
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def character_counts(text: str) -> dict[str, int]:
    counts = np.bincount(code_points(text))
    return {chr(point): int(counts[point]) for point in np.flatnonzero(counts).tolist()}


def look_up(table: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`table[points]`, or its last entry for a point past its end. It is several times faster for ASCII."""
    if points.dtype == np.uint8 and table[:256].max() < 256:
        translated = bytearray(points.data).translate(table[:256].astype(np.uint8).tobytes())
        return np.frombuffer(translated, np.uint8).astype(table.dtype, copy=False)
    return table.take(points, mode="clip")


def from_code_points(points: np.ndarray) -> str:
    return str(points.data, "ascii" if points.dtype == np.uint8 else "utf-32-le")


def strings(batch: pa.StringArray) -> list[str]:
    """The rows as Python strings, empty where null."""
    return (batch.fill_null("") if batch.null_count else batch).to_pylist()


def null_mask(batch: pa.Array) -> np.ndarray | None:
    return np.asarray(batch.is_null()) if batch.null_count else None


def matching(texts: Texts, pattern: str) -> np.ndarray:
    """Whether each row has a match of an RE2 pattern."""
    # Arrow compiles the pattern again for each chunk, which can take longer than the search.
    found = (pc.match_substring_regex(batch, pattern).fill_null(False) for batch in batches(texts, _SEARCHED_BYTES))
    return np.concatenate([np.zeros(0, bool), *map(np.asarray, found)])

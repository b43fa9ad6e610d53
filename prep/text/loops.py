"""Finding text that repeats itself, as a decoder's does when it is stuck."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.regex import Regex
from prep.text.batches import Texts, batches, utf8_bytes
from prep.text.letters import amount_of, folded
from prep.text.markup import TAG

_RUN = Regex(r"(.{1,300}?)\1{2,}")
_LONGEST_WORD_BYTES = 28
# By the fewest Latin letters that are repeated. People do say a sentence twice, or "no" nine times.
_MIN_TIMES = {16: 3, 8: 5, 6: 7, 0: 10}
_MIN_TIMES_OF_DIGITS = 20
_MIN_REPEATED = 30
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


class Loop(NamedTuple):
    unit: str
    """As written, at its first time."""
    times: int
    repeated: int
    """The letters after the first time."""


def find_loops(texts: Texts) -> dict[int, Loop]:
    """Return the longest loop of each row that has one, by the row's position."""
    found: dict[int, Loop] = {}
    start = 0
    for batch in batches(texts, 1 << 17):
        if len(rows := _suspects(batch)):
            suspects = batch.take(rows)
            loops = {text: _longest(text) for text in pc.unique(suspects).to_pylist()}
            pairs = zip(rows.tolist(), suspects.to_pylist(), strict=True)
            found |= {start + row: loop for row, text in pairs if (loop := loops[text])}
        start += len(batch)
    return found


def _suspects(batch: pa.StringArray) -> np.ndarray:
    """Find the few rows that may loop: the same 16 bytes start three of their words, or one word is very long."""
    data, offsets = utf8_bytes(batch)
    # Words start after a space, digit or punctuation mark. In scripts of three bytes, any character may start one.
    is_start = data >= 0xE0
    is_start[1:] |= data[:-1] < ord("A")
    is_start[offsets[offsets < len(data)]] = True
    starts = np.flatnonzero(is_start)
    long_words = starts[np.diff(starts, append=len(data)) > _LONGEST_WORD_BYTES]
    padded = np.zeros(len(data) + 16, np.uint8)
    np.bitwise_or(data, 0x20, out=padded[: len(data)])  # ASCII's lower case
    grams = np.ndarray(len(data), "V16", padded, strides=(1,)).take(starts).view(np.uint64)
    rows = np.repeat(np.arange(len(batch), dtype=np.uint32), np.diff(starts.searchsorted(offsets)))
    bits = len(batch).bit_length()
    hashes = (grams[::2] * _MIXERS[0] + grams[1::2]) * _MIXERS[1] >> np.uint64(32 + bits)
    keys = np.sort(hashes.astype(np.uint32) << bits | rows)
    thrice = keys[2:][keys[2:] == keys[:-2]] & ((1 << bits) - 1)
    return np.array(sorted({*thrice.tolist(), *(offsets.searchsorted(long_words, "right") - 1).tolist()}), np.int64)


def _longest(text: str) -> Loop | None:
    return max(_loops(TAG.sub(" ", text)), key=lambda loop: loop.repeated, default=None)


def _loops(text: str) -> Iterator[Loop]:
    parts = list(map(folded, text))
    for run in _RUN.finditer("".join(parts)):
        unit, times = run[1], len(run[0]) // len(run[1])
        size = sum(map(amount_of, unit))
        least = next(needed for letters, needed in _MIN_TIMES.items() if size >= letters)
        least = _MIN_TIMES_OF_DIGITS if unit.isdigit() and len(unit) < 3 else least
        if times >= least and size * (times - 1) >= _MIN_REPEATED:
            first, last = np.cumsum(list(map(len, parts))).searchsorted([run.start(), run.end(1) - 1], "right")
            yield Loop(text[first : last + 1], times, size * (times - 1))

"""A run is one immutable file of a cache index, in which a look-up reads only the entries that it finds.

    blocks      the entries in the order written, as Arrow streams whose first column is the 16-byte key
    prefixes    the first 8 bytes of each key, sorted
    numbers     for each prefix, the number of its entry
    directory   for each block, where it ends in bytes and in entries, and its checksum
    counts      of prefixes and of blocks

The file is named after the checksum of the last two parts. Prefixes and numbers need none: they only say where to
look, and the key in a verified block decides. Damage can thus hide an entry, but never change one.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from prep.store.disk import unique_name
from prep.store.keys import KEY_DTYPE, keys_of, prefixes_of

_SUFFIX = ".run"
BLOCK_ROWS = 1024
_WORD = np.dtype("<u8")
_BLOCK = np.dtype([("end", "<i8"), ("entries", "<i8"), ("checksum", _WORD)])
_COUNTS_BYTES = 16
# Keys that share a prefix are all but unknown, so only damage gives more.
_MOST_CANDIDATES = 8


def runs_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9a-f]" * 32 + _SUFFIX))


def regrouped(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Yield the same rows in tables of this many, and a last one with the rest."""
    held = None
    for table in tables:
        held = pa.concat_tables([held, table]) if held else table
        while len(held) >= rows:
            yield held.slice(0, rows)
            held = held.slice(rows)
    if held:
        yield held


def write_run(tables: Iterable[pa.Table], folder: Path) -> Path | None:
    """Write entries to a new run, which is not yet safe on disk. Of those with one key, the first counts."""
    path, keys, blocks = folder / unique_name(), bytearray(), []
    with open(path, "wb") as file:
        for block in regrouped(tables, BLOCK_ROWS):
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, block.schema) as writer:
                writer.write_table(block.combine_chunks())
            data = stream.getvalue()
            file.write(data)
            keys += keys_of(block.column(0)).tobytes()
            blocks.append((file.tell(), len(keys) // KEY_DTYPE.itemsize, xxhash.xxh3_64_intdigest(data)))
        count = _write_prefixes(file, np.frombuffer(keys, KEY_DTYPE))
        tail = np.array(blocks, _BLOCK).tobytes() + np.array([count, len(blocks)], _WORD).tobytes()
        file.write(tail)
    if not blocks:
        path.unlink()
        return None
    return path.rename(folder / f"{xxhash.xxh3_128_hexdigest(tail)}{_SUFFIX}")


def _write_prefixes(file: BinaryIO, keys: np.ndarray) -> int:
    """Write the sorted prefixes and their entries' numbers, each key once. Returns how many there are."""
    numbers = np.argsort(prefixes_of(keys), kind="stable")
    prefixes = prefixes_of(keys)[numbers]
    repeats = np.flatnonzero(prefixes[1:] == prefixes[:-1]) + 1
    repeats = repeats[keys[numbers[repeats]] == keys[numbers[repeats - 1]]]
    file.write(np.delete(prefixes, repeats).data)
    file.write(np.delete(numbers, repeats).astype("<i8", copy=False).data)
    return len(keys) - len(repeats)


class Run:
    """One file of an index, opened for look-ups."""

    def __init__(self, path: Path) -> None:
        """Map a run. Raises `OSError` if it cannot be read, and `ValueError` if it is not whole."""
        self.path = path
        with pa.memory_map(str(path)) as file:
            data = memoryview(file.read_buffer())
        count, blocks = np.frombuffer(data[-_COUNTS_BYTES:], _WORD).tolist()
        tail = len(data) - _COUNTS_BYTES - blocks * _BLOCK.itemsize
        if xxhash.xxh3_128_hexdigest(data[max(tail, 0) :]) != path.stem:
            raise ValueError(f"{path} is damaged")
        self._directory = np.frombuffer(data, _BLOCK, blocks, tail)
        self._prefixes = np.frombuffer(data, _WORD, count, tail - 2 * count * _WORD.itemsize)
        self._numbers = np.frombuffer(data, "<i8", count, tail - count * _WORD.itemsize)

    def __len__(self) -> int:
        return len(self._prefixes)

    def may_hold(self, prefix: np.uint64) -> bool:
        """Whether any key starts with this prefix."""
        at = self._prefixes.searchsorted(prefix)
        return bool(at < len(self._prefixes) and self._prefixes[at] == prefix)

    def find(self, keys: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Look keys up. For each block it yields the positions in `keys` that have an entry, and those entries."""
        for positions, block, rows in self._candidates(keys):
            is_same = keys_of(block.column(0))[rows] == keys[positions]
            yield positions[is_same], block.take(rows[is_same])

    def blocks_near(self, keys: np.ndarray) -> Iterator[pa.Table]:
        """The whole blocks that `find` would read."""
        return (block for _, block, _ in self._candidates(keys))

    def entries(self) -> Iterator[pa.Table]:
        """Yield every entry that a look-up can find, in the order written."""
        return (block.take(rows) for _, block, rows in self._read(np.sort(self._numbers)))

    def _candidates(self, keys: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Table, np.ndarray]]:
        prefixes = prefixes_of(keys)
        firsts = self._prefixes.searchsorted(prefixes)
        counts = np.clip(self._prefixes.searchsorted(prefixes, "right") - firsts, 0, _MOST_CANDIDATES)
        positions = np.repeat(np.arange(len(keys)), counts)
        numbers = self._numbers[np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(len(positions))]
        order = np.argsort(numbers)
        return ((positions[order[span]], block, rows) for span, block, rows in self._read(numbers[order]))

    def _read(self, numbers: np.ndarray) -> Iterator[tuple[slice, pa.Table, np.ndarray]]:
        """Yield each intact block that ascending `numbers` point into, as (their span, the block, their rows in it)."""
        starts = np.append(0, self._directory["entries"])
        bounds = numbers.searchsorted(starts)
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            if (block := self._block(number)) is not None:
                span = slice(bounds[number], bounds[number + 1])
                yield span, block, numbers[span] - starts[number]

    def _block(self, number: int) -> pa.Table | None:
        """Read a block, or return None if it is damaged."""
        start = self._directory["end"][number - 1] if number else 0
        end, _, checksum = self._directory[number].item()
        try:
            with open(self.path, "rb") as file:
                file.seek(start)
                data = file.read(end - start)
        except OSError:
            return None
        return pa.ipc.open_stream(data).read_all() if xxhash.xxh3_64_intdigest(data) == checksum else None

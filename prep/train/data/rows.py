"""A version's rows as a map-style dataset. It imports neither torch nor datasets."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from prep.config.any_version import open_version
from prep.core import columns as names
from prep.core.errors import PrepError, suggest
from prep.store.references import REFERENCE, pack_names, reference_columns
from prep.store.streaming.read_ahead import supplying
from prep.store.streaming.stream import Stream
from prep.store.streaming.version import BucketVersion
from prep.text.batches import list_lengths

_LONG_SECONDS = 60


class Rows:
    """The rows of one or more splits, in order, as dictionaries. The table is memory-mapped.

    `columns` are by default all that `prep.load` shows. With `stored`, audio comes as it lies on disk,
    usually int16, which spares a copy: the collators take either. `cache_size` is for a version in a bucket.
    """

    def __init__(
        self,
        version: str | os.PathLike[str],
        split: str | Sequence[str],
        columns: Sequence[str] | None = None,
        stored: bool = False,
        cache_size: int | str | None = None,
    ) -> None:
        self.version = open_version(version, cache_size=cache_size)
        self.version.check_whole()
        self.splits = [split] if isinstance(split, str) else list(split)
        self._stored = stored
        visible = [name for name in self.table.column_names if not names.is_detail(name)]
        self.columns = visible if columns is None else list(columns)
        for name in self.columns:
            if name not in self.table.column_names:
                raise PrepError(f"{self.version.label} has no column '{name}'. {suggest(name, visible)}")

    @cached_property
    def table(self) -> pa.Table:
        """Every column, details included. Payload columns hold references."""
        return pa.concat_tables([self.version.rows(split) for split in self.splits])

    @cached_property
    def _cells(self) -> dict[str, pa.ChunkedArray]:
        return {name: self.table[name] for name in self.columns}

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the table for itself.
        return {name: value for name, value in vars(self).items() if name not in ("table", "_cells")}

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, position: int) -> dict[str, Any]:
        return {name: self._value(cells[position]) for name, cells in self._cells.items()}

    def in_batches(self, batches: Iterable[list[int]]) -> Iterator[dict[int, dict[str, Any]]]:
        """The rows of each batch by position. Those in a bucket are read ahead."""
        stream = stream_of(self)
        for batch, fetched in stream.fetch(batches) if stream else ((batch, {}) for batch in batches):
            with supplying(fetched):
                rows = {position: self[position] for position in batch}
            yield rows

    def _value(self, cell: pa.Scalar) -> Any:
        if not cell.is_valid:
            return None
        if cell.type == REFERENCE:
            return (self.version.read_stored if self._stored else self.version.read)(cell.as_py())
        if isinstance(cell, pa.ListScalar) and pa.types.is_integer(cell.type.value_type):
            return cell.values.to_numpy(zero_copy_only=False)
        return cell.as_py()

    @property
    def seconds(self) -> np.ndarray:
        return self.table[names.DURATION].to_numpy()

    def lengths(self, column: str) -> np.ndarray:
        """Return the length of each list in a column, with 0 for a null."""
        return list_lengths(self.table[column])

    def refuse_or_filter(self, faulty: np.ndarray, fault: str, options: str, otherwise: str) -> None:
        """As `refuse`, advising `filter_length` with these options only where most of the audio would be left."""
        is_minor = self.seconds[faulty].sum() < self.seconds.sum() / 2
        reject = f"Reject them with the stage `filter_length: {{{options}}}`, or" if is_minor else "To train on them,"
        self.refuse(faulty, fault, f"{reject} {otherwise}.")

    def refuse_longer(self, seconds: np.ndarray, limit: float | None, option: str, setting: str) -> None:
        """Stop if a row is longer than an `option` of `train:` allows. `setting` is how that is written, with %d."""
        if limit is None or not len(seconds):
            return
        longest = math.ceil(seconds.max())
        advice = f"set `{setting % longest}`"
        if longest > _LONG_SECONDS:
            advice = (
                f"cut the recordings, which last up to {longest:,} seconds, into shorter rows: "
                "give the manifest a line for each, with its `offset`, `duration` and `text`"
            )
        self.refuse_or_filter(seconds > limit, f"are longer than `{option}` allows", f"max_seconds: {limit:g}", advice)

    def refuse(self, faulty: np.ndarray, fault: str, advice: str) -> None:
        """Stop if any row is faulty. Training never leaves a row out by itself: only a pipeline's stages do."""
        if faulty.any():
            first = self.table[names.ID][int(faulty.argmax())].as_py()
            raise PrepError(
                f"{faulty.sum():,} of {len(self):,} rows of {' and '.join(self.splits)} {fault}, "
                f"such as '{first}'. {advice}"
            )


def stream_of(rows: Any) -> Stream | None:
    """Make a reader that fetches the payloads of `Rows` or a `prep.load` split ahead. None if none is in a bucket."""
    positions = None
    if isinstance(rows, Rows):
        versions, table = [rows.version], rows.table.select(rows.columns)
    elif "prep.store.loading.features" in sys.modules and isinstance(rows, sys.modules["datasets"].Dataset):
        from prep.store.loading.features import open_versions

        versions, table = open_versions(), rows.data.table
        if rows.format["columns"] is not None and not rows.format["output_all_columns"]:
            table = table.select(rows.format["columns"])
        positions = None if rows._indices is None else rows._indices.column(0).to_numpy()
    else:
        return None
    if not any(isinstance(version, BucketVersion) for version in versions):
        return None
    # A pack that is also on this machine is read there.
    local = {pack for version in versions if not isinstance(version, BucketVersion) for pack in version.packs()}
    remote = pack_names(table) - local
    holders = [version for version in versions if isinstance(version, BucketVersion) and remote & version.packs()]
    return Stream(holders, [table[name] for name in reference_columns(table.schema)], positions) if holders else None

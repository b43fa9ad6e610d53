"""What a format works with: the job as a whole, and one run of rows of one split."""

import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.spill import take_rows
from prep.export.names import case_clashes, file_name
from prep.export.shuffling import deal_rows
from prep.export.weights import Weights
from prep.io.outputs import Written
from prep.io.paths import AnyPath
from prep.store.references import REFERENCE, reference_columns
from prep.store.versions import Version

# Sizes count array values, so that shards do not depend on how audio is stored. 64 Mi is 70 minutes at 16 kHz.
_SHARD_VALUES = 64 << 20
_BATCH_VALUES = 4 << 20
# A small split has several shards too, for the workers that write it and those that read it.
_SMALL_SHARDS = 8
_QUICK_VALUES = 16 << 20
# What a row costs beside its arrays.
_ROW_VALUES = 1024
_COUNTED_ROWS = 10_000
_TAKEN_ROWS = 10_000

Row = Mapping[str, Any]
"""A row's columns. Payload columns hold references, which `job.version.read` and `read_stored` take."""


@dataclass(frozen=True)
class Job:
    """One export in progress: the version, what of it is written, and where."""

    version: Version
    splits: Sequence[str]
    columns: Mapping[str, str]
    """The version's columns that the export holds, and the name of each in it."""
    out: AnyPath
    """Where the export will be. Nothing is written there."""
    folder: Path
    """Where it is being written."""
    tag: str = ""
    """For the names of files that a manifest lists, where they must differ from those of an export that is in use."""
    weights: Weights = field(default_factory=Weights)

    def rows(self, split: str) -> pa.Table:
        """Return a split's rows with the export's columns, under their names in it."""
        rows = self.version.rows(split)
        if columns.WEIGHT in self.columns:
            weights = self.weights.of_splits.get(split)
            rows = rows.select([name for name in rows.column_names if name != columns.WEIGHT])
            rows = rows.append_column(columns.WEIGHT, [np.ones(len(rows)) if weights is None else weights])
        return rows.select(list(self.columns)).rename_columns(list(self.columns.values()))

    @cached_property
    def schema(self) -> pa.Schema:
        return self.rows(self.splits[0]).schema

    @cached_property
    def array_columns(self) -> list[str]:
        return [column.name for column in self.schema if is_array(column)]

    def plain_values(self, row: Row) -> dict[str, Any]:
        """All of a row but its audio and arrays."""
        return {name: value for name, value in row.items() if name != columns.AUDIO and name not in self.array_columns}

    def training_values(self, column: str) -> Iterator[list[Any]]:
        """Yield a column's training values in batches.

        All training splits count, exported or not, so that every export has one dictionary.
        """
        for split, summary in self.version.splits.items():
            if summary["training"]:
                for batch in self.rows(split).select([column]).to_batches(_COUNTED_ROWS):
                    yield batch[column].to_pylist()

    def needs_workers(self) -> bool:
        """Whether workers are worth starting: frames must be encoded, but a little audio is written sooner without."""
        return columns.VIDEO in self.columns or sum(_row_sizes(self.rows(s)).sum() for s in self.splits) > _QUICK_VALUES

    @property
    def sample_rate(self) -> int:
        if self.version.sample_rate is None:
            raise PrepError(f"{self.version.label} has audio with no sample rate. Use load_audio.")
        return self.version.sample_rate

    @cached_property
    def audio_encodings(self) -> set[str]:
        """How the rows' audio is stored, such as `pcm16` or `flac`. Empty if there is none."""
        tables = [
            rows for rows in map(self.version.rows, self.splits) if columns.AUDIO in reference_columns(rows.schema)
        ]
        found = (pc.unique(pc.struct_field(rows[columns.AUDIO], "encoding")) for rows in tables)
        return {encoding for encodings in found for encoding in encodings.drop_null().to_pylist()}


@dataclass
class Shard:
    """A run of one split's rows, and the files that are written for it."""

    job: Job
    split: str
    number: int
    count: int
    """The number of shards in the split."""
    start: int
    stop: int
    clashing_ids: frozenset[str]
    positions: np.ndarray | None = None
    """Those of its rows in a shuffled split. Otherwise they run from `start` to `stop`."""
    groups: Sequence[str] = ()
    """Each row's, in a split that is `grouped`."""
    written: dict[str, Written] = field(default_factory=dict)
    streamed: list[str] = field(default_factory=list)
    appended: list[str] = field(default_factory=list)
    _folders: set[str] = field(default_factory=set)

    @property
    def media_folder(self) -> str:
        """The folder for files of single rows, below one such as `audio`."""
        return f"{self.split}/{self.number:05d}{self.job.tag}"

    def batches(self) -> Iterator[pa.Table]:
        """The shard's rows, in pieces whose arrays fit in a few megabytes."""
        for rows in self._tables():
            pieces = np.cumsum(_row_sizes(rows)) // _BATCH_VALUES
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(pieces)) + 1), len(rows)]):
                yield rows.slice(start, stop - start)

    def _tables(self) -> Iterator[pa.Table]:
        rows = self.job.rows(self.split)
        if self.positions is None:
            yield rows.slice(self.start, self.stop - self.start)
            return
        for start in range(0, len(self.positions), _TAKEN_ROWS):
            yield take_rows(rows, self.positions[start : start + _TAKEN_ROWS])

    def rows(self) -> Iterator[Row]:
        for batch in self.batches():
            yield from batch.to_pylist()

    def name(self, row: Row) -> str:
        """A name for the row's files that is safe everywhere, has no dot, and is unique within the split."""
        return file_name(row[columns.ID], row[columns.ID] in self.clashing_ids)

    def save(self, name: str, data: bytes | bytearray) -> None:
        """Write a file of this shard's own, by its path in the export."""
        self.written[name] = Written.save(self._path(name), data)

    def create(self, name: str) -> BinaryIO:
        """Open a new file of this shard's own, to write it bit by bit."""
        self.streamed.append(name)
        return open(self._path(name), "xb")

    def _path(self, name: str) -> str:
        path = f"{self.job.folder}/{name}"  # joining a Path takes as long as creating the file
        if (folder := path.rpartition("/")[0]) not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        return path

    def append(self, name: str) -> BinaryIO:
        """Open this shard's part of a file that the split's shards write together. The parts are joined in order."""
        self.appended.append(name)
        return open(self._part(name), "xb")

    def join_parts(self) -> None:
        for name in self.appended:
            (self.job.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(self._part(name), "rb") as part, open(self.job.folder / name, "ab") as whole:
                shutil.copyfileobj(part, whole)

    def _part(self, name: str) -> Path:
        return self.job.folder.parent / f"{self.split}.{self.number}.{self.appended.index(name)}"


def count_by_size(job: Job, split: str, least_values: int, for_ranks: bool) -> int:
    """Choose a split's number of shards by its size.

    `for_ranks` rounds up to 1, 2, 4 or a multiple of 8, which divide among GPUs.
    """
    size = int(_row_sizes(job.rows(split)).sum())
    count = max(math.ceil(size / _SHARD_VALUES), min(size // least_values, _SMALL_SHARDS))
    step = min(1 << (count - 1).bit_length(), _SMALL_SHARDS) if for_ranks else 1
    return math.ceil(count / step) * step


def cut_shards(job: Job, split: str, count: int, seed: int | None) -> list[Shard]:
    """Cut a split into `count` shards. With no seed, the rows keep their order."""
    rows = job.version.rows(split)
    if seed is None:
        dealt: Sequence[np.ndarray | None] = [None] * count
        bounds = [len(rows) * number // count for number in range(count + 1)]
    else:
        dealt = hands = deal_rows(rows, count, seed)
        bounds = [0, *accumulate(map(len, hands))]
    clashes = case_clashes(rows[columns.ID]).to_numpy()
    shards = []
    for number, ((start, stop), positions) in enumerate(zip(pairwise(bounds), dealt, strict=True)):
        own = np.arange(start, stop) if positions is None else positions
        clashing = take_rows(rows.select([columns.ID]), own[clashes[own]])[0].to_pylist() if clashes[own].any() else ()
        shards.append(Shard(job, split, number, count, start, stop, frozenset(clashing), positions))
    return shards


def grouped(shards: list[Shard], names: Sequence[str], of_rows: np.ndarray, together: bool) -> list[Shard]:
    """Name each row's group. `together` also moves the rows, so that each group fills a run of the shards."""
    order = np.concatenate([np.arange(s.start, s.stop) if s.positions is None else s.positions for s in shards])
    if together:
        order = order[np.argsort(of_rows[order], kind="stable")]
    clashing, labels = frozenset().union(*(shard.clashing_ids for shard in shards)), np.array(names, object)
    return [
        replace(shard, positions=own, groups=labels[of_rows[own]].tolist(), clashing_ids=clashing)
        for shard in shards
        for own in [order[shard.start : shard.stop]]
    ]


def is_array(column: pa.Field) -> bool:
    """Whether a column refers to frames, features or any other payload but the audio."""
    return column.type == REFERENCE and column.name != columns.AUDIO


def _row_sizes(rows: pa.Table) -> np.ndarray:
    sizes = np.full(len(rows), _ROW_VALUES, np.int64)
    for name in reference_columns(rows.schema):
        shapes = pc.struct_field(rows[name], "shape").combine_chunks()
        values = np.ones(len(rows), np.int64)
        np.multiply.at(values, pc.list_parent_indices(shapes).to_numpy(), shapes.flatten().to_numpy())
        sizes += values
    return sizes

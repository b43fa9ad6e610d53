"""The contract of an export format. Its fields are its options."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import pyarrow as pa
from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from prep.core import columns
from prep.core.addresses import bucket_address
from prep.core.errors import PrepError
from prep.core.settings import Settings
from prep.export.shards import Job, Shard, count_by_size, cut_shards
from prep.io.paths import AnyPath, as_path


class Pairing(NamedTuple):
    """Which files of an export its reader matches by name or line, as globs."""

    lists: str
    """The files that a reader opens first."""
    partners: Sequence[str] = ()
    """Those that it matches with them."""


class Format(Settings):
    """A layout to export to.

    It says how one shard is written; planning, workers and the final rename are done for it.
    """

    revision: ClassVar[int] = 3
    """Raise it whenever the same version gives other files, so that older exports are redone."""
    needs: ClassVar[Sequence[str]] = (columns.AUDIO,)
    """Columns without which the format cannot be written."""
    reserved: ClassVar[Sequence[str]] = ()
    """Names that mean something in the format. A manifest's own column of such a name becomes `source_NAME`."""
    keeps_weights: ClassVar[bool] = False
    """Whether it has its own way to tell its reader the weights. Otherwise rows get the column `sampling_weight`."""
    least_shard_values: ClassVar[int] = 2 << 20
    """A split is not cut into shards with fewer samples or pixels than this."""

    shard_rows: int | None = Field(None, ge=1, description="The most rows in a shard. By default they go by size.")
    shards: int | None = Field(None, ge=1, description="The number of shards in each split.")
    shuffle: bool | None = Field(None, description="Shuffle the training splits. By default, where they are sharded.")
    seed: int | None = Field(None, ge=0, lt=2**32, description="The seed of the shuffle. By default 0.")

    @model_validator(mode="after")
    def _one_way_to_count_shards(self) -> Self:
        if self.shards and self.shard_rows:
            raise ValueError("`shards` and `shard_rows` both set the number of shards. Give one of them")
        return self

    @property
    def describes_files(self) -> bool:
        """Whether a file's rate, length or channels can differ from the version's, so that rows state their own."""
        return False

    def is_sharded(self) -> bool:
        """Whether the reader sees the shards, and streams them. Otherwise they only share the work of writing."""
        return False

    def pairing(self) -> Pairing | None:
        """Name the files that belong together, where the reader matches them by name or line and not by a manifest."""
        return None

    def plan_shards(self, job: Job, split: str) -> list[Shard]:
        """Cut a split into shards of equal row counts, give or take one. They never depend on the number of workers."""
        is_training, rows = job.version.splits[split]["training"], job.version.splits[split]["kept"]
        if self.shards:
            if is_training and self.shards > rows:
                raise PrepError(f"The split '{split}' has {rows:,} row(s), too few for {self.shards:,} shards.")
            count = self.shards
        elif self.shard_rows:
            count = math.ceil(rows / self.shard_rows)
        else:
            count = count_by_size(job, split, self.least_shard_values, for_ranks=is_training and self.is_sharded())
        shuffles = (self.is_sharded() or self.seed is not None) if self.shuffle is None else self.shuffle
        return cut_shards(job, split, min(count, rows), (self.seed or 0) if shuffles and is_training else None)

    def carries(self, column: pa.Field) -> bool:
        """Whether the format has a place for a column. The others are reported as left out."""
        return True

    def reserves(self, name: str) -> bool:
        """Whether a column's name means something in the format, so that a manifest's own must be renamed."""
        return name in self.reserved

    def location(self, out: AnyPath) -> AnyPath | None:
        """The folder that the files name as theirs, if the format needs one. Such an export is redone when moved."""
        return None

    def config_location(self, job: Job) -> AnyPath | None:
        """Return the folder that only a config names, where the manifests do not. See `location`."""
        return None

    def check(self, job: Job) -> Sequence[str]:
        """Raise `PrepError` if the version cannot be written, before anything is. Returns notes for the user."""
        return ()

    @abstractmethod
    def write_shard(self, shard: Shard) -> None:
        """Write one shard, in a worker. Make files with `shard.save`, `shard.create` and `shard.append`."""

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        """Write what describes the whole export into `job.folder`, once all shards are there."""


def _as_written(value: Any) -> AnyPath:
    if not isinstance(value, str | Path):
        raise ValueError("expected a path")
    return as_path(bucket_address(str(value)) or value)


_Root = Annotated[AnyPath, PlainValidator(_as_written), PlainSerializer(str, return_type=str)]


class Rooted(Format):
    """A format whose readers do not look for media beside the manifest, so that it must say where it lies."""

    root: _Root | None = Field(None, description="The export's folder as its reader will see it. By default OUT.")

    def location(self, out: AnyPath) -> AnyPath | None:
        return self.root or out

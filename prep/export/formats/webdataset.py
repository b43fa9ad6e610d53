"""WebDataset shards: for each row its audio, a .json, a .txt and a .npy for each array, under one key."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

import pyarrow as pa

from prep.core import columns
from prep.export.audio import AudioFiles
from prep.export.base import Pairing
from prep.export.formats.cards import check_hub_names, write_card
from prep.export.serializing import array_bytes, json_line, tar_writer
from prep.export.shards import Job, Shard, is_array


class Webdataset(AudioFiles):
    reads_with_libsndfile: ClassVar[bool] = False

    def is_sharded(self) -> bool:
        return True

    def pairing(self) -> Pairing | None:
        return Pairing("*.tar")

    def carries(self, column: pa.Field) -> bool:
        return not is_array(column) or bool(re.fullmatch(r"\w+", column.name))

    def check(self, job: Job) -> Sequence[str]:
        return [*super().check(job), *check_hub_names(job)]

    def write_shard(self, shard: Shard) -> None:
        job = shard.job
        with tar_writer(shard, f"{shard.split}/{shard.split}-{shard.number:06d}.tar") as add:
            for row in shard.rows():
                key, file = shard.name(row), self.audio_file(job, row)
                add(f"{key}.{file.suffix}", file.data)
                add(f"{key}.json", json_line(job.plain_values(row) | self.file_values(file)))
                # Readers expect the same members in every sample. The JSON tells a missing text from an empty one.
                if columns.TEXT in row:
                    add(f"{key}.txt", (row[columns.TEXT] or "").encode())
                for name in job.array_columns:
                    if row[name]:
                        add(f"{key}.{name}.npy", array_bytes(job.version.read_stored(row[name])))

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        write_card(job, self, lambda split: f"{split}/*.tar")

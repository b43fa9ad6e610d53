"""Parquet files as the Hugging Face Hub lays them out, with audio that its viewer plays."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import ClassVar

import pyarrow as pa

from prep.core import columns
from prep.export.arrays import nested_lists, portable_type, stored_type
from prep.export.audio import FILE_FIELDS, AudioFiles
from prep.export.formats.cards import check_hub_names, hub_name, write_card
from prep.export.shards import Job, Shard
from prep.store.references import REFERENCE

_AUDIO = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _file_name(job: Job, split: str, number: str, count: int) -> str:
    return f"data/{hub_name(split)}-{number}-of-{count:05d}{job.tag}.parquet"


def _type(job: Job, column: pa.Field) -> pa.DataType:
    if column.type != REFERENCE:
        return portable_type(column.type)
    return _AUDIO if column.name == columns.AUDIO else stored_type(job, column.name)


def _leaves(schema: pa.Schema) -> list[str]:
    """Parquet's own names for the columns, such as `labels.list.element`."""
    import pyarrow.parquet as pq

    pq.write_metadata(schema, footer := pa.BufferOutputStream())
    return [leaf.path for leaf in pq.read_metadata(footer.getvalue()).schema]


class Parquet(AudioFiles):
    needs: ClassVar[Sequence[str]] = ()
    reads_with_libsndfile: ClassVar[bool] = False

    def is_sharded(self) -> bool:
        return True

    def check(self, job: Job) -> Sequence[str]:
        return [*super().check(job), *check_hub_names(job)]

    def write_shard(self, shard: Shard) -> None:
        # Late, since the schema that `prep init` writes imports every format.
        import pyarrow.parquet as pq

        schema = self._schema(shard.job)
        name = _file_name(shard.job, shard.split, f"{shard.number:05d}", shard.count)
        # Audio files neither repeat nor shrink, and trying takes longer than writing them.
        packed = [leaf for leaf in _leaves(schema) if leaf != f"{columns.AUDIO}.bytes"]
        options = {"use_dictionary": packed, "compression": dict.fromkeys(packed, "snappy"), "write_page_index": True}
        with shard.create(name) as file, pq.ParquetWriter(file, schema, **options) as writer:
            for rows in shard.batches():
                writer.write_table(self._table(shard, rows, schema))

    def _schema(self, job: Job) -> pa.Schema:
        fields = [(column.name, _type(job, column)) for column in job.schema]
        if not job.audio_encodings:
            return pa.schema(fields)
        fields += [(name, pa.int64()) for name in FILE_FIELDS if self.describes_files]
        # `datasets` infers the other columns, in whatever terms its release has for them.
        audio = {"sampling_rate": None if self.audio_format == "source" else job.sample_rate, "_type": "Audio"}
        return pa.schema(fields, {"huggingface": json.dumps({"info": {"features": {columns.AUDIO: audio}}})})

    def _table(self, shard: Shard, rows: pa.Table, schema: pa.Schema) -> pa.Table:
        job, made = shard.job, defaultdict(list)
        for row in rows.select([columns.ID, columns.AUDIO]).to_pylist() if job.audio_encodings else ():
            file = self.audio_file(job, row)
            made[columns.AUDIO].append((file.data, f"{shard.name(row)}.{file.suffix}"))
            for name, value in self.file_values(file).items():
                made[name].append(value)

        def values(column: pa.Field) -> pa.Array:
            if column.name in made:
                return pa.array(made[column.name], column.type)
            if (cells := rows[column.name]).type != REFERENCE:
                return cells.cast(column.type)
            return nested_lists([value and job.version.read_stored(value) for value in cells.to_pylist()], column.type)

        return pa.table(list(map(values, schema)), schema=schema)

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        write_card(job, self, lambda split: _file_name(job, split, "*", shard_counts[split]))

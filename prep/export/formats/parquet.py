"""Parquet files as the Hugging Face Hub lays them out, with audio that its viewer plays."""

import json
from collections.abc import Mapping, Sequence
from typing import ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from prep.core import columns
from prep.export.arrays import nested_lists, portable_type, stored_type
from prep.export.formats.cards import check_hub_names, hub_name, write_card
from prep.export.media import AudioFiles
from prep.export.shards import Job, Shard
from prep.store.references import REFERENCE

_AUDIO = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _schema(job: Job) -> pa.Schema:
    schema = pa.schema((column.name, _type(job, column)) for column in job.schema)
    if job.audio_encoding is None:
        return schema
    # `datasets` infers the other columns, in whatever terms its release has for them.
    features = {columns.AUDIO: {"sampling_rate": job.sample_rate, "_type": "Audio"}}
    return schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def _type(job: Job, column: pa.Field) -> pa.DataType:
    if column.type != REFERENCE:
        return portable_type(column.type)
    return _AUDIO if column.name == columns.AUDIO else stored_type(job, column.name)


def _leaves(schema: pa.Schema) -> list[str]:
    """Parquet's own names for the columns, such as `labels.list.element`."""
    pq.write_metadata(schema, footer := pa.BufferOutputStream())
    return [leaf.path for leaf in pq.read_metadata(footer.getvalue()).schema]


class Parquet(AudioFiles):
    needs: ClassVar[Sequence[str]] = ()

    def check(self, job: Job) -> Sequence[str]:
        return [*super().check(job), *check_hub_names(job)]

    def write_shard(self, shard: Shard) -> None:
        schema = _schema(shard.job)
        name = f"data/{hub_name(shard.split)}-{shard.number:05d}-of-{shard.count:05d}.parquet"
        # Audio files neither repeat nor shrink, and trying takes longer than writing them.
        packed = [leaf for leaf in _leaves(schema) if leaf != f"{columns.AUDIO}.bytes"]
        options = {"use_dictionary": packed, "compression": dict.fromkeys(packed, "snappy"), "write_page_index": True}
        with shard.create(name) as file, pq.ParquetWriter(file, schema, **options) as writer:
            for rows in shard.batches():
                writer.write_table(pa.table([self._column(shard, rows, column) for column in schema], schema=schema))

    def _column(self, shard: Shard, rows: pa.Table, column: pa.Field) -> pa.Array:
        job, values = shard.job, rows[column.name]
        if values.type != REFERENCE:
            return values.cast(column.type)
        if column.name != columns.AUDIO:
            return nested_lists([value and job.version.read_stored(value) for value in values.to_pylist()], column.type)
        files = [
            (self.audio_bytes(job, row), f"{shard.name(row)}.{self.suffix(job)}")
            for row in rows.select([columns.ID, columns.AUDIO]).to_pylist()
        ]
        return pa.array(files, _AUDIO)

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        write_card(job, lambda split: f"data/{hub_name(split)}-*")

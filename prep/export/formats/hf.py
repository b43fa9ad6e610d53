"""What `DatasetDict.save_to_disk` writes, in types that need neither `prep` nor an audio decoder."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from prep.core import columns
from prep.export.arrays import nested_lists, portable_type, stored_type
from prep.export.base import Format
from prep.export.shards import Job, Shard
from prep.media.payloads import to_float32
from prep.store.publish import write_dataset_state
from prep.store.references import REFERENCE


def _normalised(samples: np.ndarray) -> np.ndarray:
    """Scale samples to zero mean and unit variance, in the arithmetic of Wav2Vec2's feature extractor."""
    samples = to_float32(samples)
    samples -= samples.mean()
    samples /= np.sqrt(samples.var() + 1e-7)
    return samples


def _unit_range(frames: np.ndarray) -> np.ndarray:
    return np.divide(frames, np.float32(255), dtype=np.float32)


_FOR_RECIPES: Mapping[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    columns.AUDIO: ("input_values", _normalised),
    columns.VIDEO: ("video_values", _unit_range),
}


def _data_file(job: Job, number: int, count: int) -> str:
    return f"data-{number:05d}-of-{count:05d}{job.tag}.arrow"


class Hf(Format):
    needs: ClassVar[Sequence[str]] = ()
    reserved: ClassVar[Sequence[str]] = ("input_values", "input_length", "video_values", "sampling_rate")

    raw: bool = Field(False, description="Keep `audio` and `video` as stored, in place of a model's float inputs.")

    def is_sharded(self) -> bool:
        # `load_from_disk` reads by index, so only those who ask for shards gain by a shuffle.
        return self.shards is not None

    def check(self, job: Job) -> Sequence[str]:
        if self.raw and "float32" in job.audio_encodings:
            return ["The version stores float32 samples, so `audio` is float32 and not int16."]
        return ()

    def write_shard(self, shard: Shard) -> None:
        job = shard.job
        types = {
            column.name: stored_type(job, column.name, np.float32 if self._converts(column.name) else None)
            if column.type == REFERENCE
            else portable_type(column.type)
            for column in job.schema
        }
        tables = (pa.table(dict(self._columns(job, rows, types))) for rows in shard.batches())
        table = next(tables)
        with (
            shard.create(f"{shard.split}/{_data_file(job, shard.number, shard.count)}") as file,
            pa.ipc.new_stream(file, table.schema) as writer,
        ):
            while table is not None:
                writer.write_table(table)
                table = next(tables, None)

    def _converts(self, column: str) -> bool:
        return not self.raw and column in _FOR_RECIPES

    def _columns(self, job: Job, rows: pa.Table, types: Mapping[str, pa.DataType]) -> Iterator[tuple[str, pa.Array]]:
        for name, kind in types.items():
            if rows[name].type != REFERENCE:
                yield name, rows[name].cast(kind)
                continue
            written, convert = _FOR_RECIPES[name] if self._converts(name) else (name, np.asarray)
            arrays = [value and convert(job.version.read_stored(value)) for value in rows[name].to_pylist()]
            yield written, (values := nested_lists(arrays, kind))
            if name == columns.AUDIO and self.raw:
                yield "sampling_rate", pa.array([job.version.sample_rate] * len(rows), pa.int32())
            elif name == columns.AUDIO:
                yield "input_length", values.value_lengths().cast(pa.int64())

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        for split, count in shard_counts.items():
            write_dataset_state(job.folder / split, [_data_file(job, number, count) for number in range(count)], split)
        (job.folder / "dataset_dict.json").write_text(json.dumps({"splits": list(shard_counts)}))

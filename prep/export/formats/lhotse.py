"""Lhotse's cuts with audio files, or its Shar archives. Lhotse itself is not needed to write either."""

import gzip
import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO, ClassVar, Self

import pyarrow as pa
from pydantic import Field, model_validator

from prep.core import columns
from prep.core.addresses import is_url
from prep.core.errors import PrepError
from prep.export.audio import AudioFile, AudioFiles
from prep.export.base import Pairing, Rooted
from prep.export.names import is_derived
from prep.export.serializing import array_bytes, json_line, tar_writer
from prep.export.shards import Job, Row, Shard, is_array
from prep.io.paths import AnyPath

Json = dict[str, Any]
_SUPERVISED = {columns.TEXT: "text", columns.SPEAKER: "speaker", columns.LANG: "language"}
# A cut has a `video` of its own, which describes the video stream in its recording.
_FIELDS = {columns.VIDEO: "video_frames"}
_MEMBER_PART = re.compile(r"[\w@+~#][\w@+~#. -]{0,60}")


def _cut(job: Job, row: Row, name: str, file: AudioFile, source: Json) -> Json:
    channels = list(range(file.channels))
    values = {key: value for key, value in job.plain_values(row).items() if value is not None}
    row_id, _ = values.pop(columns.ID), values.pop(columns.DURATION, None)
    span = {"start": 0, "duration": file.duration, "channel": channels if file.channels > 1 else 0}
    spoken = {theirs: values.pop(ours) for ours, theirs in _SUPERVISED.items() if ours in values}
    recording = {
        "id": name,
        "sources": [{**source, "channels": channels}],
        "sampling_rate": file.rate,
        "num_samples": file.samples,
        "duration": file.duration,
        "channel_ids": channels,
    }
    return {
        "id": name,
        **span,
        "supervisions": [{"id": row_id, "recording_id": name, **span, **spoken}],
        "recording": recording,
        "custom": values if name == row_id else values | {"original_id": row_id},
        "type": "MultiCut" if file.channels > 1 else "MonoCut",
    }


def _array(reference: Row, storage: str, path: str = "", key: str = "") -> Json:
    return {"storage_type": storage, "storage_path": path, "storage_key": key, "shape": reference["shape"]}


def _shar_name(shard: Shard, row: Row) -> str:
    """Name a cut, and so its tar members. It keeps the row's id wherever that makes a safe relative path."""
    row_id = row[columns.ID]
    is_safe = len(row_id) <= 240 and all(map(_MEMBER_PART.fullmatch, row_id.split("/")))
    return row_id if is_safe and row_id not in shard.clashing_ids and not is_derived(row_id) else shard.name(row)


def _compressed(file: BinaryIO) -> gzip.GzipFile:
    return gzip.GzipFile("", "wb", 4, file, mtime=0)


class Lhotse(AudioFiles, Rooted):
    reserved: ClassVar[Sequence[str]] = (
        *("cuts", "recording", "features", "supervisions", "custom", "start", "channel"),
        *("video_frames", "original_id", "shard_origin", "shar_epoch"),
    )

    shar: bool = Field(False, description="Write Shar archives, which can be moved.")

    @model_validator(mode="after")
    def _shar_has_no_root(self) -> Self:
        if self.shar and self.root:
            raise ValueError("Shar archives name no folder, so they take no `root`")
        return self

    def is_sharded(self) -> bool:
        return self.shar

    def pairing(self) -> Pairing | None:
        return Pairing("*/cuts.*.jsonl.gz", ["*.tar"]) if self.shar else None

    def carries(self, column: pa.Field) -> bool:
        if is_array(column):
            return bool(re.fullmatch(r"\w+", column.name))
        # Lhotse takes any mapping with a width for an image of its own, and fails on it.
        return not (pa.types.is_struct(column.type) and "width" in column.type.names)

    def location(self, out: AnyPath) -> AnyPath | None:
        return None if self.shar else super().location(out)

    def check(self, job: Job) -> Sequence[str]:
        if job.array_columns and is_url(str(self.location(job.out))):
            raise PrepError("Lhotse reads a cut's arrays from disk only. Export as `shar`, or give a `root` on disk.")
        return super().check(job)

    def write_shard(self, shard: Shard) -> None:
        if self.shar:
            self._write_shar(shard)
        else:
            self._write_cuts(shard)

    def _write_cuts(self, shard: Shard) -> None:
        job, root = shard.job, self.root or shard.job.out
        with shard.append(f"cuts_{shard.split}.jsonl.gz") as file, _compressed(file) as cuts:
            for row in shard.rows():
                path, audio = self.write_audio(shard, row)
                source = {"type": "url" if is_url(str(root)) else "file", "source": str(root / path)}
                cut = _cut(job, row, row[columns.ID], audio, source)
                for column in filter(row.get, job.array_columns):
                    folder, key = f"arrays/{column}/{shard.media_folder}", f"{shard.name(row)}.npy"
                    shard.save(f"{folder}/{key}", array_bytes(job.version.read_stored(row[column])))
                    cut["custom"][_FIELDS.get(column, column)] = _array(
                        row[column], "numpy_files", str(root / folder), key
                    )
                cuts.write(json_line(cut))

    def _write_shar(self, shard: Shard) -> None:
        job, path = shard.job, f"{shard.split}/{{}}.{shard.number:06d}.{{}}".format
        fields = {column: _FIELDS.get(column, column) for column in job.array_columns}
        with ExitStack() as stack:
            cuts = stack.enter_context(_compressed(stack.enter_context(shard.create(path("cuts", "jsonl.gz")))))
            add = {
                field: stack.enter_context(tar_writer(shard, path(field, "tar")))
                for field in ("recording", *fields.values())
            }
            for row in shard.rows():
                name, audio = _shar_name(shard, row), self.audio_file(job, row)
                cut = _cut(job, row, name, audio, {"type": "shar", "source": ""})
                add["recording"](f"{name}.{audio.suffix}", audio.data)
                add["recording"](f"{name}.json", json_line(cut["recording"]))
                for column, field in fields.items():
                    if row[column] is None:
                        add[field](f"{name}.nodata", b"")
                        add[field](f"{name}.nometa", b"")
                        continue
                    cut["custom"][field] = _array(row[column], "shar")
                    add[field](f"{name}.npy", array_bytes(job.version.read_stored(row[column])))
                    add[field](f"{name}.json", json_line(cut["custom"][field]))
                cuts.write(json_line(cut))

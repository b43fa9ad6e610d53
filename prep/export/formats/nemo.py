"""NeMo's manifests: one for each split with audio files beside it, or a tarred set."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from prep.core import columns
from prep.export.audio import AudioFile, AudioFiles
from prep.export.base import Pairing, Rooted
from prep.export.formats.nemo_sources import source_mix
from prep.export.formats.nemo_tokenizer import tokenizer_notes, write_tokenizer
from prep.export.serializing import json_line, tar_writer
from prep.export.shards import Job, Row, Shard, grouped, is_array
from prep.io.paths import AnyPath
from prep.sources.roles import assign_roles

_PLACING_ROLES = {"offset", "channel", "video", "text_file"}
_INPUT_CFG = "input_cfg.yaml"
_LISTED_GPU_COUNTS = 12


def _numbered(first: int, last: int) -> str:
    return f"_OP_{first}..{last}_CL_" if last > first else str(first)


def _as_yaml(value: str | float) -> str:
    if isinstance(value, float):  # YAML 1.1 takes 1e-05 for text
        return np.format_float_positional(value, 12, fractional=False, trim="0")
    return json.dumps(value, ensure_ascii=False)


def _source_manifest(split: str, source: str) -> str:
    return f"{split}/sources/{source}_manifest.json"


class Nemo(AudioFiles, Rooted):
    keeps_weights: ClassVar[bool] = True
    reserved: ClassVar[Sequence[str]] = (
        *("audio_filepath", "audio_filename", "audio_file"),
        *("feature_filepath", "feature_filename", "feature_file", "video_filename"),
        *("shard_id", "_skipme", "sampling_rate", "orig_sample_rate", "token_labels"),
    )

    tarred: bool = Field(False, description="Write a tarred set for each split.")

    def reserves(self, name: str) -> bool:
        # A reader would cut the audio by a column such as `start`, or look for files by it.
        return super().reserves(name) or bool(assign_roles([name], {}).keys() & _PLACING_ROLES)

    def carries(self, column: pa.Field) -> bool:
        return not is_array(column)

    def is_sharded(self) -> bool:
        return self.tarred

    def pairing(self) -> Pairing | None:
        return Pairing("*manifest*.json", ["*.tar"]) if self.tarred else None

    def location(self, out: AnyPath) -> AnyPath | None:
        """Name no folder: NeMo looks for a relative path beside the manifest first, so the manifests can be moved."""
        return None

    def config_location(self, job: Job) -> AnyPath | None:
        return (self.root or job.out) if self._configured_splits(job) else None

    def _configured_splits(self, job: Job) -> list[str]:
        """List the splits that get an input_cfg. It must name the export's folder, which the other files need not."""
        return [split for split in job.splits if self.root or source_mix(job, split)]

    def objection(self, job: Job, file: AudioFile) -> str | None:
        return f"NeMo's ASR loaders take one channel, and it has {file.channels}" if file.channels > 1 else None

    def plan_shards(self, job: Job, split: str) -> list[Shard]:
        shards, mix = super().plan_shards(job, split), source_mix(job, split)
        if mix is None or len(mix.names) < 2:
            return shards
        # Each source is a stream of its own, which should not have to read through the others' audio.
        return grouped(shards, mix.names, mix.of_rows, together=self.tarred)

    def check(self, job: Job) -> Sequence[str]:
        notes = [*super().check(job), *tokenizer_notes(job)]
        root = self.root or job.out
        if job.sample_rate != 16000:
            notes.append(
                f"NeMo's stock configs resample to 16000 Hz. To keep this, set model.sample_rate={job.sample_rate}."
            )
        if re.search(r"[(\[<{,]", str(root)):
            notes.append(f"NeMo takes brackets and commas in a path for a list of files. Move or link {root}.")
        for split in job.splits:
            if source_mix(job, split):
                mix = f"{root}/{split}/{_INPUT_CFG}"
                notes.append(
                    f"The manifest of {split} has no weights. To draw its sources by them, patch your config with "
                    f"`prep buckets {mix} --source-config FROM --output-config TO`, and give NeMo "
                    f"++model.train_ds.input_cfg={mix} model.train_ds.manifest_filepath=null."
                )
            if self.tarred:
                notes.append(self._ranks_note(job, split))
        return notes

    def _ranks_note(self, job: Job, split: str) -> str:
        count = len(self.plan_shards(job, split))
        *fewer, most = [str(gpus) for gpus in range(1, count + 1) if count % gpus == 0][:_LISTED_GPU_COUNTS]
        gpus = f"{', '.join(fewer)} or {most} GPUs" if fewer else "1 GPU"
        # Lhotse repeats tarred data without end, which suits training alone.
        other = (
            "patch the config with `prep buckets`"
            if job.version.splits[split]["training"]
            else "set `tarred_shard_strategy: replicate` in NeMo"
        )
        return (
            f"{split} has {count:,} shard(s), which NeMo's tarred loader reads whole on {gpus}. A number that does not "
            f"divide them loses rows: export with `--shards` a multiple of it, or {other}."
        )

    def _entry(self, job: Job, row: Row, path: str, file: AudioFile) -> dict[str, Any]:
        values = {name: value for name, value in job.plain_values(row).items() if value is not None}
        # With the rate, NeMo trusts the duration, and need not open each file to plan its batches.
        stated = {columns.DURATION: file.duration, "sampling_rate": file.rate}
        return {"audio_filepath": path, **values, **stated, **self.file_values(file)}

    def write_shard(self, shard: Shard) -> None:
        split, root = shard.split, self.root or shard.job.out
        whole = f"{split}/tarred_audio_manifest.json" if self.tarred else f"{split}_manifest.json"
        by_source = defaultdict(list)
        with shard.append(whole) as manifest:
            for position, (entry, line) in enumerate(
                self._write_tar(shard) if self.tarred else self._write_files(shard)
            ):
                manifest.write(line)
                if shard.groups:
                    path = entry["audio_filepath"] if self.tarred else f"{root}/{entry['audio_filepath']}"
                    by_source[shard.groups[position]].append(json_line(entry | {"audio_filepath": path}))
        for source, lines in by_source.items():
            with shard.append(_source_manifest(split, source)) as manifest:
                manifest.writelines(lines)

    def _write_files(self, shard: Shard) -> Iterator[tuple[dict[str, Any], bytes]]:
        for row in shard.rows():
            entry = self._entry(shard.job, row, *self.write_audio(shard, row))
            yield entry, json_line(entry)

    def _write_tar(self, shard: Shard) -> Iterator[tuple[dict[str, Any], bytes]]:
        job, folder, number = shard.job, shard.split, shard.number
        with (
            tar_writer(shard, f"{folder}/audio_{number}.tar") as add,
            shard.create(f"{folder}/sharded_manifests/manifest_{number}.json") as own,
        ):
            for row in shard.rows():
                file = self.audio_file(job, row)
                add(member := f"{shard.name(row)}.{file.suffix}", file.data)
                entry = self._entry(job, row, member, file) | {"shard_id": number}
                own.write(line := json_line(entry))
                yield entry, line

    def finish(self, job: Job, shard_counts: Mapping[str, int]) -> None:
        write_tokenizer(job)
        for split in self._configured_splits(job):
            lines = (
                f"{' ' if position else '-'} {key}: {_as_yaml(value)}\n"
                for entry in self._input_cfg(job, split)
                for position, (key, value) in enumerate(entry.items())
            )
            (job.folder / split).mkdir(exist_ok=True)
            (job.folder / split / _INPUT_CFG).write_bytes("".join(lines).encode())

    def _input_cfg(self, job: Job, split: str) -> Iterator[dict[str, Any]]:
        root, shards, mix = self.root or job.out, self.plan_shards(job, split), source_mix(job, split)

        def entry(manifest: str, numbers: Sequence[int], weight: float) -> dict[str, Any]:
            found: dict[str, Any] = {"type": "nemo", "manifest_filepath": f"{root}/{manifest}"}
            if self.tarred:
                tars = f"{root}/{split}/audio_{_numbered(numbers[0], numbers[-1])}.tar"
                found |= {"type": "nemo_tarred", "tarred_audio_filepaths": tars}
            return found | {"weight": float(weight)}

        if mix is None or len(mix.names) < 2:
            sharded = f"{split}/sharded_manifests/manifest_{_numbered(0, len(shards) - 1)}.json"
            yield entry(sharded if self.tarred else f"{split}_manifest.json", range(len(shards)), 1)
            return
        holders = defaultdict(list)
        for shard in shards:
            for source in set(shard.groups):
                holders[source].append(shard.number)
        # NeMo takes sharded manifests only from shard 0 on, and a tar where two sources meet has rows of both.
        shared = {"skip_missing_manifest_entries": True} if self.tarred else {}
        for name, weight in zip(mix.names, mix.weights, strict=True):
            if weight:  # NeMo refuses a weight of 0
                yield entry(_source_manifest(split, name), holders[name], weight) | shared

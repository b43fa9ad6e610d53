"""NeMo's tarred sets: JSON Lines whose audio_filepath names a member of one of the audio_N.tar files."""

import re
from collections.abc import Iterator
from functools import cache, partial

import pyarrow as pa

from prep.core import columns
from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.archives import TAR_FILE, tar_entries
from prep.sources.discovery.patterns import in_natural_order, matching_paths
from prep.sources.discovery.probe import Probe
from prep.sources.records import Problem, Records
from prep.sources.spec import Source
from prep.sources.tabular.json_files import read_json_records
from prep.sources.tabular.tables import trimmed
from prep.sources.tabular.text_files import find_file

MANIFEST = "tarred_audio_manifest.json"
SHARDED = "sharded_manifests"


def _tars_near(manifest: AnyPath) -> list[AnyPath]:
    folder = manifest.parent.parent if manifest.parent.name == SHARDED else manifest.parent
    return in_natural_order([path for path in folder.glob("audio_*") if TAR_FILE.search(path.name)])


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        return SHARDED in probe.entries or find_file(probe.path, MANIFEST) is not None
    named = probe.name == MANIFEST or probe.path.parent.name == SHARDED
    return named or (
        probe.suffix in (".json", ".jsonl") and "shard_id" in probe.record and bool(_tars_near(probe.path))
    )


def _number(path: AnyPath) -> str | None:
    found = re.search(r"([0-9]+)\.[^0-9]", path.name)
    return str(int(found[1])) if found else None


class _Shards:
    def __init__(self, manifest: AnyPath, source: Source) -> None:
        self.manifest, self.source = manifest, source
        self.members = cache(lambda tar: {entry.name: entry.member for entry in tar_entries(tar)})
        self.tars = cache(self._find_tars)

    def _find_tars(self) -> dict[str | None, list[AnyPath]]:
        """By shard number, and all of them under None."""
        tars = [path for pattern in self.source.tars for path in matching_paths(pattern)] or _tars_near(self.manifest)
        if not tars:
            raise PrepError(f"{self.manifest}: found no audio_N.tar beside it. Name them with `tars:` on the source.")
        by_number: dict[str | None, list[AnyPath]] = {None: tars}
        for tar in tars:
            by_number.setdefault(_number(tar) or "", []).append(tar)
        return by_number

    def _find(self, name: str, shard: str | None) -> tuple[str, str] | None:
        # Segments of one recording are listed as x-sub1.wav, x-sub2.wav and so on.
        for candidate in (name, re.sub(r"-sub[0-9]+(\.\w+)?$", r"\1", name)):
            for tar in self.tars().get(shard, ()):
                if member := self.members(tar).get(candidate):
                    return str(tar), member
        return None

    def attach(self, own_shard: str | None, records: Records) -> None:
        nothing = pa.nulls(len(records))
        names = trimmed(records.fields.get("audio_filepath", nothing)).to_pylist()
        shards = trimmed(records.fields.pop("shard_id", nothing)).to_pylist()
        places = [
            self._find(name, shard or own_shard) if name else None for name, shard in zip(names, shards, strict=True)
        ]
        for position, place in enumerate(places):
            if place is None and names[position]:
                shard = shards[position] or own_shard
                detail = f"{names[position]} is not in {'any tar' if shard is None else f'a tar numbered {shard}'}"
                records.problems.setdefault(position, Problem("missing", detail))
        for side, name in enumerate((columns.AUDIO_FILE, columns.AUDIO_MEMBER)):
            records.details[name] = pa.array([place and place[side] for place in places], pa.string())


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    files = [path]
    if path.is_dir():
        files = [whole] if (whole := find_file(path, MANIFEST)) else matching_paths(path / SHARDED / "manifest_*")
    shards = _Shards(files[0], source)
    for file in files:
        for records in read_json_records(file, source.encoding):
            records.root = file.parent
            records.find_media = partial(shards.attach, _number(file) if file.parent.name == SHARDED else None)
            yield records

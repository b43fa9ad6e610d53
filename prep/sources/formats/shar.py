"""Lhotse Shar: cuts.000000.jsonl.gz, with each cut's own audio in recording.000000.tar."""

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.io.paths import AnyPath
from prep.sources.archives import tar_entries
from prep.sources.discovery.probe import Probe
from prep.sources.formats.lhotse import read_cuts
from prep.sources.records import Records, Row
from prep.sources.spec import Source
from prep.sources.tabular.json_files import json_rows
from prep.sources.toolkits import lhotse_cuts as cuts

_SHARD = Regex(r"cuts\.([0-9]+)\.jsonl(\.gz)?")
_NOT_AUDIO = ("json", "nodata", "nometa")


def recognises(probe: Probe) -> bool:
    return any(map(_SHARD.fullmatch, probe.entries if probe.is_folder else [probe.path.name]))


def _attach_audio(tar: AnyPath, cut_ids: Mapping[int, str], records: Records) -> None:
    """Point each row at its member of the tar. `cut_ids` is by line."""
    entries = {
        entry.name.rpartition(".")[0]: entry for entry in tar_entries(tar) if not entry.name.endswith(_NOT_AUDIO)
    }
    found = [entries.get(cut_ids.get(line, "")) for line in records.lines.tolist()]
    records.fields["audio"] = pa.array([entry and entry.name for entry in found], pa.string())
    records.details[columns.AUDIO_FILE] = pa.repeat(str(tar), len(records))
    records.details[columns.AUDIO_MEMBER] = pa.array([entry and entry.member for entry in found], pa.string())
    records.flag(records.fields["audio"].is_null(), "missing", f"{tar.name} has no audio for this cut")


def _custom_fields(shard: AnyPath, number: str, source: Source) -> dict[str, cuts.Json]:
    """Read the fields that were added later, which lie in files of their own, by cut id."""
    by_cut: dict[str, cuts.Json] = {}
    files: set[AnyPath] = set(shard.parent.glob(f"*.{number}.jsonl*"))
    for file in sorted(files - {shard}):
        for row in (row for rows in json_rows(file, source.encoding) for row in rows):
            by_cut.setdefault(str(row.fields.pop("cut_id", "")), {}).update(row.fields)
    return by_cut


def _read_shard(shard: AnyPath, source: Source) -> Iterator[Records]:
    number = match[1] if (match := _SHARD.fullmatch(shard.name)) else ""
    tar = shard.with_name(f"recording.{number}.tar")
    if not tar.exists() and all(audio["type"] != "shar" for audio in cuts.audio_sources(Probe(shard).record)):
        yield from read_cuts(shard, source)
        return
    added = _custom_fields(shard, number, source)
    rows, cut_ids = [], {}
    for line in (line for lines in json_rows(shard, source.encoding) for line in lines):
        cut = line.fields
        try:
            custom = (cut.get("custom") or {}) | added.get(str(cut["id"]), {})
            fields, problem = cuts.describe(cut | {"custom": custom})
            if recording := cut.get("recording"):
                fields |= cuts.span_of(cut, recording["sources"][0])
            # An id that makes no member's name is exported so. Others' `original_id` may mean anything.
            if [fields.get("original_id")] == [spoken.get("id", "") for spoken in cut.get("supervisions") or ()]:
                fields["id"] = fields.pop("original_id")
            cut_ids[line.line] = str(cut["id"])
            rows.append(Row(line.line, fields, problem=problem))
        except cuts.RECORD_ERRORS as error:
            rows.append(Row(line.line, {}, problem=line.problem or cuts.malformed(error)))
    attach = partial(_attach_audio, tar, cut_ids)
    yield Records.of(shard, rows, roles=cuts.ROLES, root=shard.parent, find_media=attach)


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    shards = [path / name for name in Probe(path).entries if _SHARD.fullmatch(name)] if path.is_dir() else [path]
    if not shards:
        raise PrepError(f"{path}: a Shar folder has files such as cuts.000000.jsonl.gz, and this one has none.")
    for shard in shards:
        yield from _read_shard(shard, source)

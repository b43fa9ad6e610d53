"""Lhotse's manifests: cuts, or supervisions with their recordings, or recordings alone."""

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.discovery.probe import Probe
from prep.sources.paths import find_root
from prep.sources.records import BadRow, Problem, Records, Row
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split, group_by_split
from prep.sources.tabular.json_files import json_rows
from prep.sources.toolkits import lhotse_cuts as cuts
from prep.sources.toolkits.lhotse_cuts import Json

CUTS, SUPERVISIONS, RECORDINGS = "cuts", "supervisions", "recordings"


def kind_of(probe: Probe) -> str | None:
    if probe.suffix not in (".json", ".jsonl"):
        return None
    keys = probe.record.keys()
    if "tracks" in keys or {"supervisions", "duration"} <= keys or str(probe.record.get("type")).endswith("Cut"):
        return CUTS
    if {"recording_id", "start", "duration", "id"} <= keys and not keys & {"storage_type", "audio_filepath", "audio"}:
        return SUPERVISIONS
    return RECORDINGS if {"sources", "sampling_rate"} <= keys else None


def _manifests_in(folder: AnyPath, kind: str, encoding: str | None) -> list[AnyPath]:
    files = [folder / name for name in Probe(folder).entries if kind in name]
    return [path for path in files if path.is_file() and kind_of(Probe(path, encoding)) == kind]


def splits(probe: Probe) -> dict[str, list[AnyPath]]:
    for kind in (CUTS, SUPERVISIONS, RECORDINGS) if probe.is_folder else ():
        if files := _manifests_in(probe.path, kind, probe.encoding):
            return group_by_split(probe.path, files)
    return {}


def recognises(probe: Probe) -> bool:
    return bool(splits(probe) if probe.is_folder else kind_of(probe))


def _partner(path: AnyPath, own: str, other: str) -> AnyPath | None:
    """The recordings' file beside the supervisions', or the reverse. Lhotse's recipes name the two alike."""
    named = path.with_name(path.name.replace(own, other))
    return named if own in path.name and named.is_file() else None


def _recordings_for(path: AnyPath, source: Source) -> AnyPath | None:
    if named := source.recordings or _partner(path, SUPERVISIONS, RECORDINGS):
        return named
    near = _manifests_in(path.parent, RECORDINGS, source.encoding)
    if len(near) > 1:
        raise PrepError(f"{path}: several files of recordings lie beside it. Name its own with `recordings:`.")
    return near[0] if near else None


def _cut_of_recording(recording: Json) -> Json:
    channels = sorted(channel for source in recording["sources"] for channel in source["channels"])
    return _cut(recording["id"], 0.0, recording["duration"], channels, recording, [])


def _cut_of_supervision(recordings: dict[str, Json], spoken: Json) -> Json:
    recording = recordings.get(str(spoken["recording_id"]))
    own = [spoken | {"start": 0.0}]
    return _cut(spoken["id"], spoken["start"], spoken["duration"], cuts.channels_of(spoken), recording, own)


def _cut(
    name: str, start: float, duration: float, channels: list[int], recording: Json | None, spoken: list[Json]
) -> Json:
    return {
        "id": name,
        "start": start,
        "duration": duration,
        "recording": recording,
        "supervisions": spoken,
        "type": "MonoCut" if len(channels) == 1 else "MultiCut",
        "channel": channels[0] if len(channels) == 1 else channels,
    }


def _add_problems(problems: dict[int, Problem], records: Records) -> None:
    records.problems = problems | records.problems
    # Even if no row has audio, the run should say why and not just that there is none.
    records.fields.setdefault("audio", pa.nulls(len(records)))


def read_cuts(path: AnyPath, source: Source, as_cut: Callable[[Json], Json] = lambda cut: cut) -> Iterator[Records]:
    root = source.root
    for lines in json_rows(path, source.encoding):
        rows: list[Row] = []
        without_audio: dict[int, Problem] = {}
        for row in lines:
            rows.append(row)
            record, row.fields = row.fields, {}
            try:
                cut = as_cut(record)
                row.fields, row.problem = cuts.describe(cut)
                if root is None and (paths := [a["source"] for a in cuts.audio_sources(cut) if a["type"] == "file"]):
                    root = find_root(path.parent, pa.array(paths, pa.string()))
                fields, row.details = cuts.place(cut, path, root or path.parent, source)
                row.fields |= fields
            except BadRow as error:
                without_audio[len(rows) - 1] = error.problem
            except cuts.RECORD_ERRORS as error:
                row.problem = row.problem or cuts.malformed(error)
        yield Records.of(path, rows, roles=cuts.ROLES, root=root, find_media=partial(_add_problems, without_audio))


def _read_file(path: AnyPath, source: Source) -> Iterator[Records]:
    kind = kind_of(Probe(path, source.encoding))
    if kind == RECORDINGS and (supervisions := _partner(path, RECORDINGS, SUPERVISIONS)):
        path, kind, source = supervisions, SUPERVISIONS, source.model_copy(update={"recordings": path})
    if kind != SUPERVISIONS:
        yield from read_cuts(path, source, _cut_of_recording) if kind == RECORDINGS else read_cuts(path, source)
        return
    file = _recordings_for(path, source)
    listed = (row for rows in json_rows(file, source.encoding) for row in rows) if file else ()
    recordings = {str(row.fields.get("id")): row.fields for row in listed}
    for records in read_cuts(path, source, partial(_cut_of_supervision, recordings)):
        if not file:
            records.notes.append(
                f"{path.name} has no recordings beside it. Name them with `recordings:` on the source."
            )
        yield records


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    for file in choose_split(splits(Probe(path, source.encoding)), source.split, path) if path.is_dir() else [path]:
        yield from _read_file(file, source)

"""Common Voice: one TSV per split, the audio in clips/, and the lengths in clip_durations.tsv."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from prep.sources.delimited import read_delimited
from prep.sources.dialect import HEADER_CHARACTERS, TITLE_LINES
from prep.sources.probe import Probe
from prep.sources.records import Records
from prep.sources.roles import find_column, name_key
from prep.sources.spec import Source
from prep.sources.split_names import choose_split
from prep.sources.text_files import find_file

_OFFICIAL = ("train", "dev", "test")
_ROLES = {"speaker": "client_id", "lang": "locale"}


def _is_listing(probe: Probe) -> bool:
    lines = [line[:HEADER_CHARACTERS] for line in probe.lines[:TITLE_LINES]]
    headers = ({name_key(cell) for cell in re.split(r"[\t,;]", line)} for line in lines)
    return not probe.record and any({"clientid", "path", "sentence"} <= header for header in headers)


def splits(probe: Probe) -> dict[str, Path]:
    """validated.tsv holds the rows of the three official splits too, so it serves only where they are absent."""
    for names in (_OFFICIAL, ["validated"]) if probe.is_folder else ():
        files = {name: file for name in names if (file := find_file(probe.path, f"{name}.tsv"))}
        if listings := {name: file for name, file in files.items() if _is_listing(Probe(file, probe.encoding))}:
            return listings
    return {}


def recognises(probe: Probe) -> bool:
    return bool(splits(probe)) if probe.is_folder else _is_listing(probe)


def _clip_lengths(folder: Path) -> dict[str, str]:
    lengths: dict[str, str] = {}
    if file := find_file(folder, "clip_durations.tsv"):
        for records in read_delimited(file, Source(path=str(file), header=("clip", "length"))):
            lengths.update(zip(*(column.to_pylist() for column in records.fields.values()), strict=True))
    return lengths


def read(path: Path, source: Source) -> Iterator[Records]:
    if path.is_dir():
        path = choose_split(splits(Probe(path, source.encoding)), source.split, path)
    lengths = _clip_lengths(path.parent)
    for records in read_delimited(path, source, quoting_by_default=False):
        fields = records.fields
        records.roles = {role: name for role, name in _ROLES.items() if find_column(name, fields)}
        if (clips := fields.get("path")) is not None:
            if not pc.any(pc.match_substring_regex(clips[:100], r"[/\\]")).as_py():
                records.root = path.parent / "clips"
            if lengths and not find_column("duration", fields):
                fields["duration_ms"] = pa.array([lengths.get(clip) for clip in clips.to_pylist()], pa.string())
        yield records

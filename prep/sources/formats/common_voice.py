"""Common Voice: one TSV per split, the audio in clips/, and the lengths in clip_durations.tsv."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from prep.io.paths import AnyPath
from prep.sources.discovery.probe import Probe
from prep.sources.records import Records
from prep.sources.roles import find_column, name_key
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split
from prep.sources.tabular.delimited import read_delimited
from prep.sources.tabular.dialect import HEADER_CHARACTERS, TITLE_LINES
from prep.sources.tabular.text_files import find_file

_OFFICIAL = ("train", "dev", "test")
_LENGTHS = "clip_durations.tsv"
_ROLES = {"speaker": "client_id", "lang": "locale"}


def _is_listing(probe: Probe) -> bool:
    lines = [line[:HEADER_CHARACTERS] for line in probe.lines[:TITLE_LINES]]
    headers = ({name_key(cell) for cell in re.split(r"[\t,;]", line)} for line in lines)
    return not probe.record and any({"clientid", "path", "sentence"} <= header for header in headers)


def splits(probe: Probe) -> dict[str, AnyPath]:
    """The official splits' files. validated.tsv holds their rows too, so it serves only where they are absent."""
    for names in (_OFFICIAL, ["validated"]) if probe.is_folder else ():
        files = {name: file for name in names if (file := find_file(probe.path, f"{name}.tsv"))}
        if listings := {name: file for name, file in files.items() if _is_listing(Probe(file, probe.encoding))}:
            return listings
    return {}


def recognises(probe: Probe) -> bool:
    return bool(splits(probe)) if probe.is_folder else _is_listing(probe)


def _with_lengths(batches: list[Records], file: AnyPath) -> list[Records]:
    """Add durations from clip_durations.tsv, to all batches at once, since each look-up hashes the whole file."""
    listed = list(read_delimited(file, Source(path=str(file), header=("clip", "length"))))
    timed = [part for part in batches if "path" in part.fields and not find_column("duration", part.fields)]
    lengths = _joined(listed, "length").take(pc.index_in(_joined(timed, "path"), _joined(listed, "clip")))
    for records in timed if any(map(len, listed)) else ():
        records.fields["duration_ms"], lengths = lengths[: len(records)], lengths[len(records) :]
    return batches


def _joined(batches: list[Records], name: str) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for records in batches for chunk in records.fields[name].chunks], pa.string())


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    if path.is_dir():
        path = choose_split(splits(Probe(path, source.encoding)), source.split, path)
    batches, lengths = read_delimited(path, source, quoting_by_default=False), find_file(path.parent, _LENGTHS)
    for records in _with_lengths(list(batches), lengths) if lengths else batches:
        records.roles = {role: name for role, name in _ROLES.items() if find_column(name, records.fields)}
        clips = records.fields.get("path")
        if clips is not None and not pc.any(pc.match_substring_regex(clips[:100], r"[/\\]")).as_py():
            records.root = path.parent / "clips"
        yield records

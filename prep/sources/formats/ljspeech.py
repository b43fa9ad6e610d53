"""LJSpeech and its many imitators: `id|text|normalised text` with no header, and the audio in wavs/."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.delimited import read_delimited
from prep.sources.dialect import TITLE_LINES
from prep.sources.paths import MEDIA_FILE
from prep.sources.probe import Probe
from prep.sources.records import Records
from prep.sources.spec import Source
from prep.sources.tables import Column, trimmed
from prep.sources.text_files import find_file

METADATA = "metadata.csv"


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        file = find_file(probe.path, METADATA)
        return file is not None and recognises(Probe(file, probe.encoding))
    rows = [line.rstrip("| ").split("|") for line in probe.lines[:TITLE_LINES]]
    names = [cells[0] for cells in rows if len(cells) in (2, 3) and re.fullmatch(r"[^\t,;{\[]+", cells[0])]
    if 2 * len(names) <= len(rows) or probe.has_header:
        return False
    return (
        probe.name.startswith("metadata")
        or (probe.path.parent / "wavs").is_dir()
        or bool(re.search(MEDIA_FILE, names[-1]))
    )


def _audio_paths(names: Column) -> Column:
    files = pc.if_else(
        pc.match_substring_regex(names, MEDIA_FILE), names, pc.binary_join_element_wise(names, ".wav", "")
    )
    return pc.if_else(pc.match_substring_regex(names, r"[/\\]"), files, pc.binary_join_element_wise("wavs/", files, ""))


def read(path: Path, source: Source) -> Iterator[Records]:
    if path.is_dir():
        path = find_file(path, METADATA) or path / METADATA
    lines = Probe(path, source.encoding).lines
    middles = [cells[1] for cells in (line.split("|") for line in lines) if len(cells) == 3]
    if not source.header and middles and all(map(str.isdigit, middles)):
        raise PrepError(
            f"{path}:1: the second column holds numbers. Name the columns, "
            "as in `header: [audio, speaker, text]`, with `format: ljspeech`."
        )
    layout = {
        "header": source.header or ("id", "raw_text", "text"),
        "delimiter": "|",
        "quoting": all(line.startswith('"') for line in lines) if source.quoting is None else source.quoting,
        # The third column is often left out, and a row is rejected only for lacking a column that has a role.
        "columns": {"text": "raw_text"},
    }
    for records in read_delimited(path, source.model_copy(update=layout)):
        fields = records.fields
        if not source.header:
            fields["text"] = pc.coalesce(trimmed(fields["text"]), fields["raw_text"])
        if "audio" not in fields and "id" in fields:
            fields["audio"] = _audio_paths(trimmed(fields["id"]))
        yield records

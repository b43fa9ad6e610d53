"""LJSpeech and its many imitators: `id|text|normalised text` with no header, and the audio in wavs/."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.delimited import read_delimited
from prep.sources.paths import MEDIA_FILE
from prep.sources.probe import Probe
from prep.sources.records import Records
from prep.sources.roles import USUAL_KEYS, name_key
from prep.sources.spec import Source
from prep.sources.tables import trimmed
from prep.sources.text_files import find_file

METADATA = "metadata.csv"


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        file = find_file(probe.path, METADATA)
        return file is not None and recognises(Probe(file, probe.encoding))
    rows = [line.split("|") for line in probe.lines[:10]]
    fitting = sum(len(cells) in (2, 3) and bool(re.fullmatch(r"[^\s,;{\[]+", cells[0])) for cells in rows)
    return 2 * fitting > len(rows) and not any(name_key(cells[0]) in USUAL_KEYS for cells in rows)


def read(path: Path, source: Source) -> Iterator[Records]:
    if path.is_dir():
        path = find_file(path, METADATA) or path / METADATA
    rows = [line.split("|") for line in Probe(path, source.encoding).lines]
    if (
        not source.header
        and any(len(cells) == 3 for cells in rows)
        and all(c[1].isdigit() for c in rows if len(c) == 3)
    ):
        raise PrepError(
            f"{path}:1: the second column holds numbers. Name the columns, as in `header: [audio, speaker, text]`."
        )
    layout = {"header": source.header or ("id", "raw_text", "text"), "delimiter": "|", "quoting": bool(source.quoting)}
    # The third column is often left out, which only a row that lacks a needed column is rejected for.
    records = read_delimited(path, source.model_copy(update={**layout, "columns": {"text": "raw_text"}}))
    fields = records.fields
    if not source.header:
        fields["text"] = pc.coalesce(trimmed(fields["text"]), fields["raw_text"])
    if "audio" not in fields and "id" in fields:
        names = trimmed(fields["id"])
        files = pc.if_else(
            pc.match_substring_regex(names, MEDIA_FILE), names, pc.binary_join_element_wise(names, ".wav", "")
        )
        in_wavs = pc.binary_join_element_wise("wavs/", files, "")
        fields["audio"] = pc.if_else(pc.match_substring_regex(names, r"[/\\]"), files, in_wavs)
    yield records

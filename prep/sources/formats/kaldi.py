"""Kaldi data folders: wav.scp, with text, segments, utt2spk and the like."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.distinct import are_distinct
from prep.core.errors import PrepError
from prep.io.members import command_output, wave_at
from prep.io.paths import AnyPath
from prep.sources.discovery.probe import Probe
from prep.sources.records import MALFORMED, Problem, Records
from prep.sources.spec import Source
from prep.sources.tabular.tables import Column, positions, replaced, split_cells
from prep.sources.tabular.text_files import filled_lines, find_file
from prep.sources.toolkits.kaldi_commands import plain_read, refusal

SCP = "wav.scp"
_BY_UTTERANCE = {"utt2spk": "speaker", "utt2lang": "lang", "utt2dur": "duration"}


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        return find_file(probe.path, SCP) is not None
    return probe.suffix == ".scp" or (probe.name in ("text", "segments") and bool(find_file(probe.path.parent, SCP)))


@dataclass
class _Keyed:
    """A file whose lines start with a key."""

    path: AnyPath
    lines: np.ndarray
    keys: Column
    values: list[Column]

    @classmethod
    def read(cls, path: AnyPath | None, encoding: str | None, values: int = 1) -> "_Keyed | None":
        if path is None:
            return None
        numbers, lines = filled_lines(path, encoding)
        keys, *rest = split_cells(lines, values + 1)
        return cls(path, numbers, keys, rest)

    def find(self, keys: Column) -> Column | None:
        """Where each key stands, or None if the keys are these very ones. A repeated key must agree with itself."""
        if keys.equals(self.keys):
            return None
        if not are_distinct(self.keys):
            first = pc.index_in(self.keys, self.keys)
            if len(clashes := positions(pc.not_equal(self.values[0], self.values[0].take(first)))):
                line, earlier = self.lines[clashes[0]], self.lines[first[clashes[0]].as_py()]
                raise PrepError(
                    f"{self.path}:{line}: '{self.keys[clashes[0]]}' has another value on line {earlier}, "
                    "so it is unclear which is meant. Rename or remove one."
                )
        return pc.index_in(keys, self.keys)

    def look_up(self, keys: Column) -> Column:
        index = self.find(keys)
        return self.values[0] if index is None else self.values[0].take(index)


def _read_commands(scp: _Keyed, source: Source) -> dict[str, Column]:
    """For each recording: its path, and for commands and archives its channel, member or refusal."""
    entries = scp.values[0]
    special = positions(pc.match_substring_regex(entries, r"(\||:[0-9]+)$"))
    if not len(special):
        return {"audio": entries}
    # Kaldi runs commands from the recipe's folder, which has the data folders in data/.
    parents = scp.path.parents
    folder = source.root or (parents[2] if len(parents) > 2 and parents[1].name == "data" else parents[0])
    found = []
    for key, entry in zip(scp.keys.take(special).to_pylist(), entries.take(special).to_pylist(), strict=True):
        command = entry.removesuffix("|").strip()
        if not entry.endswith("|"):
            archive, _, offset = entry.rpartition(":")
            found.append({"audio": archive, columns.AUDIO_MEMBER: wave_at(int(offset))})
        elif plain := plain_read(command, source.allow_commands):
            found.append({"audio": plain.path, "channel": None if plain.channel is None else str(plain.channel)})
        else:
            member = {columns.AUDIO_MEMBER: command_output(command, str(folder))}
            found.append(
                {"audio": key, columns.AUDIO_FILE: str(scp.path)}
                | (member if source.allow_commands else {"refused": command})
            )
    names = {name for row in found for name, value in row.items() if value}
    empty = pa.nulls(len(entries), pa.string())
    return {
        name: replaced(entries if name == "audio" else empty, special, [row.get(name) for row in found])
        for name in names
    }


def _refuse(commands: Column, records: Records) -> None:
    for position in positions(pc.is_valid(commands)).tolist():
        records.problems.setdefault(position, refusal(commands[position].as_py()))


def _utterances(scp: _Keyed, segments: _Keyed | None, source: Source) -> Records:
    listing = segments or scp
    records = Records(listing.path, listing.lines, {"id": listing.keys})
    audio = _read_commands(scp, source)
    if segments:
        recordings, start, end, channel = segments.values
        records.flag(pc.is_null(end), MALFORMED, "a segment needs an id, a recording, a start and an end")
        if (index := scp.find(recordings)) is not None:
            audio = {name: column.take(index) for name, column in audio.items()}
            records.flag(pc.is_null(index), "no_media", lambda row: f"{SCP} has no recording '{recordings[row]}'")
        records.fields |= {"start": start, "end": end}
        if channel.null_count < len(channel):
            audio["channel"] = pc.coalesce(audio.get("channel", channel), channel)
    if "refused" in audio:
        records.find_media = partial(_refuse, audio.pop("refused"))
    for name, column in audio.items():
        (records.details if columns.is_detail(name) else records.fields)[name] = column
    return records


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    folder = path if path.is_dir() else path.parent

    def load(name: str, values: int = 1) -> _Keyed | None:
        return _Keyed.read(find_file(folder, name), source.encoding, values)

    scp = _Keyed.read(path, source.encoding) if ".scp" in path.name.lower() and not path.is_dir() else load(SCP)
    if scp is None:
        raise PrepError(f"{folder}: a Kaldi folder needs a {SCP}.")
    segments = load("segments", 4)
    records = _utterances(scp, segments, source)
    ids, fields = records.fields["id"], records.fields
    for name, role in _BY_UTTERANCE.items():
        if not (segments and role == "duration") and (keyed := load(name)):
            fields[role] = keyed.look_up(ids)
    if not segments and "duration" not in fields and (keyed := load("reco2dur")):
        fields["duration"] = keyed.look_up(ids)
    if "speaker" in fields and (keyed := load("spk2gender")):
        fields["gender"] = keyed.look_up(fields["speaker"])
    if not (text := load("text")):
        yield records
        return
    text.values[0] = pc.fill_null(text.values[0], "")
    fields["text"] = text.look_up(ids)
    records.flag(pc.is_null(fields["text"]), "missing_transcript", f"{text.path} has no line for this id")
    yield records
    if not ids.equals(text.keys):
        orphans = positions(pc.invert(pc.is_in(text.keys, ids)))
        problem = Problem("no_media", f"{records.file.name} has no line for this id")
        orphan_fields = {"id": text.keys.take(orphans), "text": text.values[0].take(orphans)}
        yield Records(
            text.path, text.lines[orphans], orphan_fields, problems=dict.fromkeys(range(len(orphans)), problem)
        )

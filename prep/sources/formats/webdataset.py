"""WebDataset tars: members that share a name up to its first dot are one row."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import from_json

from prep.core.decoding import decode
from prep.io.paths import AnyPath
from prep.sources.archives import TAR_FILE, Entry, tar_entries
from prep.sources.discovery.media_tree import has_transcripts_near, holds_bare_media
from prep.sources.discovery.patterns import in_natural_order
from prep.sources.discovery.probe import Probe
from prep.sources.discovery.unused_text import UnusedText, listed, may_be_transcripts
from prep.sources.paths import MEDIA, media_role
from prep.sources.records import ALREADY_CUT, MALFORMED, MEDIA_DETAILS, Problem, Records, Row
from prep.sources.roles import assign_roles, name_key
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split, group_by_split, split_of_folder
from prep.sources.transcripts import parse_transcript

_TEXT_MEMBER = r"(?i)\.(json|txt|text|transcript|wrd|lab|cls|spk|speaker|lang)$"
_TRANSCRIPTS = ("txt", "lab", "normalized.txt", "wav.txt", "flac.txt", "mp3.txt")


def _shards(probe: Probe) -> dict[str, list[AnyPath]]:
    tars = [probe.path / name for name in probe.entries if TAR_FILE.search(name)]
    return group_by_split(probe.path, in_natural_order(tars))


def recognises(probe: Probe) -> bool:
    if not probe.is_folder:
        return bool(TAR_FILE.search(probe.path.name))
    # A corpus often lies beside the archive that it was unpacked from.
    others = (name for name in probe.entries if not TAR_FILE.search(name))
    shards = _shards(probe)
    if not shards or any(MEDIA.search(name) or (probe.path / name).is_dir() for name in others):
        return False
    # AISHELL-1 and MLS pack their audio alone, and keep the transcripts outside.
    return not (has_transcripts_near(probe.path) and holds_bare_media(next(iter(shards.values()))[0]))


def splits(probe: Probe) -> list[str]:
    return list(_shards(probe))


def _key(entry: Entry) -> str:
    folder, slash, name = entry.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _by_whole_name(key: str, entries: list[Entry], source: Source) -> dict[str, list[Entry]]:
    """Split members that share a key, if the dots belong to their names, as in `talk_1.50.wav`.

    In `a.mic1.wav` beside `a.txt`, they part kinds of one sample.
    """
    stems = {entry.name.rpartition(".")[0] for entry in entries if MEDIA.search(entry.name)}
    chosen = {f"{key}.{kind}".rpartition(".")[0] for role in MEDIA_DETAILS if (kind := source.columns.get(role))}
    if stems <= {key} or stems & (chosen - {key}):
        return {key: entries}
    samples: dict[str, list[Entry]] = {}
    for entry in entries:
        stem = entry.name
        while stem not in stems and stem != key:
            stem = stem.rpartition(".")[0]
        samples.setdefault(stem, []).append(entry)
    if key in samples and key not in stems:
        return {key: entries}
    are_kinds = all(re.fullmatch(r"(\.(mic[0-9]|[a-z]+))?", stem[len(key) :]) for stem in stems)
    has_own_text = all(any(entry.name == f"{stem}.txt" for entry in own) for stem, own in samples.items())
    return {key: entries} if are_kinds and not has_own_text else samples


def _samples(tar: AnyPath, source: Source) -> list[tuple[str, list[Entry]]]:
    """Group a tar's members into samples, wherever they stand: `tar` packs a folder's files in any order."""
    groups: list[tuple[str, list[Entry]]] = []
    latest: dict[str, tuple[list[Entry], set[str]]] = {}
    for entry in tar_entries(tar, _TEXT_MEMBER):
        key = _key(entry)
        # A name that comes again starts another sample.
        if key not in latest or entry.name in latest[key][1]:
            latest[key] = ([], set())
            groups.append((key, latest[key][0]))
        latest[key][0].append(entry)
        latest[key][1].add(entry.name)
    return [sample for group in groups for sample in _by_whole_name(*group, source).items()]


def _choose_text(fields: dict[str, Any], own: dict[str, str], source: Source) -> None:
    """The JSON's text wins, since it keeps line breaks and can be null. A .txt with other words passes through."""
    if "text" not in own:
        return
    if source.columns.get("text") == "txt":
        own["txt"] = own.pop("text")
    elif "text" in fields and (fields["text"] or not own["text"]):
        other = own.pop("text")
        if other.split() != str(fields["text"] or "").split():
            own["txt"] = other


def _read_sample(number: int, key: str, entries: Iterable[Entry], tar: AnyPath, source: Source) -> Row:
    row = Row(number, {})
    own = {}
    for entry in entries:
        kind = entry.name[len(key) + 1 :].lower()
        if entry.data is not None:
            try:
                text = decode(entry.data, source.encoding)
                if not kind.endswith("json"):
                    own["text" if kind in _TRANSCRIPTS else kind] = parse_transcript(entry.name, text)
                elif isinstance(value := from_json(text), dict):
                    row.fields |= value
            except ValueError as error:
                row.problem = Problem(MALFORMED, f"{entry.name}: {error}")
        elif MEDIA.search(entry.name):
            role = media_role(entry.name)
            if (name := source.columns.get(role) or role) in (kind, role) and name not in own:
                own[name] = entry.name
                row.details |= dict(zip(MEDIA_DETAILS[role], (str(tar), entry.member), strict=True))
    # Media comes from members alone, so a path in the JSON never leads out of the archive.
    for name in [name for name in row.fields if name_key(name) in MEDIA_DETAILS and name not in own]:
        row.fields[f"source_{name}"] = row.fields.pop(name)
    _choose_text(row.fields, own, source)
    row.fields = {"id": key} | row.fields | own
    if not row.details:
        row.problem = row.problem or Problem("no_media", f"no audio or video member follows the name {key}")
    return row


def _refuse_unused_text(tar: AnyPath, samples: list[tuple[str, list[Entry]]], rows: list[Row]) -> None:
    """Raise if media has no transcripts and other members may hold them, as in a corpus's download."""
    if any(row.details and assign_roles(row.fields, {}).keys() & {"text"} for row in rows):
        return
    unread = (
        entry.name
        for (_, entries), row in zip(samples, rows, strict=True)
        for entry in entries
        if not row.details or entry.data is None
    )
    if any(row.details for row in rows) and (left := list(filter(may_be_transcripts, unread))):
        raise UnusedText(
            f"{tar}: its media has no transcripts, and these members could not be paired with it: {listed(left)}. "
            "If it is a corpus's archive, unpack it and run `prep init` on the folder. If the media is meant to be "
            "unlabelled, write `columns: {text: null}` on the source."
        )


def _mark_splits(keys: list[str], rows: list[Row]) -> None:
    """Add a `split` column if the archive holds the folders of both training and evaluation."""
    folders = [key.rpartition("/")[0] for key in keys]
    splits = {folder: split_of_folder(folder) for folder in set(folders)}
    if "train" in splits.values() and len(set(splits.values()) - {None}) > 1:
        for folder, row in zip(folders, rows, strict=True):
            row.fields.setdefault("split", splits[folder])


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    for tar in choose_split(_shards(Probe(path)), source.split, path) if path.is_dir() else [path]:
        samples = _samples(tar, source)
        rows = [_read_sample(number, *sample, tar, source) for number, sample in enumerate(samples, 1)]
        if "text" not in source.columns:
            _refuse_unused_text(tar, samples, rows)
        _mark_splits([key for key, _ in samples], rows)
        yield Records.of(tar, rows, roles={**ALREADY_CUT, "audio": "audio", "video": "video"}, root=tar.parent)

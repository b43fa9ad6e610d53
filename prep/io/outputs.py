"""Telling what prep wrote from what users made.

Sources pass over prep's own outputs, and `prep.guard` lets a command replace nothing else.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import xxhash

from prep.io.paths import AnyPath, Url, exists, names_in
from prep.io.remote.unfinished import NOTES, RECORD

LEDGER = ".prep-outputs"
"""Lists the single files that commands wrote in its folder: a line of JSON for each write."""
TRAINING_RECORD = "training.json"
MODELS = "models"
STORE_PARTS = ("cache", "tmp", "packs", "versions", "lock", "train.lock")
BUCKET_STORE_PARTS = ("versions", "packs", "files")

_HEAD_BYTES = 1 << 20
# Text outputs are known by how they start, also once copied or edited.
_STARTS = {
    "report --csv": re.compile(rb'(\xef\xbb\xbf)?"?check"?,"?severity"?,"?detail"?,"?id\b'),
    "report --html": re.compile(rb"<!doctype html>\n<html.*?<title>[^<]*: data quality</title>"),
    "eval": re.compile(rb'\{"id": [^\n]*, "reference": [^\n]*, "hypothesis": [^\n]*, "wer_edits": '),
}
_TEXT_OUTPUTS = (".csv", ".tsv", ".txt", ".jsonl", ".html")
# What file browsers, `datasets` and prep leave behind, and make again when they need it.
_LITTER = re.compile(rf"\.DS_Store|\._.*|Thumbs\.db|cache-\w+\.arrow|{re.escape(LEDGER)}")


def is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(os.path.basename(name)))


def checksum(path: Path) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


class Written(NamedTuple):
    """A file as prep left it."""

    size: int
    modified: int
    digest: str

    @classmethod
    def of(cls, path: Path) -> "Written":
        state = path.stat()
        return cls(state.st_size, state.st_mtime_ns, checksum(path))

    @classmethod
    def save(cls, path: str, data: bytes | bytearray) -> "Written":
        with open(path, "xb") as file:
            file.write(data)
            file.flush()
            return cls(len(data), os.fstat(file.fileno()).st_mtime_ns, xxhash.xxh3_128_hexdigest(data))

    def matches(self, path: str | Path) -> bool:
        """Whether the file is unchanged. It is only read where the time differs, as after an edit or a copy."""
        try:
            state = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return state.st_size == self.size and (
            state.st_mtime_ns == self.modified or checksum(Path(path)) == self.digest
        )


class Entry(NamedTuple):
    """A line of a ledger."""

    name: str
    command: str
    file: Written

    def line(self) -> bytes:
        return json.dumps([self.name, self.command, *self.file]).encode() + b"\n"


def read_ledger(folder: Path) -> Iterator[Entry]:
    with suppress(OSError), open(folder / LEDGER, "rb") as lines:
        for line in lines:
            # A kill may have cut a line short.
            with suppress(ValueError, TypeError):
                name, command, *file = json.loads(line)
                yield Entry(name, command, Written(*file))


def command_by_content(path: Path) -> str | None:
    """The command whose text output this file starts like."""
    try:
        with open(path, "rb") as file:
            head = file.readline(_HEAD_BYTES) + file.read(4096)
    except OSError:
        return None
    return next((command for command, start in _STARTS.items() if start.match(head)), None)


def output_files(folder: AnyPath, names: Collection[str] | None = None) -> set[str]:
    """The clips, images and other single files that commands wrote in a folder, and that are still as written.

    `names` is the folder's listing, hidden names included. With it, a folder that has no outputs costs nothing.
    """
    if isinstance(folder, Url) or (names is not None and LEDGER not in names):
        return set()
    return {entry.name for entry in read_ledger(folder) if entry.file.matches(folder / entry.name)}


def is_output_file(path: AnyPath) -> bool:
    """Whether a would-be manifest is a report's CSV, the rows of an evaluation, or another single output."""
    if isinstance(path, Url) or not os.path.isfile(path):
        return False
    return command_by_content(path) is not None or path.name in output_files(path.parent)


def is_store(folder: AnyPath) -> bool:
    if not isinstance(folder, Url):
        markers = (["versions/.lock"], ["cache/index", "cache/stamps"], ["lock", "tmp/lock"])
        if any(all(os.path.exists(folder / name) for name in names) for names in markers):
            return True
    return exists(folder / "versions") and any(folder.glob(f"versions/*/{'[0-9a-f]' * 16}/version.json"))


def is_version(folder: AnyPath) -> bool:
    return all(exists(folder / name) for name in ("version.json", "rejected.jsonl", "splits"))


def is_training_run(folder: AnyPath) -> bool:
    """Whether `prep train` wrote a folder. `training.json` is also a usual name for a manifest, so it is read."""
    if isinstance(folder, Url):
        return False
    with suppress(OSError, ValueError), open(folder / TRAINING_RECORD, "rb") as file:
        record = json.loads(file.read(_HEAD_BYTES))
        return isinstance(record, dict) and {"version", "processes", "train"} <= record.keys()
    return False


def is_output_folder(folder: AnyPath, names: Collection[str] | None = None) -> bool:
    """Whether a folder is an export, a version, a training run, or a store's own part. `names` is its listing.

    A store itself is not, since it may be a folder that holds the corpus too.
    """
    if re.fullmatch(r"prep-[0-9a-f]{32}|\..*\.prep-partial", folder.name):
        return True
    parts = BUCKET_STORE_PARTS if isinstance(folder, Url) else ("cache", "packs", "versions")
    if folder.name in parts and is_store(folder.parent):
        return True
    try:
        names = names_in(folder) if names is None else names
    except OSError:
        return False
    return (
        RECORD in names
        or NOTES in names
        or ("version.json" in names and is_version(folder))
        or (TRAINING_RECORD in names and is_training_run(folder))
    )


def without_outputs(matches: Iterable[AnyPath], root: AnyPath) -> list[AnyPath]:
    """What a pattern matched below `root`, less prep's own outputs.

    `root` is the part of the pattern that has no wildcard. It was named, so it may itself be an export.
    """

    @cache
    def is_own(folder: AnyPath) -> bool:
        return len(folder.parts) > len(root.parts) and (is_own(folder.parent) or is_output_folder(folder))

    files = cache(output_files)

    def is_output(path: AnyPath) -> bool:
        if is_own(path.parent) or path.name in files(path.parent):
            return True
        if path.suffix.lower() in _TEXT_OUTPUTS:
            return not isinstance(path, Url) and command_by_content(path) is not None
        return path.is_dir() and is_own(path)

    return [path for path in matches if not is_output(path)]

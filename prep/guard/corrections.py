"""Adding a decision to a corrections file, which other processes and people write too."""

import codecs
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any

from prep.core.decoding import decode_file
from prep.core.errors import PrepError
from prep.guard.files import OutputFile, drafting, put_in_place
from prep.io.corrections import (
    Correction,
    Corrections,
    csv_record,
    is_delimited,
    journal_of,
    key_of,
    read_corrections,
    sheet_of,
    without_torn_line,
)
from prep.store.disk import sync
from prep.store.versions import Version

_HEADER = ("id", "split", "text", "drop", "keep", "undo", "was")


def check_corrections(path: Path, version: Version) -> None:
    """Raise if decisions about a version may not be written to this file."""
    manifests = {f"the manifest {read['path']}": read["path"] for read in version.info["inputs"]}
    OutputFile(path, "explore", version.path, manifests).check_place()


def record(path: Path, correction: Correction, version: Version) -> None:
    """Add a line to the file, which need not exist. It is on disk when this returns."""
    check_corrections(path, version)
    path, as_json = path.expanduser().resolve(), _as_json(correction)
    # The draft's lock, unlike one on the file, outlasts an editor that saves by renaming.
    with drafting(path) as draft:
        # The journal comes first, so that a line which a kill tears can be told from a typing error.
        noted = _content(journal := journal_of(path))
        if (whole := without_torn_line(path, old := _content(path))) != old:
            os.truncate(path, len(whole))
        _append(journal, b"\n" * (noted[-1:] not in b"\n") + as_json)
        try:
            _add(path, draft, correction)
        except (PrepError, OSError):
            os.truncate(journal, len(noted))
            raise


class Review:
    """A corrections file while decisions are made. What an editor's older copy removes is written back."""

    def __init__(self, path: Path, version: Version) -> None:
        self._path, self._version = path, version
        self._seen = Corrections(path, [], [])
        self._turn = RLock()

    def read(self) -> Corrections:
        with self._turn:
            if (now := read_corrections(self._path)).saved_over(self._seen):
                check_corrections(self._path, self._version)
                # Another process may be writing them back too. If the file takes none, `missing` still lists them.
                with suppress(PrepError, OSError), drafting(path := self._path.resolve()) as draft:
                    for correction in read_corrections(path).saved_over(self._seen):
                        _add(path, draft, correction)
                now = read_corrections(self._path)
            # A file is empty for a moment while an editor saves it.
            self._seen = now if now.lines else self._seen
            return now

    def record(self, correction: Correction) -> None:
        with self._turn:
            record(self._path, correction, self._version)
            self._seen = replace(self._seen, lines=[*self._seen.lines, correction])


def _as_json(correction: Correction) -> bytes:
    try:
        return f"{json.dumps(correction.fields(), ensure_ascii=False, allow_nan=False)}\n".encode()
    except ValueError as error:
        raise PrepError(f"The decision about '{correction.id}' cannot be written: {error}.") from None


def _add(path: Path, draft: Path, correction: Correction) -> None:
    while True:
        old = _content(path)
        text = decode_file(old, path)
        text += "\n" * (text[-1:] not in ("", "\r", "\n"))
        # The mark tells Excel that it is UTF-8.
        if is_delimited(path, text):
            new = codecs.BOM_UTF8 + _with_record(path, text, correction.fields()).encode()
        else:
            new = codecs.BOM_UTF8 * old.startswith(codecs.BOM_UTF8) + text.encode() + _as_json(correction)
        if new.startswith(old):
            _append(path, new[len(old) :])
        else:
            draft.write_bytes(b"")
            _append(draft, new)
            if _content(path) != old:
                continue
            put_in_place(draft, path)
        # An editor may have put another file in its place meanwhile.
        if new[len(old) :] in _content(path):
            return


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _with_record(path: Path, text: str, fields: Mapping[str, Any]) -> str:
    """The text of a CSV file with one more record, and any column that its header lacks."""
    if not text.strip():
        text = ("\t" if path.suffix.lower() == ".tsv" else ",").join(_HEADER) + "\n"
    sheet = sheet_of(path, text)
    list(sheet.records())  # After a quote that is left open, the new record would be part of a cell.
    if blank := [name for name, value in fields.items() if not str(value).strip() and name != "was"]:
        raise PrepError(f"An empty cell of {path} changes nothing, so `{blank[0]}` cannot be cleared. Use JSON Lines.")
    names, lines = [key_of(name) for name in sheet.header], list(sheet.lines)
    added = [name for name in fields if name not in names]
    bare = (header := lines[sheet.header_line - 1]).rstrip("\r\n")
    lines[sheet.header_line - 1] = sheet.delimiter.join([bare, *added]) + header[len(bare) :]
    return "".join(lines) + csv_record(replace(sheet, header=[*sheet.header, *added]), fields)


def _append(path: Path, data: bytes) -> None:
    """Append and sync, in one write, so that a kill leaves all of it or none."""
    with open(path, "ab", buffering=0) as file:
        if (count := file.write(data)) != len(data):
            file.truncate(file.tell() - count)
            raise PrepError(f"{path} cannot be written, because its disk is full.")
        os.fsync(file.fileno())
    sync(path.parent)

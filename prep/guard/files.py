"""Writing a single file: whole or not at all, and over nothing but the same command's unchanged output."""

import csv
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from prep.core.errors import PrepError
from prep.core.settings import on_this_machine
from prep.guard.places import check_place, real
from prep.guard.readers import check_not_read, check_unread, stores_of
from prep.io.locks import lock
from prep.io.outputs import LEDGER, Entry, Written, checksum, command_by_content, read_ledger
from prep.store.disk import commit

_NOUNS = {"report": "report", "eval": "result", "query": "result", "show": "image or clip", "buckets": "patched config"}
_MEDIA_WRITERS = ("show",)
_EVAL_KEY = re.compile("id|reference|hypothesis|[wcm]er(_edits|_tokens)?")
_CSV_HEADER = re.compile('\ufeff"check","severity","detail"(,"(id|split|file|line|duration|text|hypothesis)")+\r\n')


@dataclass(frozen=True)
class OutputFile:
    """A file that a command was asked to write."""

    path: Path
    """As the user gave it."""
    command: str
    """Such as `eval` or `report --csv`. One command never replaces another's file."""
    version: Path | None = None
    """The folder of the version that the command works on."""
    reads: Mapping[str, str | Path] = field(default_factory=dict)
    """The command's own inputs, by what the user knows them as."""

    @property
    def target(self) -> Path:
        return real(on_this_machine(self.path))

    def is_stream(self) -> bool:
        """Whether the path is a pipe or device, or the file that standard output or error goes to."""
        try:
            state = os.stat(self.path)
        except OSError:
            return False
        if self.path.is_fifo() or self.path.is_char_device():
            return True
        is_named_so = self.path.parts[1:2] in (("dev",), ("proc",))
        return is_named_so and any(os.path.samestat(state, os.fstat(number)) for number in (1, 2))

    def check_place(self) -> None:
        """Raise if no file may be written here, whatever it would hold."""
        target = self.target
        if self.is_stream():
            return
        if target.is_dir():
            raise PrepError(f"{self.path} is a folder. Name a file.")
        check_place(self.path, stores_of(self.version))
        if self.path.expanduser().is_symlink() and not target.exists():
            raise PrepError(f"{self.path} is a link to {target}, which is missing. Name another file.")
        folder = next(filter(os.path.exists, target.parents))
        if not folder.is_dir():
            raise PrepError(f"{self.path} cannot be written, because {folder} is a file.")
        for place in (folder, target) if target.exists() else (folder,):
            if not os.access(place, os.W_OK):
                raise PrepError(f"{self.path} cannot be written, because {place} is read-only.")
        if target.exists():
            check_not_read(self.path, self.reads, "file", self._remark())

    def _remark(self) -> str:
        is_own = self._states() or command_by_content(self.target) == self.command
        return "" if is_own else f", and `prep {self.command}` did not write it"

    def _states(self) -> list[Written]:
        """Each state in which this command has left the file."""
        target = self.target
        return [entry.file for entry in read_ledger(target.parent) if entry[:2] == (target.name, self.command)]

    def _own_state(self) -> Written | None:
        digest = (states := self._states()) and checksum(self.target)
        return next((state for state in states if state.digest == digest), None)

    def check(self) -> None:
        """Raise if writing would lose anything. Commands call this before their work, and writing does again."""
        self.check_place()
        target = self.target
        if self.is_stream() or not target.exists():
            return
        own, is_listed = self._own_state(), bool(self._states())
        # Other commands replace only their own text, which a run lists among its inputs, or an empty file.
        is_media = self.command in _MEDIA_WRITERS
        role = ("part of the corpus" if is_media else "a source") + self._remark()
        check_unread(self.path, self.version, role, written=own.modified / 1e9 if own else 0, media=is_media)
        # Scripts often make an empty file first, with mktemp.
        if own or not target.stat().st_size or (not is_listed and _looks_unedited(target, self.command)):
            return
        name = self.command.split()[0]
        if is_listed:
            raise PrepError(
                f"{self.path} has changed since `prep {name}` wrote it, and would be lost. "
                "Move or delete it, or name another file."
            )
        raise PrepError(
            f"{self.path} exists and is not an earlier {_NOUNS[name]}: `prep {self.command}` did not write it. "
            "Name another file."
        )

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Yield a file to fill, which takes the target's place at the end."""
        self.check_place()
        if self.is_stream():
            with open(self.path, "ab") as stream:
                yield stream
            return
        target = self.target
        with drafting(target) as draft:
            with open(draft, "wb") as file:
                yield file
            is_there = target.is_file() and is_equal(draft, target)
            if not is_there:
                self.check()
            elif target.suffix.lower() == ".wav" or self._own_state():
                # An equal WAV file may be the user's recording, which must not come to count as an output.
                return
            # Listed first, so that both the old file and the new one are known after a kill.
            entry = Entry(target.name, self.command, Written.of(target if is_there else draft))
            _append(target.parent / LEDGER, entry.line())
            if not is_there:
                put_in_place(draft, target)

    def write(self, data: bytes | memoryview) -> None:
        with self.open() as file:
            file.write(data)


def is_equal(one: Path, other: Path) -> bool:
    return one.stat().st_size == other.stat().st_size and checksum(one) == checksum(other)


def _looks_unedited(path: Path, command: str) -> bool:
    """Whether a text output that no ledger lists, as after a move, is still as the command writes it."""
    if command_by_content(path) != command:
        return False
    with suppress(ValueError, csv.Error), open(path, encoding="utf-8", newline="") as lines:
        if command == "report --html":
            return lines.read().endswith("</script></body></html>\n")
        if command == "eval":
            rows = map(json.loads, lines)
            return all(isinstance(row, dict) and all(map(_EVAL_KEY.fullmatch, row)) for row in rows)
        header = next(lines)
        is_ours = _CSV_HEADER.fullmatch(header)
        return bool(is_ours) and all(len(row) == header.count(",") + 1 for row in csv.reader(lines))
    return False


def _append(ledger: Path, line: bytes) -> None:
    # In a shared folder the ledger may be another user's. The file then only cannot be replaced later.
    with suppress(PermissionError), open(ledger, "a+b", opener=_without_following) as file:
        is_cut_short = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
        file.write(b"\n" + line if is_cut_short else line)
        file.flush()
        os.fsync(file.fileno())


def _without_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Hold a hidden file beside the target, to write over. It may be one that a killed command left."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:60]}.prep-draft")
    while True:
        with open(draft, "a+b", opener=_without_following) as held:
            # Some cluster file systems have no locks.
            with suppress(OSError):
                lock(held)
            # A command that held the lock before has renamed or deleted the file that was waited for.
            if not _is_at(draft, held):
                continue
            try:
                yield draft
            finally:
                if _is_at(draft, held):
                    draft.unlink()
            return


def _is_at(path: Path, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.lstat())
    except FileNotFoundError:
        return False


def put_in_place(draft: Path, target: Path) -> None:
    """Replace the target by renaming, which keeps its mode and never writes through a hard link."""
    with suppress(FileNotFoundError):
        shutil.copymode(target, draft)
    commit(draft, target)

"""Reading a corrections file: a log of decisions about rows, in JSON Lines or CSV. See docs/explore.md."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prep.core import columns
from prep.core.decoding import decode_file
from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.io.sheets import Sheet, as_text

FIELDS = ("id", "split", "was", "drop", "keep", "undo", "reason")
"""The keys that say something about a decision. Any other is a column to set."""

_TRUTHS = dict.fromkeys(("true", "1", "1.0", "yes", "y", "x", "wahr", "vrai", "verdadero"), True)
_TRUTHS |= dict.fromkeys(("false", "0", "0.0", "no", "n", "falsch", "faux", "falso"), False)
# What `prep report --csv` says about a row, so that its file can be corrected and used as it is.
_OF_REPORT = ("check", "finding", "severity", "detail", "file", "line", "duration", "hypothesis")
_FIXED = (columns.OFFSET, columns.DURATION, columns.RECORDING, columns.SEGMENTS, columns.LABELS)
_FIXED_MEDIA = (columns.AUDIO, columns.VIDEO, columns.AUDIO_PATH, columns.VIDEO_PATH)
_KNOWN = (*FIELDS, columns.TEXT, columns.SPEAKER, columns.LANG)
# Joined files keep their byte-order marks.
_BETWEEN_OBJECTS = Regex(r"(?:[\s\ufeff\[\],]+|(?:#|//).*)*")
_MOST_FAULTS = 1000

Pairs = list[tuple[str, Any]]


@dataclass(frozen=True)
class Correction:
    """One line of the file."""

    id: str
    split: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    """The columns to set."""
    drop: bool | None = None
    """True drops the row, and False keeps it."""
    was: str | None = None
    """The transcript that the decision was made for."""
    undo: bool = False
    """It takes back the row's last line that still stands."""
    reason: str | None = None
    line: int = field(default=0, compare=False)

    def is_for(self, split: str | None) -> bool:
        return split is None or self.split in (None, split)

    def fields(self) -> dict[str, Any]:
        """As they are written."""
        marks = {"drop": self.drop or None, "keep": self.drop is False or None, "undo": self.undo or None}
        every = {"id": self.id, "split": self.split, **self.values, **marks, "was": self.was, "reason": self.reason}
        return {name: value for name, value in every.items() if value is not None}


@dataclass(frozen=True)
class Corrections:
    path: Path
    lines: list[Correction]
    """All that could be read, in order."""
    faults: list[str]
    """A message, with file and line, for each that could not."""
    ignored: list[str] = field(default_factory=list)
    """A sheet's columns that no correction can set, such as the `duration` that came with a query's result."""

    def standing(self) -> dict[str, list[Correction]]:
        """By id, the lines that no `undo` has taken back, in order."""
        found: dict[str, list[Correction]] = {}
        for line in self.lines:
            stack = found.setdefault(line.id, [])
            if not line.undo:
                stack.append(line)
            elif undone := [at for at, earlier in enumerate(stack) if earlier.is_for(line.split)]:
                del stack[undone[-1]]
        return {name: stack for name, stack in found.items() if stack}

    def missing(self) -> list[Correction]:
        """Decisions that were recorded and that the file lacks, as after an editor saved an older copy over it."""
        return self._lacking(read_corrections(journal_of(self.path)).lines)

    def saved_over(self, before: "Corrections") -> list[Correction]:
        """The recorded decisions that went when an editor's older copy replaced that state of the file.

        Such a copy lacks the last lines and brings an edit of its own. Lines that go in any other way were taken out.
        """
        earlier = before.lines
        lacking, end = {*map(id, self._lacking(earlier))}, len(earlier)
        while end and id(earlier[end - 1]) in lacking:
            end -= 1
        is_edited = self.lines != earlier[:end] or len(self.faults) != len(before.faults)
        if not (self.lines and is_edited and end < len(earlier)):
            return []
        last = {(line.id, line.split) for line in earlier[end:]}
        return [line for line in self.missing() if (line.id, line.split) in last][end - len(earlier) :]

    def _lacking(self, wanted: Sequence[Correction]) -> list[Correction]:
        """Those of the lines that are not here, neither as they were nor with an edit."""
        held: dict[tuple[str, str | None], list[Correction]] = {}
        for line in self.lines:
            held.setdefault((line.id, line.split), []).append(line)
        changed = []
        for line in wanted:
            if line in (own := held.get((line.id, line.split), [])):
                own.remove(line)
            else:
                changed.append(line)
        return [line for line in changed if not ((own := held.get((line.id, line.split), [])) and own.pop())]


def merged(lines: Iterable[Correction]) -> tuple[dict[str, Any], bool | None]:
    """The columns that one row's lines set, and whether they drop it. The later line wins."""
    values: dict[str, Any] = {}
    drop = None
    for line in lines:
        values |= line.values
        drop = drop if line.drop is None else line.drop
    return values, drop


def journal_of(path: Path) -> Path:
    """The hidden file that holds a second copy of each decision that prep recorded."""
    path = path.resolve()
    return path.with_name(f".{path.name}.journal")


def is_fixed(column: str) -> bool:
    """Whether no correction can set it."""
    return column in (*_FIXED, *_FIXED_MEDIA) or columns.is_detail(column)


def without_torn_line(path: Path, data: bytes) -> bytes:
    """A file's content, less the start of a decision whose writer was killed. The journal has the whole of it."""
    if not journal_of(path).exists():
        return data
    last = journal_of(path).read_bytes().rstrip(b"\n").rpartition(b"\n")[2]
    if is_delimited(path, text := data.decode("utf-8-sig", "ignore")):
        try:
            last = csv_record(sheet_of(path, text), json.loads(last)).encode().rstrip(b"\r\n")
        except (PrepError, ValueError):
            return data
    # A record of CSV may have several lines.
    for start in range(max(len(data) - len(last) + 1, 0), len(data)):
        if data[start - 1 : start] in b"\n" and last.startswith(data[start:]):
            return data[:start]
    return data


def csv_record(sheet: Sheet, fields: Mapping[str, Any]) -> str:
    """A decision as a record under the sheet's header."""
    header, written = sheet.lines[sheet.header_line - 1], io.StringIO()
    ending = header[len(header.rstrip("\r\n")) :]
    cells = (fields.get(key_of(name), "") for name in sheet.header)
    writer = csv.writer(written, delimiter=sheet.delimiter, lineterminator=ending, quoting=csv.QUOTE_ALL)
    writer.writerow(as_text(cell if isinstance(cell, str) else json.dumps(cell)) for cell in cells)
    return written.getvalue()


def is_delimited(path: Path, text: str) -> bool:
    if text.strip():
        return path.suffix.lower() not in (".jsonl", ".json", ".ndjson", ".journal") and text.lstrip()[0] not in "{["
    return path.suffix.lower() in (".csv", ".tsv")


def sheet_of(path: Path, text: str) -> Sheet:
    if (sheet := Sheet.find(text, "id", path)) is None:
        raise PrepError(
            f"{path}:1: a corrections file in CSV starts with a header that has `id`, as in `id,text,drop`."
        )
    return sheet


def key_of(name: str) -> str:
    return name.strip().lower() if name.strip().lower() in _KNOWN else name


def read_corrections(path: Path) -> Corrections:
    """A file that does not exist has no lines. Bad content raises nothing, and is listed in `faults`."""
    found = Corrections(path, [], [])
    try:
        if (data := path.read_bytes()).startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
            raise PrepError(f"{path} is a workbook. Save it as CSV in UTF-8.")
        text = decode_file(without_torn_line(path, data), path)
        for number, record in _cells(path, text, found.ignored) if is_delimited(path, text) else _objects(text):
            try:
                if isinstance(record, str):
                    raise ValueError(record)
                found.lines.append(_correction(record, number))
            except ValueError as error:
                found.faults.append(f"{path}:{number}: {error}")
            if len(found.faults) == _MOST_FAULTS:
                break
    except FileNotFoundError:
        pass
    except OSError as error:
        found.faults.append(f"{path} cannot be read: {error.strerror or error}.")
    except PrepError as error:
        found.faults.append(str(error))
    return found


def _objects(text: str) -> Iterator[tuple[int, Pairs | str]]:
    """The line of each JSON object, with its pairs or what is wrong with it. They may stand in an array."""
    text, decoder = text.replace("\r\n", "\n").replace("\r", "\n"), json.JSONDecoder(strict=False)
    start, line, end = 0, 1, 0
    while gap := _BETWEEN_OBJECTS.match(text, end):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        if start == len(text):
            return
        try:
            record, end = decoder.raw_decode(text, start)
            if "\\u" in text[start:end]:
                json.dumps(record, ensure_ascii=False).encode()
            cause = ""
        except (ValueError, RecursionError) as error:
            record, cause = None, f" ({getattr(error, 'msg', 'it holds half of a character, or is nested too deeply')})"
        if isinstance(record, dict):
            yield line, list(record.items())
        else:
            yield line, f'this is not a JSON object{cause}. Write one on each line, as in {{"id": "a", "drop": true}}.'
            end = text.find("\n", start) + 1 or len(text)


def _cells(path: Path, text: str, fixed: list[str]) -> Iterator[tuple[int, Pairs]]:
    if not text.strip():
        return
    sheet = sheet_of(path, text)
    ignored = _OF_REPORT if {"check", "severity"} <= set(sheet.header) else ()
    # pandas writes its index first, with no name.
    named = [at for at, name in enumerate(sheet.header) if name not in ignored and (name or at)]
    # A sheet with nothing else to apply was meant to set them, and is refused.
    if any(key_of(sheet.header[at]) not in ("id", "split") and not is_fixed(sheet.header[at]) for at in named):
        fixed += [sheet.header[at] for at in named if is_fixed(sheet.header[at])]
        named = [at for at in named if sheet.header[at] not in fixed]
    for number, cells in sheet.records():
        if cells != sheet.header:
            yield number, [(sheet.header[at], cells[at].strip()) for at in named if cells[at].strip()]


def _correction(pairs: Pairs, line: int) -> Correction:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if not name:
            raise ValueError(f"{value!r:.80} stands in a column that has no name.")
        # Tables that are saved as JSON have null or NaN in each empty cell.
        if value is not None and value == value and values.setdefault(key_of(name), value) != value:
            raise ValueError(f"`{name}` is given twice, with different values.")
    row_id, split, was, reason = (_text(name, values.pop(name, None)) for name in ("id", "split", "was", "reason"))
    drop, keep, undo = (_truth(name, values.pop(name, None)) for name in ("drop", "keep", "undo"))
    if not row_id:
        raise ValueError("this line has no `id`.")
    if drop and keep:
        raise ValueError("this line both drops and keeps its row.")
    if undo and (drop or keep or values):
        raise ValueError("a line with `undo` decides nothing else. Put the new decision on the next line.")
    if columns.TEXT in values:
        values[columns.TEXT] = _text(columns.TEXT, values[columns.TEXT])
    if drop is None and keep is not None:
        drop = not keep
    split = (split or "").strip() or None
    return Correction(unicodedata.normalize("NFC", row_id), split, values, drop, was, bool(undo), reason, line)


def _text(name: str, value: Any) -> str | None:
    if value is None or type(value) in (str, int):
        return value if value is None else str(value)
    raise ValueError(f"`{name}` must be text in quotes, and not {json.dumps(value):.80}.")


def _truth(name: str, value: Any) -> bool | None:
    if value is None or value == "":
        return None
    if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
        raise ValueError(f"`{name}` must be true or false, and not {value!r:.80}.")
    return truth

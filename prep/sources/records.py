"""What a format hands over: rows under the manifest's own column names."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.addresses import without_secrets
from prep.io.paths import AnyPath
from prep.sources.limits import check_width
from prep.sources.tabular.column_types import Notation
from prep.sources.tabular.tables import Column, columns_of, positions

MALFORMED = "malformed"
SKIPPED = "skipped"
NOT_SPEECH, OVERLAP, PAST_END, UNTRANSCRIBED = "not_speech", "overlap", "past_end", "untranscribed"
# Intact files give such rows, so they do not count as unreadable.
LEFT_OUT = (SKIPPED, NOT_SPEECH, OVERLAP, PAST_END, UNTRANSCRIBED)
# Details of `missing_transcript` for media that simply has none, as against one that is ambiguous or unreadable.
NO_TEXT_FILE, NO_TIMED_TEXT, NO_LINE = (
    "there is no text file of the same name",
    "there is no timed text of the same name",
    "no list has a line for it",
)
# Embedded media is the row's own, so any times beside it tell where it was cut from.
ALREADY_CUT: Mapping[str, None] = dict.fromkeys(["offset", "end", "channel", "text_file"])
NO_MEDIA = "the row names no media file"
MEDIA_PATHS = {"audio": columns.AUDIO_PATH, "video": columns.VIDEO_PATH}
MEDIA_DETAILS = {
    "audio": (columns.AUDIO_FILE, columns.AUDIO_MEMBER),
    "video": (columns.VIDEO_FILE, columns.VIDEO_MEMBER),
}


def never_transcribed(rows: pa.Table) -> np.ndarray:
    """Which rows are media with no transcript, among media that has them."""
    if columns.PROBLEM_DETAIL not in rows.column_names:
        return np.zeros(len(rows), bool)
    return np.asarray(pc.is_in(rows[columns.PROBLEM_DETAIL], pa.array([NO_TEXT_FILE, NO_TIMED_TEXT, NO_LINE])))


class Problem(NamedTuple):
    """Why a row is rejected: a code such as `malformed`, and a sentence."""

    reason: str
    detail: str


class BadRow(Exception):
    """Raised by a format that reads row by row."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.problem = Problem(reason, detail)


@dataclass(slots=True)
class Row:
    """One record, for formats that read row by row."""

    line: int
    fields: dict[str, Any]
    details: dict[str, Any] = field(default_factory=dict)
    problem: Problem | None = None


def _flattened(rows: Sequence[Row], name: str, column: Column) -> dict[int, Any]:
    if column.type != pa.string():
        return {}
    bracketed = positions(pc.or_(pc.starts_with(column, "["), pc.starts_with(column, "{"))).tolist()
    return {row.line: row.fields[name] for row in map(rows.__getitem__, bracketed) if type(row.fields[name]) is not str}


def notation_of(values: Iterable[Any]) -> Notation:
    """For numbers as JSON has them, where 1 and 1.0 differ."""
    return Notation(".", has_floats=any(type(value) is float and value.is_integer() for value in values))


def _mixed_numbers(rows: Sequence[Row], fields: Mapping[str, Column]) -> Iterator[tuple[str, Notation]]:
    """The columns whose numbers may have been widened to floats or to text."""
    for name, column in fields.items():
        if column.type == pa.float64():
            yield (
                name,
                notation_of(rows[row].fields[name] for row in positions(pc.equal(pc.floor(column), column)).tolist()),
            )
        elif column.type == pa.string():
            # Most columns of text have no cell that could have been a number.
            ends = positions(pc.match_substring_regex(column, r"^-?[0-9][0-9.e+-]*$")).tolist()
            if numbers := [value for row in ends if type(value := rows[row].fields[name]) in (int, float)]:
                yield name, notation_of(numbers)


@dataclass
class Records:
    """Some consecutive rows of one manifest."""

    file: AnyPath
    lines: np.ndarray
    fields: dict[str, Column]
    """The manifest's values. Columns with usual names take their roles; the others pass through."""
    details: dict[str, Column] = field(default_factory=dict)
    """Detail columns that the format sets itself, such as the file and member of media in an archive."""
    problems: dict[int, Problem] = field(default_factory=dict)
    """By position."""
    roles: Mapping[str, str | None] = field(default_factory=dict)
    """Like `columns:` in a pipeline, which overrides it."""
    tags: Mapping[str, Any] = field(default_factory=dict)
    root: AnyPath | None = None
    """Where the format has its media, if not beside the manifest."""
    untyped: bool = False
    """Whether the format cannot tell numbers from text."""
    decimal: str | None = None
    """The decimal mark to assume where the numbers themselves leave it open."""
    notations: dict[str, Notation] = field(default_factory=dict)
    """For the columns of text or floats in which the format had some cells as numbers of another type."""
    flattened: dict[str, dict[int, Any]] = field(default_factory=dict)
    """By column and line: the objects and lists that became text because other rows have other types."""
    notes: list[str] = field(default_factory=list)
    companions: list[str] = field(default_factory=list)
    """Other files that its text was read from."""
    find_media: Callable[["Records"], None] | None = None
    """Fills in details and problems that cost I/O or concern media alone. It is not called if no media is wanted."""
    fetch: Callable[[Column, bool], None] | None = None
    """Downloads files that rows name, before they are looked at. It is also told whether they are transcripts."""
    class_names: dict[str, list[str | None]] = field(default_factory=dict)
    """For the columns that hold a `ClassLabel`'s numbers."""

    def __len__(self) -> int:
        return len(self.lines)

    @classmethod
    def of(cls, file: AnyPath, rows: Sequence[Row], **options: Any) -> "Records":
        """Build the columns from rows. `options` are the other fields."""
        check_width(file, rows[0].line if rows else 1, len(set().union(*(row.fields for row in rows))))
        fields = columns_of([row.fields for row in rows])
        return cls(
            file,
            np.array([row.line for row in rows], np.int64),
            fields,
            columns_of([row.details for row in rows]),
            {position: row.problem for position, row in enumerate(rows) if row.problem},
            notations=dict(_mixed_numbers(rows, fields)),
            flattened={name: _flattened(rows, name, column) for name, column in fields.items()},
            **options,
        )

    def flag(self, mask: Column | np.ndarray, reason: str, detail: str | Callable[[int], str]) -> None:
        """Give these rows a problem, unless they have one."""
        for position in (np.flatnonzero(mask) if isinstance(mask, np.ndarray) else positions(mask)).tolist():
            if position not in self.problems:
                self.problems[position] = Problem(reason, detail if isinstance(detail, str) else detail(position))

    def keep(self, kept: np.ndarray) -> None:
        """Narrow to these ascending positions."""
        self.lines = self.lines[kept]
        self.fields = {name: column.take(kept) for name, column in self.fields.items()}
        self.details = {name: column.take(kept) for name, column in self.details.items()}
        if self.problems:
            self.problems = {new: self.problems[old] for new, old in enumerate(kept.tolist()) if old in self.problems}

    def batches(self, size: int) -> Iterator["Records"]:
        """Views of at most `size` rows each. Records that look for their media need all their rows, and stay whole."""
        if len(self) <= size or self.find_media:
            yield self
            return
        for start in range(0, len(self), size):
            span = slice(start, start + size)
            yield replace(
                self,
                lines=self.lines[span],
                fields={name: column[span] for name, column in self.fields.items()},
                details={name: column[span] for name, column in self.details.items()},
                problems={row - start: each for row, each in self.problems.items() if start <= row < span.stop},
            )

    def problem_columns(self) -> dict[str, Column]:
        if not self.problems:
            return {}
        reasons, details = zip(*self.problems.values(), strict=True)
        details = tuple(map(without_secrets, details))
        index = np.full(len(self), -1)
        index[list(self.problems)] = np.arange(len(self.problems))
        chosen = pa.array(index, mask=index < 0)
        return {columns.PROBLEM: pa.array(reasons).take(chosen), columns.PROBLEM_DETAIL: pa.array(details).take(chosen)}

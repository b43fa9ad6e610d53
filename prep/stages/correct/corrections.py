"""Finding the rows that corrections name, comparing their text, and setting their cells."""

import json
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.io.corrections import Correction
from prep.stages.common.scoring import TextStage, after_stages


def _cells(rows: pa.Table, name: str, positions: Collection[int]) -> dict[int, Any]:
    """Read a column's values at some positions, as text. It uses a mask, since `take` first joins all the chunks."""
    if name not in rows.column_names:
        return dict.fromkeys(positions)
    mask = np.zeros(len(rows), bool)
    mask[list(positions)] = True
    return dict(zip(sorted(positions), rows[name].filter(mask).cast(pa.string()).to_pylist(), strict=True))


def find_rows(rows: pa.Table, ids: Collection[str]) -> dict[str, list[tuple[int, str]]]:
    """For each of these ids in NFC, the position and split of each row that has it."""
    spellings = pa.array([*ids, *(unicodedata.normalize("NFD", name) for name in ids)], pa.string())
    positions = np.flatnonzero(pc.is_in(rows[columns.ID], spellings)).tolist()
    splits = _cells(rows, columns.SPLIT, positions)
    found: dict[str, list[tuple[int, str]]] = {}
    for row, name in _cells(rows, columns.ID, positions).items():
        found.setdefault(unicodedata.normalize("NFC", name), []).append((row, splits[row]))
    return found


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


class TextForms:
    """The corrected rows' transcripts as they stand here, and as a reviewer sees them after the text stages."""

    def __init__(
        self,
        rows: pa.Table,
        placed: Mapping[int, Sequence[Correction]],
        earlier: Sequence[TextStage],
        later: Sequence[TextStage],
    ) -> None:
        self.later = later
        self.texts = {row: text or "" for row, text in _cells(rows, columns.TEXT, placed).items()}
        self._languages = _cells(rows, columns.LANG, placed)
        typed = [(row, line.values.get(columns.TEXT)) for row, lines in placed.items() for line in lines]
        seen = [(row, line.was) for row, lines in placed.items() for line in lines]
        self.after_earlier = self._through(earlier, [*typed, *seen])
        self._after_later = self._through(later, [*typed, *self.texts.items()])

    def _through(
        self, stages: Sequence[TextStage], texts: Iterable[tuple[int, str | None]]
    ) -> dict[tuple[int, str], str]:
        if not stages or not (given := [(row, text) for row, text in texts if text is not None]):
            return {}
        languages = pa.array([self._languages[row] for row, _ in given], pa.string())
        results = after_stages(pa.array([text for _, text in given], pa.string()), languages, stages)
        return dict(zip(given, results.to_pylist(), strict=True))

    def is_new(self, row: int, text: str | None) -> bool:
        """Whether a text differs from the row's own, both as it stands and after the later text stages.

        A sheet gives its unedited rows back as cleaned. That is no new transcript, and must not be cleaned twice.
        """
        own = self.texts[row]
        return text not in (own, self._after_later.get((row, own), own))

    def has(self, row: int, seen: str, texts: Sequence[str]) -> bool:
        """Whether a text that someone saw, before or after the text stages, is one of these."""
        if seen in texts:
            return True
        forms = {_plain(form) for text in texts for form in (text, self._after_later.get((row, text), text))}
        return _plain(seen) in forms or _plain(self.after_earlier.get((row, seen), seen)) in forms


def with_values(rows: pa.Table, name: str, cells: Mapping[int, tuple[Any, int]], file: Path) -> pa.ChunkedArray:
    """A column with new values in some rows. `cells` has each value and its line, by the row's position."""
    old = rows[name] if name in rows.column_names else pa.chunked_array([pa.nulls(len(rows))])
    positions = np.array(sorted(cells), np.int64)
    given = [cells[row] for row in positions.tolist()]
    kind = old.type.value_type if pa.types.is_dictionary(old.type) else old.type
    if pa.types.is_null(kind):
        kind = pa.string() if name in (columns.TEXT, columns.SPEAKER, columns.LANG) else _common_type(given)
    new = _converted(given, kind, name, file)

    def part(window: slice) -> pa.Array:
        values = old[window].cast(kind).combine_chunks()
        first, last = np.searchsorted(positions, [window.start, window.start + len(values)])
        if first == last:
            return values
        order = np.arange(len(values))
        order[positions[first:last] - window.start] = len(values) + np.arange(last - first)
        return pa.concat_arrays([values, new[first:last]]).take(order)

    return spill.collect_column(map(part, spill.spans(len(rows))), kind)


def changed_rows(rows: pa.Table, name: str, new: pa.ChunkedArray, positions: Collection[int]) -> list[int]:
    """Those of the positions at which a column's new value is not its old one."""
    mask = np.zeros(len(rows), bool)
    mask[list(positions)] = True
    old = rows[name].filter(mask).to_pylist() if name in rows.column_names else [None] * len(positions)
    return [row for row, a, b in zip(sorted(positions), old, new.filter(mask).to_pylist(), strict=True) if a != b]


def _common_type(given: Sequence[tuple[Any, int]]) -> pa.DataType:
    try:
        return pa.array([value for value, _ in given]).type if given else pa.string()
    except (pa.ArrowException, OverflowError):
        return pa.string()


def _converted(given: Sequence[tuple[Any, int]], kind: pa.DataType, name: str, file: Path) -> pa.Array:
    if pa.types.is_string(kind) and all(isinstance(value, str | None) for value, _ in given):
        return pa.array([value for value, _ in given], kind)
    scalars = (_scalar(value, kind, f"{file}:{line}: the column '{name}'") for value, line in given)
    return pa.array([scalar.as_py() for scalar in scalars], kind)


def _scalar(value: Any, kind: pa.DataType, what: str) -> pa.Scalar:
    if pa.types.is_struct(kind) and "pack" in kind.names:
        raise PrepError(f"{what} holds stored arrays, which a correction cannot set.")
    try:
        if value is None or (value == "" and not pa.types.is_string(kind)):
            return pa.scalar(None, kind)
        if pa.types.is_nested(kind):
            return pa.scalar(json.loads(value) if isinstance(value, str) else value, kind)
        # Through text, so that 2 is no truth value and true is no number.
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        return pa.scalar(whole if isinstance(whole, str) else json.dumps(whole, ensure_ascii=False)).cast(kind)
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        raise PrepError(f"{what} holds values of the type {kind}, and {value!r:.80} is not one.") from None

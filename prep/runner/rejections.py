"""The record of rejected rows: a table that spills, with running counts beside it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.segments import MEDIA_PLACE
from prep.core.steps import Rejection
from prep.sources.discovery.prefixes import suggest_swap

_POSITION, _TURN, _UNREADABLE, _MEDIA, _MANIFEST = "position", "turn", "unreadable", "media", "manifest"
_TEXTS = (*columns.REJECTED_FIELDS, _MEDIA, _MANIFEST)
_SCHEMA = pa.schema(
    {**dict.fromkeys(_TEXTS, pa.string()), _POSITION: pa.int64(), _TURN: pa.int64(), _UNREADABLE: pa.bool_()}
)
_IDENTITY = (columns.ID, columns.SPLIT, columns.SOURCE_FILE, columns.SOURCE_LINE)
SPAN_COLUMNS = (*MEDIA_PLACE, columns.OFFSET, columns.STATED_DURATION)
_VALUE = f"{columns.REJECTED_VALUES}."
_CONTENT = "content."
_CONTENT_TYPES = {
    **dict.fromkeys((columns.TEXT, columns.HYPOTHESIS, columns.SPEAKER, columns.LANG, *MEDIA_PLACE), pa.string()),
    **dict.fromkeys((columns.OFFSET, columns.DURATION, columns.STATED_DURATION), pa.float64()),
    columns.AUDIO_CHANNEL: pa.int32(),
}


def count_values(values: pa.ChunkedArray) -> Counter[str]:
    return Counter({item["values"]: item["counts"] for item in pc.value_counts(values).to_pylist()})


def as_column(values: Any, length: int, what: str) -> pa.Array | pa.ChunkedArray:
    """Convert what a stage gave for each row to Arrow, and check its length."""
    # pandas matches values to rows by their index, which sorting and grouping shuffle.
    if type(values).__module__.startswith("pandas") and hasattr(values, "sort_index"):
        in_order = values.sort_index()
        values = in_order if np.array_equal(in_order.index, np.arange(length)) else values
    column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if len(column) != length:
        raise PrepError(f"{what} has {len(column):,} values for {length:,} rows.")
    return column


def as_mask(values: Any, length: int, what: str) -> np.ndarray:
    """As `as_column`, for booleans. Null is false."""
    return pc.fill_null(as_column(values, length, what).cast(pa.bool_()), False).to_numpy(zero_copy_only=False)


def _finite(values: pa.Array | pa.ChunkedArray, what: str) -> pa.Array:
    """Convert values to floats for JSON, with null for NaN and infinity."""
    try:
        numbers = pc.cast(values, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise PrepError(f"{what} has `values` that are not numbers. Words go in its `detail`.") from None
    return pa.array(numbers, mask=~np.isfinite(numbers))


class RejectedRows:
    """The rows that a run has rejected so far."""

    def __init__(self) -> None:
        self.reasons: dict[str, Counter[str]] = defaultdict(Counter)
        """For each split, its rejected rows by reason."""
        self.unreadable: dict[str, Counter[str]] = defaultdict(Counter)
        """The same, for those that were unreadable."""
        self._parts = [_SCHEMA.empty_table()]
        self._spill = spill.Spill()

    def add(
        self, stage: str, rejection: Rejection, rows: pa.Table, mask: np.ndarray, positions: np.ndarray, turn: int
    ) -> None:
        """Write down the rows that `mask` marks.

        `positions` gives each row's place in the manifests. The segments of one row share it, so they are ordered by
        their turn, which counts the rows that steps have judged, and is `turn` for the first of these.
        """
        what = f"{stage}: the rejection '{rejection.reason}'"
        values = {name: as_column(each, len(rows), f"{what} in '{name}'") for name, each in rejection.values.items()}
        media = None if rejection.file is None else as_column(rejection.file, len(rows), f"{what} in `file`")
        # Only a segment can lie between two rows that are merged.
        spans = [name for name in SPAN_COLUMNS if name in rows.column_names and columns.OFFSET in rows.column_names]
        content = [name for name in _CONTENT_TYPES if name in rows.column_names]
        identity = rows.select([name for name in {*_IDENTITY, *spans, *content} if name in rows.column_names])
        for window in spill.spans(len(rows)):
            marked = np.flatnonzero(mask[window])
            if not (count := len(marked)):
                continue
            chosen, absent = identity[window].take(marked), pa.nulls(count, pa.string())
            ids, splits, files, lines = (
                chosen[name].cast(pa.string()) if name in chosen.column_names else absent for name in _IDENTITY
            )
            detail = rejection.detail
            fields = [
                ids,
                splits,
                pc.coalesce(pc.binary_join_element_wise(files, lines, ":"), files),
                pa.repeat(stage, count),
                pa.repeat(rejection.reason, count),
                [*map(detail, (window.start + marked).tolist())] if callable(detail) else pa.repeat(detail, count),
                absent if media is None else media[window].take(marked),
                files,
                positions[window][marked],
                turn + window.start + marked,
                pa.repeat(rejection.unreadable, count),
            ]
            part = pa.table(fields, schema=_SCHEMA)
            for name in spans:
                part = part.append_column(name, chosen[name])
            for name in content:
                # A user's stage may have put anything in such a column.
                with suppress(pa.ArrowException):
                    part = part.append_column(_CONTENT + name, chosen[name].cast(_CONTENT_TYPES[name]))
            for name, each in values.items():
                part = part.append_column(_VALUE + name, _finite(each[window].take(marked), what))
            self._spill.add(part)
            for split, rejected in count_values(part["split"]).items():
                self.reasons[split][rejection.reason] += rejected
                if rejection.unreadable:
                    self.unreadable[split][rejection.reason] += rejected

    def _whole(self) -> pa.Table:
        self._parts += self._spill.parts()
        self._spill = spill.Spill()
        return pa.concat_tables(self._parts, promote_options="permissive")

    def table(self) -> pa.Table:
        """The lines of rejected.jsonl, in manifest order."""
        whole = self._whole()
        names = [name for name in whole.column_names if name.startswith(_VALUE)]
        parts = spill.take_in_slices(whole.select([*columns.REJECTED_FIELDS, *names]), _manifest_order(whole))
        return spill.collect(_with_values_nested(part, names) for part in parts)

    def content(self) -> tuple[pa.Schema, Iterator[pa.Table]]:
        """What the rows of `table` held when they were rejected: their text, and where their media lies."""
        whole = self._whole()
        names = {name: name.removeprefix(_CONTENT) for name in whole.column_names if name.startswith(_CONTENT)}
        held = whole.select([columns.ID, *names]).rename_columns(names)
        return held.schema, spill.take_in_slices(held, _manifest_order(whole))

    def spans(self) -> pa.Table:
        """Where the rejected rows lie in their recordings, as far as that is known."""
        whole = self._whole()
        return whole.select([_POSITION, *(name for name in SPAN_COLUMNS if name in whole.column_names)])

    def _alike(self, split: str, reason: str, unreadable_only: bool) -> Iterator[pa.Table]:
        for part in spill.slices(self._whole()):
            mask = pc.and_(pc.equal(part["split"], split), pc.equal(part["reason"], reason))
            if len(found := part.filter(pc.and_(mask, part[_UNREADABLE]) if unreadable_only else mask)):
                yield found

    def commonest(self, split: str, unreadable_only: bool = False) -> str:
        """Describe the commonest cause in a split, with advice if its files lie elsewhere."""
        reason, count = (self.unreadable if unreadable_only else self.reasons)[split].most_common(1)[0]
        alike = next(self._alike(split, reason, unreadable_only))
        first = alike.slice(0, 1).to_pylist()[0]
        message = f"The commonest cause is '{reason}', in {count:,} row{'s' * (count != 1)} at {first['stage']}."
        if example := ": ".join(filter(None, [first["source"], first["detail"]])):
            message += f" The first is {example}" + "." * (not first["detail"])
        if reason == "missing" and first[_MEDIA] and first[_MANIFEST]:
            files = alike[_MEDIA].filter(pc.equal(alike[_MANIFEST], first[_MANIFEST])).drop_null()
            if advice := suggest_swap(files.to_pylist(), first[_MANIFEST]):
                message += f"\n{advice}"
        return message


def _manifest_order(whole: pa.Table) -> np.ndarray:
    return np.lexsort((whole[_TURN].to_numpy(), whole[_POSITION].to_numpy()))


def _with_values_nested(rows: pa.Table, names: list[str]) -> pa.Table:
    if not names:
        return rows
    values = [rows[name].combine_chunks() for name in names]
    lacking = pa.array(np.all([each.is_null().to_numpy(zero_copy_only=False) for each in values], axis=0))
    nested = pa.StructArray.from_arrays(values, [name.removeprefix(_VALUE) for name in names], mask=lacking)
    return rows.drop_columns(names).append_column(columns.REJECTED_VALUES, nested)

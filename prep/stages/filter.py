"""The stage `filter`."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field, field_validator, model_validator

from prep.core import columns, spill, steps
from prep.core.errors import PrepError
from prep.core.settings import PipelinePath, as_list
from prep.text.batches import batches, is_blank, strings
from prep.text.patterns import check_pattern, suits_arrow

Value = bool | int | float | str
Values = Annotated[tuple[Value, ...], BeforeValidator(as_list)]
Number = int | Annotated[float, Field(allow_inf_nan=False)]

_DEMANDS = ("min", "max", "one_of", "one_of_file", "matches")
_BANS = ("none_of", "none_of_file", "not_matches")
# Columns that say who speaks, or what they allow. Whoever filters on one wants those rows gone, also from evaluation.
_PERSONAL = (
    r"(?i)^(source_)?(speaker|spk|talker|client|participant)[ _-]?(id|name)?$|consent|withdr[ae]w|opt(ed)?[ _-]?out"
)
_OTHER_CONDITIONS = (*_DEMANDS, "not_matches", "missing")


def _is_personal(column: object) -> bool:
    return isinstance(column, str) and re.search(_PERSONAL, column) is not None


class Filter(steps.Filter):
    """Keep the rows whose value in one column meets every condition given."""

    column: str = Field(description="A column of the manifest, or one that an earlier stage wrote.")
    min: Number | None = Field(None, description="The lowest value to keep.")
    max: Number | None = Field(None, description="The highest value to keep.")
    one_of: Values | None = Field(None, description="The values to keep.")
    none_of: Values | None = Field(None, description="The values to reject. For `id` it applies to every split.")
    one_of_file: PipelinePath | None = Field(
        None, description="A file of values to keep: one on each line, or CSV or JSON that has this column."
    )
    none_of_file: PipelinePath | None = Field(None, description="Such a file of values to reject, as `none_of` does.")
    matches: str | None = Field(None, description="A regular expression that must be found somewhere in the value.")
    not_matches: str | None = Field(None, description="A regular expression that must be found nowhere in the value.")
    missing: Literal["keep", "reject"] | None = Field(
        None,
        description="What becomes of a null or blank value. By default it fails `min`, `max`, `one_of` and `matches`.",
    )
    reason: Annotated[str, Field(pattern=r"^[\w.-]+$")] = Field(
        "filtered", description="The code that rejected rows get in rejected.jsonl."
    )

    @model_validator(mode="before")
    @classmethod
    def _names_apply_to_all(cls, options: Any) -> Any:
        if not isinstance(options, dict):
            return options
        given = {name for name, value in options.items() if value is not None}
        names_ids = options.get("column") == columns.ID and given & {"none_of", "none_of_file"}
        if _is_personal(options.get("column")) or (names_ids and given.isdisjoint(_OTHER_CONDITIONS)):
            return {"apply_to": "all"} | options
        return options

    @field_validator("matches", "not_matches")
    @classmethod
    def _valid_expression(cls, pattern: str | None) -> str | None:
        check_pattern(pattern or "")
        return pattern

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not self._given(*_DEMANDS, *_BANS) and self.missing != "reject":
            raise ValueError(f"give a condition: {', '.join([*_DEMANDS, *_BANS])} or `missing: reject`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max})")
        return self

    def _given(self, *conditions: str) -> bool:
        return any(getattr(self, condition) is not None for condition in conditions)

    def reads(self) -> Sequence[str]:
        return (self.column,)

    def parts(self) -> Sequence[steps.Step]:
        """Split off a list of ids that stands beside other conditions, since it applies to every split."""
        is_named = self.column == columns.ID and self._given("none_of", "none_of_file")
        if not is_named or "apply_to" in self.model_fields_set:
            return (self,)
        named = Filter(column=self.column, none_of=self.none_of, none_of_file=self.none_of_file, reason=self.reason)
        return named, self.model_copy(update={"none_of": None, "none_of_file": None})

    def check(self, rows: pa.Table) -> None:
        for path in filter(None, (self.one_of_file, self.none_of_file)):
            self._read(path)

    def _read(self, path: Path) -> dict[str | None, list[Value]]:
        from prep.io.value_files import read_values

        return read_values(path, self.column)

    def run(self, rows: pa.Table) -> steps.Outcome:
        values = rows[self.column]
        missing = self._missing(values)

        def rejection(mask: np.ndarray, fault: str) -> steps.Rejection:
            if self.column == columns.HYPOTHESIS:  # What was said in a rejected row must not stay in the version.
                return steps.Rejection(mask & ~missing, self.reason, f"its hypothesis, {fault}")
            return steps.Rejection(
                mask & ~missing, self.reason, lambda row: f"{self.column} is {values[row].as_py()!r:.200}, {fault}"
            )

        notes: list[str] = []
        rejections = [rejection(mask, fault) for mask, fault in self._faults(rows, missing, notes)]
        if self.missing == "reject" or (self.missing is None and self._given(*_DEMANDS)):
            rejections.append(steps.Rejection(missing, self.reason, f"{self.column} has no value"))
        if self.apply_to == "all" and _is_personal(self.column) and rejections:
            _check_evaluation_rows_stay(rows, np.any([each.mask for each in rejections], axis=0), self.column)
        return steps.Outcome(rejections=rejections, notes=notes)

    def _missing(self, values: pa.ChunkedArray) -> np.ndarray:
        if _is_numeric(values) or pa.types.is_nested(values.type):
            return np.asarray(values.is_null(nan_is_null=True))
        return np.asarray(is_blank(values.cast(pa.large_string())))

    def _faults(self, rows: pa.Table, missing: np.ndarray, notes: list[str]) -> Iterator[tuple[np.ndarray, str]]:
        values = rows[self.column]
        if pa.types.is_nested(values.type) and self._given(*_DEMANDS, *_BANS):
            raise PrepError(
                f"filter compares single values, and the column '{self.column}' holds several in each row. "
                "For lengths, use filter_length."
            )
        if self._given("min", "max"):
            numbers = _numbers(values)
            if (unread := np.isnan(numbers) & ~missing).any():
                row = int(unread.argmax())
                raise PrepError(
                    f"{rows[columns.SOURCE_FILE][row]}:{rows[columns.SOURCE_LINE][row]}: filter compares "
                    f"{self.column} with a number, and {values[row].as_py()!r:.200} is not one."
                )
            if self.min is not None:
                yield numbers < self.min, f"below {self.min}"
            if self.max is not None:
                yield numbers > self.max, f"above {self.max}"
        for mask, fault in self._list_faults(rows, notes):
            # A list says whose rows may be used, as by consent or licence, so a row that stays must not go unseen.
            failing = mask & ~missing if self.missing == "keep" else mask
            if "apply_to" not in self.model_fields_set and (
                spared := (failing & ~np.asarray(rows[columns.TRAINING])).sum()
            ):
                notes.append(
                    f"filter: {spared:,} evaluation row(s) have a {self.column} that {fault}, and stay. "
                    "`apply_to: all` rejects them."
                )
            yield mask, f"which {fault}"
        if self.matches is not None:
            yield ~_matching(values, self.matches), f"which does not match {self.matches}"
        if self.not_matches is not None:
            yield _matching(values, self.not_matches), f"which matches {self.not_matches}"

    def _list_faults(self, rows: pa.Table, notes: list[str]) -> Iterator[tuple[np.ndarray, str]]:
        values = rows[self.column]
        if self.one_of is not None:
            yield ~self._among(values, self.one_of, notes), "one_of does not list"
        if self.none_of is not None:
            yield self._among(values, self.none_of, notes), "none_of lists"
        if self.one_of_file is not None:
            yield ~self._in_file(rows, self.one_of_file, notes), "one_of_file does not list"
        if self.none_of_file is not None:
            yield self._in_file(rows, self.none_of_file, notes), "none_of_file lists"

    def _in_file(self, rows: pa.Table, path: Path, notes: list[str]) -> np.ndarray:
        mask = np.zeros(len(rows), bool)
        for split, listed in self._read(path).items():
            inside = np.asarray(pc.equal(rows[columns.SPLIT], str(split))) if split else np.ones(len(rows), bool)
            mask[inside] |= self._among(rows[self.column].filter(inside), listed, notes, path)
        return mask

    def _among(
        self, values: pa.ChunkedArray, listed: Sequence[Value], notes: list[str], file: Path | None = None
    ) -> np.ndarray:
        """Whether each value is listed.

        A number or truth value matches however a cell spells it, and text in either Unicode form.
        """
        numeric = _is_numeric(values)
        keys = [_number(str(value)) if numeric or not isinstance(value, str) else _nfc(value) for value in listed]
        positions = {key: index for index, key in enumerate(keys)}
        by_number = not all(isinstance(key, str) for key in keys)

        def position(text: str) -> int:
            text = _nfc(text)
            return positions.get(_number(text) if by_number and text not in positions else text, -1)

        found = _for_each(values, position, int)
        used = set(np.unique(found).tolist())
        if unused := [value for value, key in zip(listed, keys, strict=True) if positions.get(key) not in used]:
            notes.append(self._unused_note(values, listed, unused, file))
        return found >= 0

    def _unused_note(
        self, values: pa.ChunkedArray, listed: Sequence[Value], unused: Sequence[Value], file: Path | None
    ) -> str:
        what = f"{self.column} {', '.join(map(repr, unused[:10]))}"
        if not _is_personal(self.column):
            return f"filter: no row has {what}."
        if file:  # Notes are stored with the version, which must not name someone who has been erased.
            places = ", ".join(str(listed.index(value) + 1) for value in unused[:10])
            what = f"the {self.column} that is number {places} in {file.name}"
        from prep.text.names import closest_names

        known = set(pc.unique(values.cast(pa.string())).drop_null().to_pylist()) - set(listed)
        near = closest_names(map(str, unused[:10]), known)
        return f"filter: no row has {what}." + f" Did you mean {' or '.join(map(repr, near))}?" * bool(near)


def _check_evaluation_rows_stay(rows: pa.Table, rejected: np.ndarray, column: str) -> None:
    if (
        columns.TRAINING in rows.column_names
        and (evaluation := rejected[~np.asarray(rows[columns.TRAINING])]).any()
        and evaluation.all()
    ):
        raise PrepError(
            f"A filter on '{column}' applies to every split, and this one rejects all evaluation rows. "
            "If it is meant for training rows only, add `apply_to: training`."
        )


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _is_numeric(values: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_boolean(values.type)


def _number(text: str) -> int | float:
    """Parse a number or truth value, or give NaN. Whole numbers stay exact."""
    text = {"true": "1", "false": "0"}.get(text.strip().lower(), text)
    for parse in (int, float):
        with contextlib.suppress(ValueError):
            return parse(text)
    return float("nan")


def _numbers(values: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_floating(values.type):
        return np.asarray(values)  # in its own precision, so that a stored 0.1 passes `max: 0.1`
    if _is_numeric(values):
        return np.asarray(pc.cast(values, pa.float64(), safe=False))
    return _for_each(values, _number, float)


def _matching(values: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Search each value as Python's `re` does.

    Arrow is several times as fast, and takes the rows on which they agree.
    """
    found, others = np.zeros(len(values), bool), np.ones(len(values), bool)
    if values.type == pa.string() and suits_arrow(pattern):
        with contextlib.suppress(pa.ArrowInvalid):
            found[:] = pc.match_substring_regex(values, pattern).fill_null(False)
            others = ~np.asarray(pc.ascii_is_printable(values).fill_null(False))
    found[others] = _for_each(spill.filtered(values, others), re.compile(pattern).search, bool)
    return found


def _for_each(values: pa.ChunkedArray, function: Callable[[str], Any], dtype: type) -> np.ndarray:
    """The function of each value's text, worked out once for a batch's equal values."""
    results: list[np.ndarray] = [np.zeros(0, dtype)]
    for batch in batches(values):
        encoded = batch.dictionary_encode(null_encoding="encode")
        results.append(np.fromiter(map(function, strings(encoded.dictionary)), dtype)[np.asarray(encoded.indices)])
    return np.concatenate(results)

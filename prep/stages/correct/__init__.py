"""The stage `correct`."""

import difflib
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, PrivateAttr

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.segments import TEXT_FAULTS, Cutter, RowMaker
from prep.core.settings import PipelinePath
from prep.core.spans import SPAN_SUFFIX
from prep.core.steps import Outcome, Rejection, Stage, Step
from prep.core.timed_columns import WORD_TIMES
from prep.io.corrections import Correction, Corrections, is_fixed, journal_of, merged, read_corrections
from prep.stages.common.scoring import text_stages
from prep.stages.correct.corrections import TextForms, changed_rows, find_rows, with_values

_SHOWN, _LISTED = 10, 200
_MEANT = dict.fromkeys(("text", "transcript", "transcription", "sentence", "new_text", "corrected_text"), "text")
_MEANT |= dict.fromkeys(("drop", "delete", "remove"), "drop") | {"split": "split"}
# What these hold is untrue of a new transcript.
_MARKS = (columns.MODEL_LABELLED, columns.FILLED, columns.MISMATCH)
_SCORES = (columns.WER, columns.CER, columns.MER, columns.WORDS, columns.CHARACTERS)


class Correct(Stage):
    """Apply a file of corrections to every split: new text or other columns, and rows to drop."""

    amends_columns: ClassVar[bool] = True

    file: PipelinePath = Field(Path("corrections.jsonl"), description="The corrections, in JSON Lines or CSV.")
    strict: bool = Field(False, description="Stop at a correction that cannot be applied. By default it is noted.")

    _read: Corrections | None = PrivateAttr(None)
    _in_manifests: frozenset[str] = PrivateAttr(frozenset())
    _earlier: Sequence[Step] = PrivateAttr(())
    _later: Sequence[Step] = PrivateAttr(())
    _outdated: dict[str, Any] = PrivateAttr(default_factory=dict)
    _standing: dict[str, list[Correction]] = PrivateAttr(default_factory=dict)
    _first_lines: dict[str, int] = PrivateAttr(default_factory=dict)
    """For each column that the file sets, the first line that does."""

    def _load(self) -> Corrections:
        """The plan and the run must see one state of a file that a reviewer may be adding to."""
        if self._read is None:
            self._read = read_corrections(self.file)
            self._standing = self._read.standing()
            lines = sorted((line for stack in self._standing.values() for line in stack), key=lambda line: -line.line)
            self._first_lines = {name: line.line for line in lines for name in line.values}
        return self._read

    def writes(self) -> Sequence[str]:
        self._load()
        return (*sorted(self._first_lines), *self._outdated)

    def harm_from(self, earlier: Step) -> str | None:
        return "would describe rows that are corrected after it" if earlier.needs_final_rows else None

    def among(self, steps: Sequence[Step]) -> Self:
        self._load()
        planned = self.model_copy()
        planned._later = steps[next(at for at, step in enumerate(steps) if step is self) + 1 :]
        return planned

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Self:
        ready, names = self.model_copy(), rows.column_names
        ready._earlier = tuple(earlier)
        if columns.TEXT in self._first_lines:
            timed = [name for name in names if name == WORD_TIMES and pa.types.is_nested(rows[name].type)]
            scores = _SCORES * (columns.MISMATCH in names) + (columns.CONFIDENCE,) * (columns.MODEL_LABELLED in names)
            blanked = dict.fromkeys((*TEXT_FAULTS, "raw_text", *timed, *scores))
            outdated = blanked | dict.fromkeys(_MARKS, False)
            ready._outdated = {name: value for name, value in outdated.items() if name in names}
        return ready

    def check(self, rows: pa.Table) -> None:
        if "file" in self.model_fields_set and not self.file.exists():
            raise PrepError(f"correct: {self.file} does not exist. An empty file will do until there are corrections.")
        self._read = None  # Reading the manifests took time, and the run notes the file's state right after this.
        if faults := self._load().faults:
            raise PrepError("\n".join(_shortened(faults)))
        for name, line in self._first_lines.items():
            if is_fixed(name):
                raise PrepError(f"{self.file}:{line}: a correction cannot set '{name}'. Take it out of the file.")
            near = difflib.get_close_matches(name.lower(), _MEANT, 1, 0.75)
            is_new = name != columns.TEXT and name not in rows.column_names
            if is_new and near and len(name) <= len(near[0]) + 1:
                raise PrepError(f"{self.file}:{line}: no row has '{name}'. Did you mean '{_MEANT[near[0]]}'?")
        self._in_manifests = frozenset(find_rows(rows, self._standing))

    def run(self, rows: pa.Table) -> Outcome:
        read, problems = self._load(), list[tuple[int, str]]()
        self._check_not_overwritten()
        placed = self._place(rows, problems)
        later = self._later_on_same_rows()
        forms = TextForms(rows, placed, text_stages(self._earlier), text_stages(later))
        cleaning = (Correct, *map(type, forms.later))
        rewriter = next((step for step in later if columns.TEXT in step.writes() and type(step) not in cleaning), None)
        cells: dict[str, dict[int, tuple[Any, int]]] = {name: {} for name in self.writes()}
        dropped: dict[int, str] = {}
        uncleaned: list[int] = []
        for row, lines in placed.items():
            valid = _valid_lines(row, lines, forms, rewriter is not None, problems)
            values, drop = merged(valid)
            if drop:
                dropped[row] = [line.reason for line in valid if line.drop][-1] or "a correction drops it"
                continue
            origins = {name: line.line for line in valid for name in line.values}
            if forms.is_new(row, text := values.get(columns.TEXT, forms.texts[row])):
                values = self._outdated | values
                if forms.after_earlier.get((row, text), text) != text:
                    uncleaned.append(origins[columns.TEXT])
            elif columns.TEXT in values:
                values = values | {columns.TEXT: forms.texts[row]}
            for name, value in values.items():
                cells[name][row] = value, origins.get(name, 0)
        failures = _shortened([f"{self.file}:{line}: {cause}" for line, cause in sorted(problems)], sorted(problems))
        failures += _losses(read)
        if failures and self.strict:
            raise PrepError("\n".join(failures))
        written = {name: with_values(rows, name, values, self.file) for name, values in cells.items()}
        changed = {row for name, new in written.items() for row in changed_rows(rows, name, new, cells[name])}
        notes = [f"correct changed {len(changed):,} row(s), and dropped {len(dropped):,}."] * bool(placed)
        notes += [*failures, *self._doubts(rows, uncleaned, rewriter is not None)]
        mask = np.zeros(len(rows), bool)
        mask[list(dropped)] = True
        return Outcome(written, [Rejection(mask, "dropped", dropped.__getitem__)], notes=notes)

    def _later_on_same_rows(self) -> list[Step]:
        """Return the later steps, up to the first that cuts or joins rows."""
        return list(takewhile(lambda step: not isinstance(step, RowMaker), self._later))

    def _check_not_overwritten(self) -> None:
        for step in self._later_on_same_rows():
            kept = {columns.TEXT, columns.LANG, columns.MODEL_LABELLED, *step.reads()}
            lost = set(step.writes()).intersection(self._first_lines) - kept
            if lost and not step.amends_columns:
                raise PrepError(
                    f"{self.file}:{self._first_lines[min(lost)]}: a later stage writes '{min(lost)}' over this "
                    "correction. Put correct after that stage."
                )

    def _place(self, rows: pa.Table, problems: list[tuple[int, str]]) -> dict[int, list[Correction]]:
        """The lines of each row, by its position."""
        found, placed = find_rows(rows, self._standing), dict[int, list[Correction]]()
        makers = [step for step in self._later if isinstance(step, RowMaker)]
        for name, lines in self._standing.items():
            holders = found.get(name, [])
            for line in lines:
                matches = [row for row, split in holders if line.is_for(split)]
                if len(matches) == 1:
                    placed.setdefault(matches[0], []).append(line)
                elif holders:
                    splits = " and ".join(split for _, split in holders)
                    cause = "Add `split` to say which is meant" if matches else f"It is not in '{line.split}'"
                    problems.append((line.line, f"not applied, because {name!r} is in {splits}. {cause}."))
                elif makers and name not in self._in_manifests and re.search(SPAN_SUFFIX, name):
                    cause = (
                        f"{name!r} is no row yet, and a later stage makes rows with such ids. "
                        "Put correct after segment, align or join_segments."
                    )
                    # The rows that are joined may have such ids themselves.
                    if not found or any(isinstance(step, Cutter) for step in makers):
                        raise PrepError(f"{self.file}:{line.line}: {cause}")
                    problems.append((line.line, f"not applied, because {cause}"))
                elif why := self._why_absent(name, lines):
                    problems.append((line.line, f"not applied, because {why}"))
        return placed

    def _why_absent(self, name: str, lines: Sequence[Correction]) -> str | None:
        if name not in self._in_manifests:
            return f"no row has the id {name!r}."
        if any(isinstance(step, RowMaker) for step in self._earlier):
            return f"an earlier stage cut up, joined or rejected {name!r}. Correct it before that stage."
        values, drop = merged(lines)
        return None if drop or not values else f"an earlier stage rejected {name!r}. Put correct before that stage."

    def _doubts(self, rows: pa.Table, uncleaned: list[int], is_rewritten: bool) -> Iterator[str]:
        if not self.file.exists():
            yield f"correct: {self.file} does not exist, so nothing was corrected."
        if ignored := self._load().ignored:
            names = ", ".join(map(repr, ignored[:_SHOWN])) + ", ..." * (len(ignored) > _SHOWN)
            yield f"{self.file}: a correction cannot set {names}, so any edits there are not applied."
        for name, line in self._first_lines.items():
            if name not in rows.column_names and not (is_rewritten and name == columns.TEXT):
                note = f"{self.file}:{line}: this adds the column '{name}', which is empty in the other rows."
                loss = " A training split that has some transcripts rejects its rows that have none."
                yield note + loss * (name == columns.TEXT)
        if uncleaned:
            yield (
                f"{self.file}:{min(uncleaned)}: {len(uncleaned):,} new transcript(s) stay as typed, though the text "
                "stages before correct would change them. To have them cleaned, put correct before those stages."
            )


def _losses(read: Corrections) -> Iterator[str]:
    if missing := read.missing():
        lines = ", ".join(str(line.line) for line in missing[:_LISTED]) + ", ..." * (len(missing) > _LISTED)
        yield (
            f"{read.path} lacks {len(missing):,} recorded decision(s), such as one on {missing[0].id!r}. If an editor "
            f"saved an older copy over it, copy back line(s) {lines} of {journal_of(read.path)}. If you took them "
            "out, delete that file."
        )


def _valid_lines(
    row: int, lines: Sequence[Correction], forms: TextForms, is_rewritten: bool, problems: list[tuple[int, str]]
) -> list[Correction]:
    """Those of a row's lines that were made for its own text, or for one that an earlier line gave it."""
    valid: list[Correction] = []
    stale: list[Correction] = []
    texts, setter = [forms.texts[row]], None
    for line in lines:
        text = line.values.get(columns.TEXT)
        # A row that a later stage will label has no text yet that could have changed.
        fits = line.was is None or (is_rewritten and not texts[0].strip()) or forms.has(row, line.was, texts)
        if not fits and not (text is not None and forms.has(row, text, texts[:1])):
            stale.append(line)
            continue
        valid.append(line)
        stale = [old for old in stale if not _replaces(line, old)]
        if text is not None:
            # As in a sheet that lists a row twice, where only the first was edited.
            if setter and line.was is None and text != texts[-1] and forms.has(row, text, texts[:1]):
                problems.append((setter.line, f"not applied, because line {line.line} gives the old text back."))
            texts.append(text)
            setter = line
    advice = " If a later stage rewrites it, put correct after that stage." * is_rewritten
    for line in stale:
        cause = f"the text of {line.id!r} has changed since it was made. Review the row again, or take out `was`."
        problems.append((line.line, f"not applied, because {cause}{advice}"))
    return valid


def _replaces(new: Correction, old: Correction) -> bool:
    is_bare_keep = not old.values and not old.drop
    return (
        bool(new.drop)
        or is_bare_keep
        or (old.values.keys() <= new.values.keys() and (not old.drop or new.drop is False))
    )


def _shortened(messages: list[str], places: Sequence[tuple[int, str]] = ()) -> list[str]:
    if len(messages) <= _SHOWN:
        return messages
    lines = ", ".join(str(line) for line, _ in places[_SHOWN:_LISTED]) + ", ..." * (len(places) > _LISTED)
    return [*messages[:_SHOWN], f"{len(messages) - _SHOWN:,} more lines cannot be applied{lines and ': '}{lines}."]

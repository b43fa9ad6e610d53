"""The contract of a check: a corpus in, a finding out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.distinct import numbered
from prep.text.languages.codes import language_code
from prep.text.letters import Letters, count_letters

CTC_FRAME_RATE, CTC_WINDOW = 50.0, 0.025
Severity = Literal["error", "warning", "note"]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Corpus:
    """The rows of all splits, with what several checks derive from them."""

    rows: pa.Table
    ctc_frame_rate: float = CTC_FRAME_RATE
    ctc_window: float = CTC_WINDOW
    pipeline: Mapping[str, Any] = field(default_factory=dict)
    """As resolved in version.json. Empty for manifests, and inside a run."""
    tokenizers: Mapping[str, str] = field(default_factory=dict)
    """The type of each language's tokenizer, or under "" of the only one."""
    _results: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, *names: str) -> bool:
        return all(name in self.rows.column_names for name in names)

    def value(self, name: str, row: int) -> Any:
        return self.rows[name][row].as_py() if self.has(name) else None

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as floats, with NaN, which passes every limit, where a row has no value."""
        return np.asarray(self.rows[name].cast(pa.float64())) if self.has(name) else np.full(len(self), np.nan)

    def groups(self, name: str) -> tuple[np.ndarray, pa.ChunkedArray]:
        """Each row's position among the column's distinct values, and those values. Null is one of them."""
        return numbered(self.rows[name])

    def options(self, stage: str) -> Mapping[str, Any] | None:
        """Return the options of the pipeline's last stage of that name, or None if it has none."""
        return next((entry[stage] for entry in reversed(self.pipeline.get("stages", ())) if stage in entry), None)

    def holdouts(self) -> dict[str, Mapping[str, Any]]:
        """Return, by split, the options of the hold-outs that take evaluation rows out of training."""
        splits = self.pipeline.get("splits", {})
        given = {name: split["holdout"] for name, split in splits.items() if split.get("holdout")}
        return {
            name: holdout
            for name, holdout in given.items()
            if self.training[self.in_split(holdout["from"])].any() and not self.training[self.in_split(name)].any()
        }

    def in_split(self, name: str) -> np.ndarray:
        return np.asarray(pc.equal(self.rows[columns.SPLIT], name))

    def name_of(self, row: int) -> str:
        return f"{self.value(columns.ID, row)} in {self.value(columns.SPLIT, row)}"

    def shared(self, derive: Callable[["Corpus"], Result]) -> Result:
        """Return `derive(self)`, computed once for all the checks that ask for it."""
        if derive not in self._results:
            self._results[derive] = derive(self)
        return self._results[derive]

    @cached_property
    def training(self) -> np.ndarray:
        return np.asarray(self.rows[columns.TRAINING])

    @cached_property
    def seconds(self) -> np.ndarray:
        return self.numbers(columns.DURATION)

    @cached_property
    def languages(self) -> np.ndarray:
        """A number for each row's language, the same for `tr` and `tr-TR`."""
        if not self.has(columns.LANG):
            return np.zeros(len(self), np.int8)
        codes, tags = self.groups(columns.LANG)
        names = [language_code(tag) or tag or "" for tag in tags.cast(pa.string()).to_pylist()]
        return np.asarray(pa.array(names, pa.string()).dictionary_encode().indices)[codes]

    @cached_property
    def letters(self) -> Letters:
        return count_letters(self.rows[columns.TEXT])


@dataclass(frozen=True)
class Fix:
    """Options for a stage that mend a finding.

    They join the pipeline's own for that stage, which is added if absent.
    """

    stage: str
    options: Mapping[str, Any] = field(default_factory=dict)
    caution: str = ""
    """When it is right, if not always."""


@dataclass(frozen=True)
class Finding:
    """What one check found: the flagged rows, and how to describe, rank and mend them."""

    mask: np.ndarray
    """One boolean for each row. With none set, the check has passed."""
    describe: Callable[[int], str]
    """From a flagged row's position to what is wrong with it."""
    badness: np.ndarray | None = None
    """One number for each row. The highest make the examples."""
    remark: str = ""
    """A sentence about the rows as a whole."""
    fix: Fix | None = None
    """What mends the rows, where there is something better than dropping them. It must run on this pipeline."""
    holdouts: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By split, options for its hold-out that may mend them. The report tries them before it advises them."""
    note: str = ""
    """A sentence for the report's notes, on what the check saw and let pass."""
    lacks: str = ""
    """What it would need, if it could judge no row. The report then lists it as not run, and not as passed."""
    spared: np.ndarray | None = None
    """Flagged rows that must stay when the others are dropped, such as the first of several copies."""
    partner: Callable[[int], int] | None = None
    """From a row to another that it matches."""
    highlight: str | Callable[[int], str] = ""
    """A regular expression for what to mark in a transcript, or a function from a flagged row to one."""

    def marks(self, row: int) -> str:
        """Return the pattern for what to highlight in a flagged row's transcript."""
        return self.highlight(row) if callable(self.highlight) else self.highlight

    def droppable(self, corpus: Corpus) -> np.ndarray:
        """Return the mask of the flagged training rows that may be dropped."""
        return self.mask & corpus.training if self.spared is None else self.mask & corpus.training & ~self.spared


@dataclass(frozen=True)
class Check:
    """A check's function, with what the report says of it."""

    name: str
    find: Callable[[Corpus], Finding]
    severity: Severity
    needs: Sequence[str]
    """Columns without which it cannot run."""
    title: str
    advice: str
    """Why it matters, and what to do."""
    suggests_dropping: bool = True
    sharper_with: Sequence[str] = ()
    """Columns without which it sees less. Rows are dropped on its word only once these are final."""
    is_leak: bool = False
    """It compares training rows with evaluation rows, and so needs both."""

    @property
    def reads(self) -> tuple[str, ...]:
        return (*self.needs, *self.sharper_with)


def check(
    severity: Severity, needs: Sequence[str], title: str, advice: str, **traits: Any
) -> Callable[[Callable[[Corpus], Finding]], Check]:
    """Make a function the check of the same name."""
    return lambda find: Check(find.__name__, find, severity, needs, title, advice, **traits)


def no_finding(corpus: Corpus) -> Finding:
    """Return the finding of a check that has passed."""
    return Finding(np.zeros(len(corpus), bool), str)

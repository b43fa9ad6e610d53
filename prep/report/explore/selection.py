"""From a view, as the page's address holds it, to its rows in order. docs/explore.md lists the keys."""

import unicodedata
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from werkzeug.datastructures import MultiDict

from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.report.database import connect
from prep.report.explore import scored
from prep.report.explore.decisions import Decisions
from prep.report.explore.table import DETAIL, REASON, RowTable

View = MultiDict[str, str]
PAGE_ROWS = 50
_TESTS = ("is", "not", "has", "min", "max", "below")
_COMPARISONS = {"min": np.greater_equal, "max": np.less_equal, "below": np.less}
_SEARCHED = (columns.ID, columns.TEXT, columns.HYPOTHESIS, scored.HYPOTHESIS, REASON, DETAIL)
_BATCH_ROWS = 1 << 16


def _query(table: pa.Table, sql: str, *parameters: Any) -> np.ndarray:
    """Run SQL on a table, and return the result's first column.

    No name or value of the user's may be part of the SQL.
    """
    # Each batch can go to another thread.
    batches = pa.Table.from_batches(table.to_batches(_BATCH_ROWS), table.schema)
    with connect({"rows": batches}) as connection:
        return next(iter(connection.execute(sql, parameters).fetchnumpy().values()))


def _number(text: str, column: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise PrepError(f"{column} holds numbers, and '{text}' is none.") from None


class Selector:
    """Filters, sorts and pages the table's rows."""

    def __init__(self, table: RowTable, decisions: Decisions) -> None:
        self._table, self._decisions = table, decisions
        self._numbers = pa.array(np.arange(len(table.rows), dtype=np.int32))
        self._lowered: dict[str, pa.ChunkedArray] = {}
        self._lowering = Lock()
        # The table and its histograms ask for the same masks, and so does each next page.
        self._test = lru_cache(32)(self._uncached_test)

    def mask(self, view: View, without: str | None = None) -> np.ndarray:
        """The rows that pass every filter, but for those that a click on the histogram of `without` sets."""
        mask = np.ones(len(self._numbers), bool)
        if self._table.results:
            mask &= self._test("min", scored.RATE, ("0",))
        for key, values in view.lists():
            test, _, column = key.partition(".")
            if test in _TESTS and not (column == without and test in ("is", "min", "below")):
                mask &= self._test(test, column, tuple(values))
        if words := view.get("q", "").strip():
            mask &= self._test("search", "", (words,))
        if finding := view.get("finding"):
            mask &= self._flagged(finding)
        if decision := view.get("decision"):
            mask &= self._decisions.mask(self._table, decision)
        return mask

    def page(self, view: View) -> tuple[list[int], dict[str, Any]]:
        """The numbers of the page's rows, and the facts of the whole selection."""
        mask, table = self.mask(view), self._table
        total = int(np.count_nonzero(mask))
        pages = max(1, -(-total // PAGE_ROWS))
        page = min(max(view.get("page", 1, type=int), 1), pages)
        sort = view.get("sort") or (f"-{scored.RATE}" if table.results else "")
        start = (page - 1) * PAGE_ROWS
        numbers = self._sorted(mask, sort, start) if sort else np.flatnonzero(mask)[start : start + PAGE_ROWS]
        seconds = 0.0
        if table.kinds.get(columns.DURATION) == "number":
            durations = table.numbers(columns.DURATION)
            seconds = float(durations.sum(where=mask & np.isfinite(durations)))
        return numbers.tolist(), {"total": total, "seconds": seconds, "page": page, "pages": pages, "sort": sort}

    def _sorted(self, mask: np.ndarray, sort: str, start: int) -> np.ndarray:
        """Return one page of the masked rows in order.

        Rows with no value come last either way, and ties keep their order.
        """
        values = self._table.column(name := sort.removeprefix("-"))
        if pa.types.is_floating(values.type):
            values = pa.array(self._table.numbers(name), from_pandas=True)
        # As a number, the mask is tested by DuckDB and not handed back to Arrow, which would copy the column.
        rows = pa.table({"number": self._numbers, "value": values, "chosen": mask.view(np.int8)})
        order = f"value {'desc' if sort.startswith('-') else 'asc'} nulls last, number"
        return _query(
            rows, f"select number from rows where chosen % 2 = 1 order by {order} limit {PAGE_ROWS} offset {start}"
        )

    def _uncached_test(self, test: str, column: str, values: tuple[str, ...]) -> np.ndarray:
        table = self._table
        if test == "search":
            return self._containing([name for name in _SEARCHED if name in table.kinds], values[0])
        if test == "has":
            return np.all([self._containing([column], value) for value in values], axis=0)
        type_ = table.column(column).type
        if test in _COMPARISONS:
            if table.kinds[column] != "number":
                raise PrepError(f"{column} holds no numbers, so it cannot be compared with one.")
            return np.all([_COMPARISONS[test](table.numbers(column), _number(each, column)) for each in values], axis=0)
        if pa.types.is_floating(type_):
            numbers = table.numbers(column)
            wanted = np.array([_number(each, column) for each in values if each], f"f{type_.byte_width}")
            found = np.isin(numbers, wanted) | (np.isnan(numbers) & ("" in values))
        else:
            found = np.asarray(
                pc.is_in(table.texts(column), pa.array([*values, *[None] * ("" in values)], pa.string()))
            )
        return found == (test == "is")

    def _containing(self, names: list[str], words: str) -> np.ndarray:
        """Find the rows that have `words` in one of these columns, in any letter case and either Unicode form."""
        forms = pc.utf8_lower(pa.array({unicodedata.normalize(form, words) for form in ("NFC", "NFD")} | {words}))
        searched = {f"text{at}": self._in_lower_case(name) for at, name in enumerate(names)}
        tests = (f"contains({name}, ${at + 1})" for name in searched for at in range(len(forms)))
        sql = f"select number from rows where ({' or '.join(tests)}) is true"
        mask = np.zeros(len(self._numbers), bool)
        mask[_query(pa.table({"number": self._numbers, **searched}), sql, *forms.to_pylist())] = True
        return mask

    def _in_lower_case(self, name: str) -> pa.ChunkedArray:
        with self._lowering:
            if name not in self._lowered:
                self._lowered[name] = pa.chunked_array(map(_lower, self._table.texts(name).chunks), pa.string())
            return self._lowered[name]

    def prepare_search(self) -> None:
        """Fill the caches that the first search would otherwise wait for."""
        self._test("search", "", ("\0",))

    def _flagged(self, name: str) -> np.ndarray:
        if name != "*" and name not in (known := self._table.version.info.get("findings") or {}):
            raise PrepError(f"No check '{name}' ran on this version. {suggest(name, known)}")
        flagged = self._table.flags.found().result()
        if name in self._table.flags.counts and name not in [item.check.name for item in flagged]:
            raise PrepError(f"The check '{name}' could not be repeated here. `prep report` says why.")
        mask = np.zeros(len(self._numbers), bool)
        for item in flagged:
            if name in ("*", item.check.name):
                mask[: self._table.kept] |= item.finding.mask
        return mask


def _lower(texts: pa.Array) -> pa.Array:
    """Lower-case texts. Most transcripts and ids are in lower case already, and then no copy is kept."""
    lowered = pc.utf8_lower(texts)
    return texts if lowered.equals(texts) else lowered

"""What the page says of a row: a line of the table, or all that is known."""

import math
from concurrent.futures import wait
from typing import Any

from prep.checks.base import Corpus
from prep.core import columns
from prep.report.diffs import diff_runs, word_diff
from prep.report.explore import scored
from prep.report.explore.decisions import Standing, decision_on
from prep.report.explore.table import DETAIL, REASON, RowTable

_LONGEST_CELL, _LONGEST_DIFF = 300, 20_000
_WAIT_SECONDS = 0.1


def summary(
    table: RowTable, standing: Standing, number: int, names: list[str], longest: int | None = _LONGEST_CELL
) -> dict[str, Any]:
    values = {name: table.plain_value(name, number) for name in names}
    return {
        "number": number,
        "values": {name: value[:longest] if isinstance(value, str) else value for name, value in values.items()},
        "reason": table.value(REASON, number),
        "detail": table.value(DETAIL, number),
        "decision": decision_on(standing, table.value(columns.ID, number), table.value(columns.SPLIT, number)),
    }


def describe_rows(table: RowTable, standing: Standing, number: int, check: str | None) -> list[dict[str, Any]]:
    """Describe a row, and the one that it duplicates or leaks into. Of several, the partner under `check` is taken."""
    row = _describe(table, standing, number)
    paired = [finding for finding in row["findings"] or () if finding["partner"] is not None]
    paired.sort(key=lambda finding: finding["check"] != check)
    return [row, *(_describe(table, standing, finding["partner"]) for finding in paired[:1])]


def _describe(table: RowTable, standing: Standing, number: int) -> dict[str, Any]:
    more = {"findings": _findings(table, number), "words": _timed_words(table, number), "diffs": _diffs(table, number)}
    return summary(table, standing, number, list(table.kinds), None) | more


def _findings(table: RowTable, number: int) -> list[dict[str, Any]] | None:
    """List the findings on a row. None while the checks are still running."""
    if number >= table.kept:
        return []
    if not wait([flagged := table.flags.found()], _WAIT_SECONDS).done:
        return None
    # A check that fails is reported by the filter for findings, and must not keep a row from playing.
    return [
        {
            "check": item.check.name,
            "severity": item.check.severity,
            "detail": item.finding.describe(number),
            "partner": int(item.finding.partner(number)) if item.finding.partner else None,
        }
        for item in ([] if flagged.exception() else flagged.result())
        if item.finding.mask[number]
    ]


def _timed_words(table: RowTable, number: int) -> list[dict[str, Any]]:
    """The row's `words`, or else its `segments`. A manifest may have columns of its own with these names."""

    def finite(value: Any) -> float | None:
        return float(value) if isinstance(value, int | float) and math.isfinite(value) else None

    for name, key in (("words", "word"), (columns.SEGMENTS, columns.TEXT)):
        given = table.value(name, number)
        words = [
            {"word": str(item.get(key) or ""), **{part: finite(item.get(part)) for part in ("start", "end", "score")}}
            for item in (given if isinstance(given, list) else ())
            if isinstance(item, dict)
        ]
        if timed := [word for word in words if None not in (word["start"], word["end"])]:
            return timed
    return []


def _diffs(table: RowTable, number: int) -> list[dict[str, Any]]:
    diffs = {}
    if all(isinstance(table.value(name, number), str) for name in (columns.TEXT, columns.HYPOTHESIS)):
        corpus = Corpus(table.rows, pipeline=table.version.info["pipeline"])
        diffs["Transcribed"] = word_diff(corpus, number, _LONGEST_DIFF)
    if (hypothesis := table.value(scored.HYPOTHESIS, number)) is not None:
        diffs["Evaluated"] = diff_runs(table.value(scored.REFERENCE, number), hypothesis, _LONGEST_DIFF)
    return [{"title": title, "runs": list(runs)} for title, runs in diffs.items()]

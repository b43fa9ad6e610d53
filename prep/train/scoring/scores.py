"""A split's error rates, from its rows' hypotheses."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError, suggest
from prep.core.model_labels import model_labelled
from prep.guard.files import OutputFile
from prep.stages.common.scoring import comparable, recorded_text_stages, row_languages
from prep.text.batches import Texts
from prep.text.error_rates import Errors, character_errors, mixed_errors, word_errors
from prep.text.token_column import as_text, tokenized_column
from prep.train.data.rows import Rows

_MEASURES = {"wer": word_errors, "cer": character_errors, "mer": mixed_errors}


@dataclass(frozen=True)
class Scores:
    summary: dict[str, Any]
    """`rows`, `rejected`, `unlabelled`, `wer`, `cer` and `mer`.

    Where they apply, also `column`, `model_labelled`, `loss`, and `by`: the rows and rates of each column's values.
    """
    rows: list[dict[str, Any]]

    def write_rows(self, path: Path) -> None:
        with OutputFile(Path(path), "eval").open() as file:
            file.writelines(f"{json.dumps(row, ensure_ascii=False)}\n".encode() for row in self.rows)


def labelled_positions(rows: Rows, column: str | None = None) -> np.ndarray:
    """The rows with a reference, even an empty one. By default that is what the version's labels spell."""
    column = column or tokenized_column(rows.version.info["pipeline"])
    positions = np.flatnonzero(rows.table[column].is_valid()) if column in rows.table.column_names else np.zeros(0, int)
    if not len(positions):
        wanted = "transcripts" if column == columns.TEXT else f"'{column}'"
        raise PrepError(f"The split '{rows.splits[0]}' has no {wanted} to score against.")
    return positions


def check_groups(rows: Rows, by: Sequence[str]) -> None:
    """Refuse columns that cannot break a score down."""
    for name in by:
        if name not in rows.table.column_names:
            visible = [each for each in rows.table.column_names if not columns.is_detail(each)]
            raise PrepError(f"--by: the split '{rows.splits[0]}' has no column '{name}'. {suggest(name, visible)}")
        if pa.types.is_nested(rows.table[name].type) or pa.types.is_binary(rows.table[name].type):
            raise PrepError(f"--by: '{name}' does not hold one plain value for each row.")


def score(
    rows: Rows,
    hypotheses: Mapping[int, str],
    exact: bool = False,
    column: str | None = None,
    by: Sequence[str] = (),
    normalizer: Callable[[Texts, Texts], Texts] | None = None,
    translated: np.ndarray | None = None,
) -> Scores:
    """Compute error rates. Unless `exact`, both sides pass the version's text stages and then default cleaning.

    Another column than `text` is always scored exactly, because case and punctuation tell phonemes apart.
    A `normalizer` of texts and their languages replaces all that. The text of a `translated` row is in English.
    """
    column = column or tokenized_column(rows.version.info["pipeline"])
    positions = sorted(hypotheses)
    names = [name for name in {columns.ID, column, columns.LANG, *by} if name in rows.table.column_names]
    scored = rows.table.select(names).take(positions)
    sides = [as_text(scored, column), pa.array([hypotheses[position] for position in positions], pa.string())]
    translated = np.zeros(len(scored), bool) if translated is None else translated[positions]
    if normalizer or (not exact and (column == columns.TEXT or translated.all())):
        stages = recorded_text_stages(rows.version.info["pipeline"]["stages"])
        languages = pc.if_else(translated, "en", row_languages(scored, stages))
        stages = stages if column == columns.TEXT else ()
        sides = [normalizer(side, languages) if normalizer else comparable(side, languages, stages) for side in sides]

    lines = []
    texts = (side.to_pylist() for side in sides)
    for name, reference, hypothesis in zip(scored[columns.ID].to_pylist(), *texts, strict=True):
        line = {"id": name, "reference": reference, "hypothesis": hypothesis}
        for measure, count in _MEASURES.items():
            errors = count(reference, hypothesis)
            line |= {measure: errors.rate, f"{measure}_edits": errors.edits, f"{measure}_tokens": errors.tokens}
        lines.append(line)
    rejected = sum(rows.version.splits[split]["rejected"] for split in rows.splits)
    counts: dict[str, Any] = {"rows": len(lines), "rejected": rejected, "unlabelled": len(rows) - len(lines)}
    if column != columns.TEXT:
        counts["column"] = column
    if by_model := int(model_labelled(rows.table)[positions].sum()):
        counts["model_labelled"] = by_model
    groups = {name: _by_value(name, scored[name].cast(pa.string()).to_pylist(), lines) for name in by}
    return Scores(counts | _rates(lines) | ({"by": groups} if by else {}), lines)


def _rates(lines: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    return {
        measure: Errors(*(sum(line[f"{measure}_{part}"] for line in lines) for part in ("edits", "tokens"))).rate
        for measure in _MEASURES
    }


def _by_value(column: str, values: Sequence[str | None], lines: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each value's rows and rates, with nulls under "". Each line gets its value too."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for value, line in zip(values, lines, strict=True):
        line.setdefault(column, value)
        groups.setdefault(value or "", []).append(line)
    return {value: {"rows": len(group), **_rates(group)} for value, group in sorted(groups.items())}

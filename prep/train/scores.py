"""A split's error rates, from its rows' hypotheses."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from prep import columns
from prep.errors import PrepError
from prep.stages.clean_text import CleanText
from prep.text.error_rates import Errors, character_errors, mixed_errors, word_errors
from prep.train.rows import Rows

_MEASURES = {"wer": word_errors, "cer": character_errors, "mer": mixed_errors}


@dataclass(frozen=True)
class Scores:
    summary: dict[str, Any]
    """`rows`, `rejected`, `unlabelled`, `wer`, `cer` and `mer`."""
    rows: list[dict[str, Any]]

    def write_rows(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in self.rows)


def labelled_positions(rows: Rows) -> np.ndarray:
    """The rows with a transcript, even an empty one."""
    has_text = columns.TEXT in rows.table.column_names
    positions = np.flatnonzero(rows.table[columns.TEXT].is_valid()) if has_text else np.zeros(0, int)
    if not len(positions):
        raise PrepError(f"The split '{rows.splits[0]}' has no transcripts to score against.")
    return positions


def score(rows: Rows, hypotheses: Mapping[int, str], exact: bool = False) -> Scores:
    """Both sides pass the version's own `clean_text` and then the default one, unless `exact`."""
    positions = sorted(hypotheses)
    names = [name for name in (columns.ID, columns.TEXT, columns.LANG) if name in rows.table.column_names]
    said = rows.table.select(names).take(positions)
    heard = _with_text(said, pa.array([hypotheses[position] for position in positions], pa.string()))
    stages = [entry["clean_text"] for entry in rows.version.info["pipeline"]["stages"] if "clean_text" in entry]
    for cleaner in map(CleanText.model_validate, [] if exact else [*stages, {}]):
        said, heard = (_with_text(side, cleaner.run(side).columns[columns.TEXT]) for side in (said, heard))

    totals, lines = dict.fromkeys(_MEASURES, Errors()), []
    texts = (side[columns.TEXT].to_pylist() for side in (said, heard))
    for name, reference, hypothesis in zip(said[columns.ID].to_pylist(), *texts, strict=True):
        line = {"id": name, "reference": reference, "hypothesis": hypothesis}
        for measure, count in _MEASURES.items():
            errors = count(reference, hypothesis)
            totals[measure] += errors
            line |= {measure: errors.rate, f"{measure}_edits": errors.edits, f"{measure}_tokens": errors.tokens}
        lines.append(line)
    rejected = sum(rows.version.splits[split]["rejected"] for split in rows.splits)
    counts = {"rows": len(lines), "rejected": rejected, "unlabelled": len(rows) - len(lines)}
    return Scores(counts | {measure: errors.rate for measure, errors in totals.items()}, lines)


def _with_text(table: pa.Table, text: Any) -> pa.Table:
    return table.set_column(table.column_names.index(columns.TEXT), columns.TEXT, text)

"""The check on what a hold-out leaves out. A split with sources of its own holds what its author chose, and passes."""

from typing import Any

import numpy as np
import pyarrow as pa

from prep.checks.base import Corpus, Finding, check
from prep.checks.overlap import among_speakers
from prep.core import columns
from prep.core.errors import some_of
from prep.core.speakers import is_named


@check(
    "warning",
    [columns.LANG],
    "Languages with no held-out rows",
    "The model is trained on them and never scored on them, so a failure there would not show.",
    suggests_dropping=False,
)
def language_not_held_out(corpus: Corpus) -> Finding:
    mask, lacks, holdouts = np.zeros(len(corpus), bool), [], {}
    for name, holdout in corpus.holdouts().items():
        column = holdout["per"] if corpus.has(holdout.get("per") or "") else columns.LANG
        codes, values = corpus.groups(column)
        groups = corpus.languages if column == columns.LANG else codes
        names = values.cast(pa.string()).to_pylist()
        is_stated = np.array([bool(name) for name in names])[codes]
        # Held-out rows that state no language may be in the only one that is stated.
        if (corpus.in_split(name) & ~is_stated).any() and len(np.unique(groups[is_stated])) == 1:
            continue
        is_parent = corpus.in_split(holdout["from"]) & is_stated
        # One row cannot be on both sides.
        is_missing = (np.bincount(groups, is_parent) > 1) & (np.bincount(groups, corpus.in_split(name)) == 0)
        if (rows := is_parent & is_missing[groups]).any():
            mask |= rows
            lacks.append((name, column, rows, [names[code] for code in np.unique(codes[rows])]))
            holdouts[name] = _options(corpus, column)

    def describe(row: int) -> str:
        name, column = next((name, column) for name, column, rows, _ in lacks if rows[row])
        return f"its {column} is {corpus.value(column, row)}, of which {name} has no row"

    remarks = [f"{name} lacks {some_of(missing)}." for name, _, _, missing in lacks]
    if corpus.has(columns.SPEAKER):
        remarks.append("A language with only one speaker can be held out only row by row, with `by: id`.")
    return Finding(mask, describe, remark=" ".join(remarks), holdouts=holdouts)


def _options(corpus: Corpus, column: str) -> dict[str, Any]:
    """Advise options for a hold-out. It goes row by row only where no language has a second speaker to hold out."""
    is_by_row = column == columns.LANG and corpus.has(columns.SPEAKER) and not corpus.shared(among_speakers).any()
    is_by_row = is_by_row and bool(is_named(corpus.groups(columns.SPEAKER)[1]).any())
    return {"by": columns.ID, "per": column} if is_by_row else {"per": column}

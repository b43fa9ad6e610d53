"""The per-row results of `prep eval`, as columns beside the rows that it scored."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from prep.core import columns
from prep.core.errors import PrepError
from prep.store.versions import Version

# The mixed error rate is the word error rate, but for scripts without spaces, where that says little.
REFERENCE, HYPOTHESIS, RATE = "eval.reference", "eval.hypothesis", "eval.mer"
_FIELDS = {
    **dict.fromkeys(("id", "reference", "hypothesis"), pa.string()),
    **dict.fromkeys(("wer", "cer", "mer"), pa.float64()),
    **dict.fromkeys(("wer_edits", "cer_edits", "mer_edits"), pa.int64()),
}


def _read(path: Path) -> pa.Table:
    options = arrow_json.ParseOptions(explicit_schema=pa.schema(_FIELDS), unexpected_field_behavior="ignore")
    try:
        with open(path.expanduser(), "rb") as file:
            results = arrow_json.read_json(file, parse_options=options)
    except pa.ArrowInvalid as error:
        raise PrepError(f"{path} is not a file that `prep eval --out` wrote: {error}.") from None
    if lacking := [name for name in ("id", "reference", "hypothesis", "mer") if results[name].null_count]:
        raise PrepError(f"{path} is not a file that `prep eval --out` wrote: a line has no `{lacking[0]}`.")
    return results


def _split_of(ids: pa.ChunkedArray, version: Version, path: Path, split: str | None) -> str:
    """Find the split that has all the ids. Held-out splits come first, since those are what is scored."""
    found = {name: pc.is_in(ids, version.rows(name)[columns.ID]) for name in ([split] if split else version.splits)}
    whole = [name for name, mask in found.items() if pc.all(mask).as_py()]
    whole = [name for name in whole if not version.splits[name]["training"]] or whole
    if len(whole) > 1:
        raise PrepError(f"The splits {' and '.join(whole)} each have the rows of {path}. Choose one with --split.")
    if whole:
        return whole[0]
    nearest = max(found, key=lambda name: pc.sum(found[name]).as_py() or 0)
    absent = ids[pc.index(found[nearest], False).as_py()]
    raise PrepError(
        f"{path} has the row '{absent}', which the split '{nearest}' of {version.label} lacks. "
        "Name the version that was scored, or run `prep eval` again."
    )


def with_results(rows: pa.Table, version: Version, path: Path, split: str | None) -> pa.Table:
    results = _read(path)
    is_scored = np.asarray(pc.equal(rows[columns.SPLIT], _split_of(results["id"], version, path, split)))
    is_scored = is_scored & (np.arange(len(rows)) < sum(each["kept"] for each in version.splits.values()))
    places = pc.if_else(is_scored, pc.index_in(rows[columns.ID], results["id"]), None)
    for name in results.column_names[1:]:
        rows = rows.append_column(f"eval.{name}", results[name].take(places))
    return rows

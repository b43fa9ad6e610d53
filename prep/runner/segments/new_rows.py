"""What cutting and merging share: the columns that carry over, and the ids of spans."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.segments import MEDIA_PLACE, RowMaker
from prep.runner.ledger import Ledger
from prep.sources.tabular.tables import Column
from prep.store.references import reference_columns

NO_SEGMENTS = "no_segments"
DECIMALS = 6
"""Times are rounded to microseconds, so that the error of a sum shows in no id."""


def seconds(rows: Mapping[str, Column], name: str, count: int) -> np.ndarray:
    """A column as floats, with NaN where it is null or absent."""
    return rows[name].cast(pa.float64()).to_numpy(zero_copy_only=False) if name in rows else np.full(count, np.nan)


def span_ids(names: Column, offsets: np.ndarray, durations: np.ndarray) -> Column:
    """Make ids such as `talk@2.5+1.25`, as sources name a segment that has no id."""
    start, length = (pa.array(values + 0.0).cast(pa.string()) for values in (offsets, durations))
    return pc.binary_join_element_wise(names.cast(pa.string()), "@", start, "+", length, "")


def recording_names(rows: pa.Table) -> Column:
    """A text for each row that is equal for the rows of one file and channel."""
    parts = [rows[name].cast(pa.string()).fill_null("") for name in MEDIA_PLACE if name in rows.column_names]
    return pc.binary_join_element_wise(pa.repeat("", len(rows)), *parts, "\0")


def names_recordings(rows: pa.Table) -> bool:
    """Whether `recording` holds ids. A manifest's own may hold anything, such as an object that describes the file."""
    return columns.RECORDING in rows.column_names and rows[columns.RECORDING].type == pa.string()


def without_span(ids: Column, offsets: np.ndarray, durations: np.ndarray) -> Column:
    """Undo `span_ids`, for the ids that end in their own row's span."""
    names = pc.replace_substring_regex(ids, "@[^@]*$", "")
    return pc.if_else(pc.equal(span_ids(names, offsets, durations), ids), names, ids)


def carried_rows(name: str, stage: RowMaker, ledger: Ledger) -> pa.Table:
    """The rows with only the columns that new rows take over. A note names the others that a user would miss."""
    rows = ledger.rows
    carried = rows.select(stage.carries(rows.column_names))
    if stored := reference_columns(carried.schema):
        raise PrepError(f"{name} cannot keep '{stored[0]}', which holds an array for the whole of each old row.")
    # The plan loads media again, and what the stage read has served its purpose.
    known = (*carried.column_names, *stage.makes(), *stage.reads(), columns.AUDIO, columns.VIDEO)
    if lost := [column for column in rows.column_names if column not in known and not columns.is_detail(column)]:
        ledger.notes.append(
            f"The rows that {name} makes lack the column(s) {', '.join(lost)}. "
            "Name those that hold for them too in its `keep`."
        )
    return carried

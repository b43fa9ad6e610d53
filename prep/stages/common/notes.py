"""What media stages say about rows."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns


def about_file(rows: pa.Table, row: int, problem: str) -> str:
    return f"{rows[columns.VIDEO_FILE][row].as_py()}: {problem}"


def note(rows: pa.Table, mask: Any, remark: str) -> list[str]:
    """A sentence for the run's summary, if any row is marked."""
    ids = pc.filter(rows[columns.ID], mask)
    return [f"{len(ids):,} row(s) {remark}, such as {ids[0].as_py()}."] if len(ids) else []

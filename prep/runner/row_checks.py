"""The checks that all rows pass: that they could be read, and have a transcript."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns, spill
from prep.core.steps import Filter, Outcome, Rejection, Step
from prep.sources.records import LEFT_OUT, never_transcribed
from prep.sources.tabular.tables import with_column
from prep.text.batches import is_blank


def sparing_untranscribed(rows: pa.Table, steps: Iterable[Step]) -> pa.Table:
    """To have no transcript is no problem where a stage will write one."""
    if not any(columns.FILLED in step.writes() for step in steps) or not (spared := never_transcribed(rows)).any():
        return rows
    for name in (columns.PROBLEM, columns.PROBLEM_DETAIL):
        rows = with_column(rows, name, pc.if_else(spared, None, rows[name]))
    return rows


def unread_rows(rows: pa.Table) -> Outcome:
    """Reject the rows whose source noted a problem."""
    if columns.PROBLEM not in rows.column_names:
        return Outcome()
    problems, details = rows[columns.PROBLEM], rows[columns.PROBLEM_DETAIL]
    return Outcome(
        rejections=[
            Rejection(pc.equal(problems, reason), reason, lambda row: details[row].as_py(), reason not in LEFT_OUT)
            for reason in pc.unique(problems).drop_null().to_pylist()
        ]
    )


class CheckText(Filter):
    """Reject empty training transcripts. A split with no transcripts at all is unlabelled, and stays."""

    def run(self, rows: pa.Table) -> Outcome:
        if columns.TEXT not in rows.column_names:
            return Outcome()
        text, splits = rows[columns.TEXT], rows[columns.SPLIT]
        found = (pc.unique(splits[span].filter(text[span].is_valid())) for span in spill.spans(len(rows)))
        mask = pc.and_(is_blank(text), pc.is_in(splits, pa.concat_arrays(list(found))))
        media = next(
            (rows[name] for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in rows.column_names), None
        )

        def detail(row: int) -> str:
            return "the transcript is empty" if media is None else f"{media[row].as_py()}: the transcript is empty"

        return Outcome(rejections=[Rejection(mask, "empty_text", detail)])

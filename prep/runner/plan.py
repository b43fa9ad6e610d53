"""The plan of a pipeline: every step that is carried out, hidden ones included, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from prep.checks.mojibake import garbled_parts
from prep.config.pipeline import Entry, Pipeline
from prep.core import columns, spill
from prep.core.extractors import Extractor, FileExtractor
from prep.core.steps import Filter, Outcome, Rejection, Stage
from prep.stages._av_alignment import AlignAudioToVideo


class CheckText(Filter):
    """Reject empty training transcripts. A split with no transcripts at all is unlabelled, and stays."""

    def run(self, rows: pa.Table) -> Outcome:
        if columns.TEXT not in rows.column_names:
            return Outcome()
        text, splits = rows[columns.TEXT], rows[columns.SPLIT]
        found = (pc.unique(splits[span].filter(text[span].is_valid())) for span in spill.spans(len(rows)))
        is_empty = pc.fill_null(pc.or_(pc.equal(text, ""), pc.utf8_is_space(text)), True)
        mask = pc.and_(is_empty, pc.is_in(splits, pa.concat_arrays(list(found))))
        media = next(
            (rows[name] for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in rows.column_names), None
        )

        def detail(row: int) -> str:
            return "the transcript is empty" if media is None else f"{media[row].as_py()}: the transcript is empty"

        return Outcome(rejections=[Rejection(mask, "empty_text", detail)])


class NoteMojibake(Stage):
    """Note mojibake for the report before clean_text, which turns 'cafÃ©' into a harmless-looking 'cafã'."""

    row_local: ClassVar[bool] = True

    def writes(self) -> Sequence[str]:
        return (columns.GARBLED,)

    def run(self, rows: pa.Table) -> Outcome:
        if columns.TEXT not in rows.column_names:
            return Outcome()
        parts = garbled_parts(rows[columns.TEXT])
        return Outcome({columns.GARBLED: parts} if parts.null_count < len(parts) else {})


def in_written_order(entries: Sequence[Entry]) -> Iterator[Entry]:
    """An entry for each step that carries these out, under the name and place of the entry that calls for it."""
    written: set[str] = set()
    alignment = AlignAudioToVideo()
    for entry in entries:
        for step in entry.step.parts():
            yield replace(entry, step=step)
            written.update(step.writes())
            if _is_loader(step) and written.issuperset(alignment.reads()):
                yield replace(entry, step=alignment)


def _is_loader(step: object) -> bool:
    return isinstance(step, FileExtractor) and step.payload_column() in (columns.AUDIO, columns.VIDEO)


def plan(pipeline: Pipeline) -> list[Entry]:
    """The steps that `prep run`, `prep buckets` and a report from manifests take the rows through."""
    place = pipeline.document.place(())
    steps = [Entry("read", NoteMojibake(), place), *in_written_order(pipeline.entries)]
    # After the last extractor, so that a transcript which a new rule leaves non-empty costs no decoding.
    settled = [
        at
        for at, entry in enumerate(steps, 1)
        if isinstance(entry.step, Extractor | AlignAudioToVideo) or columns.TEXT in entry.step.writes()
    ]
    steps.insert(max(settled, default=1), Entry("check_text", CheckText(), place))
    # An extractor, or a user's stage, may reject rows too.
    return sorted(steps, key=lambda entry: entry.step.needs_final_rows)

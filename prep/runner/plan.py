"""The plan of a pipeline: every step that is carried out, hidden ones included, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from prep.config.pipeline import Entry, Pipeline
from prep.core import columns
from prep.core.extractors import Extractor, FileExtractor
from prep.core.segments import Cutter, RowMaker
from prep.core.steps import Outcome, Stage, Step
from prep.runner.row_checks import CheckText
from prep.stages.common.av_alignment import AlignAudioToVideo
from prep.text.mojibake import garbled_parts

if TYPE_CHECKING:
    from prep.stages.load_video import LoadVideo


class NoteMojibake(Stage):
    """Note mojibake for the report before clean_text, which turns 'cafÃ©' into a harmless-looking 'cafã'."""

    row_local: ClassVar[bool] = True

    def writes(self) -> Sequence[str]:
        return (columns.GARBLED,)

    def run(self, rows: pa.Table) -> Outcome:
        if columns.TEXT not in rows.column_names:
            return Outcome()
        parts = garbled_parts(rows[columns.TEXT])
        if columns.GARBLED in rows.column_names:  # A cutter has left some rows whole.
            parts = pc.coalesce(rows[columns.GARBLED], parts)
        return Outcome({columns.GARBLED: parts} if parts.null_count < len(parts) else {})


def in_written_order(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Expand entries into the steps that carry them out, each under the name and place of its entry."""
    written: set[str] = set()
    alignment = AlignAudioToVideo()
    steps = [part for entry in entries for part in entry.step.parts()]
    waiting: list[Entry] = []
    meter: Step | None = None
    for entry in _with_audio_first(list(_with_media_reloaded(entries))):
        video = _video_loader(entry)
        parts = video.parts(columns.AUDIO in written) if video else entry.step.parts()
        for step in (part.among(steps) for part in parts):
            yield replace(entry, step=step)
            if isinstance(step, RowMaker):
                written.clear()
            written.update(step.writes())
            if _loaded_by(step) and written.issuperset(alignment.reads()):
                yield replace(entry, step=alignment)
            if isinstance(step, Cutter) and columns.TEXT in step.writes():
                yield replace(entry, step=NoteMojibake())
            if rest := step.after_loading():
                waiting.append(replace(entry, step=rest))
        meter = video.offset_meter() if video else meter
        if meter and any(map(_loaded_by, parts)) and written.issuperset(meter.reads()):
            yield replace(entry, step=meter)
        if _loads_audio(entry):
            yield from waiting
            waiting = []


def _video_loader(entry: Entry) -> "LoadVideo | None":
    if _loaded_by(entry.step) != columns.VIDEO:
        return None
    from prep.stages.load_video import LoadVideo

    return entry.step if isinstance(entry.step, LoadVideo) else None


def _loads_audio(entry: Entry) -> bool:
    return any(_loaded_by(part) == columns.AUDIO for part in entry.step.parts())


def _with_audio_first(entries: Sequence[Entry]) -> list[Entry]:
    """Move the audio loader ahead of a video loader that needs the audio, as to find the speaker's face."""
    ordered: list[Entry] = []
    has_audio, waiting = False, None
    for entry in entries:
        if _loads_audio(entry) and waiting is not None:
            ordered.insert(waiting, entry)
            # A stage between the two may change what is loaded. What it has not is then in the cache.
            ordered += [entry] * (waiting < len(ordered) - 2)
        else:
            ordered.append(entry)
        if _loads_audio(entry) or isinstance(entry.step, RowMaker):
            has_audio, waiting = not isinstance(entry.step, RowMaker), None
        elif not has_audio and (video := _video_loader(entry)) and video.wants_audio:
            waiting = len(ordered) - 1
    return ordered


def _with_media_reloaded(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Repeat the media loaders after a stage that makes rows, which lack media, unless a later stage loads it."""
    entries = [each for entry in entries for each in _taken_apart(entry)]
    loaders: dict[str, Entry] = {}
    due: list[Entry] = []
    for at, entry in enumerate(entries):
        parts = entry.step.parts()
        lacking = {name for loader in due for name in loader.step.writes()}
        # Rows that are about to be replaced need their media only if their stage reads it.
        if not isinstance(entry.step, RowMaker) or lacking.intersection(entry.step.reads()) - {columns.DURATION}:
            yield from due
        yield entry
        due = []
        loaders |= {media: entry for media in map(_loaded_by, parts) if media}
        if isinstance(entry.step, RowMaker):
            later = {_loaded_by(part) for other in entries[at + 1 :] for part in other.step.parts()}
            due = [loader for media, loader in loaders.items() if media not in later]
    yield from due


def _taken_apart(entry: Entry) -> list[Entry]:
    """Where one entry both loads media and makes rows, only the loading may run again."""
    parts = entry.step.parts()
    return (
        [replace(entry, step=part) for part in parts] if any(isinstance(part, RowMaker) for part in parts) else [entry]
    )


def _loaded_by(step: Step) -> str | None:
    """The column, `audio` or `video`, that a step loads from files."""
    column = step.payload_column() if isinstance(step, FileExtractor) else None
    return column if column in (columns.AUDIO, columns.VIDEO) else None


def plan(pipeline: Pipeline) -> list[Entry]:
    """The steps that `prep run`, `prep buckets` and a report from manifests take the rows through."""
    place = pipeline.document.place(())
    steps = [Entry("read", NoteMojibake(), place), *in_written_order(pipeline.entries)]
    # After the last extractor, so that a transcript which a new rule leaves non-empty costs no decoding.
    settled = [
        at
        for at, entry in enumerate(steps, 1)
        if isinstance(entry.step, Extractor | Cutter | AlignAudioToVideo) or columns.TEXT in entry.step.writes()
    ]
    steps.insert(max(settled, default=1), Entry("check_text", CheckText(), place))
    # An extractor, or a user's stage, may reject rows too.
    return sorted(steps, key=lambda entry: entry.step.needs_final_rows)

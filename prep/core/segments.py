"""The contracts of stages that make new rows: a `Cutter` cuts recordings up, and a `Merger` joins neighbours."""

from collections.abc import Collection, Sequence
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, field_validator

from prep.core import columns
from prep.core.extractors import Extractor, FileExtractor
from prep.core.settings import as_list
from prep.core.steps import Stage, Step
from prep.core.timed_columns import OVERLAP

MEDIA_PLACE = (
    columns.AUDIO_FILE,
    columns.AUDIO_MEMBER,
    columns.AUDIO_CHANNEL,
    columns.VIDEO_FILE,
    columns.VIDEO_MEMBER,
)
"""Rows that agree on these lie in one recording."""
ORIGIN = (
    *MEDIA_PLACE,
    columns.AUDIO_PATH,
    columns.VIDEO_PATH,
    columns.SPLIT,
    columns.TRAINING,
    columns.SOURCE_FILE,
    columns.SOURCE_LINE,
    columns.MIX,
    columns.MIX_WEIGHT,
)
"""What holds for any part of a recording."""
TEXT_FAULTS = (columns.GARBLED, columns.WANTS_LANG, columns.UNSPELT)
"""Faults of a transcript. They hold for a row that stays whole, and for a window that takes the row in."""

_SPAN = (columns.OFFSET, columns.DURATION, columns.STATED_DURATION)
_DERIVED = (columns.ID, columns.TEXT, *_SPAN)
_OF_ONE_SPAN = (columns.AUDIO, columns.VIDEO, columns.LABELS, *_DERIVED)


class RowMaker(Stage):
    """A stage whose rows cover other spans than those that it is given.

    Media, labels and measurements describe the old span, so the new rows lack them. They keep their source,
    `speaker`, `lang` and the columns that `keep` names.
    """

    keep: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="Other columns that also hold for the new rows, such as `genre`."
    )

    @field_validator("keep")
    @classmethod
    def _holds_for_other_spans(cls, keep: tuple[str, ...]) -> tuple[str, ...]:
        for name in keep:
            if name in _OF_ONE_SPAN or columns.is_detail(name):
                raise ValueError(f"'{name}' describes one span of a recording, so new rows cannot keep it")
        return keep

    def makes(self) -> Sequence[str]:
        """The columns that the runner gives the new rows."""
        return _SPAN

    def carries(self, given: Collection[str]) -> list[str]:
        """Those of the given columns that the new rows have too."""
        lasting = {*ORIGIN, *_DERIVED, *TEXT_FAULTS, columns.SPEAKER, columns.LANG, columns.RECORDING}
        lasting.update((columns.MODEL_LABELLED, OVERLAP), self.keep, self.writes())
        return [name for name in given if name in lasting]

    def harm_from(self, earlier: Step) -> str | None:
        is_rewriter = isinstance(earlier, Extractor) and not isinstance(earlier, FileExtractor)
        if is_rewriter and {columns.AUDIO, columns.VIDEO}.intersection(earlier.writes()):
            return "changes loaded media, but new rows are read from the files"
        return "gives labels that new rows cannot keep" if columns.LABELS in earlier.writes() else None


class Cutter(RowMaker):
    """A stage that cuts rows into segments: `run` returns `Outcome(segments=...)`.

    `writes` names the fields of a segment beyond `offset` and `duration`, such as `text`.
    """

    stays_inside: ClassVar[bool] = True
    """If false, a segment may lie anywhere in its row's file, and one that starts earlier has a negative `offset`."""

    def makes(self) -> Sequence[str]:
        return (columns.RECORDING, *_SPAN)


class Merger(RowMaker):
    """A stage that joins neighbouring rows into windows: `run` returns `Outcome(joins=...)`.

    It gets each recording's rows together, in order of time. The column `row.adjoins` marks those that can join the
    row before them.
    """

    def makes(self) -> Sequence[str]:
        return (columns.SEGMENTS, *_SPAN)

"""The stage `align`."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from prep.core import columns
from prep.core.decoding import decode_file
from prep.core.errors import PrepError
from prep.core.segments import Cutter
from prep.core.settings import PipelinePath
from prep.core.steps import Outcome, Rejection, Stage, Step
from prep.models.pretrained import ModelName, need_train_extra
from prep.stages.align import search
from prep.stages.align.emissions import ComputeEmissions
from prep.text.alignment.limits import Limits
from prep.text.languages.spoken import spoken_code

_DEFAULT = Limits()
_LARGEST_TEXT = 16 << 20
_NAMED = 3


class Align(Cutter):
    """Cut recordings into rows by their untimed text, or tighten the times of rows, with a CTC model."""

    stays_inside: ClassVar[bool] = False

    model: ModelName | None = Field(None, description="A CTC model's name or folder. By default one for English.")
    text: PipelinePath | None = Field(None, description="A text file, such as a book, for all rows that have no text.")
    language: str | None = Field(None, description="Of rows that have no `lang`, for reading numbers and for MMS.")
    min_seconds: float | None = Field(
        _DEFAULT.min_seconds, ge=0, description="By default 1, except for a row whose text is found whole."
    )
    max_seconds: float = Field(_DEFAULT.max_seconds, gt=0, description="The longest row, with its padding.")
    max_pause: float = Field(_DEFAULT.max_pause, gt=0, description="In seconds. A longer pause always ends a row.")
    padding: float = Field(
        _DEFAULT.padding, ge=0, le=10, description="Seconds at each end of a row, but at most half of the pause there."
    )
    max_shift: float = Field(
        _DEFAULT.max_shift, ge=0, description="How many seconds outside a row's stated times its words may lie."
    )
    keep_timed: bool = Field(False, description="Leave a row that has an `offset`, such as a subtitle, as it is.")
    min_score: float = Field(_DEFAULT.min_score, ge=0, le=1, description="A lower `alignment_score` rejects a row.")
    device: Literal["cpu", "cuda"] = Field("cpu", description="With `cuda`, one process runs on each GPU.")
    batch_size: int | None = Field(
        None, ge=1, description="The windows of 15 s that the model gets at once. By default 1 on a CPU, 16 on a GPU."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.min_seconds is not None and self.min_seconds >= self.max_seconds:
            raise ValueError("min_seconds must be less than max_seconds")
        if self.language and not spoken_code(self.language):
            raise ValueError(f"'{self.language}' is no language. Give a code, such as `de`")
        return self

    @cached_property
    def _book(self) -> str | None:
        if self.text is None:
            return None
        try:
            with open(self.text, "rb") as file:
                data = file.read(_LARGEST_TEXT + 1)
        except OSError as error:
            raise PrepError(f"align cannot read its text, {self.text}: {error.strerror}.") from None
        if len(data) > _LARGEST_TEXT:
            raise PrepError(f"align takes a text of up to {_LARGEST_TEXT >> 20} MB, and {self.text} is larger.")
        if not (book := decode_file(data, self.text)).strip():
            raise PrepError(f"align's text, {self.text}, is empty.")
        return book

    def check(self, rows: pa.Table) -> None:
        need_train_extra("align", "torch", "transformers")
        _ = self._book

    def parts(self) -> Sequence[Step]:
        def book() -> str | None:
            return self._book

        limits = Limits(**self.model_dump(include=set(Limits._fields)))
        options = self.model_dump(include={"model", "language", "device", "batch_size"})
        return (
            search.MarkTexts(has_book=self.text is not None, keep_timed=self.keep_timed),
            ComputeEmissions(**options, book=book),
            search.GatherPassages(),
            search.Search(limits=limits, language=self.language or (None if self.model else "en"), book=book),
            _Cut.model_construct(**dict(self)),
            _LeaveOut(),
        )

    def reads(self) -> Sequence[str]:
        return (columns.AUDIO_FILE,)

    def writes(self) -> Sequence[str]:
        return (columns.TEXT, search.WORDS, search.SCORE)

    def run(self, rows: pa.Table) -> Outcome:
        found = search.alignment_per_row(rows)
        mismatches, segments, unspoken = (pc.struct_field(found, name) for name in ("mismatch", "segments", "unspoken"))
        rejections = [
            Rejection(mismatches.is_valid(), "text_mismatch", lambda row: mismatches[row].as_py()),
            Rejection(
                pc.and_(rows[search.HAS_TEXT], found.is_null()),
                "error",
                "the search of its recording failed, as another row's rejection says",
                unreadable=True,
            ),
        ]
        notes = []
        if ids := rows[columns.ID].filter(mismatches.is_valid()):
            named = ", ".join(map(str, ids[:_NAMED].to_pylist())) + ", ..." * (len(ids) > _NAMED)
            notes.append(f"align rejected {len(ids):,} row(s) whose text does not belong to their audio: {named}.")
        if count := pc.sum(unspoken).as_py():
            notes.append(f"align left out {count:,} word(s) of the text that are not spoken, or not as written.")
        if count := len(rows) - np.count_nonzero(rows[search.HAS_TEXT]):
            cause = "times already, or no text" if self.keep_timed else "no text"
            notes.append(f"align left {count:,} row(s) as they are, because they have {cause}.")
        return Outcome(rejections=rejections, notes=notes, segments=segments)


class _Cut(Align):
    def parts(self) -> Sequence[Step]:
        return (self,)

    def writes(self) -> Sequence[str]:
        return (*super().writes(), search.REASON, search.DETAIL)


class _LeaveOut(Stage):
    """Reject the speech that was left out. It becomes rows first, so that each stretch has its reason and span."""

    def run(self, rows: pa.Table) -> Outcome:
        reasons, details = rows[search.REASON].cast(pa.string()), rows[search.DETAIL]
        values = {name: rows[name] for name in (columns.OFFSET, columns.DURATION, search.SCORE)}
        return Outcome(
            rejections=[
                Rejection(pc.equal(reasons, reason), reason, lambda row: details[row].as_py(), values=values)
                for reason in pc.unique(reasons).drop_null().to_pylist()
            ]
        )

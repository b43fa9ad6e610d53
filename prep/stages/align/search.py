"""The second half of `align`: finding each row's text in its recording's emissions. It runs no model.

Thousands of subtitles may share a recording, so its first row takes all their texts to a worker, and brings back all
their results.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.extractors import Extracted, RowExtractor
from prep.core.steps import Outcome, Stage, Step
from prep.stages.common.tables import column_or_nulls
from prep.text.alignment.limits import Limits
from prep.text.languages.spoken import looks_english, spoken_code

if TYPE_CHECKING:
    from prep.text.alignment.cutting import Segment

WORDS, SCORE = "words", "alignment_score"
REASON, DETAIL = "row.left_out", "row.left_out_detail"
HAS_TEXT, EMISSIONS = "row.has_text", "audio.emissions"
_PASSAGES, _FOUND, _RECORDING, _POSITION = "row.passages", "row.alignments", "row.recording_number", "row.turn"
_ONE_RECORDING = (HAS_TEXT, columns.SPLIT, columns.AUDIO_FILE, columns.AUDIO_MEMBER, columns.AUDIO_CHANNEL)
_SAMPLED_CHARACTERS = 20_000

_NUMBER, _STRING = pa.float64(), pa.string()
_WORD = pa.struct({"word": _STRING, "start": _NUMBER, "end": _NUMBER, "score": _NUMBER})
_SEGMENT = pa.struct(
    {columns.OFFSET: _NUMBER, columns.DURATION: _NUMBER, columns.TEXT: _STRING, WORDS: pa.list_(_WORD), SCORE: _NUMBER}
    | {REASON: _STRING, DETAIL: _STRING}
)
_ALIGNMENT = pa.struct({"segments": pa.list_(_SEGMENT), "mismatch": _STRING, "unspoken": pa.int64()})


def _column(rows: pa.Table, name: str, kind: pa.DataType) -> pa.Array:
    return column_or_nulls(rows, name, kind).combine_chunks()


def _has_own_text(rows: pa.Table) -> pa.Array:
    return pc.match_substring_regex(_column(rows, columns.TEXT, pa.large_string()), r"[^\s\pZ]").fill_null(False)


class MarkTexts(Stage):
    """Mark the rows that have a text to align, so that the model skips the others."""

    has_book: bool
    keep_timed: bool = False

    def writes(self) -> Sequence[str]:
        return (HAS_TEXT,)

    def run(self, rows: pa.Table) -> Outcome:
        has_text = pc.or_(_has_own_text(rows), self.has_book)
        if not pc.any(has_text).as_py():
            raise PrepError(
                "align has no text: the rows have none. Name a file for all of them with `text: book.txt`, "
                "or cut them with `segment`."
            )
        if self.keep_timed:
            has_text = pc.and_(has_text, _column(rows, columns.OFFSET, _NUMBER).is_null())
        return Outcome({HAS_TEXT: has_text})


class GatherPassages(Stage):
    """Give the first row of each recording the texts and times of all its rows."""

    def writes(self) -> Sequence[str]:
        return (_PASSAGES, EMISSIONS, _RECORDING, _POSITION)

    def run(self, rows: pa.Table) -> Outcome:
        keys = [_column(rows, name, _STRING).dictionary_encode("encode").indices for name in _ONE_RECORDING]
        _, firsts, recordings = np.unique(np.stack(keys), axis=1, return_index=True, return_inverse=True)
        first_rows = firsts[recordings.ravel()]
        order, counts = np.argsort(first_rows, kind="stable"), np.bincount(first_rows, minlength=len(rows))
        offsets = np.append(0, np.cumsum(counts))
        positions = np.argsort(order) - offsets[first_rows]
        is_unsearched = (counts == 0) | ~np.asarray(rows[HAS_TEXT])
        fields = {
            "text": pc.if_else(_has_own_text(rows), _column(rows, columns.TEXT, pa.large_string()), None),
            "lang": _column(rows, columns.LANG, _STRING),
            "offset": _column(rows, columns.OFFSET, _NUMBER),
            "duration": _column(rows, columns.STATED_DURATION, _NUMBER),
        }
        passages = pa.StructArray.from_arrays(list(fields.values()), list(fields)).take(order)
        return Outcome(
            {
                _PASSAGES: pa.LargeListArray.from_arrays(offsets, passages, mask=pa.array(is_unsearched)),
                EMISSIONS: rows[EMISSIONS].take(pa.array(np.arange(len(rows)), mask=is_unsearched)),
                _RECORDING: first_rows,
                _POSITION: positions,
            }
        )


class Search(RowExtractor):
    """Align all of a recording's texts with its emissions, and cut them into segments."""

    version: ClassVar[int] = 3
    measurements: ClassVar[Mapping[str, pa.DataType]] = {_FOUND: pa.list_(_ALIGNMENT)}

    limits: Limits
    language: str | None
    book: Callable[[], str | None] | None
    book_text: str | None = None

    def inputs(self) -> Sequence[str]:
        return (EMISSIONS, _PASSAGES)

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Self:
        return self.model_copy(update={"book": None, "book_text": self.book and self.book()})

    def cached_settings(self) -> dict[str, Any]:
        book = self.book_text and xxhash.xxh3_128_hexdigest(self.book_text.encode())
        return {"limits": list(map(repr, self.limits)), "language": self.language, "book": book}

    def extract(self, values: Mapping[str, Any]) -> Extracted:
        if not (given := values[_PASSAGES]):
            return Extracted(None)
        from prep.text.alignment.cutting import Passage, cut_recording
        from prep.text.alignment.emissions import Emissions

        texts = [each["text"] or self.book_text or "" for each in given]
        sample = " ".join(text[:_SAMPLED_CHARACTERS] for text in texts[:1000])
        default = spoken_code(self.language) or ("en" if looks_english([sample]) else None)
        passages = [
            Passage(text, spoken_code(each["lang"]) or default, each["offset"], each["duration"], not each["text"])
            for text, each in zip(texts, given, strict=True)
        ]
        alignments = cut_recording(Emissions.from_array(values[EMISSIONS]), passages, self.limits)
        found = [
            ([_fields(segment, passage.offset or 0) for segment in each.segments], each.mismatch, each.unspoken)
            for passage, each in zip(passages, alignments, strict=True)
        ]
        return Extracted(None, {_FOUND: found})


def _fields(segment: "Segment", row_offset: float) -> tuple[Any, ...]:
    start, end, *others = segment
    return start - row_offset, end - start, *others


def alignment_per_row(rows: pa.Table) -> pa.ChunkedArray:
    """Return each row's alignment, from its recording's first row. Null if the recording was not searched."""
    first_rows, positions = np.asarray(rows[_RECORDING]), np.asarray(rows[_POSITION])
    own = np.asarray(pc.list_value_length(rows[_FOUND]).fill_null(0))
    starts = np.full(first_rows.max() + 1, -1)
    starts[first_rows[own > 0]] = (np.cumsum(own) - own)[own > 0]
    return pc.list_flatten(rows[_FOUND]).take(pa.array(starts[first_rows] + positions, mask=starts[first_rows] < 0))

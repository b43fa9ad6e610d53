"""The stage `numbers_to_words`."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.steps import Outcome, Stage, Step
from prep.stages.clean_text import CleanText
from prep.text.batches import batches
from prep.text.signs import has_signs, words_with_signs

# Arrow compiles the pattern for signs twice for each batch, which takes as long as searching 1 MB.
_BATCH_BYTES = 1 << 23
_RAW_TEXT = "raw_text"


class NumbersToWords(Stage):
    """Spell out the numbers and spoken signs in `text`. It works best before `clean_text`."""

    amends_columns: ClassVar[bool] = True

    language: str | None = Field(None, description="By default each row's `lang`.")
    years: bool = Field(True, description='Whether to read 1984 as a year, "nineteen eighty four", where that differs.')
    keep_raw: bool = Field(False, description="Whether `raw_text` keeps the text as it was, in rows that have none.")

    def reads(self) -> Sequence[str]:
        return (columns.TEXT,)

    def harm_from(self, earlier: Step) -> str | None:
        if isinstance(earlier, CleanText) and "punctuation" in earlier.strip and earlier.signs == "strip":
            return "strips the signs around numbers, so that '5%' would become 'five'"
        return None

    def writes(self) -> Sequence[str]:
        return (columns.TEXT, columns.UNSPELT, *[_RAW_TEXT] * self.keep_raw)

    def check(self, rows: pa.Table) -> None:
        from prep.text.numbers.by_language import speller
        from prep.text.numbers.words import LANGUAGES, require_libraries

        require_libraries()
        if self.language and not speller(self.language):
            raise PrepError(
                f"numbers_to_words cannot spell in '{self.language}'. It knows: {', '.join(LANGUAGES)}. "
                "For another language, write the words with clean_text's `replace`, "
                "or reject the rows with `drop_flagged: {checks: [spoken_signs]}`."
            )
        if not self.language and columns.LANG not in rows.column_names:
            raise PrepError("numbers_to_words needs a language, and the rows have no `lang`. Set `language: en`, say.")

    def run(self, rows: pa.Table) -> Outcome:
        parts = (self._spelt(batch, languages) for batch, languages in _with_languages(rows, self.language))
        done = spill.collect(parts if len(rows) else [self._spelt(pa.array([], pa.string()), [])])
        column, left = done[columns.TEXT], np.asarray(done[columns.UNSPELT])
        notes = [
            f"{np.count_nonzero(left):,} rows keep digits or signs that numbers_to_words has no sure reading for, "
            f"such as {words_with_signs(column[row].as_py())[0]!r}."
            for row in np.flatnonzero(left)[:1].tolist()
        ]
        written = {columns.TEXT: column, columns.UNSPELT: done[columns.UNSPELT]}
        if self.keep_raw:
            texts = [rows[name] for name in (_RAW_TEXT, columns.TEXT) if name in rows.column_names]
            written[_RAW_TEXT] = pc.coalesce(*(each.cast(pa.string()) for each in texts))
        return Outcome(columns=written, notes=notes)

    def _spelt(self, batch: pa.StringArray, languages: Sequence[str | None]) -> pa.Table:
        """The stage's columns for a batch."""
        from prep.text.numbers.by_language import speller

        mask = has_signs(batch)
        texts = batch.filter(mask).to_pylist()
        for index, row in enumerate(np.flatnonzero(mask).tolist()):
            if chosen := speller(languages[row], self.years):
                texts[index] = chosen.spell(texts[index])
        changed = pa.array(texts, pa.string())
        left, still = np.zeros(len(batch), bool), has_signs(changed)
        left[np.flatnonzero(mask)[still]] = [bool(words_with_signs(text)) for text in changed.filter(still).to_pylist()]
        spelt = pc.replace_with_mask(batch, pa.array(mask), changed) if texts else batch
        return pa.table({columns.TEXT: spelt, columns.UNSPELT: left})


def _with_languages(rows: pa.Table, language: str | None) -> Iterator[tuple[pa.StringArray, list[str | None]]]:
    """Yield batches of transcripts with each row's language: `language` if given, or else the row's own."""
    start = 0
    for batch in batches(rows[columns.TEXT], _BATCH_BYTES):
        if language or columns.LANG not in rows.column_names:
            yield batch, [language] * len(batch)
        else:
            yield batch, rows[columns.LANG].slice(start, len(batch)).to_pylist()
        start += len(batch)

"""The stage `numbers_to_words`."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from prep import columns
from prep.errors import PrepError
from prep.stage import Outcome, Stage, Step
from prep.stages.clean_text import CleanText
from prep.text.batches import with_languages
from prep.text.numbers import DIGIT, speller, spelling_languages


class NumbersToWords(Stage):
    """Spell out the numbers in `text`. It belongs before `clean_text`, which strips the signs around them."""

    language: str | None = Field(None, description="By default each row's `lang`.")
    years: bool = Field(True, description='Whether English reads 1100 to 2099 in pairs, as "nineteen eighty four".')

    def reads(self) -> Sequence[str]:
        return (columns.TEXT,)

    def harm_from(self, earlier: Step) -> str | None:
        if isinstance(earlier, CleanText) and "punctuation" in earlier.strip:
            return "strips the signs around numbers, so that '5%' would become 'five'"
        return None

    def writes(self) -> Sequence[str]:
        return (columns.TEXT,)

    def check(self, rows: pa.Table) -> None:
        known = spelling_languages()
        if self.language and not speller(self.language):
            raise PrepError(f"numbers_to_words cannot spell in '{self.language}'. It knows: {', '.join(known)}.")
        if not self.language and columns.LANG not in rows.column_names:
            raise PrepError("numbers_to_words needs a language, and the rows have no `lang`. Set `language: en`, say.")

    def run(self, rows: pa.Table) -> Outcome:
        spelt = []
        left: list[str] = []
        for batch, languages in with_languages(rows, self.language):
            has_digits = pc.match_substring_regex(batch, r"\p{Nd}").fill_null(False)
            texts = batch.filter(has_digits).to_pylist()
            for index, row in enumerate(np.flatnonzero(has_digits).tolist()):
                if chosen := speller(languages[row] or "", self.years):
                    texts[index] = chosen.spell(texts[index])
            left += filter(DIGIT.search, texts)
            spelt.append(pc.replace_with_mask(batch, has_digits, pa.array(texts, pa.string())) if texts else batch)
        notes = [
            f"{len(left):,} rows keep digits that numbers_to_words has no sure reading for, such as {example!r}."
            for example in re.findall(r"\S{0,20}\d\S{0,20}", "".join(left[:1]))[:1]
        ]
        return Outcome(columns={columns.TEXT: pa.chunked_array(spelt, pa.string())}, notes=notes)

"""The part of `transcribe` that scores each row's transcript against its hypothesis."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.model_labels import flags
from prep.core.segments import RowMaker
from prep.core.steps import Outcome, Stage, Step
from prep.models.pretrained import need_train_extra
from prep.stages.common.scoring import TextStage, comparable, row_languages, text_stages
from prep.stages.numbers_to_words import NumbersToWords
from prep.text.batches import Texts, batches, strings, zero_for_null
from prep.text.languages.choice import distinct_languages
from prep.text.languages.codes import is_unstated
from prep.text.languages.spoken import spoken_code

_RATES = (columns.WER, columns.CER, columns.MER)
_FEW_ROWS = 10
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"


class ScoreTranscripts(Stage):
    """Compute error rates. It is a step of its own, so that a new transcript or limit runs no model."""

    needs_final_input: ClassVar[bool] = True

    max_cer: float
    language: str | None = None
    text_may_change: bool = False
    """Whether a later stage may write the transcripts."""
    cleaning: tuple[TextStage, ...] = ()
    """The stages that the transcripts have passed."""
    later_cleaning: tuple[TextStage, ...] = ()
    """Those that they will pass."""

    def reads(self) -> Sequence[str]:
        return (columns.HYPOTHESIS,)

    def reads_if_present(self) -> Sequence[str]:
        return () if self.text_may_change else (columns.TEXT,)

    def writes(self) -> Sequence[str]:
        return (*_RATES, columns.MISMATCH, columns.WORDS, columns.CHARACTERS)

    def among(self, steps: Sequence[Step]) -> Self:
        """Later text stages are applied to both sides here, so a score is the same wherever they stand."""
        later = takewhile(lambda step: not isinstance(step, RowMaker), steps[steps.index(self) + 1 :])
        writers = [step for step in later if columns.TEXT in step.writes()]
        cleaning = text_stages(writers)
        may_change = self.text_may_change or len(cleaning) == len(writers)
        return self.model_copy(update={"later_cleaning": cleaning, "text_may_change": may_change})

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Self:
        return self.model_copy(update={"cleaning": text_stages(earlier)})

    def run(self, rows: pa.Table) -> Outcome:
        if columns.TEXT not in rows.column_names:
            return Outcome()
        labelled = np.asarray(rows[columns.TEXT].is_valid()) & ~flags(rows, columns.FILLED)
        stages = (*self.cleaning, *self.later_cleaning)
        languages = row_languages(rows, stages, self.language).filter(labelled)
        references = comparable(rows[columns.TEXT].filter(labelled), languages, self.later_cleaning)
        hypotheses = comparable(rows[columns.HYPOTHESIS].filter(labelled), languages, stages)
        rates, (words, characters, _) = _error_rates(references, hypotheses)
        mismatched = rates[1] > self.max_cer
        if mismatched.any():
            sides = (texts.filter(mismatched) for texts in (references, hypotheses, languages))
            mismatched[mismatched.copy()] = self._differ_when_spelt(*sides)
        # A Chinese character is about as much speech as three letters.
        is_unspaced = 4 * zero_for_null(pc.count_substring_regex(references, _UNSPACED)) > characters
        found = dict(zip(_RATES, map(pa.array, rates), strict=True))
        found |= {columns.WORDS: pa.array(words, mask=is_unspaced), columns.CHARACTERS: pa.array(characters)}
        places = pa.array(np.cumsum(labelled) - 1, mask=~labelled)
        scores = {name: values.take(places) for name, values in found.items()}
        scores[columns.MISMATCH] = pa.array(mismatched).take(places).fill_null(False)
        return Outcome(scores, notes=list(_doubts(languages, mismatched)))

    def _differ_when_spelt(self, references: Texts, hypotheses: Texts, languages: Texts) -> np.ndarray:
        """One side may write `$5` where the other has `five dollars`, and neither is wrong."""
        numeric = pc.or_(*(pc.match_substring_regex(side, r"[^\pL\pM\s']") for side in (references, hypotheses)))
        differ, numeric = np.ones(len(references), bool), np.asarray(numeric)
        if numeric.any():
            need_train_extra("transcribe", "num2words", "unicode_rbnf", "babel")
            # With no language, English is the likeliest, and a wrong guess only leaves the row flagged.
            spoken = pc.fill_null(languages.filter(numeric), "en")
            spelt = (comparable(side.filter(numeric), spoken, [NumbersToWords()]) for side in (references, hypotheses))
            differ[numeric] = _error_rates(*spelt)[0][1] > self.max_cer
        return differ


def _error_rates(references: Texts, hypotheses: Texts) -> tuple[np.ndarray, np.ndarray]:
    """WER, CER and MER, and the references' tokens behind them, each with a value for every row."""
    from prep.text.error_rates import character_errors, mixed_errors, word_errors

    edits, tokens = np.empty((2, len(_RATES), len(references)), np.int32)
    sides = ((text for batch in batches(side) for text in strings(batch)) for side in (references, hypotheses))
    for row, pair in enumerate(zip(*sides, strict=True)):
        found = [errors(*pair) for errors in (word_errors, character_errors, mixed_errors)]
        edits[:, row], tokens[:, row] = [each.edits for each in found], [each.tokens for each in found]
    return edits / np.maximum(tokens, 1), tokens


def _doubts(languages: Texts, mismatched: np.ndarray) -> Iterator[str]:
    """Where most of a language's rows differ from their hypotheses, the model may be at fault."""
    for lang in distinct_languages(languages) if mismatched.any() else ():
        flags = mismatched[np.asarray(pc.is_in(languages, pa.array([lang], pa.string())))]
        is_reworded = spoken_code(lang) == "yue" and flags.any()
        if is_reworded or (len(flags) >= _FEW_ROWS and flags.mean() > 0.5):
            named = "" if is_unstated(lang) else f" in '{lang}'"
            cause = "may have misjudged their language, which `language` names" if not named else "may not know it well"
            cause = "may have written their Cantonese as standard Chinese" if is_reworded else cause
            yield (
                f"{flags.sum():,} of {len(flags):,} transcripts{named} differ from their hypotheses. "
                f"Listen to a few before dropping them: the model {cause}."
            )

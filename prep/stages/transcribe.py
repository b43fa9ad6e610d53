"""The stage `transcribe`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PrivateAttr

from prep.core import columns
from prep.core.digests import content_digest
from prep.core.errors import PrepError
from prep.core.extractors import Extracted, Resources, RowExtractor, Variation
from prep.core.steps import Outcome, Stage, Step
from prep.models.asr import Transcriber, spelling_digest
from prep.models.batching import BatchSize, model_resources
from prep.models.defaults import PROMPTS, transcribing_model
from prep.models.languages import ModelLanguages
from prep.models.pretrained import ModelName, check_unchanged, model_digest, model_folder, need_train_extra
from prep.stages._scoring import TextStage, comparable, row_languages, text_stages
from prep.stages.numbers_to_words import NumbersToWords
from prep.text.batches import Texts, batches, strings
from prep.text.language_choice import distinct_languages, renamed
from prep.text.language_sample import LanguageSample
from prep.text.languages import is_unstated
from prep.text.speech_languages import looks_english, spoken_code

_RATES = (columns.WER, columns.CER, columns.MER)
_FEW_ROWS = 10


@dataclass(frozen=True)
class _Plan:
    """The model for a run's rows, and what each is told of its language."""

    folder: Path
    digest: str
    codes: Mapping[str | None, str | None]
    """The model's code for each value of `lang`."""
    notes: Sequence[str] = ()


class Transcribe(RowExtractor):
    """Store a speech recogniser's hypothesis for each row, and how far the transcript is from it."""

    version: ClassVar[int] = 1
    measurements: ClassVar[Mapping[str, pa.DataType]] = {columns.HYPOTHESIS: pa.string()}
    # Whatever the options say, since cached rows may come from a run with others.
    varies_with: ClassVar[Sequence[Variation]] = ("batch", "device")

    model: ModelName | None = Field(
        None, description="A CTC or Whisper model's name or folder. By default one that knows the rows' languages."
    )
    language: str | None = Field(
        None, description="Of rows that have no `lang`, such as `hi`. By default Whisper detects each one's."
    )
    language_codes: dict[str, str] = Field(
        default_factory=dict, description="The model's language for a value of `lang` that it lacks, as in `{yue: zh}`."
    )
    device: Literal["cpu", "cuda"] = Field("cpu", description="With `cuda`, one process runs on each GPU.")
    batch_size: BatchSize = None
    max_cer: float = Field(0.5, ge=0, description="A row above it is a `transcript_mismatch`.")

    _plan: _Plan = PrivateAttr()
    _reads_lang: bool = PrivateAttr(False)
    _transcriber: Transcriber = PrivateAttr()

    @property
    def resources(self) -> Resources:  # type: ignore[override]
        return model_resources(self.device, self.batch_size)

    def parts(self) -> Sequence[Step]:
        return self, _Score(max_cer=self.max_cer, language=self.language)

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE, *([columns.LANG] if self._reads_lang else []))

    def reads_if_present(self) -> Sequence[str]:
        return (columns.LANG,)

    def check(self, rows: pa.Table) -> None:
        # The rows' languages are checked later, because a stage before this one may filter or set them.
        need_train_extra("transcribe", "torch", "transformers")
        if self.model is None:
            return
        known = self._given
        if self.language and not (known.codes or known.generates or known.knows_only_english):
            raise PrepError(f"transcribe: `language` is for models such as Whisper, and {self.model} is a CTC model.")
        for name in filter(None, [self.language, *self.language_codes.values()]) if known.codes else ():
            known.choice().resolve(name)

    @cached_property
    def _given(self) -> ModelLanguages:
        return ModelLanguages(str(self.model), model_folder(str(self.model)))

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Self:
        sample = LanguageSample(rows)
        name = self.model or transcribing_model(map(self._spoken, sample), sample.unstated_texts())
        # A default model's weights are fetched only once it is known to suit the rows.
        known = self._given if self.model else ModelLanguages(name, model_folder(name, weights=False))
        codes = self._codes(known, sample)
        folder = known.folder if self.model else model_folder(name)
        digest = f"{model_digest(folder)}-{spelling_digest(folder)}"
        for code in sorted(set(map(str, codes.values()))) if known.has_adapters else ():
            digest += f"-{content_digest([known.adapter(code)])}"
        notes = [] if self.model else [f"transcribe used {name}, its default for these rows."]
        if self.language and len(used := sorted(set(map(str, codes.values())))) > 1:
            notes.append(
                f"Each row was transcribed in its own language ({', '.join(used)}), not always '{self.language}'."
            )
        ready = self.model_copy()
        ready._plan = _Plan(folder, digest, codes, notes)
        ready._reads_lang = bool(known.codes) and columns.LANG in rows.column_names
        return ready

    def _spoken(self, lang: str | None) -> str | None:
        """The language that rows with this `lang` are taken to be in."""
        return renamed(lang, self.language_codes) or (lang if spoken_code(lang) else self.language)

    def _codes(self, known: ModelLanguages, rows: LanguageSample) -> dict[str | None, str | None]:
        if self.language:
            rows.check_script(self.language)
        if not known.codes:
            if cause := known.cannot_read(rows, self.language, self.language_codes):
                raise PrepError(f"transcribe: {known.name} {cause}. Leave `model` out, to get one that suits the rows.")
            return {None: self.language if known.generates and not known.knows_only_english else None}
        choice = known.choice(self.language, self.language_codes)
        # A value that names no language, such as `mixed`, leaves it to be detected.
        stated = {lang: lang if spoken_code(lang) or self._spoken(lang) != self.language else None for lang in rows}
        chosen = choice.for_rows(list(stated.values()))
        codes = {lang: chosen[value] for lang, value in stated.items()}
        if known.has_adapters and None in codes.values():
            if not looks_english(rows.unstated_texts()):
                raise PrepError(f"transcribe: {known.name} cannot detect a language. Name it with `language: CODE`.")
            codes = {lang: code or choice.resolve("en") for lang, code in codes.items()}
        return codes

    def cached_settings(self) -> dict[str, Any]:
        # Not the device or batch size: rows that a GPU transcribed must still be known on a machine that has none.
        renames = {"language_codes": self.language_codes} if self.language_codes and self._reads_lang else {}
        prompts = {"prompts": PROMPTS} if self.model is None and "yue" in self._plan.codes.values() else {}
        return {"model": self._plan.digest, "language": self.language, **renames, **prompts}

    def setup(self) -> None:
        self._transcriber = Transcriber(self._plan.folder, self.device, self.resources.batch_rows)
        check_unchanged(self._plan.folder, self._plan.digest.partition("-")[0])

    def extract_batch(self, batch: Sequence[Mapping[str, Any]]) -> list[Extracted]:
        alike: dict[tuple[str | None, int], list[int]] = {}
        for row, values in enumerate(batch):
            lang = values.get(columns.LANG)
            language = self._plan.codes[None if lang is None else str(lang)]
            alike.setdefault((language, values[columns.SAMPLE_RATE]), []).append(row)
        texts: dict[int, str] = {}
        for (language, rate), rows in alike.items():
            prompt = None if self.model else PROMPTS.get(language or "")
            waveforms = [batch[row][columns.AUDIO] for row in rows]
            texts.update(zip(rows, self._transcriber.transcribe(waveforms, rate, language, prompt), strict=True))
        return [Extracted(None, {columns.HYPOTHESIS: texts[row]}) for row in range(len(batch))]

    def conclude(self, rows: pa.Table) -> Outcome:
        return Outcome(notes=self._plan.notes)


class _Score(Stage):
    """Apart from the model, so that a new transcript or limit costs only edit distances."""

    needs_final_input: ClassVar[bool] = True

    max_cer: float
    language: str | None = None
    cleaning: tuple[TextStage, ...] = ()
    """The stages that the transcripts have passed."""

    def reads(self) -> Sequence[str]:
        return (columns.HYPOTHESIS,)

    def reads_if_present(self) -> Sequence[str]:
        return (columns.TEXT,)

    def writes(self) -> Sequence[str]:
        return (*_RATES, columns.MISMATCH)

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Self:
        return self.model_copy(update={"cleaning": text_stages(earlier)})

    def run(self, rows: pa.Table) -> Outcome:
        if columns.TEXT not in rows.column_names:
            return Outcome()
        languages = row_languages(rows, self.cleaning, self.language)
        references = comparable(rows[columns.TEXT], languages, ())
        hypotheses = comparable(rows[columns.HYPOTHESIS], languages, self.cleaning)
        rates = _error_rates(references, hypotheses)
        labelled = np.asarray(rows[columns.TEXT].is_valid())
        mismatched = (rates[1] > self.max_cer) & labelled
        if mismatched.any():
            sides = (texts.filter(mismatched) for texts in (references, hypotheses, languages))
            mismatched[mismatched.copy()] = self._differ_when_spelt(*sides)
        scores = {name: pa.array(values, mask=~labelled) for name, values in zip(_RATES, rates, strict=True)}
        notes = list(_doubts(languages.filter(labelled), mismatched[labelled]))
        return Outcome({**scores, columns.MISMATCH: mismatched}, notes=notes)

    def _differ_when_spelt(self, references: Texts, hypotheses: Texts, languages: Texts) -> np.ndarray:
        """One side may write `$5` where the other has `five dollars`, and neither is wrong."""
        numeric = pc.or_(*(pc.match_substring_regex(side, r"[^\pL\pM\s']") for side in (references, hypotheses)))
        differ, numeric = np.ones(len(references), bool), np.asarray(numeric)
        if numeric.any():
            need_train_extra("transcribe", "num2words", "unicode_rbnf", "babel")
            # With no language, English is the likeliest, and a wrong guess only leaves the row flagged.
            spoken = pc.fill_null(languages.filter(numeric), "en")
            spelt = (comparable(side.filter(numeric), spoken, [NumbersToWords()]) for side in (references, hypotheses))
            differ[numeric] = _error_rates(*spelt)[1] > self.max_cer
        return differ


def _error_rates(references: Texts, hypotheses: Texts) -> np.ndarray:
    """WER, CER and MER, each with a value for every row."""
    from prep.text.error_rates import character_errors, mixed_errors, word_errors

    rates = np.empty((len(_RATES), len(references)))
    sides = ((text for batch in batches(side) for text in strings(batch)) for side in (references, hypotheses))
    for row, pair in enumerate(zip(*sides, strict=True)):
        rates[:, row] = [errors(*pair).rate for errors in (word_errors, character_errors, mixed_errors)]
    return rates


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

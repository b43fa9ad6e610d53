"""The stage `transcribe`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PrivateAttr

from prep.core import columns
from prep.core.digests import content_digest
from prep.core.errors import PrepError, how_to_install
from prep.core.extractors import Extracted, Resources, RowExtractor, Variation
from prep.core.steps import Outcome, Step
from prep.models.asr import Engine, Hypothesis, Precision, Transcriber, tokenizer_digest
from prep.models.batching import model_resources
from prep.models.defaults import PROMPTS, transcribing_model
from prep.models.languages import ModelLanguages
from prep.models.pretrained import ModelName, check_unchanged, model_digest, model_folder, need_train_extra
from prep.models.whisper_prompt import WhisperPrompt
from prep.stages.transcribe.pseudo_labels import FillText, PoolLanguages
from prep.stages.transcribe.scores import ScoreTranscripts
from prep.text.languages.choice import renamed
from prep.text.languages.sample import LanguageSample
from prep.text.languages.spoken import looks_english, spoken_code

_WHISPER_ROWS_ON_A_GPU, _SMALL_WHISPER_ROWS_ON_A_CPU = 32, 8
_LARGE_WHISPER_WIDTH = 1024  # from here on a batch would take minutes on a core, and gigabytes
_WHISPER_SAMPLES = 30 * 16000


@dataclass(frozen=True)
class _Plan:
    """The model for a run's rows, and what each is told of its language."""

    folder: Path
    digest: str
    codes: Mapping[str | None, str | None]
    """The model's code for each value of `lang`."""
    engine: str
    whisper: WhisperPrompt | None
    only_language: str | None
    """Of a model that knows no other."""
    notes: Sequence[str] = ()


class Transcribe(RowExtractor):
    """Store a speech recogniser's hypothesis for each row, score transcripts against it, and fill in missing ones."""

    version: ClassVar[int] = 3
    measurements: ClassVar[Mapping[str, pa.DataType]] = {
        columns.HYPOTHESIS: pa.string(),
        columns.HYPOTHESIS_LANG: pa.string(),
        columns.HYPOTHESIS_CONFIDENCE: pa.float64(),
        columns.NO_SPEECH: pa.float64(),
        columns.UNFINISHED: pa.bool_(),
        columns.DETECTED_LANGS: pa.list_(pa.struct({"code": pa.string(), "probability": pa.float32()})),
    }
    # Whatever the options say, since cached rows may come from a run with others.
    varies_with: ClassVar[Sequence[Variation]] = ("batch", "device")

    model: ModelName | None = Field(
        None, description="A CTC or Whisper model's name or folder. By default one that knows the rows' languages."
    )
    fill_text: bool = Field(False, description="Rows with no transcript get the hypothesis, marked `model_labelled`.")
    language: str | None = Field(
        None, description="Of rows that have no `lang`, such as `hi`. By default Whisper detects it."
    )
    language_codes: dict[str, str] = Field(
        default_factory=dict, description="The model's language for a value of `lang` that it lacks, as in `{yue: zh}`."
    )
    device: Literal["cpu", "cuda"] = Field("cpu", description="With `cuda`, one process runs on each GPU.")
    engine: Literal["auto", "transformers", "ctranslate2"] = Field(
        "auto", description="What runs the model. By default CTranslate2 for Whisper on a CPU, and else Transformers."
    )
    precision: Precision = Field(
        "auto", description="By default float32 on a CPU and float16 on a GPU. `int8` is faster and less accurate."
    )
    batch_size: int | None = Field(
        None, ge=1, description="The most rows that the model gets at once. By default 1 to 32, by model and device."
    )
    max_cer: float = Field(0.5, ge=0, description="A row above it is a `transcript_mismatch`.")

    _plan: _Plan = PrivateAttr()
    _resources: Resources | None = PrivateAttr(None)
    _reads_lang: bool = PrivateAttr(False)
    _is_last_pass: bool = PrivateAttr(True)
    _transcriber: Transcriber = PrivateAttr()

    @property
    def resources(self) -> Resources:  # type: ignore[override]
        return self._resources or model_resources(self.device, self.batch_size)

    def parts(self) -> Sequence[Step]:
        score = ScoreTranscripts(max_cer=self.max_cer, language=self.language, text_may_change=self.fill_text)
        passes: list[Step] = [PoolLanguages(is_detected=False), self]
        if self.fill_text and not self.language:
            # The second pass finds all but the overruled rows in the cache.
            first = self.model_copy()
            first._is_last_pass = False
            passes[1:1] = first, PoolLanguages()
        return (*passes, *[FillText(language=self.language)] * self.fill_text, score)

    def inputs(self) -> Sequence[str]:
        return (columns.AUDIO, columns.SAMPLE_RATE, columns.POOLED_LANG, *([columns.LANG] if self._reads_lang else []))

    def reads_if_present(self) -> Sequence[str]:
        return () if self.fill_text else (columns.LANG,)  # Filling writes it.

    def check(self, rows: pa.Table) -> None:
        # The rows' languages are checked later, because a stage before this one may filter or set them.
        need_train_extra("transcribe", "torch", "transformers")
        if self.model is None:
            self._choose_engine(self.fill_text or self._needs_ctranslate2)
            return
        known = self._given
        whisper = WhisperPrompt.read(known.folder) if known.codes or known.knows_only_english else None
        self._choose_engine(bool(whisper and whisper.has_openai_vocabulary))
        if self.language and not (known.codes or known.generates or known.knows_only_english):
            raise PrepError(f"transcribe: `language` is for models such as Whisper, and {self.model} is a CTC model.")
        for name in filter(None, [self.language, *self.language_codes.values()]) if known.codes else ():
            known.choice().resolve(name)

    @property
    def _needs_ctranslate2(self) -> bool:
        return self.engine == "ctranslate2" or self.precision == "int8"

    def _choose_engine(self, is_whisper: bool) -> str:
        if self._needs_ctranslate2 and self.engine == "transformers":
            raise PrepError("transcribe: `precision: int8` needs `engine: ctranslate2`.")
        if self._needs_ctranslate2 and not is_whisper:
            raise PrepError(
                "transcribe: CTranslate2 and int8 are for Whisper with its own vocabulary and generation config, "
                f"which {self.model} is not. Leave `engine` and `precision` out."
            )
        # CTranslate2's wheels need other CUDA libraries than those that torch brings.
        if self.engine == "transformers" or not is_whisper or (self.device == "cuda" and not self._needs_ctranslate2):
            return "transformers"
        # No fallback, since what is installed must not decide a version's transcripts.
        if not find_spec("ctranslate2"):
            raise PrepError(
                f"transcribe runs Whisper on ctranslate2, which is not installed. {how_to_install('train')} "
                "Or set `engine: transformers`, which is slower."
            )
        return "ctranslate2"

    @cached_property
    def _given(self) -> ModelLanguages:
        return ModelLanguages(str(self.model), model_folder(str(self.model)))

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Self:
        sample = LanguageSample(rows)
        name = self.model or transcribing_model(
            map(self._spoken, sample), sample.unstated_texts(), self.fill_text or self._needs_ctranslate2
        )
        # A default model's weights are fetched only once it is known to suit the rows.
        known = self._given if self.model else ModelLanguages(name, model_folder(name, weights=False))
        codes = self._codes(known, sample)
        folder = known.folder if self.model else model_folder(name)
        digest = f"{model_digest(folder)}-{tokenizer_digest(folder)}"
        for code in sorted(set(map(str, codes.values()))) if known.has_adapters else ():
            digest += f"-{content_digest([known.adapter(code)])}"
        notes = [] if self.model else [f"transcribe used {name}, its default for these rows."]
        if self.language and len(used := sorted(set(map(str, codes.values())))) > 1:
            notes.append(
                f"Each row was transcribed in its own language ({', '.join(used)}), not always '{self.language}'."
            )
        whisper = WhisperPrompt.read(folder)
        engine = self._choose_engine(bool(whisper and whisper.has_openai_vocabulary))
        if self.precision == "int8":
            notes.append("transcribe ran in int8, which can make more errors than the model's own precision.")
        ready = self.model_copy()
        ready._plan = _Plan(folder, digest, codes, engine, whisper, "en" if known.knows_only_english else None, notes)
        ready._resources = self._whisper_resources(whisper, engine) if whisper else None
        ready._reads_lang = bool(known.codes) and columns.LANG in rows.column_names
        return ready

    def _whisper_resources(self, whisper: WhisperPrompt, engine: str) -> Resources:
        """Each token reads all the decoder's weights, so a batch pays on a CPU too."""
        gains = engine == "ctranslate2" and whisper.width < _LARGE_WHISPER_WIDTH
        usual = _WHISPER_ROWS_ON_A_GPU if self.device == "cuda" else _SMALL_WHISPER_ROWS_ON_A_CPU if gains else 1
        rows = self.batch_size or usual
        return replace(model_resources(self.device, rows), batch_elements=rows * _WHISPER_SAMPLES)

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
        whisper = self._plan.whisper
        follows_device = (
            self.engine == "auto" and self.precision != "int8" and whisper and whisper.has_openai_vocabulary
        )
        engine = {"name": "auto" if follows_device else self._plan.engine, "precision": self.precision}
        return {"model": self._plan.digest, "engine": engine, "language": self.language, **renames, **prompts}

    def setup(self) -> None:
        self._transcriber = Transcriber(self._load_engine(), self.resources.batch_rows)
        check_unchanged(self._plan.folder, self._plan.digest.partition("-")[0])

    def _load_engine(self) -> Engine:
        plan = self._plan
        if plan.engine == "ctranslate2" and plan.whisper:
            from prep.models.asr_ctranslate2 import CTranslate2Engine

            return CTranslate2Engine(plan.folder, plan.digest, plan.whisper, self.device, self.precision)
        from prep.models.asr_transformers import TransformersEngine

        return TransformersEngine(plan.folder, self.device, self.precision)

    def extract_batch(self, batch: Sequence[Mapping[str, Any]]) -> list[Extracted]:
        alike: dict[tuple[str | None, int], list[int]] = {}
        for row, values in enumerate(batch):
            lang = values.get(columns.LANG)
            language = values.get(columns.POOLED_LANG) or self._plan.codes[None if lang is None else str(lang)]
            alike.setdefault((language, values[columns.SAMPLE_RATE]), []).append(row)
        found: dict[int, Hypothesis] = {}
        for (language, rate), rows in alike.items():
            prompt = None if self.model else PROMPTS.get(language or "")
            waveforms = [batch[row][columns.AUDIO] for row in rows]
            found.update(zip(rows, self._transcriber.transcribe(waveforms, rate, language, prompt), strict=True))
        return [self._extracted(found[row]) for row in range(len(batch))]

    def _extracted(self, found: Hypothesis) -> Extracted:
        # Rounded, so that a batch's last bits seldom reach the version's id.
        confidence, no_speech = (each and round(each, 2) for each in (found.confidence, found.no_speech))
        language = found.language or self._plan.only_language
        detected = [(code, round(share, 3)) for code, share in found.detected]
        values = found.text, spoken_code(language) or language, confidence, no_speech, found.unfinished, detected
        return Extracted(None, dict(zip(self.measurements, values, strict=True)))

    def conclude(self, rows: pa.Table) -> Outcome:
        if not self._is_last_pass:
            return Outcome()
        notes = list(self._plan.notes)
        if overruled := pc.count(rows[columns.POOLED_LANG]).as_py():
            notes.append(
                f"Whisper was unsure of the language of {overruled:,} row(s), and transcribed them again in that of "
                "the rows around them."
            )
        if unfinished := pc.sum(rows[columns.UNFINISHED], min_count=0).as_py():
            notes.append(f"{unfinished:,} hypotheses end at the model's limit of tokens, which usually means a loop.")
        return Outcome(notes=notes)

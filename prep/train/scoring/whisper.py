"""Turning rows of any length into text with Whisper, each in its own language."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch

from prep.core import columns
from prep.core.errors import PrepError
from prep.media.payloads import to_float32
from prep.models.devices import eval_mode
from prep.models.pretrained import check_sample_rate, loading
from prep.text.languages.choice import LanguageChoice
from prep.text.languages.sample import LanguageSample
from prep.text.token_column import as_text, tokenized_column
from prep.text.tokenizers.base import DESCRIPTION_FILE
from prep.text.tokenizers.language_tokens import stated_language
from prep.text.tokenizers.vocabulary import read_json
from prep.text.tokenizers.whisper import MAX_TOKENS, WINDOW_SECONDS, WhisperTokens, translated_rows
from prep.train.data.noise import Noise
from prep.train.data.padding import IGNORED, Padding
from prep.train.data.rows import Rows
from prep.train.data.whisper import decoder_batch, log_mels
from prep.train.networks.vocabulary import TOKENIZER_FOLDER
from prep.train.networks.whisper import complete_download, load_processor, load_whisper
from prep.train.scoring.batches import batches_by_length
from prep.train.scoring.scores import Scores, score

DETECT = "auto"
_ROWS_AT_ONCE = {"cpu": 4, "cuda": 16}


class _DecodingLoop(Exception):
    """`generate` is about to decode the same audio again, and would do so for ever."""


class Transcript(NamedTuple):
    text: str
    loss: float = 0
    """Summed over the `tokens` of the reference. A row past Whisper's limits has none."""
    tokens: int = 0


class RowLanguages(NamedTuple):
    """What Whisper is told of some rows."""

    choice: LanguageChoice
    codes: Mapping[str | None, str | None]
    """By value of `lang`. None leaves it to the model."""
    task: str
    """For rows with no `task` of their own."""
    translates: np.ndarray


def row_languages(
    rows: Rows, name: str, tokens: WhisperTokens, trained: Mapping[str, Any] = {}, language: str | None = None
) -> RowLanguages:
    """Choose each row's language: `language`, or else by the rows, `tokenize`, and what the model was `trained` for."""
    stages = rows.version.info["pipeline"]["stages"]
    stage = next((entry["tokenize"] or {} for entry in reversed(stages) if "tokenize" in entry), {})
    saved = read_json(rows.version.path / TOKENIZER_FOLDER / DESCRIPTION_FILE, optional=True)
    options, sample = stage.get("options") or {}, LanguageSample(rows.table)
    default = stated_language(options) or saved.get("language") or trained.get("language")
    renames = {key: code for part in (trained, saved, stage) for key, code in part.get("language_codes", {}).items()}
    choice = LanguageChoice(name, list(tokens.languages), default, renames)
    task = options.get("task") or trained.get("task") or "transcribe"
    translates = translated_rows(rows.table, task)
    codes: dict[str | None, str | None] = dict.fromkeys(sample)
    if not tokens.languages:
        other = "rows are to be translated" if translates.any() else sample.not_english(renames, default)
        if other and language != "en":
            raise PrepError(f"{name} knows only English, and {other}. Name one such as openai/whisper-small.")
    elif language is None:
        try:
            codes = {lang: choice.code(lang) for lang in sample}
        except PrepError as error:
            where = "`language_codes` is an option of `tokenize`, and `prep eval` also takes --language CODE."
            raise PrepError(f"{error} {where}") from None
    elif language != DETECT:
        codes = dict.fromkeys(sample, choice.resolve(language))
    return RowLanguages(choice, codes, task, translates)


def trained_for(folder: Path) -> dict[str, Any]:
    """The language, task and `language_codes` that `prep train` gave a model."""
    return read_json(folder / "config.json", optional=True).get("prep_whisper", {})


@dataclass(frozen=True)
class WhisperRecognizer:
    """Transcribes and scores one set of rows, whose `languages` these are."""

    model: Any
    processor: Any
    languages: RowLanguages
    column: str | None = None
    """The references. By default the column that was tokenized."""

    @classmethod
    def load(
        cls, name: str, folder: Path, adapter: Path | None, rows: Rows, language: str | None, column: str | None
    ) -> Self:
        """Load the model `name` from `folder`. The rows are checked before its weights are read."""
        complete_download(name, folder)
        processor = load_processor(folder)
        check_sample_rate(processor.feature_extractor, rows.version.sample_rate)
        tokens = WhisperTokens.of(processor.tokenizer)
        languages = row_languages(rows, name, tokens, trained_for(adapter or folder), language)
        return cls(load_whisper(folder, tokens, adapter), processor, languages, column)

    @cached_property
    def _tokens(self) -> WhisperTokens:
        return WhisperTokens.of(self.processor.tokenizer)

    def transcribe(
        self, rows: Rows, positions: np.ndarray, batch_seconds: float | None = None, noise: Noise | None = None
    ) -> Iterator[dict[int, Transcript]]:
        """Each row's transcript by its position, a batch at a time."""
        extractor, table = self.processor.feature_extractor, rows.table
        references = as_text(table, self.column or tokenized_column(rows.version.info["pipeline"]))
        is_long = table[columns.SAMPLES].to_numpy() > extractor.n_samples
        budget = batch_seconds or WINDOW_SECONDS * _ROWS_AT_ONCE[self.model.device.type]
        # A long row comes alone, and one call of `generate` takes one task.
        seconds, translates = np.where(is_long, np.inf, WINDOW_SECONDS), self.languages.translates
        groups = (positions[translates[positions] == value] for value in (False, True))
        langs = table[columns.LANG].cast(pa.string()) if columns.LANG in table.column_names else pa.nulls(len(table))
        for chosen in rows.in_batches(batch for group in groups for batch in batches_by_length(seconds, group, budget)):
            audio = [noise.add(row[columns.AUDIO], at) if noise else row[columns.AUDIO] for at, row in chosen.items()]
            codes = [self.languages.codes[langs[at].as_py()] for at in chosen]
            first = next(iter(chosen))
            task = "translate" if translates[first] else "transcribe"
            with eval_mode(self.model):
                if is_long[first]:
                    made = [self._long(audio[0], codes[0], task)]
                else:
                    made = self._within_memory(audio, codes, task, [references[at].as_py() for at in chosen])
            yield dict(zip(chosen, made, strict=True))

    def _long(self, samples: np.ndarray, code: str | None, task: str) -> Transcript:
        """Whisper's sequential decoding, in which each window starts at the last timestamp of the one before."""
        extractor = self.processor.feature_extractor
        options = {"truncation": False, "padding": "longest", "return_attention_mask": True, "return_tensors": "pt"}
        inputs = extractor(to_float32(samples), sampling_rate=extractor.sampling_rate, **options).to(self.model.device)
        codes = self._detected([code], input_features=inputs["input_features"])
        return Transcript(self._generate(codes, task, **inputs, return_timestamps=True)[0])

    def _within_memory(
        self, audio: Sequence[np.ndarray], codes: Sequence[str | None], task: str, references: Sequence[str]
    ) -> list[Transcript]:
        """Transcribe a batch, in halves if the GPU runs out of memory, as it may during training."""
        try:
            return self._short(audio, codes, task, references)
        except torch.OutOfMemoryError:
            if len(audio) == 1:
                raise
        halves = slice(len(audio) // 2), slice(len(audio) // 2, None)
        return [each for at in halves for each in self._within_memory(audio[at], codes[at], task, references[at])]

    def _short(
        self, audio: Sequence[np.ndarray], codes: Sequence[str | None], task: str, references: Sequence[str]
    ) -> list[Transcript]:
        """Transcribe rows of up to 30 s, and compute the loss of each reference."""
        tokens, device = self._tokens, self.model.device
        features = log_mels(self.processor.feature_extractor, audio)["input_features"].to(device)
        encoded = self.model.get_encoder()(features)
        codes = self._detected(codes, encoder_outputs=encoded)
        texts, made = self._untimed(features, codes, task), []
        for text, reference, code, states in zip(texts, references, codes, encoded.last_hidden_state, strict=True):
            labels = tokens.untimed(tokens.prefix(code, task), tokens.encode(reference))
            if len(labels) > MAX_TOKENS:
                made.append(Transcript(text))
                continue
            batch = {name: ids.to(device) for name, ids in decoder_batch([((), labels)], IGNORED, Padding()).items()}
            loss = self.model(encoder_outputs=(states[None],), use_cache=False, **batch).loss.item()
            made.append(Transcript(text, loss * (len(labels) - 1), len(labels) - 1))
        return made

    def _detected(self, codes: Sequence[str | None], **inputs: Any) -> list[str | None]:
        """The codes, with the model's own guess in place of each None."""
        if not self._tokens.languages or None not in codes:
            return list(codes)
        by_token = {token: code for code, token in self._tokens.languages.items()}
        guesses = self.model.detect_language(**inputs).tolist()
        return [code or by_token[guess] for code, guess in zip(codes, guesses, strict=True)]

    def _untimed(self, features: torch.Tensor, codes: Sequence[str | None], task: str) -> list[str]:
        """Decode with no timestamps.

        If a model writes them anyway, `generate` can loop, and each row then gets one pass.
        """
        seen = set()

        def watch(progress: torch.Tensor) -> None:
            if (places := tuple(progress[:, 0].tolist())) in seen:
                raise _DecodingLoop
            seen.add(places)

        options = {"input_features": features, "return_timestamps": False}
        try:
            return self._generate(codes, task, **options, monitor_progress=watch)
        except _DecodingLoop:
            if len(codes) == 1:
                return self._generate(codes, task, **options, force_unique_generate_call=True)
        return [self._untimed(row[None], [code], task)[0] for row, code in zip(features, codes, strict=True)]

    def _generate(self, codes: Sequence[str | None], task: str, **options: Any) -> list[str]:
        prefix = {"language": list(codes), "task": task} if self._tokens.languages else {}
        with loading(f"{self.model.name_or_path} to transcribe with", torch.OutOfMemoryError, _DecodingLoop):
            rows = self.model.generate(**options, **prefix)
        return [self._tokens.text_of(ids) for ids in rows.tolist()]

    def score(
        self, rows: Rows, transcripts: Mapping[int, Transcript], by: Sequence[str] = (), **options: Any
    ) -> Scores:
        """Error rates, by language too where there are several, and the mean loss of a reference's token."""
        texts = {position: each.text for position, each in transcripts.items()}
        by = by or [columns.LANG] * (len(self.languages.codes) > 1)
        scores = score(rows, texts, by=by, translated=self.languages.translates, **options)
        counted = [transcripts[position] for position in sorted(transcripts)]
        if not (tokens := sum(each.tokens for each in counted)):
            return scores
        return replace(scores, summary=scores.summary | {"loss": sum(each.loss for each in counted) / tokens})

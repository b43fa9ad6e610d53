"""Fine-tuning Whisper, in full or through LoRA."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.models.pretrained import check_sample_rate
from prep.store.versions import Version
from prep.text.tokenizers import load_tokenizer
from prep.text.tokenizers.hugging_face import HuggingFace
from prep.text.tokenizers.whisper import MAX_TOKENS, WINDOW_SECONDS, WhisperTokens
from prep.train.data.padding import Padding
from prep.train.data.rows import Rows
from prep.train.data.whisper import WhisperCollator, WhisperRows
from prep.train.networks.vocabulary import TOKENIZER_FOLDER
from prep.train.networks.whisper import (
    ADAPTER_FOLDER,
    SPELLING_FILE,
    complete_download,
    load_processor,
    load_whisper,
    with_lora,
)
from prep.train.objectives.base import Objective
from prep.train.scoring.scores import Scores, labelled_positions
from prep.train.scoring.whisper import WhisperRecognizer, row_languages, trained_for
from prep.train.settings import TrainSettings


class WhisperObjective(Objective):
    """Trains Whisper on labels in its own vocabulary."""

    window, most_labels = WINDOW_SECONDS, MAX_TOKENS
    rows: WhisperRows

    def __init__(
        self,
        settings: TrainSettings,
        version: Version,
        splits: Sequence[str],
        eval_split: str | None,
        folder: Path | None,
        config: Any,
    ) -> None:
        assert folder is not None
        name, options, self.notes = str(settings.model), settings.whisper, []
        complete_download(name, folder)
        self._settings, self._start, self._processor = settings, folder, load_processor(folder)
        self._tokens = WhisperTokens.of(self._processor.tokenizer)
        check_sample_rate(self._processor.feature_extractor, version.sample_rate)
        self.rows = WhisperRows(version, splits)
        has_prefix = self._check_tokenizer(version, name)
        self._check_limits(0 if has_prefix else self._tokens.prefix_length + 2)
        self._check_options(has_prefix)

        before = {"language_codes": trained_for(folder).get("language_codes", {})}
        languages = row_languages(self.rows, name, self._tokens, before)
        if self._tokens.languages and (unstated := [lang for lang, code in languages.codes.items() if code is None]):
            self._refuse_unstated(unstated)
        used = set(languages.codes.values())
        config.prep_version = version.label
        config.prep_whisper = trained = {
            "language": used.pop() if len(used) == 1 else None,
            "task": "translate" if languages.translates.all() else "transcribe",
            "language_codes": dict(languages.choice.renames),
        }
        self.held_out = Rows(version, eval_split, [columns.AUDIO], stored=True) if eval_split else None
        if self.held_out is not None:
            labelled_positions(self.held_out)
            held_out_languages = row_languages(self.held_out, name, self._tokens, trained)
        self._collator = WhisperCollator(
            self._processor,
            options.timestamps,
            options.previous_text,
            language=languages.choice.default,
            language_codes=languages.choice.renames,
            task=languages.task,
        )
        self._whisper = self.model = self._start_model(config)
        if self.held_out is not None:
            self._recognizer = WhisperRecognizer(self._whisper, self._processor, held_out_languages)
        if settings.lora:
            self.model = with_lora(self._whisper, settings.lora, name, options.freeze_encoder)

    def _check_tokenizer(self, version: Version, name: str) -> bool:
        """Refuse labels in another vocabulary than the model's. Returns whether they have the special tokens."""
        found, own = load_tokenizer(version.path / TOKENIZER_FOLDER), self._processor.tokenizer
        last = self._tokens.no_timestamps + 1
        if not isinstance(found, HuggingFace) or list(found.tokens[:last]) != own.convert_ids_to_tokens(range(last)):
            raise PrepError(
                f"The labels of {version.label} are not in the vocabulary of {name}. "
                f"Write `tokenize: {{vocab: {name}, timestamps: true}}`."
            )
        return found.special_tokens

    def _check_limits(self, added: int) -> None:
        """Refuse rows past Whisper's limits. `added` is the number of special tokens that the stored labels lack."""
        rows, lengths = self.rows, self.rows.lengths(columns.LABELS)
        unlabelled = np.asarray(rows.table[columns.LABELS].is_null())
        rows.refuse(unlabelled, "have no labels", "Name labelled splits under `splits:`.")
        cut = "cut them into shorter rows, with the stage `align` or by `offset` and `duration`"
        too_long = rows.table[columns.SAMPLES].to_numpy() > self._processor.feature_extractor.n_samples
        most = min(self._settings.padding.labels or MAX_TOKENS, MAX_TOKENS)
        too_many = lengths + added > most
        holder = "Whisper takes" if most == MAX_TOKENS else "`padding` holds"
        faults = [f"last over the {WINDOW_SECONDS} s that Whisper takes"] * bool(too_long.any())
        faults += [f"have over the {most} tokens that {holder}"] * bool(too_many.any())
        limits = f"max_seconds: {WINDOW_SECONDS}, max_tokens: {most - added}"
        rows.refuse_or_filter(too_long | too_many, " or ".join(faults), limits, cut)

    def _check_options(self, has_prefix: bool) -> None:
        """Refuse or note `timestamps` and `previous_text` where the rows cannot honour them."""
        options, labels = self._settings.whisper, self.rows.table[columns.LABELS]
        is_timed = has_prefix and pc.max(pc.list_flatten(labels)).as_py() > self._tokens.no_timestamps
        if options.timestamps and "timestamps" in options.model_fields_set and not is_timed:
            raise PrepError("train.whisper.timestamps: the labels have none. Give `tokenize` `timestamps: true`.")
        if options.previous_text and "previous_text" in options.model_fields_set and self.rows.previous.max() < 0:
            self.notes.append("No row is given previous text, because none follows another from `join_segments`.")
        if not (is_timed and options.timestamps):
            self.notes.append(
                "No row is trained with timestamps, so the model may forget them, and it needs them for recordings "
                "over 30 s. `tokenize` adds them with `timestamps: true`."
            )

    def _refuse_unstated(self, values: Sequence[str | None]) -> None:
        table, faulty = self.rows.table, np.ones(len(self.rows), bool)
        if columns.LANG in table.column_names:
            faulty = np.asarray(pc.is_in(table[columns.LANG].cast(pa.string()), pa.array(values, pa.string())))
        advice = "Give the source `tags: {lang: CODE}`, or `tokenize` the option `options: {language: CODE}`."
        self.rows.refuse(faulty, "have no `lang`, which Whisper's labels hold", advice)

    def _start_model(self, config: Any) -> Any:
        model, settings = load_whisper(self._start, self._tokens, config=config), self._settings
        if self._tokens.languages:
            # So that Transformers' pipeline need not guess the language that the model was tuned for.
            generation, trained = model.generation_config, config.prep_whisper
            generation.language, generation.task = trained["language"], trained["task"]
            generation.forced_decoder_ids = model.config.forced_decoder_ids = None
        encoder = model.get_encoder()
        frozen = [encoder.embed_positions, *[encoder] * settings.whisper.freeze_encoder]
        for part in (*frozen, *[encoder.conv1, encoder.conv2] * bool(settings.freeze_feature_encoder)):
            part.requires_grad_(False)
        if settings.checkpoint_activations:
            model.activation_checkpointing_enable()
        return model

    def collator(self, padding: Padding) -> WhisperCollator:
        return replace(self._collator, padding=padding)

    def lengths(self) -> tuple[np.ndarray, None]:
        """Every row is padded to the window. A smaller budget than that gives batches of one row."""
        return np.full(len(self.rows), float(min(WINDOW_SECONDS, self._settings.batch_limit))), None

    def longest_labels(self) -> int:
        """Count the longest decoder input, with special tokens and previous text, which takes up to half of it."""
        longest = int(self.rows.lengths(columns.LABELS).max()) + self._tokens.prefix_length + 2
        is_prompted = self._settings.whisper.previous_text and self.rows.previous.max() >= 0
        return min(longest + (min(longest, MAX_TOKENS // 2) if is_prompted else 0), MAX_TOKENS)

    def finish(self, folder: Path | None) -> None:
        """Merge a LoRA adapter into the weights, so that the folder loads without PEFT, and keep it beside them."""
        if self.model is not self._whisper:
            if folder:
                self.model.save_pretrained(folder / ADAPTER_FOLDER, save_embedding_layers=False)
            self.model = self.model.merge_and_unload()

    def save_beside_weights(self, folder: Path) -> None:
        self._processor.save_pretrained(folder)
        self._processor.feature_extractor.save_pretrained(folder)
        if (self._start / SPELLING_FILE).is_file():
            shutil.copyfile(self._start / SPELLING_FILE, folder / SPELLING_FILE)
        if self.model is not self._whisper:
            self._whisper.config.save_pretrained(folder)

    def predict(self, rows: Rows, share: slice) -> dict[int, Any]:
        batches = self._recognizer.transcribe(rows, labelled_positions(rows)[share])
        return {position: transcript for batch in batches for position, transcript in batch.items()}

    def score(self, rows: Rows, predictions: dict[int, Any]) -> Scores:
        return self._recognizer.score(rows, predictions)

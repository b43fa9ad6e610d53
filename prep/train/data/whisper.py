"""Rows into batches for Whisper."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.timed_columns import PREVIOUS_ID
from prep.text.languages.choice import LanguageChoice
from prep.text.tokenizers.whisper import MAX_TOKENS, TASK, WINDOW_SECONDS, WhisperTokens
from prep.train.augment.masks import mask_features
from prep.train.augment.speed import SPEED
from prep.train.data.collators import Batch, Row, column_of, write_waveform
from prep.train.data.loader import random_for
from prep.train.data.padding import IGNORED, Padding, stacked, true_mask, width
from prep.train.data.rows import Rows

PREVIOUS_LABELS = "previous_labels"
_LOG_OF_SILENCE = -10.0
_DYNAMIC_RANGE = 8.0


class WhisperRows(Rows):
    """`Rows` with what `WhisperCollator` reads. A window also has `previous_labels`, those of the one before it."""

    def __init__(
        self, version: str | os.PathLike[str], split: str | Sequence[str], cache_size: int | str | None = None
    ) -> None:
        super().__init__(version, split, [columns.ID, columns.AUDIO, columns.LABELS], True, cache_size)
        self.columns += [name for name in (columns.DURATION, columns.LANG, TASK) if name in self.table.column_names]
        self.previous = np.full(len(self), -1)
        """The position of the window before each row. -1 if there is none, or the pipeline rejected it."""
        done = 0
        for name in self.splits if PREVIOUS_ID in self.table.column_names else ():
            rows = self.version.rows(name)
            found = pc.index_in(rows[PREVIOUS_ID].cast(pa.string()), rows[columns.ID].cast(pa.string()))
            self.previous[done : done + len(rows)] = pc.add(found, done).fill_null(-1)
            done += len(rows)

    def __getitem__(self, position: int) -> Row:
        before = int(self.previous[position])
        labels = None if before < 0 else self._value(self.table[columns.LABELS][before])
        return super().__getitem__(position) | {PREVIOUS_LABELS: labels}


def log_mels(extractor: Any, arrays: Sequence[np.ndarray]) -> Batch:
    """Compute `WhisperFeatureExtractor`'s features, and a mask of the true frames.

    That class transforms each row's padding to 30 s too, though all its frames are one known value.
    """
    hop, window = extractor.hop_length, torch.hann_window(extractor.n_fft)
    # Each weight stands twice, for a bin's real and imaginary part, so that the product also adds their squares.
    filters = torch.from_numpy(extractor.mel_filters.astype(np.float32).repeat(2, axis=0)).T
    features = torch.empty((len(arrays), len(filters), extractor.nb_max_frames))
    for out, samples in zip(features, arrays, strict=True):
        if len(samples) > extractor.n_samples:
            raise PrepError(
                f"A row lasts {len(samples) / extractor.sampling_rate:g} s, and Whisper takes "
                f"{extractor.chunk_length}. Use `filter_length: {{max_seconds: {extractor.chunk_length}}}`."
            )
        padded = np.zeros(min(len(samples) + extractor.n_fft + hop, extractor.n_samples), np.float32)
        write_waveform(samples, padded[: len(samples)], normalize=False)
        spectrum = torch.stft(torch.from_numpy(padded), extractor.n_fft, hop, window=window, return_complex=True)
        squares = torch.view_as_real(spectrum.T[:-1]).flatten(1).square_()
        logs = (filters @ squares.T).clamp_(min=10**_LOG_OF_SILENCE).log10_()
        floor = max(logs.max().item() - _DYNAMIC_RANGE, _LOG_OF_SILENCE)
        torch.mul(logs.clamp_(min=floor).add_(4), 0.25, out=out[:, : logs.shape[1]])
        out[:, logs.shape[1] :] = (floor + 4) / 4
    frames = [-(-len(samples) // hop) for samples in arrays]
    return {"input_features": features, "attention_mask": true_mask(frames, extractor.nb_max_frames)}


def decoder_batch(rows: Sequence[tuple[Sequence[int], Sequence[int]]], end: int, padding: Padding) -> Batch:
    """`decoder_input_ids` and `labels`, from each row's prompt and labels. The loss starts after the start token."""
    inputs = [np.array([*prompt, *labels[:-1]]) for prompt, labels in rows]
    targets = [np.array([*[IGNORED] * len(prompt), *labels[1:]]) for prompt, labels in rows]
    length = min(width(max(map(len, inputs)), padding.labels, padding.label_multiple, "labels"), MAX_TOKENS)
    return {
        "decoder_input_ids": stacked(inputs, length, torch.int64, end),
        "labels": stacked(targets, length, torch.int64, IGNORED),
    }


@dataclass(frozen=True)
class WhisperCollator:
    """Gives `input_features`, `attention_mask`, `decoder_input_ids` and `labels`, for a `WhisperProcessor`'s model.

    Labels that lack the start token get it here, with the tokens of the row's `lang` and `task`.
    """

    processor: Any
    timestamps: float = 0.5
    """The chance that a row keeps the timestamps that its labels have."""
    previous_text: float = 0.2
    """The chance that a row with `previous_labels` is given them as a prompt."""
    padding: Padding = Padding()  # noqa: RUF009 (frozen)
    language: str | None = None
    """For rows whose labels and `lang` name none."""
    language_codes: Mapping[str, str] = field(default_factory=dict)
    task: str = "transcribe"

    masks_features = True
    window_seconds = WINDOW_SECONDS

    def __call__(self, rows: Sequence[Row]) -> Batch:
        sequences = [self._sequence(*pair) for pair in zip(rows, column_of(rows, columns.LABELS), strict=True)]
        features = log_mels(self.processor.feature_extractor, column_of(rows, columns.AUDIO))
        for row, values, mask in zip(rows, features["input_features"].numpy(), features["attention_mask"], strict=True):
            mask_features(row, values[:, : int(mask.sum())].T)
        return features | decoder_batch(sequences, self._tokens.end, self.padding)

    @cached_property
    def _tokens(self) -> WhisperTokens:
        return WhisperTokens.of(self.processor.tokenizer)

    def _sequence(self, row: Row, stored: np.ndarray) -> tuple[list[int], list[int]]:
        """The row's prompt and labels."""
        tokens, labels, most = self._tokens, stored.tolist(), min(self.padding.labels or MAX_TOKENS, MAX_TOKENS)
        # A stream of its own, so that these draws are independent of the row's augmentation.
        for_timestamps, for_prompt = random_for(row).spawn(1)[0].random(2)
        if labels[:1] != [tokens.start]:
            labels = tokens.untimed(self._prefix(row), labels)
        elif tokens.has_timestamps(labels) and for_timestamps >= self.timestamps:
            plain = tokens.untimed(labels[: tokens.prefix_length], tokens.encode(tokens.text_of(labels)))
            # A first word can take more tokens without its space.
            labels = plain if len(plain) <= most else labels
        labels = tokens.at_speed(labels, row.get(SPEED, 1))
        if len(labels) > most:
            raise PrepError(f"A row has {len(labels):,} labels, and the limit is {most}. Use filter_length.")
        before, room = row.get(PREVIOUS_LABELS), min(most - len(labels), MAX_TOKENS // 2) - 1
        if before is None or for_prompt >= self.previous_text or room < 1:
            return [], labels
        before = np.asarray(before).tolist()
        if tokens.has_timestamps(labels) and tokens.has_timestamps(before):
            prompt = before[tokens.prefix_length : -1]
        else:
            prompt = tokens.encode(f" {tokens.text_of(before)}")
        return [tokens.previous, *prompt[-room:]], labels

    def _prefix(self, row: Row) -> list[int]:
        lang, task = row.get(columns.LANG), str(row.get(TASK)).strip().lower()
        if lang not in self._codes:
            choice = LanguageChoice("Whisper", list(self._tokens.languages), self.language, self.language_codes)
            self._codes[lang] = choice.code(lang) if choice.codes else "en"
        if self._codes[lang] is None:
            raise PrepError("A row has no `lang`, and Whisper's labels hold one. Give the collator a `language`.")
        return self._tokens.prefix(self._codes[lang], task if task in self._tokens.tasks else self.task)

    @cached_property
    def _codes(self) -> dict[str | None, str | None]:
        return {}

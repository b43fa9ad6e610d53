"""CTC on audio, on video, or on both."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from prep.core import columns
from prep.core.errors import PrepError
from prep.models.defaults import MULTILINGUAL_ENCODER
from prep.models.languages import ModelLanguages
from prep.store.versions import Version
from prep.text.ctc import frames_needed
from prep.text.languages.sample import LanguageSample
from prep.text.tokenizers import Tokenizer, load_tokenizer
from prep.text.tokenizers.base import json_file
from prep.train.data.collators import CtcCollator
from prep.train.data.padding import Padding
from prep.train.data.rows import Rows
from prep.train.networks.configs import make_feature_extractor
from prep.train.networks.ctc import frame_rate, frames_for, least_samples, start_ctc_model, steps_for_spec_augment
from prep.train.networks.vocabulary import (
    TOKENIZER_FOLDER,
    blank_of,
    decoder_for,
    output_size,
    tokenizer_files,
    write_files,
)
from prep.train.objectives.base import Objective, prepare_for_training
from prep.train.scoring.ctc import DESIGN_FILE, CtcRecognizer, video_format
from prep.train.scoring.scores import Scores, labelled_positions, score
from prep.train.settings import TrainSettings

_USUAL_CROP = 88 / 96
# More than any model's convolutions lose at the ends of a row.
_EDGE_SECONDS = 0.5


class CtcObjective(Objective):
    """Trains a CTC model on audio, on video, or on both."""

    def __init__(
        self,
        settings: TrainSettings,
        version: Version,
        splits: Sequence[str],
        eval_split: str | None,
        folder: Path | None,
        config: Any,
    ) -> None:
        tokenizer, self.notes = load_tokenizer(version.path / TOKENIZER_FOLDER), []
        self._files, suits_pipeline = tokenizer_files(tokenizer)
        decode, described = decoder_for(tokenizer, blank_of(tokenizer)), Rows(version, splits, [])
        extractor = make_feature_extractor(folder, config, version.sample_rate) if settings.uses_audio else None

        def assemble(audio: Any) -> None:
            if settings.objective == "ctc":
                self.model, self.recognizer = audio, CtcRecognizer(audio, extractor, decode)
            else:
                self.model = _audio_visual_model(settings, described, tokenizer, audio, extractor)
                design = self.model.design
                self.recognizer = CtcRecognizer(
                    self.model, extractor, decode, design, uses_video=bool(design.frame_shape)
                )
                self._files[DESIGN_FILE] = json_file(design.model_dump(mode="json"))

        # The rows are checked against a model with no weights, which is enough to count its frames.
        with torch.random.fork_rng([]):
            with torch.device("meta"):
                empty = extractor and start_ctc_model(None, deepcopy(config), tokenizer)[0]
            assemble(empty)
        names = [columns.ID, columns.DURATION, columns.LABELS, *self.recognizer.columns]
        self.rows = Rows(version, splits, names, stored=True)
        self.recognizer.check(self.rows)
        self._check_labels(settings)
        self.held_out = Rows(version, eval_split, self.recognizer.columns, stored=True) if eval_split else None
        if self.held_out is not None:
            self.recognizer.check(self.held_out)
            labelled_positions(self.held_out)
        self.check_lengths(settings)

        audio = None
        if settings.uses_audio:
            adapter, notes = _check_language(settings, folder, described)
            audio, self.notes = start_ctc_model(folder, config, tokenizer, adapter)
            self.notes += notes
            prepare_for_training(audio, version, settings, freezes=folder is not None)
        assemble(audio)
        if settings.objective == "ctc" and not suits_pipeline:
            self.notes.append("Transformers' ASR pipeline cannot spell this vocabulary, but `prep eval` can.")

    def _check_labels(self, settings: TrainSettings) -> None:
        """Refuse rows whose labels are missing, or too many for CTC or for `padding`."""
        rows, extractor, audio = self.rows, self.recognizer.extractor, self.recognizer.audio_model
        rows.refuse(rows.lengths(columns.LABELS) == 0, "have no labels", "Name labelled splits under `splits:`.")
        needed = frames_needed(rows.table[columns.LABELS])
        if extractor is None:
            rate, window = self.model.design.frame_rate, 0.0
            frames = self.model.frames_of_video(torch.tensor(rows.table[columns.FRAMES].to_numpy())).numpy()
        else:
            rate, window = frame_rate(audio, extractor), least_samples(audio, extractor) / extractor.sampling_rate
            frames, samples = rate * (rows.seconds - _EDGE_SECONDS), rows.table[columns.SAMPLES].to_numpy()
            for position in np.flatnonzero(frames < needed):
                frames[position] = frames_for(audio, extractor, int(samples[position]))
        self.ctc_frames = rate, window
        rows.refuse_or_filter(
            frames < needed,
            "have more labels than the model has frames for, which makes CTC's loss infinite",
            f"ctc_frame_rate: {rate:g}, ctc_window: {window:g}",
            "check that each transcript belongs to its row, and use longer tokens: `tokenize: {type: sentencepiece}`",
        )
        if most := settings.padding.labels:
            lengths = rows.lengths(columns.LABELS)
            advice = f"raise `labels` under `padding` to {lengths.max()}"
            rows.refuse_or_filter(
                lengths > most, "have more labels than `padding` holds", f"max_tokens: {most}", advice
            )

    def collator(self, padding: Padding) -> CtcCollator:
        least = steps_for_spec_augment(self.recognizer.audio_model) if self.recognizer.extractor else 0
        return self.recognizer.collator(augment=True, padding=padding, min_steps=least)

    def lengths(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.seconds, self.rows.lengths(columns.LABELS)

    def save_beside_weights(self, folder: Path) -> None:
        write_files(folder, self._files)
        if self.recognizer.extractor:
            self.recognizer.extractor.save_pretrained(folder)

    def predict(self, rows: Rows, share: slice) -> dict[int, Any]:
        batches = self.recognizer.transcribe(rows, labelled_positions(rows)[share])
        return {position: text for texts in batches for position, text in texts.items()}

    def score(self, rows: Rows, predictions: dict[int, Any]) -> Scores:
        return score(rows, predictions)


def _check_language(settings: TrainSettings, folder: Path | None, rows: Rows) -> tuple[str | None, list[str]]:
    """The starting model's adapter for the rows' language, if it has one, and notes on how well the model suits it."""
    if folder is None:
        return None, []
    known, sample = ModelLanguages(str(settings.model), folder), LanguageSample(rows.table)
    try:
        adapter = known.one_adapter(sample)
    except PrepError:
        return None, [f"{settings.model} has no one adapter for these rows, so training starts from its default one."]
    if known.knows_only_english and (other := sample.not_english({})):
        return None, [f"{settings.model} knows only English, and {other}. `model: {MULTILINGUAL_ENCODER}` knows 128."]
    return adapter, []


def _audio_visual_model(settings: TrainSettings, rows: Rows, tokenizer: Tokenizer, audio: Any, extractor: Any) -> Any:
    from prep.train.networks.audio_visual import AudioVisualCtc, Design

    video = settings.video
    shape, fps = (None, 0.0) if video.modality == "audio" else video_format(rows)
    if shape and not video.crop:
        video = video.model_copy(update={"crop": tuple(round(side * _USUAL_CROP) for side in shape[1:])})
    design = Design(
        prep_version=rows.version.label,
        video=video,
        frame_shape=shape,
        fps=fps,
        # At 25 frames a second, fast speech has more letters than frames.
        frame_rate=2 * fps if audio is None else frame_rate(audio, extractor),
        vocab_size=output_size(tokenizer),
        blank=blank_of(tokenizer),
        audio_config=None if audio is None else audio.config.to_dict(),
    )
    return AudioVisualCtc(design, audio)

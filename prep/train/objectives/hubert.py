"""HuBERT pretraining on a version's frame labels."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import xxhash

from prep.core import columns
from prep.core.errors import PrepError
from prep.models.devices import eval_mode
from prep.models.group_norm import ignore_padding
from prep.models.pretrained import check_sample_rate, load_weights, loading
from prep.stages.kmeans_units import UNITS_FOLDER
from prep.store.versions import Version
from prep.train.data.hubert_collator import HubertCollator
from prep.train.data.loader import RANDOM
from prep.train.data.padding import IGNORED, Padding
from prep.train.data.rows import Rows
from prep.train.networks.configs import make_feature_extractor
from prep.train.networks.hubert import HubertForMaskedPrediction
from prep.train.objectives.base import Objective, prepare_for_training
from prep.train.scoring.batches import batches_by_length, usual_batch_seconds
from prep.train.scoring.scores import Scores
from prep.train.settings import LabelSet, TrainSettings

_IN_THE_CONFIG = {"final_dim", "temperature", "unmasked_weight", "feature_penalty", "feature_grad_scale"}
_FOR_THE_COLLATOR = {"max_seconds", "pad", "random_crop", "mask_prob", "mask_length"}
# Labels miss about this much of a row, because the last window must fit in it.
_UNLABELLED_SECONDS = 0.015


class HubertObjective(Objective):
    """Trains HuBERT to predict the labels of masked frames."""

    def __init__(
        self,
        settings: TrainSettings,
        version: Version,
        splits: Sequence[str],
        eval_split: str | None,
        folder: Path | None,
        config: Any,
    ) -> None:
        options = settings.hubert
        self.notes = []
        names = [columns.ID, columns.AUDIO, *(labels.column for labels in options.labels)]
        self.rows = Rows(version, splits, names, stored=True)
        self.held_out = Rows(version, eval_split, names, stored=True) if eval_split else None
        used = [self.rows] if self.held_out is None else [self.rows, self.held_out]
        self._label_sets = [self._describe(labels, used, options.tolerance) for labels in options.labels]

        self._extractor = make_feature_extractor(folder, config, version.sample_rate)
        check_sample_rate(self._extractor, version.sample_rate)
        if options.normalize is not None or folder is None:
            self._extractor.do_normalize = bool(options.normalize)
        strides = [math.prod(config.conv_stride[:layer]) for layer in range(len(config.conv_stride) + 1)]
        self._collator = HubertCollator(
            {labels["column"]: labels["rate"] for labels in self._label_sets},
            self._extractor.sampling_rate,
            normalize=self._extractor.do_normalize,
            hop=strides[-1],
            window=1 + sum((kernel - 1) * stride for kernel, stride in zip(config.conv_kernel, strides, strict=False)),
            **options.model_dump(include=_FOR_THE_COLLATOR),
        )
        too_short = self.rows.table[columns.SAMPLES].to_numpy() < self._collator.window
        self.rows.refuse(
            too_short, "are shorter than one frame", "Reject them with `filter_length: {min_seconds: 0.1}`."
        )
        self.check_lengths(settings)
        self.model = self._start_model(settings, folder, config)
        prepare_for_training(self.model, version, settings, freezes=False)

    def _describe(self, labels: LabelSet, used: Sequence[Rows], tolerance: float) -> dict[str, Any]:
        """A label set's rate and size, checked against every row."""
        name, version = labels.column, self.rows.version
        kind = self.rows.table[name].type
        if not ((pa.types.is_list(kind) or pa.types.is_large_list(kind)) and pa.types.is_integer(kind.value_type)):
            raise PrepError(f"The column '{name}' must hold lists of whole numbers, and holds {kind}.")
        for rows in used:
            has_none = (rows.lengths(name) == 0) & (rows.seconds > tolerance + _UNLABELLED_SECONDS)
            rows.refuse(has_none, f"have no '{name}'", "Give every split its labels, or set `eval_split: null`.")
        place = version.path / UNITS_FOLDER / f"{name}.json"
        saved = json.loads(place.read_bytes()) if place.is_file() else {}
        counted = self.rows.lengths(name) / np.maximum(self.rows.seconds - _UNLABELLED_SECONDS, _UNLABELLED_SECONDS)
        rate = labels.rate or saved.get("rate") or max(round(2 * float(np.median(counted))) / 2, 0.5)
        if not (labels.rate or saved):
            # Short rows blur the measure, and labels nearly always come at one of these.
            rate = next((usual for usual in (25, 50, 100) if abs(rate / usual - 1) < 0.02), rate)
        for rows in used:
            rows.refuse(
                np.abs(rows.lengths(name) / rate - rows.seconds) > tolerance + 1e-9,
                f"have '{name}' that at {rate:g} a second are over {tolerance:g} s longer or shorter than their audio",
                "Check that labels and audio are in the same order and untrimmed, or set the label set's `rate`.",
            )
        values = pa.chunked_array([chunk for rows in used for chunk in pc.list_flatten(rows.table[name]).chunks])
        lowest, highest = pc.min_max(values).as_py().values()
        clusters = labels.clusters or saved.get("clusters") or highest + 1
        if values.null_count or lowest < 0 or highest >= clusters:
            found = "nulls" if values.null_count else f"{lowest} to {highest}"
            raise PrepError(f"The column '{name}' must hold numbers from 0 to {clusters - 1}, and holds {found}.")
        if not saved and not (labels.rate and labels.clusters):
            self.notes.append(f"'{name}' is read as {clusters:,} clusters at {rate:g} labels a second.")
        meaning = xxhash.xxh3_64_hexdigest(place.with_suffix(".npy").read_bytes()) if saved else version.id
        return {"column": name, "rate": rate, "clusters": clusters, "source": meaning}

    def _start_model(self, settings: TrainSettings, folder: Path | None, config: Any) -> HubertForMaskedPrediction:
        if not (config.mask_time_prob or config.mask_feature_prob):
            raise PrepError("With `mask_time_prob: 0` HubertModel has no mask vector. It only affects fine-tuning.")
        before = getattr(config, "masked_prediction", {}).get("labels")
        config.masked_prediction = {"labels": self._label_sets, **settings.hubert.model_dump(include=_IN_THE_CONFIG)}
        if folder is None:
            with loading("the config"):
                model = HubertForMaskedPrediction(config)
        else:
            model, has_heads = load_weights(HubertForMaskedPrediction, folder, ("unit_heads",), config=config)
            if not has_heads or before != self._label_sets:
                self.notes.append("The model was not trained on these labels, so its prediction heads start afresh.")
                for head in model.unit_heads:
                    head.projection.reset_parameters()
                    torch.nn.init.normal_(head.units.weight, std=config.initializer_range)
        return model

    def collator(self, padding: Padding) -> HubertCollator:
        return replace(self._collator, padding=padding)

    def lengths(self) -> tuple[np.ndarray, None]:
        return np.minimum(self.rows.seconds, self._collator.max_seconds), None

    def save_beside_weights(self, folder: Path) -> None:
        self._extractor.save_pretrained(folder)

    def predict(self, rows: Rows, share: slice) -> dict[int, Any]:
        """Count correct masked frames.

        Each row is cropped from its start, and its mask depends only on its position.
        """
        collate, device = replace(self._collator, pad=True, random_crop=False), self.model.device
        positions = np.flatnonzero(rows.table[columns.SAMPLES].to_numpy() >= collate.window)[share]
        budget = usual_batch_seconds(device) if ignore_padding(self.model) else 0
        correct = np.zeros(len(self._label_sets), int)
        masked = [np.zeros(labels["clusters"], int) for labels in self._label_sets]
        seconds = np.minimum(rows.seconds, collate.max_seconds)
        for batch in rows.in_batches(batches_by_length(seconds, positions, budget)):
            inputs = collate([row | {RANDOM: position} for position, row in batch.items()])
            with eval_mode(self.model):
                correct += self.model(**{name: value.to(device) for name, value in inputs.items()})["correct"].tolist()
            for counts, targets in zip(masked, inputs["labels"][inputs["mask_time_indices"]].numpy().T, strict=True):
                counts += np.bincount(targets[targets != IGNORED], minlength=len(counts))
        return {share.start: (len(positions), correct, masked)}

    def score(self, rows: Rows, predictions: dict[int, Any]) -> Scores:
        counts, correct, masked = zip(*predictions.values(), strict=True)
        summary = {"rows": sum(counts), "rejected": rows.version.splits[rows.splits[0]]["rejected"]}
        for number, suffix in enumerate(self.suffixes()):
            units = np.sum([part[number] for part in masked], axis=0)
            summary[f"accuracy{suffix}"] = float(sum(part[number] for part in correct) / max(units.sum(), 1))
            summary[f"commonest{suffix}"] = float(units.max() / max(units.sum(), 1))
        return Scores(summary, [])

    def suffixes(self) -> list[str]:
        return [f"_{labels['column']}" if len(self._label_sets) > 1 else "" for labels in self._label_sets]

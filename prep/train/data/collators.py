"""Rows into batches for CTC. They take rows from `Rows` or from `prep.load`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from prep.core import columns
from prep.core.errors import PrepError
from prep.media.payloads import full_scale, to_float32
from prep.train.augment.masks import mask_features
from prep.train.data.loader import random_for
from prep.train.data.padding import IGNORED, Limits, Padding, stacked, true_mask, width

Row = dict[str, Any]
Batch = dict[str, torch.Tensor]
_VARIANCE_FLOOR = 1e-7  # Wav2Vec2FeatureExtractor's


def column_of(rows: Sequence[Row], name: str) -> list[np.ndarray]:
    """Take one column of a batch as arrays, and raise if a row lacks it."""
    if name not in rows[0]:
        raise PrepError(
            f"The rows have no '{name}'. Transformers' Trainer drops the columns that its model does not name, "
            "unless it is given remove_unused_columns=False."
        )
    if any(row[name] is None for row in rows):
        raise PrepError(f"A row of the batch has no '{name}'.")
    return [np.asarray(row[name]) for row in rows]


def write_waveform(samples: np.ndarray, out: np.ndarray, normalize: bool) -> None:
    """Write the samples to `out` as floats, with zero mean and unit variance if asked."""
    np.multiply(samples, np.float32(1 / full_scale(samples)), out=out)
    if normalize and len(out):
        out -= out.mean()
        out /= np.sqrt(np.square(out).mean() + _VARIANCE_FLOOR)


def waveforms(arrays: Sequence[np.ndarray], length: int, normalize: bool, fill: float = 0) -> torch.Tensor:
    batch = torch.empty((len(arrays), length), dtype=torch.float32)
    for line, samples in zip(batch.numpy(), arrays, strict=True):
        write_waveform(samples, line[: len(samples)], normalize)
        line[len(samples) :] = fill
    return batch


def takes_waveform(extractor: Any) -> bool:
    return type(extractor).__name__ == "Wav2Vec2FeatureExtractor"


def input_steps(extractor: Any, samples: int) -> int:
    """The length of the model's input for so many samples."""
    return samples if takes_waveform(extractor) else len(features_of(extractor, np.zeros(samples, np.float32)))


def features_of(extractor: Any, samples: np.ndarray) -> np.ndarray:
    """Compute one row's features, shaped (steps, ...). It runs alone, so padding cannot affect normalisation."""
    made = extractor(to_float32(samples), sampling_rate=extractor.sampling_rate, return_attention_mask=True)
    values, mask = np.asarray(made[extractor.model_input_names[0]][0]), made.get("attention_mask")
    return values if mask is None else values[: int(np.asarray(mask[0]).sum())]


@dataclass(frozen=True)
class CtcCollator:
    """Gives the model's input, normalised as its feature extractor says, `attention_mask` and `labels`.

    The mask is always there, because the loss takes each row's true length from it.
    """

    feature_extractor: Any
    padding: Padding = Padding()  # noqa: RUF009 (frozen)
    min_steps: int = 0
    """The narrowest input: SpecAugment fails on a batch that is shorter than one of its spans."""

    def __call__(self, rows: Sequence[Row]) -> Batch:
        limits = self._limits(rows)
        return self._audio(rows, limits) | self._labels(rows, limits)

    @property
    def masks_features(self) -> bool:
        """Whether it applies a row's SpecAugment itself."""
        return self.feature_extractor is not None and not takes_waveform(self.feature_extractor)

    def _limits(self, rows: Sequence[Row]) -> Limits:
        if self.padding.buckets is None:
            return self.padding.limits(0, 0)
        seconds = max(column_of(rows, columns.DURATION)).item()
        return self.padding.limits(seconds, max(map(len, column_of(rows, columns.LABELS))))

    def _audio(self, rows: Sequence[Row], limits: Limits) -> Batch:
        extractor, arrays = self.feature_extractor, column_of(rows, columns.AUDIO)
        rounded = self.padding.round_up(max(map(len, arrays))) if self.padding.widths else None
        if not takes_waveform(extractor):
            arrays = [features_of(extractor, samples) for samples in arrays]
            for row, features in zip(rows, arrays, strict=True):
                # Some extractors put several frames in a step.
                mask_features(row, features, getattr(extractor, "stride", 1))
        samples = rounded if limits.seconds is None else round(limits.seconds * extractor.sampling_rate)
        fixed = None if samples is None else self._steps(samples)
        lengths = list(map(len, arrays))
        unit = "samples" if takes_waveform(extractor) else "frames"
        length = max(width(max(lengths), fixed, self.padding.multiple, unit), self.min_steps)
        if takes_waveform(extractor):
            values = waveforms(arrays, length, extractor.do_normalize, extractor.padding_value)
        else:
            values = stacked(arrays, length, torch.float32, extractor.padding_value)
        return {extractor.model_input_names[0]: values, "attention_mask": true_mask(lengths, length)}

    def _steps(self, samples: int) -> int:
        if samples not in self._known_steps:
            self._known_steps[samples] = input_steps(self.feature_extractor, samples)
        return self._known_steps[samples]

    @cached_property
    def _known_steps(self) -> dict[int, int]:
        return {}

    def _labels(self, rows: Sequence[Row], limits: Limits) -> Batch:
        if columns.LABELS not in rows[0]:
            return {}
        labels = column_of(rows, columns.LABELS)
        length = width(max(map(len, labels)), limits.labels, self.padding.label_multiple, "labels")
        return {"labels": stacked(labels, length, torch.int64, IGNORED)}


@dataclass(frozen=True)
class AudioVisualCollator(CtcCollator):
    """Adds uint8 `video`, shaped (rows, frames, channels, height, width), and `video_lengths`.

    With no feature extractor it gives video alone. All frames of a row share one crop and one flip.
    """

    fps: float = 25
    crop: tuple[int, int] | None = None
    """Height and width. Random if `augment`, and else from the centre."""
    flip: float = 0.5
    """The chance of mirroring a row, if `augment`."""
    augment: bool = False

    def __call__(self, rows: Sequence[Row]) -> Batch:
        limits = self._limits(rows)
        clips = [self._view(frames, row) for frames, row in zip(column_of(rows, columns.VIDEO), rows, strict=True)]
        fixed = None if limits.seconds is None else int(np.ceil(round(limits.seconds * self.fps, 6)))
        return {
            **(self._audio(rows, limits) if self.feature_extractor else {}),
            "video": stacked(clips, width(max(map(len, clips)), fixed, 1, "video frames"), torch.uint8),
            "video_lengths": torch.tensor(list(map(len, clips))),
            **self._labels(rows, limits),
        }

    def _view(self, frames: np.ndarray, row: Row) -> np.ndarray:
        """Crop and flip a row's frames."""
        from torchvision.transforms.v2 import functional

        size = self.crop or frames.shape[2:]
        spare = np.subtract(frames.shape[2:], size)
        if spare.min() < 0:
            raise PrepError(f"Cannot crop frames of {list(frames.shape[2:])} to {list(size)}.")
        corner, is_flipped = spare // 2, False
        if self.augment:
            # RandomCrop would draw from torch's one generator, which loader threads share in no fixed order.
            random = random_for(row)
            corner, is_flipped = random.integers(spare + 1), random.random() < self.flip
        clip = functional.crop(torch.from_numpy(np.require(frames, requirements=["C", "W"])), *corner.tolist(), *size)
        return (functional.horizontal_flip(clip) if is_flipped else clip).numpy()

"""From the `train:` section to a loader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prep.buckets.estimate import BINS_FILE
from prep.buckets.mixing import mix_options
from prep.core import columns
from prep.train.data.batch_sizes import BatchSizes
from prep.train.data.collators import Batch, Row, takes_waveform
from prep.train.data.loader import Loader
from prep.train.data.padding import Padding, few_widths
from prep.train.data.sampler import BucketBatchSampler
from prep.train.objectives.base import Objective
from prep.train.settings import TrainSettings

_MOST_BINS = 30
_BATCHES_PER_BIN = 4
# So much noise that a row's length has no say in its batch.
_UNSORTED = 1e9


@dataclass(frozen=True)
class _CollatorWithLog:
    """A collator that adds each batch's row ids and seconds of audio, for the log."""

    collate: Callable[[Sequence[Row]], Batch]
    seconds_in: Callable[[Sequence[Row]], float]

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        return {
            "inputs": self.collate(rows),
            "ids": [row[columns.ID] for row in rows],
            "seconds": self.seconds_in(rows),
        }


def make_loader(
    objective: Objective,
    settings: TrainSettings,
    rank: int,
    processes: int,
    sizes: BatchSizes | None = None,
    on_gpu: bool = False,
    **options: Any,
) -> Loader:
    """Make one rank's sampler, collator and loader. `sizes` stand for `batch_seconds: auto`."""
    sampler = _sampler(objective, settings, sizes, seed=settings.seed, rank=rank, world_size=processes)
    collator = objective.collator(_padding(objective, settings, sampler, on_gpu))
    described = _CollatorWithLog(collator, getattr(collator, "seconds_in", _whole_rows))
    extractor = getattr(collator, "feature_extractor", None)
    holds_gil = extractor is not None and not takes_waveform(extractor)
    augment = objective.augmentation and objective.augmentation.for_collator(collator)
    return Loader(
        objective.rows, sampler, described, seed=settings.seed, processes=holds_gil, augment=augment, **options
    )


def _whole_rows(rows: Sequence[Row]) -> float:
    return sum(row[columns.DURATION] for row in rows)


def _padding(objective: Objective, settings: TrainSettings, sampler: BucketBatchSampler, on_gpu: bool) -> Padding:
    shapes, rate = settings.padding, objective.rows.version.sample_rate
    is_rounded = shapes.rounded or (on_gpu and "padding" not in settings.model_fields_set)
    return Padding(
        **shapes.model_dump(exclude={"buckets", "rounded"}),
        buckets=sampler if shapes.buckets else None,
        widths=few_widths(sampler.widths.tolist(), rate) if is_rounded and settings.uses_audio and rate else (),
    )


def _sampler(
    objective: Objective, settings: TrainSettings, sizes: BatchSizes | None, **options: Any
) -> BucketBatchSampler:
    (seconds, labels), rows, budget = objective.lengths(), objective.rows, None if sizes else settings.batch_limit
    options |= {"batch_sizes": sizes, "static": settings.padding.buckets} | mix_options(rows.table, settings.mix)
    if objective.augmentation and objective.augmentation.changes_lengths:
        seconds, options["vary"] = objective.augmentation.speeds.longest(), objective.augmentation.speeds
    if settings.padding.seconds or settings.buckets == 0:
        widths = np.maximum(seconds, settings.padding.seconds or 0)
        return BucketBatchSampler(widths, labels, budget=budget, bins=1, jitter=_UNSORTED, **options)
    is_as_published = len(rows.splits) == 1 and labels is not None
    if settings.buckets is None and is_as_published and (rows.version.path / BINS_FILE).is_file():
        options["mix"] = settings.mix
        return BucketBatchSampler.from_version(
            rows.version, rows.splits[0], batch_seconds=budget, lengths=seconds, evaluation=False, **options
        )
    batches = seconds.sum() / (sizes.batch_seconds if sizes else settings.batch_limit) / options["world_size"]
    bins = settings.buckets or int(np.clip(batches / _BATCHES_PER_BIN, 1, _MOST_BINS))
    return BucketBatchSampler(seconds, labels, budget=budget, bins=bins, **options)

"""Refusing the calls of `datasets` that would save or cast a reference in place of its samples, or join rows
that do not belong together.

They ask a feature nothing, and `select` and `map` return a plain `Dataset`, so a subclass could not guard them.
On rows that are not from a version, they do what they did.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import datasets
import pyarrow as pa
from datasets.arrow_dataset import update_metadata_with_features

from prep.core.errors import PrepError
from prep.store.loading.meanings import check_joinable, keeps_meaning, meaning_in, with_meaning
from prep.store.references import REFERENCE, pack_names
from prep.store.versions import Version

_SAMPLED_ROWS = 32


def _guarded_writer(write: Callable) -> Callable:
    @wraps(write)
    def guarded(self: datasets.Dataset, *arguments: Any, **options: Any) -> Any:
        if pack_names(self.data.table):
            raise PrepError(
                f"{write.__name__} would save references into the version, and no samples. Remove the media columns "
                "first, or use save_to_disk or `prep export --format parquet`."
            )
        return write(self, *arguments, **options)

    return guarded


def _guarded_cast(cast: Callable) -> Callable:
    @wraps(cast)
    def guarded(self: Any, storage: pa.Array) -> pa.Array:
        if storage.type == REFERENCE:
            raise PrepError(
                f"This column is already decoded, and casting it to {type(self).__name__} would empty it. For another "
                "rate or size, change load_audio or load_video. For encoded files, use `prep export --format parquet`."
            )
        return cast(self, storage)

    return guarded


def _without_meaning(feature: Any) -> Any:
    return with_meaning(feature, {}) if meaning_in(feature) else feature


def _guarded_join(check: Callable, opened: Iterable[Version]) -> Callable:
    @wraps(check)
    def guarded(features_list: list[datasets.Features]) -> None:
        for column in dict.fromkeys(column for features in features_list for column in features):
            check_joinable(column, [features[column] for features in features_list if column in features], opened)
        check([{name: _without_meaning(feature) for name, feature in each.items()} for each in features_list])

    return guarded


def _keeping_meanings(align: Callable) -> Callable:
    """Wrap the aligning of features to keep meanings, as the first dataset, which gives them, may be the user's own."""

    @wraps(align)
    def guarded(features_list: list[datasets.Features]) -> list[datasets.Features]:
        known = {name: meaning for each in features_list for name in each if (meaning := meaning_in(each[name]))}
        aligned = align(features_list)
        for each in aligned:
            each.update({name: with_meaning(each[name], known[name]) for name in known if name in each})
        return aligned

    return guarded


def _guarded_map(apply: Callable) -> Callable:
    @wraps(apply)
    def guarded(self: datasets.Dataset, *arguments: Any, **options: Any) -> datasets.Dataset:
        mapped = apply(self, *arguments, **options)
        for name, feature in self.features.items():
            made = mapped.features.get(name)
            if mapped is not self and meaning_in(feature) and type(made) is type(feature):
                before, after = (each.with_format("arrow")[:_SAMPLED_ROWS][name] for each in (self, mapped))
                # Rows that were split or merged cannot be compared.
                is_kept = len(self) != len(mapped) or keeps_meaning(before, after)
                mapped.info.features[name] = with_meaning(made, meaning_in(feature) if is_kept else {})
                mapped._data = update_metadata_with_features(mapped._data, mapped.info.features)
        return mapped

    return guarded


def guard_datasets(opened: Iterable[Version]) -> None:
    """Wrap those calls of `datasets`. `opened` is a live view of the versions that this process has opened."""
    # Concatenating and interleaving both call these, however they were imported.
    for module in (datasets.arrow_dataset, datasets.iterable_dataset):
        module._check_if_features_can_be_aligned = _guarded_join(module._check_if_features_can_be_aligned, opened)
        module._align_features = _keeping_meanings(module._align_features)
    datasets.Dataset.map = _guarded_map(datasets.Dataset.map)
    for name in ("to_parquet", "to_json", "to_csv", "to_sql"):
        setattr(datasets.Dataset, name, _guarded_writer(getattr(datasets.Dataset, name)))
    for feature in (datasets.Audio, datasets.Video, datasets.Image):
        feature.cast_storage = _guarded_cast(feature.cast_storage)

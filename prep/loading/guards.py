"""Refusing the calls of `datasets` that would save or cast a reference in place of its samples.

They ask a feature nothing, and `select` and `map` return a plain `Dataset`, so a subclass could not guard them.
On rows that hold no references, they do what they did.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import datasets
import pyarrow as pa

from prep.errors import PrepError
from prep.store.references import REFERENCE, pack_names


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


def guard_datasets() -> None:
    for name in ("to_parquet", "to_json", "to_csv", "to_sql"):
        setattr(datasets.Dataset, name, _guarded_writer(getattr(datasets.Dataset, name)))
    for feature in (datasets.Audio, datasets.Video, datasets.Image):
        feature.cast_storage = _guarded_cast(feature.cast_storage)

"""Reading buckets.json, which `Estimate.summary` writes."""

import json
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from prep.buckets.bins import Bins
from prep.buckets.estimate import BINS_FILE, BucketOptions
from prep.core.errors import PrepError

_SCALE = ("unit", "token_equivalent_duration", "measure_total_length")


def _sorted_within_buckets(caps: list[Any]) -> list[Any]:
    """NeMo's method leaves output caps out of order where quantising gives two buckets the same input cap."""
    if not all(isinstance(cap, list) for cap in caps):
        return caps
    return [pair for _, bucket in groupby(caps, lambda pair: pair[:1]) for pair in sorted(bucket)]


@dataclass(frozen=True)
class SavedBins:
    bins: Bins
    scale: dict[str, Any]
    """The options that say what the caps measure. A file that was written by hand may leave them out."""
    padding: dict[str, float | None]
    """The fields of `Padding` for the rows that the bins were fitted on, where the file has them."""

    @classmethod
    def parse(cls, data: bytes, origin: object = BINS_FILE) -> "SavedBins":
        try:
            saved = json.loads(data)
            bins = Bins.from_list(_sorted_within_buckets(saved["bins"]))
        except (ValueError, KeyError, TypeError, PrepError) as error:
            raise PrepError(
                f"{origin} is not a {BINS_FILE} as `prep run` or `prep buckets --json` write: {error}"
            ) from None
        return cls(bins, {name: saved[name] for name in _SCALE if name in saved}, saved.get("padding", {}))

    @property
    def token_seconds(self) -> float | None:
        """The audio that one unit of an input cap stands for, or None where the caps are in seconds."""
        options = BucketOptions(**self.scale)
        return options.token_equivalent_duration if options.unit == "tokens" else None

    @property
    def caps_audio(self) -> bool:
        """False for 1D caps on audio plus text, which say nothing about seconds."""
        return self.bins.outputs is not None or not self.scale.get("measure_total_length")

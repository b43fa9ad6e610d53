"""How often training draws each row, for an export to pass on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from prep.core import columns
from prep.core.errors import PrepError
from prep.store.versions import Version

if TYPE_CHECKING:
    from prep.buckets.mixing import MixSettings

SAMPLING_WEIGHT = pa.field("sampling_weight", pa.float64())


@dataclass(frozen=True)
class Weights:
    of_splits: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each training split, its rows' weights, which average 1 over all of them. Empty if all are equal."""
    mix: "MixSettings | None" = None
    """The `train.mix` that went into them."""


def training_weights(version: Version, notes: list[str]) -> Weights:
    """Weigh the training rows by their sources and the pipeline's `train.mix`.

    `notes` gets why that mix is left out, if it is.
    """
    tables = {split: version.rows(split) for split, about in version.splits.items() if about["training"]}
    written = version.info.get("mix")
    if not any(written or columns.WEIGHT in rows.column_names for rows in tables.values()):
        return Weights()
    from prep.buckets.mixing import mix_column, mixed_weights, read_mix

    rows = pa.concat_tables(tables.values())
    try:
        if mix := read_mix(written):
            mix_column(rows, mix.by)
    except PrepError as error:
        mix = None
        notes.append(f"`train.mix` is not exported. {error}")
    try:
        found = mixed_weights(rows, mix)
    except PrepError:  # No row has a weight above 0.
        return Weights()
    if found is None:
        return Weights({}, mix)
    parts = np.split(found.weights * len(rows), np.cumsum([len(each) for each in tables.values()])[:-1])
    return Weights(dict(zip(tables, parts, strict=True)), mix)

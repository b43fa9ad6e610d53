"""The mix that training draws: the sources' weights, evened out over a column's values by a temperature."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field, ValidationError

from prep.buckets.estimate import known_weights
from prep.core import columns
from prep.core.distinct import numbered
from prep.core.errors import PrepError, suggest
from prep.core.settings import Settings
from prep.core.validation import first_mistake

# With so many draws, one more or less moves a share by 1%.
_ENOUGH_DRAWS = 100


class MixSettings(Settings):
    by: str = Field(description="The column whose values are evened out, such as `lang`.")
    temperature: float = Field(
        5,
        gt=0,
        allow_inf_nan=False,
        description="Each value's share is raised to 1 / this: 1 changes nothing, and 1000 evens all out.",
    )


def read_mix(written: MixSettings | Mapping[str, Any] | None) -> MixSettings | None:
    try:
        return None if written is None else MixSettings.model_validate(written)
    except ValidationError as error:
        raise PrepError(f"mix: {first_mistake(error, MixSettings)}") from None


class RowWeights(NamedTuple):
    weights: np.ndarray
    """Each row's share of all draws."""
    groups: np.ndarray
    """The same number for rows of one source and one value."""


def mixed_weights(rows: pa.Table, mix: MixSettings | None = None) -> RowWeights | None:
    """Work out how often training draws each of these rows. None if each comes once an epoch."""
    given = known_weights(rows[columns.WEIGHT].to_numpy()) if columns.WEIGHT in rows.column_names else None
    if given is None and mix is None:
        return None
    weights = np.ones(len(rows)) if given is None else given
    if not weights.any():
        raise PrepError("Every row that is left to train on has a weight of 0.")
    groups = np.zeros(len(rows), np.int64)
    if columns.MIX in rows.column_names:
        groups += rows[columns.MIX].fill_null(-1).to_numpy() + 1
    if mix is not None:
        codes, values = numbered(mix_column(rows, mix.by))
        shares = np.bincount(codes, weights)
        tempered = (shares / shares.max()) ** (1 / mix.temperature)
        weights = weights * np.divide(tempered, shares, out=np.zeros(len(shares)), where=shares > 0)[codes]
        groups = groups * len(values) + codes
    return None if weights.min() > weights.max() * (1 - 1e-9) else RowWeights(weights / weights.sum(), groups)


def epoch_size(weights: np.ndarray, groups: np.ndarray) -> int:
    """Count an epoch's draws: one for each row with a weight, or for few rows enough to keep each share within 1%.

    The weights add up to 1. Rows of one group and weight have one share.
    """
    rows = int(np.count_nonzero(weights))
    if rows >= _ENOUGH_DRAWS:
        return rows
    strata = Counter(zip(groups[weights > 0].tolist(), weights[weights > 0].tolist(), strict=True))
    shares = np.array([weight * count for (_, weight), count in strata.items()])
    for size in range(rows, _ENOUGH_DRAWS):
        over = np.round(shares * size, 6) % 1
        if np.maximum(over, -over % 1).max() * _ENOUGH_DRAWS < size:
            return size
    return _ENOUGH_DRAWS


def mix_options(rows: pa.Table, mix: MixSettings | Mapping[str, Any] | None) -> dict[str, Any]:
    """The sampler's `weights` and `groups` for these rows."""
    found = mixed_weights(rows, read_mix(mix))
    return {"weights": None} if found is None else found._asdict()


def mix_column(rows: pa.Table, name: str) -> pa.ChunkedArray:
    """The values to mix by. Rows with none count as having one more value."""
    shown = [each for each in rows.column_names if not columns.is_detail(each)]
    if name not in rows.column_names or rows[name].null_count == len(rows):
        advice = suggest(name, [each for each in shown if each != name])
        raise PrepError(f"No training row has a '{name}' to mix by. {advice} A source's `tags:` gives its rows one.")
    kind = rows[name].type
    if pa.types.is_nested(kind):
        raise PrepError(f"'{name}' holds lists or media, so its rows cannot be mixed by it.")
    return rows[name].cast(kind.value_type) if pa.types.is_dictionary(kind) else rows[name]

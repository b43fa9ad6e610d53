"""The weighted sources of a split, which NeMo's input_cfg mixes."""

import os
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.distinct import numbered
from prep.export.names import file_name
from prep.export.shards import Job


class Mix(NamedTuple):
    """A split's sources."""

    names: list[str]
    weights: list[float]
    """Each one's share of all draws."""
    of_rows: np.ndarray
    """Each row's source, by its position in `names`."""


def source_mix(job: Job, split: str) -> Mix | None:
    """Group a training split's rows into weighted sources, divided by the column of `train.mix`.

    None if it has no weights.
    """
    sources = _weighted_sources(job, split)
    if job.weights.mix is None:
        return sources
    if (weights := job.weights.of_splits.get(split)) is None or not weights.any():
        return None
    codes, values = numbered(job.version.rows(split)[job.weights.mix.by].cast(pa.string()))
    parts, of_rows = np.unique(codes + (sources.of_rows * np.int64(len(values)) if sources else 0), return_inverse=True)
    return _mix([value or "none" for value in values.take(parts % len(values)).to_pylist()], weights, of_rows)


def _weighted_sources(job: Job, split: str) -> Mix | None:
    rows = job.version.rows(split)
    if columns.WEIGHT not in rows.column_names or not job.version.splits[split]["training"]:
        return None
    from prep.buckets.estimate import known_weights

    if (weights := known_weights(rows[columns.WEIGHT].to_numpy())) is None or not weights.any():
        return None
    if columns.MIX in rows.column_names and not rows[columns.MIX].null_count:
        _, firsts, of_rows = np.unique(rows[columns.MIX].to_numpy(), return_index=True, return_inverse=True)
        return _mix(rows[columns.SOURCE_FILE].take(firsts).to_pylist(), weights, of_rows)
    files = pc.unique(rows[columns.SOURCE_FILE])
    of_rows = pc.index_in(rows[columns.SOURCE_FILE], files).to_numpy()
    most = np.zeros(len(files))
    np.maximum.at(most, of_rows, weights)
    # The shards of one source differ only by their numbers, and give their rows one weight.
    keys = [(re.sub(r"\d+", "", file or ""), weight) for file, weight in zip(files.to_pylist(), most, strict=True)]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    named = dict(zip(keys, files.to_pylist(), strict=True))
    return _mix(list(named.values()), weights, np.array([numbers[key] for key in keys])[of_rows])


def _mix(files: list[str | None], weights: np.ndarray, of_rows: np.ndarray) -> Mix:
    """Sum the weights by source, and name each after one of its files, or after its value in the column of the mix."""
    stems = [os.path.basename(file or "").split(".")[0] for file in files]
    names = [f"{number}_{file_name(stem or 'source')}" for number, stem in enumerate(stems)]
    return Mix(names, (np.bincount(of_rows, weights) / weights.sum()).tolist(), of_rows)

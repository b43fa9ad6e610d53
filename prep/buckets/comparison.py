"""An estimate beside its alternatives: equal-mass bins, no bucketing, and other numbers of bins."""

from dataclasses import asdict
from typing import Any

import numpy as np

from prep.buckets.bins import Bins
from prep.buckets.estimate import MAX_BINS, BucketOptions, Estimate, Lengths, estimate, histogram_of, least_padding
from prep.buckets.histogram import Histogram
from prep.buckets.outliers import mean_and_std
from prep.buckets.units import round_up

PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)


def _entry(found: Estimate) -> dict[str, Any]:
    return {"bins": len(found.bins), "unassigned": found.unassigned, "padding": asdict(found.padding)}


def baselines(found: Estimate) -> dict[str, dict[str, Any]]:
    """How each way of choosing bins serves the rows that `found` keeps."""
    options = found.options
    entries: dict[str, dict[str, Any]] = {options.method: _entry(found)}
    if options.method == "optimal":
        as_nemo = options.model_copy(update={"method": "nemo", "buckets": min(options.buckets, len(found.lengths))})
        entries["nemo"] = _entry(found.with_bins(estimate(found.lengths, as_nemo).bins))
    else:
        entries["optimal"] = _least(found, options.max_bins)
    return {**entries, "none": _least(found, 1)}


def padding_curve(found: Estimate) -> list[dict[str, Any]]:
    """The least padding with an eighth of the bins, a quarter, and so on up to twice as many."""
    most = found.options.max_bins
    limits = sorted({min(MAX_BINS, max(1, most * eighths // 8)) for eighths in (1, 2, 4, 8, 16)})
    entries = [_least(found, limit) for limit in limits]
    return list({entry["bins"]: entry for entry in entries}.values())


def _least(found: Estimate, limit: int) -> dict[str, Any]:
    """Describe the optimal bins of at most this number."""
    options = found.options
    if options.method == "optimal" and limit == options.max_bins:
        return _entry(found)
    bins = least_padding(found.histogram, options, limit, two_axes=found.kept.outputs is not None)
    return _on_histogram(bins, found.histogram, options)


def _on_histogram(bins: Bins, histogram: Histogram, options: BucketOptions) -> dict[str, Any]:
    """As `_entry`, in a time that does not depend on the number of rows. Every cap must be one of the levels."""
    counts = np.diff(np.diff(histogram.below, axis=0), axis=1, prepend=0)
    inputs, outputs = np.nonzero(counts)
    assigned = bins.assign(histogram.inputs[inputs], histogram.outputs[outputs])
    per_bin = np.bincount(assigned, counts[inputs, outputs], minlength=len(bins))
    padding = bins.padding(per_bin, histogram.real_input, histogram.real_output, options.input_scale)
    return {"bins": len(bins), "unassigned": 0, "padding": asdict(padding)}


def lhotse_edges(seconds: np.ndarray, weights: np.ndarray | None, options: BucketOptions) -> list[float]:
    """`duration_bins` for Lhotse's `DynamicBucketingSampler`, which are 1D, in seconds, and leave the top open."""
    in_seconds = BucketOptions(buckets=min(options.buckets, len(seconds)), method=options.method, unit="seconds")
    if options.method == "optimal":
        # Counting whole milliseconds first spares the optimiser a search for every row.
        milliseconds = np.rint(round_up(seconds, 3) * 1000).astype(np.int64)
        histogram = histogram_of(Lengths(milliseconds, None, weights), in_seconds)
        return (least_padding(histogram, in_seconds, options.buckets, two_axes=False).inputs[:-1] / 1000).tolist()
    return estimate(Lengths(seconds), in_seconds).bins.as_list()[:-1]


def distributions(found: Estimate) -> dict[str, dict[str, float]]:
    """Give the mean, deviation and percentiles of the lengths of all rows, outliers included."""
    lengths = found.lengths
    axes = {"input": lengths.inputs}
    if lengths.outputs is not None:
        axes |= {"output": lengths.outputs, "ratio": lengths.ratios(found.options.unit)}
    return {name: _described(values, lengths.weights) for name, values in axes.items()}


def _described(values: np.ndarray, weights: np.ndarray | None) -> dict[str, float]:
    mean, std = mean_and_std(values, weights)
    points = np.percentile(values, [0, *PERCENTILES, 100], weights=weights, method="inverted_cdf")
    names = ["mean", "std", "min", *(f"{point}%" for point in PERCENTILES), "max"]
    return {name: round(float(value), 4) for name, value in zip(names, [mean, std, *points], strict=True)}

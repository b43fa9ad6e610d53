"""Scores for rows whose output is far too long for their input, such as a wrong transcript."""

from typing import Literal

import numpy as np

from prep.buckets.nemo import edge_positions
from prep.buckets.units import first_fit

Score = Literal["zscore", "mad"]

# These make each measure of spread equal the standard deviation on normal data.
_MEDIAN_DEVIATION_TO_STD = 1.4826
_MEAN_DEVIATION_TO_STD = 1.2533


def outlier_scores(
    inputs: np.ndarray, ratios: np.ndarray, weights: np.ndarray | None, buckets: int, score: Score
) -> np.ndarray:
    """How many deviations each row's ratio lies above the centre of its equal-mass input bucket."""
    bucket = first_fit(_equal_mass_edges(inputs, weights, buckets), inputs).astype(np.uint16)
    order = np.argsort(bucket, kind="stable")
    scores = np.zeros(len(inputs))
    for members in np.split(order, np.cumsum(np.bincount(bucket))[:-1]):
        shares = np.ones(len(members)) if weights is None else weights[members]
        if not shares.any():
            continue
        values = ratios[members]
        centre, spread = mean_and_std(values, shares) if score == "zscore" else _median_and_mad(values, shares)
        if spread > 1e-9 * centre:  # Less is rounding noise among equal ratios.
            scores[members] = (values - centre) / spread
    return scores


def _equal_mass_edges(inputs: np.ndarray, weights: np.ndarray | None, buckets: int) -> np.ndarray:
    """Each bucket's last length. Rows of equal length are never parted, so their order does not matter."""
    ascending = np.sort(inputs)
    mass = ascending if weights is None else ascending * weights[np.lexsort([weights, inputs])]
    return ascending[np.array(edge_positions(mass, buckets), dtype=np.int64) - 1]


def mean_and_std(values: np.ndarray, shares: np.ndarray | None) -> tuple[float, float]:
    mean = np.average(values, weights=shares)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=shares))


def _median_and_mad(values: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    median = np.quantile(values, 0.5, weights=shares, method="inverted_cdf")
    deviations = np.abs(values - median)
    mad = np.quantile(deviations, 0.5, weights=shares, method="inverted_cdf")
    if mad > 1e-9 * median:
        return median, _MEDIAN_DEVIATION_TO_STD * mad
    # Most rows share one ratio, which says nothing about the spread of the rest.
    return median, _MEAN_DEVIATION_TO_STD * np.average(deviations, weights=shares)

"""The bins that NeMo's three scripts give, number for number, faults included."""

from collections.abc import Iterator

import numpy as np

from prep.buckets.bins import Bins
from prep.buckets.units import Quantization, quantize_nearest, round_up
from prep.core.errors import PrepError


def edge_positions(ascending: np.ndarray, parts: int) -> list[int]:
    """Where each part after the first starts: at the row before which the running sum exceeds an equal share."""
    share = ascending.sum() / parts
    positions: list[int] = []
    start, window = 0, len(ascending) // parts + 2
    while True:
        # Summed afresh for each part, in the array's own precision, so that rounding agrees with NeMo's loop.
        running = np.cumsum(ascending[start : start + window])
        length = int(np.searchsorted(running, share, side="right")) + 1
        if length > len(running) and start + window < len(ascending):
            window *= 2
            continue
        start += length
        if start >= len(ascending):
            return positions
        positions.append(start)


def token_bins_1d(tokens: np.ndarray, buckets: int, quantization: Quantization) -> Bins:
    ascending = np.sort(tokens)
    return _quantized(Bins(ascending[[*edge_positions(ascending, buckets), -1]]), quantization)


def duration_bins_1d(seconds: np.ndarray, buckets: int) -> Bins:
    """NeMo's edges, and then a top cap, which its script leaves out."""
    if buckets > len(seconds):
        raise PrepError(f"NeMo's method in seconds needs a row per bucket; there are {len(seconds)} for {buckets}.")
    ascending = np.sort(seconds)
    edges = np.round(ascending[edge_positions(ascending, buckets)], 5)
    return Bins(np.append(edges, round_up(ascending[-1:], 5)))


def token_bins_2d(
    inputs: np.ndarray,
    outputs: np.ndarray,
    buckets: int,
    sub_buckets: int,
    threshold: float,
    quantization: Quantization,
) -> tuple[Bins, np.ndarray]:
    """The bins, and each row's Z-score within the slice that NeMo measures it in."""
    ratios = outputs / np.maximum(inputs, 1)
    bins, scores = _bins_2d(inputs, outputs, ratios, buckets, sub_buckets, threshold, inputs.max())
    return _quantized(Bins(bins.inputs, bins.outputs), quantization), scores


def duration_bins_2d(
    seconds: np.ndarray, outputs: np.ndarray, buckets: int, sub_buckets: int, threshold: float, top: float | None
) -> tuple[Bins, np.ndarray]:
    """As `token_bins_2d`, in the single precision that NeMo uses for seconds, and with `max_tps`."""
    seconds = seconds.astype(np.float32)
    top_cap = np.round(seconds.max(), 3) if top is None else top
    bins, scores = _bins_2d(seconds, outputs, outputs / seconds, buckets, sub_buckets, threshold, top_cap)
    assert bins.max_ratios is not None
    return Bins(_as_printed(bins.inputs, 3), bins.outputs, _as_printed(bins.max_ratios, 2)), scores


def _bins_2d(
    inputs: np.ndarray,
    outputs: np.ndarray,
    ratios: np.ndarray,
    buckets: int,
    sub_buckets: int,
    threshold: float,
    top_cap: float,
) -> tuple[Bins, np.ndarray]:
    # By input and then output, in one key. Positive floats sort as their bits do.
    ranks = inputs.view(np.int32).astype(np.int64) if inputs.dtype == np.float32 else inputs
    order = np.argsort(ranks * (outputs.max() + 1) + outputs)
    scores = np.zeros(len(inputs))
    entries = []
    for cap, rows, merged in _slices(inputs[order], buckets, top_cap):
        members = order[rows]
        if spread := ratios[members].std():
            scores[members] = (ratios[members] - ratios[members].mean()) / spread
        kept = members[scores[members] <= threshold]
        if not len(kept):  # Rounding alone can flag a whole slice; NeMo then keeps it all.
            kept, scores[members] = members, 0
        ascending = np.sort(outputs[kept])
        output_caps = ascending[[*edge_positions(ascending, sub_buckets * merged), -1]]
        entries += [(cap, output_cap, ratios[kept].max()) for output_cap in output_caps]
    return Bins(*map(np.array, zip(*entries, strict=True))), scores


def _slices(ascending: np.ndarray, buckets: int, top_cap: float) -> Iterator[tuple[float, slice, int]]:
    """Each bucket's cap, its rows, and how many buckets of that cap were merged into it."""
    ends = [*edge_positions(ascending, buckets), len(ascending)]
    caps = [*np.round(ascending[ends[:-1]], 3), top_cap]
    start, merged = 0, 1
    for cap, following, end in zip(caps, [*caps[1:], None], ends, strict=True):
        if cap == following:
            merged += 1
        else:
            yield cap, slice(start, end), merged
            start, merged = end, 1


def _as_printed(values: np.ndarray, decimals: int) -> np.ndarray:
    return np.array([round(value, decimals) for value in values.tolist()])


def _quantized(bins: Bins, quantization: Quantization) -> Bins:
    if quantization == "none":
        return bins
    caps = quantize_nearest(np.array(bins.as_list()), quantization)
    caps = caps[np.sort(np.unique(caps, axis=0, return_index=True)[1])]
    return Bins(caps) if bins.outputs is None else Bins(caps[:, 0], caps[:, 1])

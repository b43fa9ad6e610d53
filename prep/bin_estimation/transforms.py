"""The durations that NeMo's sampler sees, after its loader has perturbed, cut and padded the audio."""

import numpy as np
import pyarrow as pa

from prep.bin_estimation.options import LengthOptions
from prep.core import columns

SPEEDS = (1.0, 0.9, 1.1)


def transformed(rows: pa.Table, options: LengthOptions) -> pa.Table:
    """Make a row for each cut that NeMo's loader makes, in its order of steps. Each keeps the whole transcript."""
    window = options.cut_into_windows_duration
    if not (options.perturb_speed or options.truncate_duration or window or options.pad_min_duration):
        return rows
    origins, seconds = np.arange(len(rows)), rows[columns.DURATION].to_numpy()
    if options.perturb_speed:
        origins, seconds = origins.repeat(len(SPEEDS)), np.divide.outer(seconds, SPEEDS).ravel()
    seconds = np.minimum(seconds, options.truncate_duration or np.inf)
    if window:
        hop = options.cut_into_windows_hop or window
        hops = np.ceil(np.maximum(seconds - window, 0) / hop).astype(np.int64)
        counts = hops + (seconds > hops * hop)
        numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        origins, seconds = origins.repeat(counts), np.minimum(seconds.repeat(counts) - numbers * hop, window)
    seconds = np.maximum(seconds, options.pad_min_duration or 0)
    return rows.drop_columns(columns.DURATION).take(origins).append_column(columns.DURATION, pa.array(seconds))

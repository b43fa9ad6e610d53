"""The keys of `train_ds` that make NeMo train on an estimate."""

from typing import Any

from prep.buckets.bins import Bins
from prep.buckets.estimate import BucketOptions
from prep.buckets.histogram import distinct


def nemo_settings(bins: Bins, options: BucketOptions, sizes: list[int] | None, *, in_seconds: bool) -> dict[str, Any]:
    """Express bins as keys of `train_ds`. With `in_seconds`, caps become seconds, which every sampler can measure."""
    if sizes is None and bins.outputs is not None:
        # NeMo takes 2D bins only with batch sizes. These go with whatever budget the config has.
        bins = Bins(distinct(bins.widths(with_outputs=options.measure_total_length)))
    if in_seconds and options.unit == "tokens":
        bins = Bins((bins.inputs * options.token_equivalent_duration).round(6), bins.outputs)
    caps = bins.as_list()
    settings: dict[str, Any] = {
        "use_lhotse": True,
        "use_bucketing": True,
        "num_buckets": len(caps),
        "bucket_duration_bins": caps,
    }
    if sizes is not None:
        settings["bucket_batch_size"] = sizes
    if bins.max_ratios is not None:
        settings["max_tps"] = bins.max_ratios.tolist()
    settings["use_multimodal_sampling"] = not in_seconds
    if not in_seconds:
        settings["token_equivalent_duration"] = options.token_equivalent_duration
        settings["measure_total_length"] = options.measure_total_length
    if not in_seconds or bins.outputs is not None:
        settings["pretokenize"] = True
    return settings

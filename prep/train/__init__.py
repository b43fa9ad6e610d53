"""Feeding a version to a model, and training and scoring one."""

from prep.core.lazy import lazy_names

# Imported on first use, because most of them need torch and the sampler does not.
_HOMES = {
    "BucketBatchSampler": "data.sampler",
    "Rows": "data.rows",
    "Loader": "data.loader",
    "Padding": "data.padding",
    "CtcCollator": "data.collators",
    "AudioVisualCollator": "data.collators",
    "HubertCollator": "data.hubert_collator",
    "ignore_padding": "networks.group_norm",
    "AudioVisualCtc": "networks.audio_visual",
    "HubertForMaskedPrediction": "networks.hubert",
    "train": "training",
    "evaluate": "evaluation",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)

"""Feeding a version to a model, and training and scoring one."""

from prep.lazy import lazy_names

# Imported on first use, because most of them need torch and the sampler does not.
_HOMES = {
    "BucketBatchSampler": "sampler",
    "Rows": "rows",
    "Loader": "loader",
    "Padding": "padding",
    "CtcCollator": "collators",
    "AudioVisualCollator": "collators",
    "HubertCollator": "hubert_collator",
    "ignore_padding": "group_norm",
    "AudioVisualCtc": "audio_visual",
    "HubertForMaskedPrediction": "hubert",
    "train": "training",
    "evaluate": "evaluation",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)

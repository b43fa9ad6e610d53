"""Feeding a version to a model, and training and scoring one."""

from importlib import import_module
from typing import Any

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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'prep.train' has no attribute {name!r}")
    return getattr(import_module(f"prep.train.{_HOMES[name]}"), name)

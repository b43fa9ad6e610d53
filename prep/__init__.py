"""Turn speech and audio-visual corpora into versioned Arrow datasets for training."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `prep --help` pays for neither pyarrow nor datasets.
_HOMES = {
    "run": "prep.runner.build",
    "load": "prep.loading.dataset",
    "export_version": "prep.export.writing",
    "push": "prep.transfer",
    "pull": "prep.transfer",
    "PrepError": "prep.errors",
    "Stage": "prep.stage",
    "Filter": "prep.stage",
    "RowExtractor": "prep.stage",
    "Extracted": "prep.stage",
    "Unreadable": "prep.errors",
    "Outcome": "prep.stage",
    "Rejection": "prep.stage",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'prep' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

"""Turn speech and audio-visual corpora into versioned Arrow datasets for training."""

from prep.lazy import lazy_names

# Imported on first use, so that `prep --help` pays for neither pyarrow nor datasets.
_HOMES = {
    "run": "runner.build",
    "load": "loading.dataset",
    "export_version": "export.writing",
    "push": "transfer",
    "pull": "transfer",
    "PrepError": "errors",
    "Stage": "stage",
    "Filter": "stage",
    "RowExtractor": "stage",
    "Extracted": "stage",
    "Unreadable": "errors",
    "Outcome": "stage",
    "Rejection": "stage",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)

"""Turn speech and audio-visual corpora into versioned Arrow datasets for training."""

from prep.core.lazy import lazy_names

# Imported on first use, so that `prep --help` pays for neither pyarrow nor datasets.
_HOMES = {
    "run": "runner.build",
    "load": "api.load",
    "export_version": "export.writing",
    "push": "api.sync",
    "pull": "api.sync",
    "PrepError": "core.errors",
    "Stage": "core.steps",
    "Filter": "core.steps",
    "RowExtractor": "core.extractors",
    "Extracted": "core.extractors",
    "Unreadable": "core.errors",
    "Outcome": "core.steps",
    "Rejection": "core.steps",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)

"""Turn speech and audio-visual corpora into versioned Arrow datasets for training."""

import lazy_loader

# __init__.pyi lists the names. Each is imported on first use, so `prep --help` pays for neither pyarrow nor datasets.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

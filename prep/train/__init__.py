"""Feeding a version to a model, and training and scoring one."""

import lazy_loader

# __init__.pyi lists the names. Each is imported on first use, since most need torch and the sampler does not.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

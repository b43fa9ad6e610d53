"""The built-in stages. `NAME.py` in this folder defines the stage NAME as the class of that name in CamelCase."""

import pkgutil
from importlib import import_module

from prep.core.steps import Step


def stage_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def stage_class(name: str) -> type[Step]:
    return getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", ""))


def summary(name: str) -> str:
    """The first paragraph of a stage's docstring, on one line."""
    return " ".join((stage_class(name).__doc__ or "").split("\n\n")[0].split())

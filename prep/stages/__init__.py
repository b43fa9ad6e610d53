"""The stages by name. The module or package NAME here defines the stage NAME, as that name in CamelCase."""

import pkgutil
from typing import Any

from prep.core.plugins import Registry, settings_class
from prep.core.steps import Step


def _as_stage(name: str, value: Any) -> type[Step]:
    return settings_class(value, Step, "prep.Stage or prep.RowExtractor")


_MODULES = [name for _, name, _ in pkgutil.iter_modules(__path__) if name != "common"]
STAGES = Registry(
    "stage",
    "prep.stages",
    {name: f"{__name__}.{name}:{name.title().replace('_', '')}" for name in _MODULES},
    _as_stage,
    # The ledger lists rejections under these too.
    reserved=("read", "check_text"),
)


def stage_names() -> list[str]:
    return list(STAGES)


def stage_class(name: str) -> type[Step]:
    return STAGES[name]


def summary(name: str) -> str:
    """The first paragraph of a stage's docstring, on one line."""
    return " ".join((STAGES[name].__doc__ or "").split("\n\n")[0].split())

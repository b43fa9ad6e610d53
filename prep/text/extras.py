"""Libraries that the base install leaves out."""

from importlib import import_module
from types import ModuleType

from prep.core.errors import PrepError, how_to_install


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise PrepError(f"{purpose} needs {module}, which is not installed. {how_to_install(extra)}") from None

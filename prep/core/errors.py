"""The two ways that input can be wrong: one stops the run, the other costs a row."""

import difflib
from collections.abc import Iterable, Sequence
from importlib import import_module
from types import ModuleType

from prep.core.distribution import DISTRIBUTION


class PrepError(Exception):
    """A mistake that the user can mend. The command line prints it with no traceback."""


class BadAddress(PrepError, ValueError):
    """Pydantic gives a `ValueError` its line."""


class AllRejected(PrepError):
    """No row of a split is left. `reasons` are those that its rows were rejected for."""

    def __init__(self, message: str, reasons: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.reasons = set(reasons)


class Unreadable(Exception):
    """One row's media cannot be used. It must follow from the bytes alone, because it is cached."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def suggest(name: str, valid: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest valid one, or else all of them."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def some_of(names: Sequence[str], most: int = 12) -> str:
    """List the first names for a message, as in "a, b and 3 more"."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def how_to_install(extra: str) -> str:
    """The sentence that follows "not installed". It names the libraries, which works however prep was installed."""
    import shlex
    from importlib.metadata import requires

    from packaging.requirements import Requirement

    listed = map(Requirement, requires(DISTRIBUTION) or ())
    wanted = [f"{one.name}{one.specifier}" for one in listed if one.marker and one.marker.evaluate({"extra": extra})]
    return f"Add the extra '{extra}' with: pip install {shlex.join(wanted)}"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a library that the base install leaves out, or say which extra `purpose` needs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise PrepError(f"{purpose} needs {module}, which is not installed. {how_to_install(extra)}") from None

"""Pydantic's errors as sentences for whoever wrote the settings."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError

from prep.core.errors import suggest
from prep.core.redaction import HIDDEN, is_secret, without_secret_options

Keys = Sequence[str | int]


class Mistake(NamedTuple):
    where: Keys
    """Pydantic's location, which has positions and the names of types among its keys."""
    setting: list[str]
    """The keys of the setting that `cause` is about."""
    cause: str


def mistakes_in(error: ValidationError, model: type[BaseModel]) -> list[Mistake]:
    """Explain each mistake that validating `model` found. No secret value is quoted."""
    found = sorted(error.errors(), key=lambda mistake: mistake["type"] == "missing")
    # A misspelt name also makes the right one go missing, which need not be said.
    if any(mistake["type"] == "extra_forbidden" for mistake in found):
        found = [mistake for mistake in found if mistake["type"] != "missing"]
    return [_explain(model, mistake) for mistake in found]


def first_mistake(error: ValidationError, model: type[BaseModel], key: Callable[[list[str]], str] = ".".join) -> str:
    """The first mistake as "SETTING: cause". `key` spells the setting, given its keys."""
    _, setting, cause = mistakes_in(error, model)[0]
    return f"{key(setting)}: {cause}" if setting else cause


def setting_keys(where: Keys) -> list[str]:
    """The keys that mean something to a user: no positions, and no names of types."""
    return [key for key in where if isinstance(key, str) and key.replace("-", "_").isidentifier()]


def _explain(model: type[BaseModel], mistake: Mapping[str, Any]) -> Mistake:
    where, kind, given = mistake["loc"], mistake["type"], without_secret_options(mistake["input"])
    if any(is_secret(key, given) for key in where) or _is_secret_field(model, where):
        given = HIDDEN
    setting = setting_keys(where[:-1] if kind in ("extra_forbidden", "missing") else where)
    if kind == "extra_forbidden":
        cause = f"unknown option '{where[-1]}'. {suggest(str(where[-1]), _options(model, where))}"
    elif kind == "missing":
        cause = f"`{where[-1]}:` is missing." if isinstance(where[-1], str) else "too few values."
    elif kind == "literal_error":
        choices = mistake["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        cause = f"{given!r} is not a choice. {suggest(str(given), choices)}"
    elif kind in ("value_error", "assertion_error"):
        cause = str(mistake["ctx"]["error"]).rstrip(".")
        cause += "" if cause.endswith("?") else "."
    else:
        cause = mistake["msg"].removeprefix("Input ").replace("dictionary", "mapping").replace("tuple", "list")
        cause = re.sub("( or instance of|, unable to).*", "", cause)
        cause = f"{cause[0].lower()}{cause[1:]}, not {given!r}."
    return Mistake(where, setting, cause)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _is_secret_field(model: type[BaseModel], where: Keys) -> bool:
    field = model.model_fields.get(str(where[0])) if where else None
    return field is not None and "Secret" in str(field.annotation)


def _options(model: type[BaseModel], where: Keys) -> set[str]:
    """The names that are valid beside the last key."""
    models = [model]
    for key in where[:-1]:
        fields = [owner.model_fields[key] for owner in models if isinstance(key, str) and key in owner.model_fields]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return {field.alias or name for owner in models for name, field in owner.model_fields.items()}

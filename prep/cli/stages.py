"""`prep stages` and `prep schema`: what a pipeline file may say."""

import json
import shutil
import textwrap
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer

from prep.cli.common import AsJson
from prep.cli.terminal import print_json
from prep.core.errors import PrepError, suggest

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo


def stages(
    names: Annotated[list[str] | None, typer.Argument(metavar="[STAGE]...", help="By default all of them.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the stages, with their options and defaults."""
    from prep.stages import STAGES, summary

    for name in names or ():
        if name not in STAGES:
            raise PrepError(f"There is no stage '{name}'. {suggest(name, STAGES.names())}")
    listed: dict[str, dict[str, Any]] = {}
    for name in names or STAGES:
        options = {option: _option(field) for option, field in STAGES[name].model_fields.items()}
        listed[name] = {"description": summary(name), "options": options}
        if package := STAGES.package_of(name):
            listed[name]["package"] = package
    if as_json:
        print_json({"stages": listed})
    else:
        print("\n\n".join(_describe(name, **stage) for name, stage in listed.items()))


def schema() -> None:
    """Print the JSON Schema with which editors complete a pipeline file."""
    from prep.cli.schema import schema_text

    print(schema_text(), end="")


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]


def _option(field: "FieldInfo") -> dict[str, Any]:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    described = {"description": field.description or "", "choices": _choices(field.annotation)}
    return {"required": field.is_required(), "default": default, **described}


def _describe(name: str, description: str, options: dict[str, dict[str, Any]], package: str | None = None) -> str:
    width = min(shutil.get_terminal_size((120, 0)).columns, 120)
    origin = f" (from {package})" if package else ""
    lines = textwrap.wrap(f"{name}: {description}{origin}", width, subsequent_indent="  ")
    settings = [f"    {option}: {_default(facts)}  " for option, facts in options.items()]
    indent = max(map(len, settings), default=0)
    for setting, facts in zip(settings, options.values(), strict=True):
        choices = f" ({' | '.join(map(str, facts['choices']))})" if facts["choices"] else ""
        wrapped = textwrap.wrap(facts["description"] + choices, max(width - indent, 30)) or [""]
        lines += [setting.ljust(indent) + wrapped[0], *(" " * indent + line for line in wrapped[1:])]
    return "\n".join(line.rstrip() for line in lines)


def _default(option: dict[str, Any]) -> str:
    default = option["default"]
    if option["required"]:
        return "(required)"
    return default if default and isinstance(default, str) else json.dumps(default, default=str)

"""The JSON Schema of a pipeline file, for editors. It comes from the classes that read the file."""

import json
import string
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from prep.config.pipeline import PipelineSettings
from prep.export import FORMATS, format_class
from prep.export.listed import Target
from prep.sources.formats import FORMATS as SOURCE_FORMATS
from prep.sources.roles import USUAL_NAMES
from prep.sources.spec import Source
from prep.sources.splits import Split
from prep.sources.splitting.holdout import Holdout
from prep.stages import stage_class, stage_names, summary
from prep.train.settings import TrainSettings

_NULL = {"type": "null"}
_STRING = {"type": "string"}
_OWN_STAGE = r"^[\w.]+:\w+$"
# As a list of types, it would make editors offer `true` and `false`.
_SINGLE_VALUE = {"not": {"type": ["array", "object", "null"]}}


def _in_any_case(choices: list[str]) -> str:
    """A schema's patterns take no flags."""
    either = {ord(letter): f"[{letter.lower()}{letter.upper()}]" for letter in string.ascii_letters}
    return f"^({'|'.join(choices).translate(either)})$"


class _AsWritten(GenerateJsonSchema):
    """Where a validator comes first, it expands a short form, such as `96` for `[96, 96]`, and judges it itself."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        full = super().function_before_schema(schema)
        if choices := [choice for part in full.get("anyOf", [full]) for choice in part.get("enum", ())]:
            return {"anyOf": [full, _STRING | {"pattern": _in_any_case(choices)}]}
        return full if "properties" in full else {"anyOf": [full, _SINGLE_VALUE]}

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return dict(_STRING)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        # A plug-in's option may be of any type.
        return {}

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        # YAML editors know draft 7, which has no `prefixItems`.
        found = super().tuple_schema(schema)
        return {("items" if key == "prefixItems" else key): value for key, value in found.items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text() -> str:
    return json.dumps(pipeline_schema()) + "\n"


def pipeline_schema() -> dict[str, Any]:
    stages = {name: stage_class(name) for name in stage_names()}
    formats = {name: format_class(name) for name in FORMATS}
    models: list[type[BaseModel]] = [PipelineSettings, TrainSettings, Target, Split, Source, Holdout]
    models += [*stages.values(), *formats.values()]
    references, schema = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/definitions/{model}", schema_generator=_AsWritten
    )
    definitions = dict(schema["$defs"])

    def take(model: type[BaseModel]) -> dict[str, Any]:
        key = references[model, "validation"]["$ref"].rpartition("/")[2]
        definitions.pop(key, None)
        return schema["$defs"][key]

    top, target = take(PipelineSettings), take(Target)
    take(Split)
    top["properties"]["splits"]["additionalProperties"] = _split(take(Source), take(Holdout))
    options = {name: references[kind, "validation"] for name, kind in stages.items()}
    top["required"] = ["splits"]
    top["properties"]["stages"]["items"] = _stage(options)
    top["properties"]["exports"]["items"] = {"anyOf": [_export(name, target, take(formats[name])) for name in formats]}
    train = {"anyOf": [references[TrainSettings, "validation"], _NULL]}
    top["properties"]["train"] = train | {"description": top["properties"]["train"]["description"]}
    for name in ("stages", "exports"):
        top["properties"][name]["type"] = ["array", "null"]
    return {"$schema": "http://json-schema.org/draft-07/schema#", **top, "definitions": definitions}


def _with(schema: dict[str, Any], **properties: Any) -> dict[str, Any]:
    return schema | {"properties": schema["properties"] | properties}


def _split(source: dict[str, Any], holdout: dict[str, Any]) -> dict[str, Any]:
    training = {"type": "boolean", "description": "Whether the split is for training. By default its name says."}
    given = source["properties"]
    roles = {
        role: {"type": ["string", "null"], "description": f"By default one of: {names.replace(' ', ', ')}."}
        for role, names in USUAL_NAMES.items()
    }
    source = _with(
        source,
        training=training,
        path={"type": ["string", "array"], "items": _STRING, "description": given["path"].get("description", "")},
        format=given["format"] | {"examples": list(SOURCE_FORMATS)},
        columns=given["columns"] | {"properties": roles},
    )
    several = {"type": "array", "items": {"anyOf": [_STRING, source]}}
    return {"anyOf": [_STRING, source, several, _with(holdout, training=training)]}


def _stage(options: dict[str, Any]) -> dict[str, Any]:
    with_options = {
        "type": "object",
        "properties": {name: {"anyOf": [options[name], _NULL], "description": summary(name)} for name in options},
        "patternProperties": {_OWN_STAGE: {}},
        "additionalProperties": False,
        "maxProperties": 1,
    }
    return {"anyOf": [{"enum": list(options)}, _STRING | {"pattern": _OWN_STAGE}, with_options]}


def _export(name: str, target: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    is_default = name == target["properties"]["format"]["default"]
    chosen = {"const": name, "description": target["properties"]["format"]["description"]}
    merged = _with(options, **target["properties"] | {"format": chosen})
    return merged | {"required": ["path"] if is_default else ["format", "path"]}

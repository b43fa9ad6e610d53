"""The pipeline: where rows come from, the stages that they pass, and the store that they end in."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import PydanticSerializationError

from prep.config.document import Document, stage_name
from prep.config.objects import fresh_copy, stage_class_of
from prep.config.readers.attach import Named, with_readers
from prep.core.errors import PrepError, suggest
from prep.core.plugins import PluginError
from prep.core.redaction import options_of, secrets_in, without_secret_options
from prep.core.settings import PipelinePath, Settings, in_lower_case
from prep.core.steps import Step
from prep.core.user_modules import import_own
from prep.sources.splits import Split
from prep.stages import STAGES
from prep.store.names import is_name, replace_unfit


def _folder_name(name: str) -> str:
    if not is_name(name):
        raise ValueError(f"'{name}' names a folder, so use up to 100 letters, digits, '_', '-' and '.'")
    return name


FolderName = Annotated[str, BeforeValidator(str), AfterValidator(_folder_name)]


class PipelineSettings(Settings):
    """The top level of a pipeline file."""

    name: FolderName = Field(description="By default the file's name.")
    output: PipelinePath = Field(Path("build"), validate_default=True, description="The store.")
    splits: dict[FolderName, Split] = Field(min_length=1, description="Each split's sources.")
    stages: list[Any] = Field([], description="They run in this order.")
    exports: list[Any] = Field([], description="Copies of each version to write for other toolkits.")
    max_unreadable: float = Field(0.1, ge=0, le=1, description="The share of a split that may be unreadable.")
    hang_seconds: float = Field(600, gt=0, description="How long a row may take before its worker counts as hung.")
    train: dict[str, Any] = Field({}, description="For `prep train`. A build reads only its `objective`.")


@dataclass(frozen=True)
class Entry:
    """One item under `stages:`."""

    name: str
    step: Step
    place: str
    """Its file and line, or its key in a mapping."""


@dataclass(frozen=True)
class Pipeline:
    settings: PipelineSettings
    entries: tuple[Entry, ...]
    document: Document
    named_versions: Named = field(default_factory=dict)
    """The sources that name a version by a file, a tag or `latest`."""

    @property
    def secrets(self) -> frozenset[str]:
        """The values of its stages' secret options."""
        return frozenset(secrets_in([options_of(entry.step) for entry in self.entries]))

    def resolved(self) -> dict[str, Any]:
        """Every setting that shapes a version, with the defaults filled in and the secrets left out."""
        settings = self.settings.model_dump(mode="json", by_alias=True, include={"name", "splits", "max_unreadable"})
        stages = [
            {entry.name: without_secret_options(entry.step.model_dump(mode="json", by_alias=True))}
            for entry in self.entries
        ]
        return {**settings, "stages": stages}


Given = str | os.PathLike[str] | Mapping[str, Any]
"""A pipeline's file, or a mapping with its keys."""


def read_settings(given: Given, overrides: Mapping[str, Any] | None = None) -> tuple[PipelineSettings, Document]:
    """The top level alone, which imports no stage."""
    if not isinstance(given, str | os.PathLike | Mapping):
        raise PrepError(f"A pipeline is a file or a mapping with `splits`, and not a {type(given).__name__}.")
    written = given if isinstance(given, Mapping) else Path(given)
    document = Document(written, overrides or {}, PipelineSettings.model_fields)
    name = replace_unfit(document.path.stem) if document.is_file else "python"
    settings = {key: value for key, value in document.data.items() if value is not None}
    return document.validate(PipelineSettings, {"name": name, **settings}), document


def load_pipeline(given: Given, overrides: Mapping[str, Any] | None = None, store: Path | None = None) -> Pipeline:
    """Read and validate a pipeline, and build its stages.

    `overrides` maps dotted keys, as `--set` takes them, to values. `store` replaces the pipeline's own.
    """
    settings, document = read_settings(given, overrides)
    stages = settings.stages
    if in_lower_case(settings.train.get("objective")) == "whisper":
        stages = list(map(_within_whispers_limits, stages))
    entries = tuple(_entry(document, position, item) for position, item in enumerate(stages))
    written = {name for entry in entries for part in entry.step.parts() for name in part.writes()}
    settings, named = with_readers(settings, document, store or settings.output, written)
    return Pipeline(settings, entries, document, named)


def _within_whispers_limits(item: Any) -> Any:
    """Turn on `whisper_limits` for `tokenize`, since only a stage may drop rows. `timestamps` implies it."""
    options = item.get("tokenize") if isinstance(item, dict) else None
    if not isinstance(options, dict) or not options.get("vocab") or options.get("timestamps"):
        return item
    return {**item, "tokenize": {"whisper_limits": True, **options}}


def _object_entry(document: Document, position: int, item: Any) -> Entry:
    keys = ("stages", position)
    if isinstance(item, type) and inspect.isabstract(item):
        raise document.error(keys, f"{item.__name__} lacks the method {min(vars(item)['__abstractmethods__'])}.")
    step = document.validate(item, {}, keys) if isinstance(item, type) else fresh_copy(item)
    try:
        step.model_dump(mode="json")
    except PydanticSerializationError as error:
        cause = f"an option of {type(step).__name__} cannot be written as JSON, as version.json needs: {error}"
        raise document.error(keys, cause) from None
    return Entry(stage_name(item), step, document.place(keys))


def _entry(document: Document, position: int, item: Any) -> Entry:
    if stage_class_of(item):
        return _object_entry(document, position, item)
    name = stage_name(item)
    if not isinstance(name, str):
        or_object = "" if document.is_file else ", or an object of a subclass of prep.Stage or prep.RowExtractor"
        raise document.error(
            ["stages", position], f"a stage is a name, or a name with its options under it{or_object}."
        )
    keys = ("stages", position, name)
    kind = _own_class(document, keys) if ":" in name else _registered_class(document, keys)
    if isinstance(item, dict) and len(item) > 1:
        stray = list(item)[1]
        advice = "Start a new stage with '- '." if stray in STAGES else f"Indent it further than '{name}'."
        raise document.error(["stages", position, stray], f"'{stray}' stands beside the stage '{name}'. {advice}")
    options = item[name] if isinstance(item, dict) else None
    return Entry(name, document.validate(kind, {} if options is None else options, keys), document.place(keys))


def _registered_class(document: Document, keys: tuple[str, int, str]) -> type[Step]:
    name = keys[-1]
    if name not in STAGES:
        advice = f"{suggest(name, STAGES.names())} If it is a plug-in's, see `prep plugins`."
        raise document.error(keys, f"unknown stage '{name}'. {advice}")
    try:
        return STAGES[name]
    except PluginError as error:
        raise document.error(keys, str(error)) from None


def _own_class(document: Document, keys: tuple[str, int, str]) -> type[Step]:
    module_name, _, class_name = keys[-1].partition(":")
    if module_name in STAGES and not class_name.isidentifier():
        raise document.error(keys, f"put a space after '{module_name}:'.")
    try:
        module = import_own(module_name, document.path.absolute().parent)
    except (ImportError, ValueError, TypeError) as error:
        cause = f"cannot import '{module_name}' ({error}). Install it, or put it beside the pipeline file."
        raise document.error(keys, cause) from None
    steps = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Step) and not inspect.isabstract(value)
    }
    if class_name not in steps:
        cause = f"'{module_name}' has no prep.Stage called '{class_name}' with a run method."
        raise document.error(keys, f"{cause} {suggest(class_name, steps)}")
    return steps[class_name]

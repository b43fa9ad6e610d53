"""A pipeline as written, in a file or a mapping: it applies `--set`, and points at the place of a mistake."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from prep.config.objects import copied, name_of_class, refuse_listed_rows, stage_class_of, take_tables
from prep.config.recognition import IN_PYTHON
from prep.core.errors import PrepError, suggest
from prep.core.redaction import redacted, secrets_in
from prep.core.validation import Keys, Mistake, mistakes_in, setting_keys
from prep.core.yaml_files import line_of, plain, read_yaml
from prep.stages import STAGES

Model = TypeVar("Model", bound=BaseModel)


def stage_name(entry: Any) -> Any:
    if kind := stage_class_of(entry):
        return name_of_class(kind)
    return next(iter(entry), None) if isinstance(entry, dict) else entry


def _read(path: Path) -> Any:
    if not os.path.exists(path) or os.path.isdir(path):
        folder = path if os.path.isdir(path) else path.parent
        near = [file for file in (folder / f"{path.stem}.yaml", folder / "pipeline.yaml") if os.path.isfile(file)]
        advice = f"Did you mean {near[0]}? If not, " if near else ""
        raise PrepError(f"There is no pipeline file at {path}. {advice}`prep init CORPUS` writes one.")
    try:
        return read_yaml(path)
    except PrepError as error:
        # The parser quotes both values of a repeated key, which may be secrets.
        message = re.sub(r'(?s)(duplicate key "[^"]*") with value .*', r"\1.", str(error))
        if path.suffix.lower() in (".yaml", ".yml"):
            raise PrepError(message) from None
        raise PrepError(f"{message}\nIf it is a corpus or a manifest, `prep init` writes a pipeline for it.") from None


class Document:
    """A pipeline's data with `--set` applied, and the line that each setting came from."""

    def __init__(
        self, given: Path | Mapping[str, Any], overrides: Mapping[str, Any], top_level: Collection[str]
    ) -> None:
        self.is_file = isinstance(given, Path)
        self.path = given if isinstance(given, Path) else Path.cwd() / IN_PYTHON
        self.folder = Path(os.path.abspath(self.path)).parent
        """Where relative paths start."""
        self._lines = _read(given) if isinstance(given, Path) else copied(given)
        as_data = plain if self.is_file else copied
        self.data = as_data(self._lines)
        if not isinstance(self.data, dict):
            raise PrepError(f"{given} is not a pipeline: it needs `splits:` and `stages:`. `prep init` writes one.")
        self.unchanged, self.overrides = as_data(self._lines), list(overrides)
        self._overridden: dict[tuple[str | int, ...], str] = {}
        for key, value in overrides.items():
            self._override(key, copied(value), top_level)
        self.tables: dict[str, Any] = {}
        """The sources that are tables in memory, by the names that stand for them in `data`."""
        if "splits" in self.data:
            self.data["splits"] = take_tables(self.data["splits"], "splits", self.tables)
            if not self.is_file:
                refuse_listed_rows(self.data["splits"])

    def place(self, keys: Keys) -> str:
        """The file and line of a setting, the `--set` that gave it, or its key in a mapping."""
        for changed, key in self._overridden.items():
            # The mistake lies in the value that was set, or in a key that only the override has.
            shared = min(len(keys), len(changed))
            if tuple(keys[:shared]) == changed[:shared] and (shared == len(changed) or not self._has(keys)):
                return f"--set {key}"
        if not self.is_file:
            known = max(count for count in range(len(keys) + 1) if self._has(keys[:count]))
            return ".".join(map(str, keys[:known])) or "prep.run"
        line = line_of(self._lines, keys)
        return f"{self.path}:{line}" if line else str(self.path)

    def _has(self, keys: Keys) -> bool:
        node: Any = self._lines
        try:
            for key in keys:
                # A table would take the key for a column's name.
                if not issubclass(type(node), Mapping | list):
                    return False
                node = node[key]
        except (LookupError, TypeError):
            return False
        return True

    def error(self, keys: Keys, cause: str) -> PrepError:
        return PrepError(f"{self.place(keys)}: {cause}")

    def validate(self, model: type[Model], value: Any, keys: Keys = ()) -> Model:
        """Build the settings that stand at `keys`, or report every mistake in them."""
        try:
            return model.model_validate(value, context={"folder": self.path.absolute().parent})
        except ValidationError as error:
            message = "\n".join(self._explain(keys, mistake) for mistake in mistakes_in(error, model))
            raise PrepError(redacted(message, secrets_in(value))) from None

    def _explain(self, keys: Keys, mistake: Mistake) -> str:
        place, setting = self.place([*keys, *mistake.where]), ".".join([*setting_keys(keys[2:]), *mistake.setting])
        is_said = not setting or place == f"--set {setting}"
        if not self.is_file and not place.startswith("--set"):
            # The key says as much of the setting as the mapping has.
            is_said = is_said or set(setting.split(".")) <= set(place.split("."))
        return f"{place}: {mistake.cause}" if is_said else f"{place}: {setting}: {mistake.cause}"

    def _override(self, key: str, value: Any, top_level: Collection[str]) -> None:
        """Apply one `--set`. A stage is named, with or without `stages.` before it, or given by its position."""
        parts = key.split(".")
        stages = self.data.get("stages")
        stages = stages if isinstance(stages, list) else []
        names = [str(stage_name(entry)) for entry in stages]
        rest = key.removeprefix("stages.")
        named = [place for place, name in enumerate(names) if f"{rest}.".startswith(f"{name}.")]
        keys: list[str | int] = [*parts]
        if len(named) > 1:
            raise PrepError(f"--set {key}: that stage stands {len(named)} times. Use stages.{named[0]}.OPTION.")
        if named or (rest != key and parts[1].isdecimal() and int(parts[1]) < len(stages)):
            place = named[0] if named else int(parts[1])
            rest = rest if named else rest.partition(".")[2]
            options = f"{rest}.".removeprefix(f"{names[place]}.").split(".")[:-1] if rest else []
            if stage_class_of(stages[place]):
                raise PrepError(f"--set {key}: that stage is an object. Give it its options where it is made.")
            if not isinstance(stages[place], dict):
                stages[place] = {names[place]: {}}
            keys = ["stages", place, names[place], *options]
        elif rest != key or parts[0] not in top_level:
            wanted = rest.partition(".")[0]
            raise PrepError(f"--set {key}: the pipeline has no stage '{wanted}'{_advice(rest, names, top_level)}")
        self._overridden[_assign(self.data, keys, value, key)] = key


def _advice(key: str, listed: Sequence[str], top_level: Collection[str]) -> str:
    """The end of the message for a key that starts with no listed stage and no setting."""
    wanted = key.partition(".")[0]
    if wanted in STAGES:
        return ". Add it under `stages:` first."
    if owners := [name for name in listed if name in STAGES and wanted in STAGES[name].model_fields]:
        return f", nor such a setting. Did you mean {' or '.join(f'{name}.{key}' for name in dict.fromkeys(owners))}?"
    nearest = suggest(wanted, [*listed, *top_level])
    return f", nor such a setting. {nearest} The options of a listed stage are set as STAGE.OPTION."


def _assign(node: Any, keys: Keys, value: Any, setting: str) -> tuple[str | int, ...]:
    """Set the value, making mappings on the way. Returns the keys, with positions in lists as numbers."""
    key, *rest = keys
    if isinstance(node, list):
        if not str(key).isdecimal() or int(key) >= len(node):
            raise PrepError(f"--set {setting}: '{key}' should be a position in a list of {len(node)}, from 0.")
        key = int(key)
    if not rest:
        node[key] = value
        return (key,)
    child = node[int(key)] if isinstance(node, list) else node.get(key)
    if not isinstance(child, dict | list):
        # A bare string is short for a mapping with that path.
        node[key] = {"path": child} if isinstance(child, str) else {}
    return (key, *_assign(node[key], rest, value, setting))

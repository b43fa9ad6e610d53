"""Whether a pipeline file still describes the version that it built."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from prep.config.document import stage_name
from prep.config.pipeline import Entry, PipelineSettings
from prep.config.signatures import first_change
from prep.core.plugins import PluginError
from prep.core.redaction import HIDDEN, masked, options_of, without_secret_options
from prep.core.settings import as_list
from prep.core.steps import Step
from prep.stages import STAGES
from prep.store.secrets import pipeline_without_secrets

Written = dict[str, Any]
"""`splits` and `stages` as a file has them, less its secrets. Nothing else in it shapes a version."""

# The order of their keys decides token ids, and which rule applies first.
_ORDERED = ("languages", "replace")
_SHOWN = 3
# What an earlier release wrote into version.json for an option that the file left out.
_FORMER_DEFAULTS = {("transcribe", "model"): "facebook/wav2vec2-base-960h"}


def as_written(data: Mapping[str, Any], entries: Collection[Entry] = ()) -> Written:
    """Return a file's splits and stages without secrets. `entries` tell which options are secret by their type."""
    stages = []
    for item in as_list(data.get("stages") or []):
        name = str(stage_name(item))
        options = (next(iter(item.values()), None) if isinstance(item, dict) else None) or {}
        if isinstance(item, Step):
            options = item.model_dump(mode="json", by_alias=True)
        for entry in (entry for entry in entries if entry.name == name):
            options = masked(options, options_of(entry.step))
        stages.append({name: without_secret_options(options)})
    return json.loads(json.dumps({"splits": data.get("splits") or {}, "stages": stages}, default=str))


def _resolve(written: Written, folder: Path, **how: bool) -> dict[str, Any]:
    """Fill in defaults as version.json has them, so that another spelling is no change. It imports no user code."""

    def dump(model: Any, value: Any) -> Any:
        with suppress(ValidationError):
            return model.model_validate(value, context={"folder": folder}).model_dump(mode="json", by_alias=True, **how)
        return value

    def dump_stage(name: str, options: Any) -> Any:
        with suppress(KeyError, PluginError):
            return without_secret_options(dump(STAGES[name], options))
        return options

    stages = [{name: dump_stage(name, options)} for stage in written["stages"] for name, options in stage.items()]
    return {"splits": dump(PipelineSettings, {"name": "_", "splits": written["splits"]})["splits"], "stages": stages}


def _in_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: json.dumps(item) if key in _ORDERED and item else _in_order(item) for key, item in value.items()}
    return [_in_order(item) for item in value] if isinstance(value, list) else value


def _describe(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    from prep.store.compare import compare_pipelines

    changes = [
        f"{key} was {'added' if before is None else 'removed' if after is None else 'edited'}"
        for key, (before, after) in compare_pipelines(_in_order(old), _in_order(new)).items()
        # A secret that only its stage's class can tell is one.
        if not (isinstance(before, str) and before.startswith(HIDDEN) and not before.strip("*") and after is not None)
    ]
    return ", ".join(changes[:_SHOWN]) + (", and more" if len(changes) > _SHOWN else "") or None


def settings_change(old: Written, new: Written, folder: Path) -> str | None:
    return None if json.dumps(old) == json.dumps(new) else _describe(_resolve(old, folder), _resolve(new, folder))


def change_since(run: Mapping[str, Any], now: Written, folder: Path) -> str | None:
    """What differs from a recorded run. The file may read as it did then, or as `--set` made it read."""
    change = settings_change(run["written"], now, folder)
    if change and (not run["set"] or settings_change(run["effective"], now, folder)):
        return change
    return first_change(run["files"], folder)


def source_paths(pipeline: Mapping[str, Any]) -> list[str]:
    """The paths of all sources in resolved settings."""
    return [source["path"] for split in pipeline["splits"].values() for source in split["sources"]]


class Described:
    """A file's settings, for comparing with the version.json of a version whose run has no record."""

    def __init__(self, written: Written, folder: Path) -> None:
        self.resolved = _resolve(written, folder)
        self._given = _resolve(written, folder, exclude_defaults=True)

    def change_from(self, pipeline: Mapping[str, Any], move: tuple[str, str] | None) -> str | None:
        """Describe what differs from a version's settings.

        `move` is where the project lay then and lies now. Without it, only the stages are compared.
        """
        splits = moved(pipeline["splits"], move) if move else self.resolved["splits"]
        stages = moved(pipeline_without_secrets(pipeline)["stages"], move)
        old = {"splits": splits, "stages": [self._comparable(*item) for stage in stages for item in stage.items()]}
        return _describe(old, _without_later_options(self.resolved, old, self._given))

    def _comparable(self, name: str, options: dict[str, Any]) -> dict[str, Any]:
        now, given = _stage_in(name, self.resolved), _stage_in(name, self._given)
        if ":" in name:
            # The defaults of a user's stage are in code that is not run here.
            return {name: {key: options.get(key) for key in now}}
        former = [key for key in now if key not in given and _FORMER_DEFAULTS.get((name, key), ...) == options.get(key)]
        return {name: options | {key: now[key] for key in former}}


def _stage_in(name: str, pipeline: Mapping[str, Any]) -> dict[str, Any]:
    return next((stage[name] for stage in pipeline["stages"] if name in stage), {})


def moved(value: Any, move: tuple[str, str] | None) -> Any:
    """Settings whose paths follow a folder from one place to another."""
    if isinstance(value, dict):
        return {key: moved(item, move) for key, item in value.items()}
    if isinstance(value, list):
        return [moved(item, move) for item in value]
    if move and isinstance(value, str) and f"{value}/".startswith(f"{move[0]}/"):
        return move[1] + value.removeprefix(move[0])
    return value


def _without_later_options(new: Any, old: Any, given: Any) -> Any:
    """Drop the options that an earlier release lacked, unless the file sets them."""

    def kept() -> Iterator[tuple[str, Any]]:
        for key, item in new.items():
            if key in old or key in (given or {}):
                yield key, _without_later_options(item, old.get(key), (given or {}).get(key))

    if isinstance(new, dict) and isinstance(old, dict):
        return dict(kept())
    if isinstance(new, list) and isinstance(old, list) and isinstance(given, list):
        return [*map(_without_later_options, new, old, given), *new[min(len(old), len(given)) :]]
    return new

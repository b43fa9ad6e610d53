"""What only Python can put into a pipeline: stage objects, and tables as sources."""

import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import xxhash

from prep.config.readers.tables import is_instance, is_table
from prep.core.errors import PrepError
from prep.core.extractors import Extractor
from prep.core.steps import Step
from prep.stages import STAGES


def copied(value: Any) -> Any:
    """Mappings and sequences of any kind as dicts and lists of our own. Other objects stay what they are."""
    if isinstance(value, Mapping) and not is_table(value):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes) and not is_table(value):
        return [copied(item) for item in value]
    return value


def take_tables(value: Any, key: str, tables: dict[str, Any]) -> Any:
    """Replace each table with the name `<KEY>`, which then stands for a manifest. `tables` gets them by that name."""
    if key == "splits" and (is_table(value) or isinstance(value, os.PathLike)):
        raise PrepError('splits: give each split a name, as in {"train": ...}. A version has its own, from prep.load.')
    if is_table(value):
        name = f"<{key.removesuffix('.path')}>"
        tables[name] = value
        return name
    if is_instance(value, "datasets", "IterableDataset"):
        raise PrepError(f"{key}: an IterableDataset cannot be a source. Load it without streaming, or name its files.")
    if isinstance(value, list):
        return [take_tables(item, f"{key}.{position}", tables) for position, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if key != "splits" and "path" not in value and value and all(map(is_table, value.values())):
        raise PrepError(f"{key}: this holds the splits {', '.join(map(str, value))}. Give one, or make it `splits`.")
    return {
        name: take_tables(item, f"{key}.{name}", tables) if key == "splits" or name == "path" else item
        for name, item in value.items()
    }


def refuse_listed_rows(splits: Any) -> None:
    """Raise on a list of rows, which would pass for a list of sources and get an error for each cell."""
    for name, split in splits.items() if isinstance(splits, dict) else ():
        if isinstance(split, list) and split[1:] and all(isinstance(row, dict) and "path" not in row for row in split):
            raise PrepError(f"splits.{name}: no source here has a `path`. If these are rows, give them as a DataFrame.")


def stage_class_of(entry: Any) -> type[Step] | None:
    """The class of an entry that is a stage object, or a stage's class."""
    kind = entry if isinstance(entry, type) else type(entry)
    return kind if issubclass(kind, Step) else None


def name_of_class(kind: type[Step]) -> str:
    """What a pipeline file would call it. Rejections carry the name, so it counts towards a version's id."""
    module = kind.__module__
    names = STAGES.built_in if module.startswith("prep.") else STAGES.plugins()
    for name in names:
        if STAGES.built_in.get(name, f"{module}:").startswith(f"{module}:") and STAGES[name] is kind:
            return name
    if module == "__main__":
        script = sys.modules[module]
        spec, file = getattr(script, "__spec__", None), Path(getattr(script, "__file__", ""))
        module = spec.name if spec else file.stem if file.suffix == ".py" else module
    return f"{module}:{kind.__name__}"


def fresh_copy(step: Step) -> Step:
    """A copy without what an earlier run cached on it, such as the hashes of the files that it names."""
    copy = step.model_copy()
    for name in copy.__dict__.keys() - type(step).model_fields.keys():
        del copy.__dict__[name]
    if isinstance(copy, Extractor) and copy.__pydantic_private__ and copy.own_code:
        # Unlike a stage that a file names, an object can hold values that do not follow from its options.
        vars(copy)["own_code"] = (*copy.own_code, _private_digest(copy))
    return copy


def _private_digest(step: Step) -> str:
    """Hash its private attributes, pickled as workers get them."""
    import cloudpickle

    try:
        return xxhash.xxh3_128_hexdigest(cloudpickle.dumps(step.__pydantic_private__))
    except (pickle.PicklingError, TypeError) as error:
        raise PrepError(
            f"A private attribute of {type(step).__name__} cannot be pickled ({error}). Set it in `setup`."
        ) from None

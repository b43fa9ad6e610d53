"""What the numbers in a column mean, so that columns which mean different things are not joined.

A column's meaning is JSON in its feature's `id`, which `datasets` carries through selecting, renaming and saving.
"""

import json
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core import columns
from prep.core.errors import PrepError
from prep.store.references import REFERENCE
from prep.store.versions import Version

_PREFIX = "prep:"
_VOCABULARY = "vocabulary"
_SAMPLED_ROWS = 256
_ADVICE = {
    _VOCABULARY: "Give both pipelines one with `tokenize: {vocab: VERSION}`, where VERSION is a version's folder",
    "centroids": "Give both pipelines the same with `kmeans_units: {centroids: VERSION/units/COLUMN.npy}`",
}


class CannotJoin(PrepError, ValueError):
    """Columns mean different things. It is a `ValueError`, as `datasets` raises for features that do not fit."""


def _checksum(version: Version, prefix: str) -> str | None:
    files = {name: states[-1]["xxh3"] for name, states in version.info["files"].items() if name.startswith(prefix)}
    return xxhash.xxh3_64_hexdigest(" ".join(files[name] for name in sorted(files)).encode()) if files else None


def meanings_of(version: Version) -> dict[str, dict[str, Any]]:
    """The meaning of each of a version's columns that has one."""
    found: dict[str, dict[str, Any]] = {}
    if vocabulary := _checksum(version, "tokenizer/"):
        found[columns.LABELS] = {_VOCABULARY: vocabulary}
    for stage in version.info["pipeline"]["stages"]:
        ((name, options),) = stage.items()
        if name == "kmeans_units":
            centroids = _checksum(version, f"units/{options['column']}.npy")
            found[options["column"]] = {"centroids": centroids, "layer": options.get("layer")}
        elif name in ("log_mel", "mfcc"):
            found[options["column"]] = {"stage": name, **_spectral_settings(options, version.sample_rate or 0)}
        elif name == "load_video":
            is_mouth = options.get("mouth") not in (None, False)
            found[columns.VIDEO] = {**_frame_settings(version), "color": options["color"], "mouth crop": is_mouth}
    return found


def _frame_settings(version: Version) -> dict[str, Any]:
    """Measure the frame size and rate, which may be the sources' own. One that differs between rows is left out."""
    rows = version.rows(next(iter(version.splits)))[:_SAMPLED_ROWS]
    if not {columns.VIDEO, columns.FPS} <= set(rows.column_names) or rows[columns.VIDEO].type != REFERENCE:
        return {}
    shapes = pc.struct_field(rows[columns.VIDEO], "shape").drop_null().to_pylist()
    values = {"size": {tuple(shape[2:]) for shape in shapes}, "fps": set(rows[columns.FPS].drop_null().to_pylist())}
    return {key: found.pop() for key, found in values.items() if len(found) == 1}


def _spectral_settings(options: Mapping[str, Any], rate: int) -> dict[str, Any]:
    """Fill in the defaults that follow from the sample rate, so that writing one out is no difference."""
    n_fft = options["n_fft"] or options["win_length"] or rate // 40
    return {
        "sample_rate": rate,
        **{key: value for key, value in options.items() if key != "column"},
        "n_fft": n_fft,
        "win_length": options["win_length"] or n_fft,
        "hop_length": options["hop_length"] or rate // 100,
        "fmax": options["fmax"] or rate / 2,
    }


def with_meaning(feature: Any, meaning: Mapping[str, Any]) -> Any:
    feature = copy(feature)
    # `datasets` rebuilds a list's feature without its id, and keeps that of its items.
    if hasattr(feature, "feature"):
        feature.feature = with_meaning(feature.feature, meaning)
    elif hasattr(feature, "id"):
        feature.id = _PREFIX + json.dumps(meaning) if meaning else None
    return feature


def meaning_in(feature: Any) -> dict[str, Any]:
    mark = getattr(getattr(feature, "feature", feature), "id", None)
    return json.loads(mark.removeprefix(_PREFIX)) if isinstance(mark, str) and mark.startswith(_PREFIX) else {}


def _have_same_tokens(checksums: tuple[str, str], opened: Iterable[Version]) -> bool:
    """Whether two tokenizers have one vocabulary, which another release or other options may save in other files."""
    from prep.text.tokenizers import load_tokenizer

    folders = {_checksum(version, "tokenizer/"): version.path / "tokenizer" for version in opened}
    try:
        first, second = (list(load_tokenizer(folders[checksum]).tokens) for checksum in checksums)
    except (KeyError, OSError, PrepError):
        return False
    return first == second


def check_joinable(column: str, features: list[Any], opened: Iterable[Version]) -> None:
    """Raise if a column's features differ in meaning. One of unknown meaning, such as the user's own, joins any."""
    rates = sorted({rate for feature in features if (rate := getattr(feature, "sampling_rate", None))})
    if len(rates) > 1 and all(getattr(feature, "pa_type", None) == REFERENCE for feature in features):
        raise CannotJoin(
            f"The column '{column}' has sampling_rate={rates[0]} in one dataset and {rates[1]} in another. "
            "Give both pipelines the same `load_audio: {sample_rate: ...}`."
        )
    seen: dict[str, Any] = {}
    for key, value in (item for feature in features for item in meaning_in(feature).items()):
        first = seen.setdefault(key, value)
        if first != value and not (key == _VOCABULARY and _have_same_tokens((first, value), opened)):
            values = "" if key in _ADVICE else f" ({json.dumps(first)} and {json.dumps(value)})"
            raise CannotJoin(
                f"These datasets differ in the {key} of the column '{column}'{values}, so its numbers would mean "
                f"different things. {_ADVICE.get(key, 'Give both pipelines the same setting')}, "
                f"or call remove_columns({column!r}) on each first."
            )


def keeps_meaning(before: pa.ChunkedArray, after: pa.ChunkedArray) -> bool:
    """Whether `map` at most augmented, padded or cut a column's rows, and did not resize or number them anew."""
    pairs = [(old, new) for old, new in zip(before.to_pylist(), after.to_pylist(), strict=True) if old and new]
    if after.type == REFERENCE:
        return all(old["shape"][1:] == new["shape"][1:] for old, new in pairs)
    is_flat = pa.types.is_primitive(after.type.value_type)
    return is_flat and all(set(old) <= set(new) or set(new) <= set(old) for old, new in pairs)

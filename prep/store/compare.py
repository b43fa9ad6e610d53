"""What changed between two versions."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.store.references import CONTENT_FIELDS, REFERENCE
from prep.store.secrets import pipeline_without_secrets
from prep.store.versions import REJECTED, Version

_BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class SplitChanges:
    """How one split differs between two versions. Rows are matched by id. Each pair is before and after."""

    rows: tuple[int, int]
    seconds: tuple[float | None, float | None]
    added: list[str]
    removed: list[str]
    changed: list[str]
    changed_columns: dict[str, int]
    """How many rows differ in each column."""
    removed_because: dict[str, int]
    """By the reason that the later version gives, or `not_listed` for rows that its manifests lack."""
    reordered: bool


def compare_settings(before: Version, after: Version) -> dict[str, tuple[Any, Any]]:
    return compare_pipelines(*(pipeline_without_secrets(version.info["pipeline"]) for version in (before, after)))


def compare_pipelines(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Map each setting that differs, by its `--set` key, to both values.

    A stage or split that one lacks is one entry.
    """

    def differences(key: str, old: Any, new: Any) -> Iterator[tuple[str, tuple[Any, Any]]]:
        if isinstance(old, list) and isinstance(new, list) and any(isinstance(item, dict) for item in old + new):
            old, new = dict(enumerate(old)), dict(enumerate(new))
        if isinstance(old, dict) and isinstance(new, dict):
            for name in old | new:
                yield from differences(f"{key}.{name}".lstrip("."), old.get(name), new.get(name))
        elif old != new:
            yield key, (old, new)

    old, new = _by_stage(before), _by_stage(after)
    found = dict(differences("", old, new))
    orders = [[name for name in one if name in other] for one, other in ((old, new), (new, old))]
    if orders[0] != orders[1]:
        stages = ([name for name in order if name not in before] for order in orders)
        found["stages"] = (next(stages), next(stages))
    return found


def _by_stage(pipeline: Mapping[str, Any]) -> dict[str, Any]:
    """Move each stage's options to the top level, under its name. A second `filter` is `filter#2`."""
    settings = {key: value for key, value in pipeline.items() if key != "stages"}
    seen: Counter[str] = Counter()
    for ((name, options),) in (entry.items() for entry in pipeline["stages"]):
        seen[name] += 1
        settings[name if seen[name] == 1 else f"{name}#{seen[name]}"] = options
    return settings


def content_columns(version: Version) -> list[str]:
    return [name for name in version.rows(next(iter(version.splits))).column_names if not columns.is_detail(name)]


def changed_artefacts(before: Version, after: Version) -> list[str]:
    names = sorted({*before.artefacts(), *after.artefacts()})
    return [name for name in names if before.info["files"].get(name) != after.info["files"].get(name)]


def _seconds(version: Version, split: str) -> float | None:
    return version.splits[split]["seconds"] if split in version.splits else None


def compare_split(before: Version, after: Version, split: str) -> SplitChanges:
    """Find the rows of a split that were added, removed or changed."""
    nothing = pa.table({columns.ID: pa.array([], pa.string())})
    old, new = (version.rows(split) if split in version.splits else nothing for version in (before, after))
    places = pc.index_in(new[columns.ID], old[columns.ID])
    removed = old[columns.ID].filter(pc.invert(pc.is_in(old[columns.ID], new[columns.ID]))).to_pylist()
    in_new = np.flatnonzero(places.is_valid().to_numpy())
    in_old = places.drop_null().to_numpy()

    changed, counts = np.zeros(len(in_new), bool), {}
    for name in content_columns(after) if len(in_new) else ():
        if name in old.column_names:
            parts = [slice(start, start + _BATCH_ROWS) for start in range(0, len(in_new), _BATCH_ROWS)]
            differs = np.concatenate(
                [_differs(_take(old[name], in_old[p]), _take(new[name], in_new[p])) for p in parts]
            )
            changed |= differs
            counts[name] = int(differs.sum())
    return SplitChanges(
        rows=(len(old), len(new)),
        seconds=(_seconds(before, split), _seconds(after, split)),
        added=new[columns.ID].filter(places.is_null()).to_pylist(),
        removed=removed,
        changed=new[columns.ID].take(in_new[changed]).to_pylist(),
        changed_columns={name: count for name, count in counts.items() if count},
        removed_because=_reasons(after, split, removed),
        reordered=bool((np.diff(in_old) < 0).any()),
    )


def changed_texts(before: Version, after: Version, split: str, most: int | None = None) -> list[dict[str, Any]]:
    """The `id`, and the text `before` and `after`, of the first `most` rows whose transcript differs."""
    old, new = before.rows(split), after.rows(split)
    places = pc.index_in(new[columns.ID], old[columns.ID])
    texts = old[columns.TEXT] if columns.TEXT in old.column_names else pa.nulls(len(old), pa.string())
    both = pa.table({"id": new[columns.ID], "before": texts.take(places), "after": new[columns.TEXT]})
    differs = pc.not_equal(both["before"], both["after"])
    differs = pc.coalesce(differs, pc.not_equal(both["before"].is_null(), both["after"].is_null()))
    return both.filter(pc.and_(differs, places.is_valid()))[:most].to_pylist()


def _take(column: pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """Take rows from just the stretch that they lie in, since `take` copies all of a chunked column."""
    first = int(rows.min())
    return column[first : int(rows.max()) + 1].take(rows - first).combine_chunks()


def _differs(old: pa.Array, new: pa.Array) -> np.ndarray:
    """For each row, whether the values differ. Two NaNs are equal, and payloads count by their content."""
    if old.equals(new):
        return np.zeros(len(old), bool)
    if old.type != new.type or pa.types.is_map(old.type):
        return np.array([a != b for a, b in zip(old.to_pylist(), new.to_pylist(), strict=True)])
    differs = pc.not_equal(old.is_null(), new.is_null()).to_numpy(zero_copy_only=False)
    if pa.types.is_struct(old.type):
        for name in CONTENT_FIELDS if old.type == REFERENCE else old.type.names:
            differs |= _differs(pc.struct_field(old, name), pc.struct_field(new, name))
    elif pa.types.is_nested(old.type):
        differs |= _differs(pc.list_value_length(old), pc.list_value_length(new))
        alike = np.flatnonzero(~differs)
        old, new = old.take(alike), new.take(alike)
        differs[alike[pc.list_parent_indices(old).to_numpy()[_differs(old.flatten(), new.flatten())]]] = True
    else:
        unequal = pc.not_equal(old, new)
        if pa.types.is_floating(old.type):
            unequal = pc.and_not(unequal, pc.and_(old.is_nan(), new.is_nan()))
        differs |= unequal.fill_null(False).to_numpy(zero_copy_only=False)
    return differs


def _reasons(version: Version, split: str, ids: list[str]) -> dict[str, int]:
    """Count the reasons for which a version rejected these rows."""
    reasons = dict.fromkeys(ids, "not_listed")
    if ids:
        with open(version.path / REJECTED, "rb") as lines:
            for row in map(json.loads, lines):
                if row["split"] == split and row["id"] in reasons:
                    reasons[row["id"]] = row["reason"]
    return dict(Counter(reasons.values()).most_common())

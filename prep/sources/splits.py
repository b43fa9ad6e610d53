"""The splits of a pipeline, and reading them all into one table."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter, ValidationInfo, model_validator

from prep.core import columns, spill
from prep.core.distinct import count_distinct
from prep.core.errors import PrepError, suggest
from prep.core.settings import Settings
from prep.sources.inference.doubts import Doubt
from prep.sources.reading import Manifest, find_doubts, join_tables, manifests
from prep.sources.records import NO_MEDIA, SKIPPED
from prep.sources.rows.ids import SHORT_PATH, lengthen_short_paths, make_unique
from prep.sources.rows.maker import lacks_media
from prep.sources.rows.spans import TO_END, lacks_end, lacks_offset
from prep.sources.rows.speakers import corpus_of, shared_speaker_notes, with_speaker_prefix
from prep.sources.spec import HUB, Source, refuse_unknown
from prep.sources.splitting.columns import refuse_mixed
from prep.sources.splitting.holdout import Holdout
from prep.sources.splitting.names import is_training_name
from prep.sources.tabular.column_types import ColumnTypes, Notation
from prep.sources.tabular.tables import Column, by_name, repeated, with_column

if TYPE_CHECKING:
    from prep.store.version_info import ManifestRead

_HOLDOUT_KEYS = tuple(option.alias or name for name, option in Holdout.model_fields.items())
_NO_OFFSET = "it has no offset, and the other rows of its file show that it is not the whole file"
_NO_END = (
    "the segment has no duration and no end. An end of -1 reaches to the file's end, "
    "and `columns: {end: NAME}` or `{duration: NAME}` names their column"
)
_MANIFEST = "row.manifest"
# Files under fewer short paths than this are told apart by longer ones, or a hold-out would have too few groups.
_FEW_PATHS = 20


def _without_training(entry: Any) -> Any:
    return {key: value for key, value in entry.items() if key != "training"} if isinstance(entry, Mapping) else entry


class Split(Settings):
    """Rows from sources, or rows held out of another split."""

    sources: tuple[Source, ...] = ()
    holdout: Holdout | None = None
    training: bool | None = None
    """None leaves it to the split's name."""

    @model_validator(mode="before")
    @classmethod
    def _from_pipeline(cls, value: Any, info: ValidationInfo) -> Any:
        # The parts are validated here, as they were written, so that an error's location is the one in the file.
        if isinstance(value, cls) or (isinstance(value, Mapping) and ("sources" in value or "holdout" in value)):
            return value
        entries = value if isinstance(value, list | tuple) else [value]
        marks = [entry["training"] for entry in entries if isinstance(entry, Mapping) and "training" in entry]
        if any(mark != marks[0] for mark in marks):
            raise ValueError("the sources of one split disagree on `training:`")
        split = {"training": marks[0] if marks else None}
        if isinstance(value, Mapping):
            held_out = "path" not in value and any(key in value for key in _HOLDOUT_KEYS)
            refuse_unknown(value, ["training", *(_HOLDOUT_KEYS if held_out else Source.model_fields)], "option")
            value = _without_training(value)
            if held_out:
                return split | {"holdout": Holdout.model_validate(value)}
            if isinstance(value.get("path"), list):
                if value.get("weight") is not None:
                    raise ValueError("several paths have one `weight:`. List each as a source, with its own weight")
                sources = [
                    Source.model_validate(value | {"path": path}, context=info.context) for path in value["path"]
                ]
                return split | {"sources": sources}
        if isinstance(value, list | tuple):
            entries = [_without_training(entry) for entry in value]
            return split | {"sources": TypeAdapter(list[Source]).validate_python(entries, context=info.context)}
        return split | {"sources": [Source.model_validate(value, context=info.context)]}

    @model_validator(mode="after")
    def _has_rows(self) -> "Split":
        if bool(self.sources) == bool(self.holdout):
            raise ValueError("a split needs either sources or `from:`")
        if len({source.weight is None for source in self.sources}) > 1:
            raise ValueError("give `weight:` to all the sources of a split, or to none")
        if {source.weight for source in self.sources} == {0}:
            raise ValueError("some source of a split needs a weight greater than 0")
        return self

    def is_training(self, name: str) -> bool:
        if self.training is not None:
            return self.training
        return is_training_name(name) and not re.search(r"(?i)(held|hold)[-_.]?out|unseen", name)


@dataclass
class Reading:
    """The rows of all splits, and what was learnt while reading them."""

    rows: pa.Table
    inputs: list["ManifestRead"] = field(default_factory=list)
    """For each file or folder that was read: its path, format, split and number of rows."""
    notes: list[str] = field(default_factory=list)
    companions: list[str] = field(default_factory=list)
    """Other files that text was read from."""
    doubts: list[Doubt] = field(default_factory=list)
    notations: list[Mapping[str, Notation]] = field(default_factory=list)
    """For each input."""
    corpora: list[tuple[str, str]] = field(default_factory=list)
    """For each input, its format and language."""
    types: ColumnTypes = field(default_factory=ColumnTypes)
    weighted: int = 0
    """How many sources have weights."""


def _holdouts(splits: Mapping[str, Split]) -> dict[str, dict[str, Holdout]]:
    """Group the hold-outs by parent. Those that keep groups whole come first, so that no group is in two splits."""
    read = [name for name, split in splits.items() if split.sources]
    held = {name: split.holdout for name, split in splits.items() if split.holdout}
    by_parent: dict[str, dict[str, Holdout]] = {}
    for name, holdout in sorted(held.items(), key=lambda item: item[1].by == columns.ID):
        if holdout.parent not in read:
            raise PrepError(
                f"Split '{name}': `from: {holdout.parent}` must name a split that has sources. "
                + suggest(holdout.parent, read)
            )
        by_parent.setdefault(holdout.parent, {})[name] = holdout
        if round(sum(other.share for other in by_parent[holdout.parent].values()), 9) >= 1:
            raise PrepError(f"The shares that are held out of '{holdout.parent}' leave nothing of it.")
    return by_parent


def _read_source(name: str, source: Source, limit: int | None, reading: Reading) -> pa.Table:
    tables = spill.Spill()
    read: list[Manifest] = []
    for manifest in manifests(source):
        rows = with_speaker_prefix(manifest.as_written(limit=limit), source.speaker_prefix)
        reading.corpora.append(corpus_of(rows, manifest.format))
        tables.add(rows.append_column(_MANIFEST, repeated(pa.scalar(len(reading.inputs), pa.int32()), len(rows))))
        read.append(manifest)
        reading.companions += manifest.maker.companions
        reading.notations.append(manifest.maker.notations)
        path = source.path if source.path.startswith(HUB) else str(manifest.path)
        reading.inputs.append({"path": path, "format": manifest.format, "split": name, "rows": len(rows)})
        reading.notes += manifest.notes if len(rows) else [f"{path} has no rows for split '{name}'."]
        if limit is not None and (limit := limit - len(rows)) <= 0:
            break
    rows = join_tables(tables.parts())
    reading.doubts += find_doubts(read, rows, limit is None or limit > 0, reading.notes)
    rows = _flag(rows, lacks_end(rows), "bad_span", _NO_END)
    return _flag(rows, lacks_offset(rows), "bad_span", _NO_OFFSET)


def _read_split(name: str, split: Split, limit: int | None, reading: Reading) -> pa.Table:
    tables = spill.Spill()
    for source in split.sources:
        rows = _read_source(name, source, limit, reading)
        if len(rows) and (source.weight is not None or columns.MIX in rows.column_names):
            from prep.sources.rows.weights import weighted

            rows = weighted(rows, source.weight, rows[_MANIFEST], reading.weighted)
            reading.weighted = pc.max(rows[columns.MIX]).as_py() + 1
        tables.add(rows)
        refuse_mixed(rows, source.path, source.where, name, split.is_training(name))
        if limit is not None and (limit := limit - len(rows)) <= 0:
            break
    return join_tables(tables.parts())


def _at_commits(splits: Mapping[str, Split]) -> Mapping[str, Split]:
    """Pin each Hub dataset to one commit for all splits, however long the first takes to fetch."""
    if not any(map(_has_hub_source, splits.values())):
        return splits
    from prep.sources.hub.repository import at_commit

    commits: dict[tuple[str, str], str] = {}

    def pinned(split: Split) -> Split:
        sources = tuple(at_commit(each, commits) if each.path.startswith(HUB) else each for each in split.sources)
        return split.model_copy(update={"sources": sources})

    return {name: pinned(split) for name, split in splits.items()}


def _has_hub_source(split: Split) -> bool:
    return any(source.path.startswith(HUB) for source in split.sources)


def _rows_to_read(name: str, split: Split, children: Mapping[str, Holdout], limit: int | None) -> int | None:
    """How many rows of a split give it and its hold-outs their first `limit`. None stands for all.

    Only rows that must be downloaded are worth the trials. With `per`, each row's side depends on all the others.
    """
    if limit is None or not children:
        return limit
    if not _has_hub_source(split) or any(holdout.per for holdout in children.values()):
        return None
    count = math.ceil(limit / min(holdout.share for holdout in children.values()))
    while len(rows := _read_split(name, split, count, Reading(join_tables([])))) == count:
        # So few groups may all fall on one side.
        with suppress(PrepError):
            if min(map(len, _hold_out(name, rows, children, []).values())) >= limit:
                break
        count *= 4
    return count


def _hold_out(parent: str, rows: pa.Table, children: Mapping[str, Holdout], notes: list[str]) -> dict[str, pa.Table]:
    share_left, tables = 1.0, {}
    if SHORT_PATH in rows.column_names and count_distinct(rows[SHORT_PATH]) < _FEW_PATHS:
        rows = lengthen_short_paths(rows)
    for name, holdout in children.items():
        chosen = holdout.choose(name, rows, share_left, notes)
        tables[name], rows = spill.filtered(rows, chosen), spill.filtered(rows, ~chosen)
        share_left -= holdout.share
    return tables | {parent: rows}


def _flagged(value: str, mask: Column | np.ndarray | None, *earlier: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.coalesce(*earlier, pc.if_else(mask, value, None))


def _flag(rows: pa.Table, mask: Column | np.ndarray | None, reason: str, detail: str) -> pa.Table:
    """Give the masked rows a problem, unless they have one."""
    if mask is None:
        return rows
    for name, value in ((columns.PROBLEM, reason), (columns.PROBLEM_DETAIL, detail)):
        earlier = [rows[name]] if name in rows.column_names else []
        rows = with_column(rows, name, spill.by_slice(partial(_flagged, value), mask, *earlier))
    return rows


def _finish_split(name: str, split: Split, rows: pa.Table, notes: list[str]) -> pa.Table:
    """Make a split's ids unique, and add the columns of its name and use."""
    ids, renamed = make_unique(rows[columns.ID])
    if len(renamed):
        advice = " With `columns: {id: null}` on the source, ids come from the media." * (2 * len(renamed) > len(rows))
        notes.append(f"Split '{name}': {len(renamed):,} repeated id(s) got a suffix, as in {renamed[0]}.{advice}")
    if columns.PROBLEM in rows.column_names and (skipped := pc.sum(pc.equal(rows[columns.PROBLEM], SKIPPED)).as_py()):
        notes.append(f"Split '{name}': the manifest marks {skipped:,} row(s) to be skipped.")
    rows = with_column(rows, columns.ID, ids)
    rows = rows.append_column(columns.SPLIT, repeated(name, len(rows)))
    return rows.append_column(columns.TRAINING, repeated(split.is_training(name), len(rows)))


def _with_distinct_paths(tables: dict[str, pa.Table]) -> dict[str, pa.Table]:
    """Lengthen short paths across all splits, so that one id never names two files."""
    if not any(SHORT_PATH in rows.column_names for rows in tables.values()):
        return tables
    rows, ends = lengthen_short_paths(join_tables(list(tables.values()))), np.cumsum([*map(len, tables.values())])
    return {name: rows[end - len(part) : end] for (name, part), end in zip(tables.items(), ends, strict=True)}


def read_splits(splits: Mapping[str, Split], limit: int | None = None) -> Reading:
    """The rows of all splits, in the pipeline's order and then the manifests'. `limit` is per split."""
    holdouts, splits = _holdouts(splits), _at_commits(splits)
    reading = Reading(join_tables([]))
    tables = {
        name: _read_split(name, split, _rows_to_read(name, split, holdouts.get(name, {}), limit), reading)
        for name, split in splits.items()
        if split.sources
    }
    for parent, children in holdouts.items():
        tables |= _hold_out(parent, tables[parent], children, reading.notes)
    tables = _with_distinct_paths({name: tables[name][:limit] for name in splits})
    finished = [_finish_split(name, split, tables[name], reading.notes) for name, split in splits.items()]
    rows = join_tables(finished)
    rows = _flag(rows, lacks_media(by_name(rows)), "no_media", NO_MEDIA)
    if reading.weighted:
        from prep.core.weights import row_weights

        rows = with_column(rows, columns.WEIGHT, row_weights(rows))
    numbers = rows[_MANIFEST].to_numpy()
    reading.notes += shared_speaker_notes(rows, numbers, reading.corpora, [each["path"] for each in reading.inputs])
    rows = rows.drop_columns([name for name in (_MANIFEST, SHORT_PATH, TO_END) if name in rows.column_names])
    reading.rows, reading.types = ColumnTypes.apply(rows, numbers, reading.notations)
    return reading

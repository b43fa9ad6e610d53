"""Rows of a Parquet or Arrow file. Embedded media stays where it is and gets a member."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from prep.core import spill
from prep.core.addresses import is_url, without_secrets
from prep.core.arrow_start import allow_nanoseconds
from prep.core.errors import PrepError, Unreadable
from prep.io.cells import is_parquet, open_arrow, open_parquet
from prep.io.members import read_member, table_cell
from prep.io.paths import AnyPath
from prep.sources.discovery.manifests import refuse_version
from prep.sources.paths import MEDIA, locate_one, media_role
from prep.sources.records import ALREADY_CUT, MEDIA_DETAILS, Records
from prep.sources.roles import assign_roles
from prep.sources.spec import Source
from prep.sources.tabular.tables import Column, trimmed

DEFAULT_FPS = 25
_RATES = {"audio": ("sampling_rate", "sample_rate"), "video": ("fps", "video_fps", "frame_rate")}


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _children(kind: pa.DataType) -> list[str]:
    return kind.names if pa.types.is_struct(kind) else []


def _is_payload(field: pa.Field) -> bool:
    return _is_binary(field.type) or bool({"bytes", "array"}.intersection(_children(field.type)))


def _is_array(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) or (pa.types.is_nested(kind) and not pa.types.is_struct(kind))


class _File:
    """A Parquet or Arrow file, read a column at a time so that the media is not."""

    def __init__(self, path: AnyPath) -> None:
        self.parquet = open_parquet(str(path)) if is_parquet(str(path)) else None
        if self.parquet:
            self.schema, self.rows = self.parquet.schema_arrow, self.parquet.metadata.num_rows
        else:
            self.schema, batches = open_arrow(str(path))
            self.mapped = pa.Table.from_batches(batches, self.schema)
            self.rows = len(self.mapped)

    def column(self, name: str) -> Column:
        parts: Iterator[Column]
        if self.parquet and self.rows > spill.SLICE_ROWS:
            parts = (batch[name] for batch in self.parquet.iter_batches(spill.SLICE_ROWS, columns=[name]))
        else:
            parts = spill.slices((self.parquet.read([name]) if self.parquet else self.mapped)[name])
        return spill.collect_column(
            part.cast(part.type.value_type) if pa.types.is_dictionary(part.type) else part for part in parts
        )

    def child(self, name: str, child: str) -> Column:
        if child not in _children(self.schema.field(name).type):
            return pa.nulls(self.rows)
        return pc.struct_field((self.parquet.read([f"{name}.{child}"]) if self.parquet else self.mapped)[name], child)

    def has_bytes(self, name: str) -> np.ndarray:
        if not self.parquet:
            return pc.is_valid(self.child(name, "bytes")).to_numpy()
        return np.concatenate([np.zeros(0, bool), *self._filled(self.parquet, f"{name}.bytes")])

    @staticmethod
    def _filled(file: pq.ParquetFile, leaf: str) -> Iterator[np.ndarray]:
        """Yield which cells are not null, from the statistics where they settle it, so that the media is not read."""
        index = [file.schema.column(number).path for number in range(len(file.schema))].index(leaf)
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            statistics = group.column(index).statistics
            if statistics is not None and statistics.null_count in (0, group.num_rows):
                yield np.full(group.num_rows, statistics.null_count == 0)
            else:
                for batch in file.iter_batches(16, [number], [leaf]):
                    yield pc.struct_field(batch[0], "bytes").is_valid().to_numpy(zero_copy_only=False)


def _rates(file: _File, name: str, role: str, records: Records, source: Source) -> list[float | None]:
    """Return each row's rate of bare samples or frames. Its column is removed, since loading may change the rate."""
    stated = next((records.fields.pop(rate) for rate in _RATES[role] if rate in records.fields), None)
    if "sampling_rate" in _children(file.schema.field(name).type):
        stated = file.child(name, "sampling_rate")
    default = DEFAULT_FPS if role == "video" else source.sample_rate
    if stated is None and not default:
        raise PrepError(
            f"{records.file}: '{name}' holds bare samples and no column gives their rate. Set `sample_rate:`."
        )
    rates = [
        rate or default for rate in ([None] * file.rows if stated is None else stated.cast(pa.float64()).to_pylist())
    ]
    records.flag(np.array([not rate or rate < 0 for rate in rates], bool), "malformed", "the row has no sampling rate")
    return rates


def _content_name(file: str, member: str) -> str | None:
    try:
        return xxhash.xxh3_64_hexdigest(read_member(file, member))
    except Unreadable:
        return None


def _embed(file: _File, name: str, role: str, roles: dict[str, str], records: Records, source: Source) -> None:
    """Replace a column of embedded media by a name, a file and a member for each row."""
    kind, own = file.schema.field(name).type, str(records.file)
    encoded = _is_binary(kind) or "bytes" in _children(kind)
    inside = file.has_bytes(name) if "bytes" in _children(kind) else np.ones(file.rows, bool)
    rates = [None] * file.rows if encoded else _rates(file, name, role, records, source)
    ids = trimmed(records.fields[roles["id"]]).to_pylist() if "id" in roles else [None] * file.rows
    names, files, members = [], [], []
    for row, path in enumerate(trimmed(file.child(name, "path")).to_pylist()):
        path = path and without_secrets(path)
        member = table_cell(row, name, rates[row]) if inside[row] else None
        # An absolute path leads into somebody's cache, so only its end names the row.
        elsewhere = path and (os.path.isabs(path) or is_url(path))
        names.append(
            os.path.basename(path) if elsewhere else path or (member and (ids[row] or _content_name(own, member)))
        )
        files.append(
            own if member else locate_one(path, records.file.parent, source.swap_prefix)[0] if elsewhere else None
        )
        members.append(member)
    records.fields[name] = pa.array(names, pa.string())
    records.details |= {
        key: pa.array(values, pa.string()) for key, values in zip(MEDIA_DETAILS[role], (files, members), strict=True)
    }
    if inside.any():
        records.roles = {**records.roles, **ALREADY_CUT}


def _features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What `datasets` noted of the columns."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    return {}


def _unusual_media(schema: pa.Schema, source: Source) -> dict[str, str]:
    """The one column of embedded audio, and of video, where no such column has a usual name."""
    heavy, features = [field.name for field in schema if _is_payload(field)], _features(schema)
    usual = assign_roles(schema.names, source.columns)
    kinds = {name: str(features.get(name, {}).get("_type")).lower() for name in heavy if name not in usual.values()}
    # A WebDataset that was converted has a column for each ending, such as `mp3`.
    for name in kinds:
        if MEDIA.search(f".{name}"):
            kinds[name] = media_role(f".{name}")
    found = {role: [name for name, kind in kinds.items() if kind == role] for role in MEDIA_DETAILS}
    return {
        role: names[0]
        for role, names in found.items()
        if len(names) == 1 and role not in source.columns and usual.get(role) not in heavy
    }


def _unpack_sample(records: Records) -> None:
    """Give a converted WebDataset the columns that its tars would."""
    fields = records.fields
    if "json" in fields and (names := _children(fields["json"].type)):
        nested = fields.pop("json")
        fields |= {name: pc.struct_field(nested, [name]) for name in names if name not in fields}
    if "txt" in fields and "text" not in fields:
        fields["text"] = fields.pop("txt")


def _read(path: AnyPath, source: Source) -> Records:
    file = _File(path)
    allow_nanoseconds(file.schema)
    if any({"pack", "encoding", "shape"} <= set(_children(field.type)) for field in file.schema):
        refuse_version(path)
    unusual = _unusual_media(file.schema, source)
    roles = assign_roles(file.schema.names, unusual | source.columns)
    heavy = [field.name for field in file.schema if _is_payload(field)]
    media = {
        role: name
        for role in MEDIA_DETAILS
        if (name := roles.get(role)) and (name in heavy or _is_array(file.schema.field(name).type))
    }
    light = [name for name in file.schema.names if name not in (*heavy, *media.values(), "__index_level_0__")]
    records = Records(path, np.arange(1, file.rows + 1), {name: file.column(name) for name in light}, roles=unusual)
    for name, feature in _features(file.schema).items():
        if feature.get("_type") == "ClassLabel" and isinstance(names := feature.get("names"), list):
            records.class_names[name] = [None if each is None else str(each) for each in names]
    if "__key__" in light:
        _unpack_sample(records)
    for role, name in media.items():
        _embed(file, name, role, roles, records, source)
    if unused := [name for name in heavy if name not in media.values()]:
        records.notes.append(f"Left out the binary column(s) {', '.join(unused)}; `columns:` can choose one as media.")
    return records


def read_columnar(path: AnyPath, source: Source) -> Records:
    try:
        return _read(path, source)
    except pa.ArrowException as error:
        raise PrepError(f"{path}: this is not a whole Parquet or Arrow file: {error}") from None

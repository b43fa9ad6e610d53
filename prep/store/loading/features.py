"""`datasets` features that turn references into arrays. Importing this registers them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from datasets.features.features import _FEATURE_TYPES

from prep.core.errors import PrepError
from prep.store import references
from prep.store.loading.fast_rows import speed_up_datasets
from prep.store.loading.guards import guard_datasets
from prep.store.pack_reader import Bytes
from prep.store.references import REFERENCE
from prep.store.versions import PACKS, Version

# Every version that this process has opened. A pack's name is its checksum, so a reference needs no
# folder: rows open without being rewritten, and those of several versions concatenate.
_versions: dict[Path, Version] = {}
_holders: dict[str, Version] = {}
"""The version that last served each pack."""


def add_version(version: Version) -> None:
    _versions[version.path] = version
    _holders.clear()


def open_versions() -> list[Version]:
    """Every version that this process has loaded."""
    return list(_versions.values())


def _is_streamed(version: Version) -> bool:
    return type(version) is not Version


def _read_bytes(reference: Mapping[str, Any]) -> Bytes:
    """Read a payload from whichever open version has its pack."""
    pack = reference["pack"]
    if pack is None:
        return bytearray(reference["data"])
    if pack in _holders:
        with suppress(references.Damaged):
            return _holders[pack].read_bytes(reference)
    failures = []
    on_disk_first = sorted(_versions.values(), key=_is_streamed)
    for version in sorted(on_disk_first, key=lambda version: f"{PACKS}/{pack}" not in version.info["files"]):
        try:
            data = version.read_bytes(reference)
        except references.Damaged as error:
            failures.append(error)
        else:
            _holders[pack] = version
            return data
    raise (
        failures[0] if failures else PrepError(f"No open version has the pack {pack}. Open its version with prep.load.")
    )


def _restore(
    kind: type["Payload"], state: dict[str, Any], paths: list[Path], streamed: Sequence[Version] = ()
) -> "Payload":
    for path in paths:
        with suppress(PrepError):
            add_version(_versions.get(path) or Version.open(path))
    for version in streamed:
        add_version(_versions.get(version.path) or version)
    feature = kind.__new__(kind)
    feature.__dict__.update(state)
    return feature


@dataclass
class Payload:
    """An array in a pack: uint8 frames, features, or whatever else an extractor stored."""

    id: str | None = field(default=None, repr=False)
    dtype: ClassVar[str] = "numpy.ndarray"
    pa_type: ClassVar[pa.DataType] = REFERENCE
    _type: str = field(default="PrepPayload", init=False, repr=False)

    def __call__(self) -> pa.DataType:
        return self.pa_type

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker process must know all the versions that a dataset may have been joined from.
        paths = [path for path, version in _versions.items() if not _is_streamed(version)]
        return _restore, (type(self), self.__dict__, paths, list(filter(_is_streamed, _versions.values())))

    def decode_example(self, value: Mapping[str, Any], token_per_repo_id: Any = None) -> np.ndarray:
        return references.user_values(value, _read_bytes(value))

    def encode_example(self, value: Any) -> Mapping[str, Any]:
        """Store an array that comes back from `map` in the row itself."""
        if isinstance(value, Mapping):
            return value
        values = np.ascontiguousarray(value)
        data = values.tobytes()
        return {
            "pack": None,
            "offset": None,
            "size": len(data),
            "data": data,
            **references.describe(data, values.dtype.name, values.shape),
        }

    def flatten(self) -> Self:
        """Stay whole. `Dataset.flatten` would otherwise take the reference apart."""
        return self

    def cast_storage(self, storage: pa.Array) -> pa.Array:
        if storage.type == REFERENCE:
            return storage
        if pa.types.is_null(storage.type) or (
            pa.types.is_struct(storage.type) and set(storage.type.names) == set(REFERENCE.names)
        ):
            return pa.array(storage.to_pylist(), REFERENCE)
        return pa.array([self.encode_example(_to_numpy(row)) if row.is_valid else None for row in storage], REFERENCE)

    def embed_storage(self, storage: pa.Array, **options: Any) -> pa.Array:
        """Copy the bytes in, so that a saved dataset does not depend on the version."""
        return pa.array([row and _embedded(row) for row in storage.to_pylist()], REFERENCE)


@dataclass
class Waveform(Payload):
    """Mono float32 samples in [-1, 1]."""

    sampling_rate: int | None = None
    _type: str = field(default="PrepWaveform", init=False, repr=False)

    def encode_example(self, value: Any) -> Mapping[str, Any]:
        is_double = not isinstance(value, Mapping) and np.asarray(value).dtype == np.float64
        return super().encode_example(np.asarray(value, np.float32) if is_double else value)


def _embedded(reference: dict[str, Any]) -> dict[str, Any]:
    return {**reference, "pack": None, "offset": None, "data": _read_bytes(reference)}


def _to_numpy(row: pa.Scalar) -> np.ndarray:
    """Convert a nested list to an array. A TypeError tells `datasets` to infer another type for the column."""
    if not isinstance(row, pa.ListScalar):
        raise TypeError(f"{row.type} is not an array")
    values, shape = row.values, [len(row)]
    while pa.types.is_nested(values.type) and not pa.types.is_struct(values.type):
        lengths = values.value_lengths().unique()
        if len(lengths) != 1:
            raise TypeError("the array is ragged")
        shape.append(lengths[0].as_py())
        values = values.flatten()
    if not pa.types.is_primitive(values.type):
        raise TypeError(f"{values.type} is not a number")
    return values.to_numpy(zero_copy_only=False).reshape(shape)


# What `register_feature` does, without its warning on every import that it is experimental.
_FEATURE_TYPES.update(PrepPayload=Payload, PrepWaveform=Waveform)
guard_datasets(_versions.values())
speed_up_datasets()

"""`datasets` features that turn references into arrays. Importing this registers them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from datasets.features.features import _FEATURE_TYPES

from prep.errors import PrepError
from prep.store import references
from prep.store.references import REFERENCE

# The pack folders of every version that this process has opened. A pack's name is unique, so a reference
# needs no folder: rows open without being rewritten, and those of several versions concatenate.
_pack_folders: list[str] = []


def add_pack_folder(folder: str) -> None:
    if folder in _pack_folders:
        _pack_folders.remove(folder)
    _pack_folders.insert(0, folder)
    _folder_of.cache_clear()


@lru_cache(maxsize=1 << 16)
def _folder_of(pack: str | None) -> str:
    for folder in _pack_folders:
        if pack is None or os.path.exists(f"{folder}/{pack}"):
            return folder
    if pack is None:
        return ""
    raise PrepError(f"No open version has the pack {pack}. If its version was moved, open it again with prep.load.")


def _restore(kind: type["Payload"], state: dict[str, Any], folders: list[str]) -> "Payload":
    _pack_folders.extend(folder for folder in folders if folder not in _pack_folders)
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
        # A worker process must know the folders of all the versions that a dataset may have been joined from.
        return _restore, (type(self), self.__dict__, list(_pack_folders))

    def decode_example(self, value: Mapping[str, Any], token_per_repo_id: Any = None) -> np.ndarray:
        return references.read_array(value, _folder_of(value["pack"]))

    def encode_example(self, value: Any) -> Mapping[str, Any]:
        """Arrays that come back from `map` are held in the row itself."""
        if isinstance(value, Mapping):
            return value
        values = np.ascontiguousarray(value)
        return {"data": values.tobytes(), **references.describe(values, values.dtype.name)}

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
    if reference["pack"] is None:
        return reference
    data = references.read_bytes(reference, _folder_of(reference["pack"]))
    return {**reference, "pack": None, "offset": None, "data": data}


def _to_numpy(row: pa.Scalar) -> np.ndarray:
    """A TypeError tells `datasets` that `map` put something else in the column, whose type it then infers."""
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

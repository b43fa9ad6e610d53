"""A reference says where in a pack one row's array lies. Payload columns hold these and never the arrays."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from prep.errors import PrepError
from prep.media import payloads

REFERENCE = pa.struct(
    [
        ("pack", pa.string()),  # a file name, unique across stores
        ("offset", pa.int64()),
        ("size", pa.int64()),
        ("encoding", pa.string()),
        ("shape", pa.list_(pa.int64())),  # as read; the first axis may differ from what is stored
        ("hash", pa.binary()),  # of the stored values
        ("data", pa.large_binary()),  # the bytes themselves in place of a pack, once a user maps or saves rows
    ]
)
# The fields that say what the array is, as opposed to where.
CONTENT_FIELDS = ("encoding", "shape", "hash")


def reference_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.type == REFERENCE]


def describe(values: np.ndarray, encoding: str) -> dict[str, Any]:
    """The content fields for a C-contiguous array."""
    return {"encoding": encoding, "shape": values.shape, "hash": xxhash.xxh3_128_digest(values.data)}


def read_bytes(reference: Mapping[str, Any], packs: Path | str) -> bytearray:
    path = f"{packs}/{os.path.basename(reference['pack'])}"
    data = bytearray(reference["size"])
    try:
        with open(path, "rb") as file:
            file.seek(reference["offset"])
            count = file.readinto(data)
    except FileNotFoundError:
        raise PrepError(f"The pack {path} is missing. Run the pipeline again to rebuild it.") from None
    if count < len(data):
        raise PrepError(f"The pack {path} is cut short. Run the pipeline again to rebuild it.")
    return data


def read_stored(reference: Mapping[str, Any], packs: Path | str) -> np.ndarray:
    """The array in the type that it is stored in: int16 for most audio."""
    data = bytearray(reference["data"]) if reference["pack"] is None else read_bytes(reference, packs)
    return payloads.decode(data, reference["encoding"], reference["shape"])


def read_array(reference: Mapping[str, Any], packs: Path | str) -> np.ndarray:
    """The array as users see it: float32 in [-1, 1] for audio."""
    values = read_stored(reference, packs)
    return payloads.to_float32(values) if reference["encoding"] in payloads.AUDIO_ENCODINGS else values

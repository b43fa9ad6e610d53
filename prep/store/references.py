"""A reference says where in a pack one row's array lies. Payload columns hold these and never the arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core.buffers import pooled
from prep.core.errors import PrepError
from prep.media import payloads
from prep.store.pack_reader import Bytes, PackFolder, PackReader, Reference

REFERENCE = pa.struct(
    [
        ("pack", pa.string()),  # a file name, which is the pack's checksum
        ("offset", pa.int64()),
        ("size", pa.int64()),
        ("encoding", pa.string()),
        ("shape", pa.list_(pa.int64())),  # as read; the first axis may differ from what is stored
        ("hash", pa.binary()),  # of the stored bytes
        ("data", pa.large_binary()),  # the bytes themselves in place of a pack, once a user maps or saves rows
    ]
)
# The fields that say what the array is, as opposed to where.
CONTENT_FIELDS = ("encoding", "shape", "hash")


def reference_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.type == REFERENCE]


def pack_names(table: pa.Table) -> set[str]:
    packs = (pc.unique(pc.struct_field(table[column], "pack")) for column in reference_columns(table.schema))
    return {name for names in packs for name in names.drop_null().to_pylist()}


def describe(data: bytes | memoryview, encoding: str, shape: Sequence[int]) -> dict[str, Any]:
    """The `CONTENT_FIELDS` of a reference to these bytes."""
    return {"encoding": encoding, "shape": shape, "hash": xxhash.xxh3_128_digest(data)}


class Damaged(PrepError):
    """A payload is missing, or is not what was stored."""


def read_bytes(reference: Reference, packs: PackReader | Path | str) -> Bytes:
    """Read a payload, and check it against its hash."""
    if (pack := reference["pack"]) is None:
        return bytearray(reference["data"])
    reader = PackFolder(packs) if isinstance(packs, (str, Path)) else packs
    try:
        data = reader.read(pack, reference["offset"], reference["size"])
    except FileNotFoundError:
        raise Damaged(f"The pack {reader}/{pack} is missing. Run the pipeline again to rebuild it.") from None
    if xxhash.xxh3_128_digest(data) != reference["hash"]:
        raise Damaged(
            f"The pack {reader}/{pack} is damaged. Run `prep verify` on its version, then the pipeline, to rebuild it."
        )
    return data


def stored_values(reference: Reference, data: Bytes) -> np.ndarray:
    """Decode a payload to the type that it is stored in: int16 for most audio."""
    return payloads.decode(data, reference["encoding"], reference["shape"])


def user_values(reference: Reference, data: Bytes) -> np.ndarray:
    """Decode a payload as users see it: float32 in [-1, 1] for audio."""
    values = stored_values(reference, data)
    if reference["encoding"] not in payloads.AUDIO_ENCODINGS:
        return values
    return payloads.to_float32(values, pooled(4 * values.size))


def read_array(reference: Reference, packs: PackReader | Path | str) -> np.ndarray:
    return user_values(reference, read_bytes(reference, packs))

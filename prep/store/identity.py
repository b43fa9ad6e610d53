"""A version's id: a hash of what it holds, whatever the chunks, packs or places that hold it."""

import json
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from prep.core import columns
from prep.store.references import CONTENT_FIELDS, REFERENCE

ID_LENGTH = 16
# `source` and `detail` name files and lines, which are not content.
_REJECTED_CONTENT = ["id", "split", "stage", "reason"]


def version_id(rows: pa.Table, rejected: pa.Table, files: Mapping[str, bytes]) -> str:
    """Hash the kept rows' content, the rejected rows and the artefacts."""
    meaning = (columns.SPLIT, columns.TRAINING, columns.SAMPLE_RATE, columns.FPS, columns.WEIGHT)
    content = [name for name in rows.column_names if not columns.is_detail(name) or name in meaning]
    parts = {
        "rows": _table_hashes(rows.select(content)),
        "rejected": _table_hashes(rejected.select(_REJECTED_CONTENT)),
        "files": {name: xxhash.xxh3_128_hexdigest(data) for name, data in files.items()},
    }
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())[:ID_LENGTH]


def _table_hashes(table: pa.Table) -> dict[str, str]:
    # Nulls, lengths and values each have a hash of their own, so that chunk boundaries leave no trace.
    hashers: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
    for name in table.column_names:
        for chunk in table[name].chunks:
            if len(chunk):
                _feed(chunk, json.dumps(name), hashers)
    return {path: hasher.hexdigest() for path, hasher in hashers.items()}


def _feed(array: pa.Array, path: str, hashers: Mapping[str, xxhash.xxh3_128]) -> None:
    """Add an array to the hashers of its path: one for its nulls, and others for its lengths and values."""

    def update(part: str, values: pa.Array) -> None:
        hashers[f"{path}/{part}"].update(np.ascontiguousarray(values.to_numpy(zero_copy_only=False)).data)

    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    update("null", array.is_null())
    if pa.types.is_null(kind):
        return
    array = array.drop_null() if array.null_count else array
    if pa.types.is_struct(kind):
        for name in CONTENT_FIELDS if kind == REFERENCE else kind.names:
            _feed(array.field(name), f"{path}/{json.dumps(name)}", hashers)
    elif pa.types.is_map(kind):
        _feed(array.cast(pa.list_(kind.field(0).type)), f"{path}/map", hashers)
    elif pa.types.is_nested(kind):
        update("length", pc.list_value_length(array).cast(pa.int64()))
        _feed(array.flatten(), f"{path}/item", hashers)
    elif pa.types.is_boolean(kind):
        update("bool", array)
    elif pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        data = array.buffers()[1] or b""
        hashers[f"{path}/{kind}"].update(data[array.offset * kind.byte_width :][: len(array) * kind.byte_width])
    else:
        array = array.cast(pa.large_binary())
        _, offset_buffer, data = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[array.offset :][: len(array) + 1]
        hashers[f"{path}/length"].update(np.diff(offsets).data)
        hashers[f"{path}/bytes"].update((data or b"")[int(offsets[0]) : int(offsets[-1])])

"""The column that `tokenize` reads, which may hold something other than transcripts, such as phonemes."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.text.words import SPACE_MARK


def tokenized_column(pipeline: Mapping[str, Any]) -> str:
    """Return the column that a version's labels spell, from the pipeline that it records."""
    stages = (stage["tokenize"] for stage in reversed(pipeline.get("stages", ())) if "tokenize" in stage)
    return next((options.get("column", columns.TEXT) for options in stages), columns.TEXT)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def as_text(rows: pa.Table, name: str) -> pa.ChunkedArray:
    """A column of strings or whole numbers as text, or one of lists of them with a space between the items."""
    values = rows[name]
    kind = values.type.value_type if is_list(values.type) or pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        return values
    if kind not in (pa.string(), pa.large_string(), pa.null()) and not pa.types.is_integer(kind):
        raise PrepError(f"The column '{name}' holds {values.type}. Tokens come from strings, or from lists of them.")
    if not is_list(values.type):
        return values.cast(pa.string())
    return pa.chunked_array([_joined(chunk, name) for chunk in values.cast(pa.list_(pa.string())).chunks], pa.string())


def _joined(lists: pa.ListArray, name: str) -> pa.StringArray:
    items = lists.flatten()
    if items.null_count or pc.any(pc.equal(items, "")).as_py():
        raise PrepError(f"A list in the column '{name}' has an empty item, which cannot be a token.")
    # An item stays one token, as does the space that some phonemisers put between words.
    items = pc.replace_substring_regex(items, r"[\s\pZ]", SPACE_MARK)
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], ends.type), ends])
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items, mask=lists.is_null()), " ")

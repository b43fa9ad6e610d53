"""The lengths of the rows that `estimate_buckets` rejected, which the version does not hold."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns

_NAMES = ("input", "labels")
# Stored versions whose rejections have no `values` hold the numbers only in this sentence.
_STORED_SENTENCE = r"(?P<labels>\d+) labels for (?P<input>\d+(?:\.\d+)?(?:e[-+]\d+)?) "


def outlier_lengths(rejected: pa.Table) -> np.ndarray:
    """A pair of input and labels for each outlier."""
    rows = rejected.filter(pc.equal(rejected["reason"], "outlier"))
    if not len(rows):
        return np.zeros((0, 2))
    values = rows[columns.REJECTED_VALUES] if columns.REJECTED_VALUES in rows.column_names else pa.nulls(0)
    if not pa.types.is_struct(values.type) or not set(_NAMES) <= {field.name for field in values.type}:
        values = pc.extract_regex(rows["detail"].cast(pa.string()), _STORED_SENTENCE)
    pairs = pa.table({name: pc.struct_field(values, name).cast(pa.float64()) for name in _NAMES}).drop_null()
    return np.column_stack([column.to_numpy() for column in pairs.columns])

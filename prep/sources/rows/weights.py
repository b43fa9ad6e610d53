"""The weights that a source gives its rows as they are read."""

import numpy as np
import pyarrow as pa

from prep.core import columns
from prep.sources.tabular.tables import repeated, with_column


def weighted(rows: pa.Table, weight: float | None, manifests: pa.ChunkedArray, first: int) -> pa.Table:
    """One source's rows, which together have that weight. Its parts are numbered from `first`.

    Only an `input_cfg` has several parts, and they keep their proportions.
    """
    if columns.MIX not in rows.column_names:
        rows = with_column(rows, columns.MIX, repeated(pa.scalar(first, pa.int32()), len(rows)))
        return with_column(rows, columns.MIX_WEIGHT, repeated(weight, len(rows)))
    keys = manifests.to_numpy().astype(np.int64) << 32 | rows[columns.MIX].fill_null(-1).to_numpy() + 1
    _, firsts, parts, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    shares = rows[columns.MIX_WEIGHT].to_numpy()[firsts]
    if weight is not None:
        # A file with no weights, among the matches of a glob, gets the share that its rows have.
        is_known = ~np.isnan(shares)
        shares = np.where(is_known, shares, sizes * np.nansum(shares) / sizes[is_known].sum())
        shares = shares * weight / (shares.sum() or 1)
    rows = with_column(rows, columns.MIX, pa.array((parts + first).astype(np.int32)))
    return with_column(rows, columns.MIX_WEIGHT, pa.array(shares[parts], from_pandas=True))

"""The order of a shuffled split."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns


def deal_rows(rows: pa.Table, shards: int, seed: int) -> list[np.ndarray]:
    """Shuffle rows into shards, as positions.

    Each shard gets its share of every language and source, give or take one.
    """
    # Unlike `Generator`, this gives the same numbers in every release of NumPy.
    random = np.random.RandomState(seed)
    order = random.permutation(len(rows))
    for column in (columns.SOURCE_FILE, columns.LANG):
        if column in rows.column_names:
            groups = pc.unique(rows[column])
            ranks = random.permutation(len(groups))[pc.index_in(rows[column], groups).to_numpy()]
            order = order[np.argsort(ranks[order], kind="stable")]
    return [random.permutation(order[number::shards]) for number in range(shards)]

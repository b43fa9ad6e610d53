"""How much of a text a vocabulary misses, and why."""

from collections import Counter

import numpy as np
import pyarrow as pa

from prep.text.batches import list_lengths, strings
from prep.text.tokenizers.base import Tokenizer
from prep.text.tokenizers.listed import ListedTokenizer

_EXAMPLES = 6


def unknown_counts(labels: pa.ListArray, tokenizer: Tokenizer) -> np.ndarray:
    """Each row's number of unknown tokens."""
    ids = np.asarray(labels.flatten())
    at = np.concatenate([np.zeros(0, int), *(np.flatnonzero(ids == unknown) for unknown in tokenizer.unknown_ids)])
    ends = np.cumsum(list_lengths(labels))
    return np.bincount(np.searchsorted(ends, at, side="right"), minlength=len(labels))


def better_case(texts: pa.StringArray, tokenizer: Tokenizer) -> str | None:
    """`lower` or `upper`, if that change would mend most of these texts' unknown tokens."""

    def unknown(rows: list[str]) -> int:
        return unknown_counts(tokenizer.encode(pa.array(rows, pa.string())), tokenizer).sum()

    rows = strings(texts)
    left = {"lower": unknown([row.lower() for row in rows]), "upper": unknown([row.upper() for row in rows])}
    best = min(left, key=left.__getitem__)
    return best if left[best] <= unknown(rows) / 2 else None


def commonest_missing(texts: pa.StringArray, tokenizer: Tokenizer) -> list[str]:
    if isinstance(tokenizer, ListedTokenizer):
        counts, known = tokenizer.tally(texts), set(tokenizer.tokens)
    else:
        counts, known = Counter("".join(strings(texts))), {" ", *"".join(tokenizer.tokens)}
    return [unit for unit, _ in counts.most_common() if unit not in known][:_EXAMPLES]

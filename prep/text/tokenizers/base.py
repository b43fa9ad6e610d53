"""What every tokenizer offers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from prep.text.batches import BATCH_BYTES, Texts, batches, list_lengths, null_mask

LABELS_TYPE = pa.list_(pa.int32())
DESCRIPTION_FILE = "prep.json"  # in a saved tokenizer's folder; says which kind the other files are

Encoded = tuple[np.ndarray, np.ndarray]
"""The ids of all rows end to end, and the number in each row."""


class Tokenizer(ABC):
    """Text to ids, with no BOS or EOS added. `languages`, one per row, chooses its tokenizer or language token."""

    kind: str
    """The `type` of the `tokenize` stage, or `per_language`."""
    batch_bytes = BATCH_BYTES

    @property
    @abstractmethod
    def tokens(self) -> Sequence[str]:
        """Each id's token."""

    @property
    @abstractmethod
    def unknown_ids(self) -> Sequence[int]:
        """The ids that stand for text outside the vocabulary."""

    @property
    @abstractmethod
    def pad_id(self) -> int | None:
        """The padding token's id, which CTC takes as its blank. None if there is no such token."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text of labels. Repeats are kept, so collapse CTC output first."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """The content of a folder that `load_tokenizer` reads back. The same tokenizer gives the same bytes."""

    @abstractmethod
    def _encode(self, batch: pa.StringArray) -> Encoded:
        """Encode one batch. A null row has no ids."""

    def encode(self, texts: Texts, languages: Texts | None = None) -> pa.ListArray:
        """Each row's ids, null where the text is. Past 2**31 ids in all, use `encode_batches`."""
        return pa.chunked_array(self.encode_batches(texts, languages), LABELS_TYPE).combine_chunks()

    def encode_batches(self, texts: Texts, languages: Texts | None = None) -> Iterator[pa.ListArray]:
        for batch in batches(texts, self.batch_bytes):
            yield as_lists(self._encode(batch), null_mask(batch))

    def encode_alone(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of a few texts, with no special tokens around them."""
        return self.encode(pa.array(texts, pa.string())).to_pylist()

    def count(self, texts: Texts, languages: Texts | None = None) -> np.ndarray:
        """Each row's number of ids, 0 where the text is null."""
        counts = [list_lengths(ids) for ids in self.encode_batches(texts, languages)]
        return np.concatenate([np.zeros(0, np.int64), *counts])


def as_lists(encoded: Encoded, nulls: np.ndarray | None = None) -> pa.ListArray:
    ids, lengths = encoded
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    mask = None if nulls is None else pa.array(nulls)
    return pa.ListArray.from_arrays(offsets, ids.astype(np.int32, copy=False), LABELS_TYPE, mask=mask)


def encode_in_groups(
    texts: Texts, groups: np.ndarray, encode: Callable[[int, pa.StringArray], Encoded], size: int = BATCH_BYTES
) -> Iterator[pa.ListArray]:
    """Each batch's ids, where `groups` has a number for each row and `encode` takes one group's rows at a time."""
    start = 0
    for batch in batches(texts, size):
        chosen, lengths = groups[start : start + len(batch)], np.zeros(len(batch), np.int64)
        parts = {}
        for group in np.unique(chosen).tolist():
            parts[group], lengths[chosen == group] = encode(group, batch.filter(chosen == group))
        owners = np.repeat(chosen, lengths)
        ids = np.empty(len(owners), np.int32)
        for group, part in parts.items():
            ids[owners == group] = part
        yield as_lists((ids, lengths), null_mask(batch))
        start += len(batch)


def end_to_end(rows: Sequence[Sequence[int]]) -> Encoded:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(chain.from_iterable(rows), np.int32, lengths.sum()), lengths


def json_file(content: Any) -> bytes:
    return (json.dumps(content, ensure_ascii=False, indent=1) + "\n").encode()

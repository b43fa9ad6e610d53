"""One token per word."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.text.batches import Texts, batches
from prep.text.markup import TAG
from prep.text.tokenizers.base import DESCRIPTION_FILE, Encoded, json_file
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.vocabulary import Vocabulary
from prep.text.words import HAN, MIXED_WORD, SPLITTERS, Chunks, cut_at_spaces


def _long_json_file(content: dict[str, Any]) -> bytes:
    """Encode JSON with an item on each line. With `indent`, Python would take ten times as long."""
    return (json.dumps(content, ensure_ascii=False, separators=(",\n", ": ")) + "\n").encode()


class WholeWords(ListedTokenizer):
    batch_bytes = 1 << 23  # the more rows, the fewer of their words are new

    def __init__(self, vocabulary: Vocabulary, kind: str, tallied: dict[str, str | None] | None = None) -> None:
        super().__init__(vocabulary)
        self.kind = kind
        self._split = self._around_tags if kind == "jieba" else SPLITTERS[kind]
        self._split("")  # a missing library is reported before any work
        # Jieba is slow, so what fitting has split is kept for encoding.
        self._tallied = {} if tallied is None else tallied

    def extended(self, tokens: Sequence[str]) -> "WholeWords":
        return WholeWords(self.vocabulary.extended(tokens), self.kind, self._tallied)

    def tally(self, texts: Texts) -> Counter[str]:
        counts: Counter[str] = Counter()
        for chunks in map(self._chunks, batches(texts, self.batch_bytes)):
            lists = self._words(chunks.distinct, remember=self.kind == "jieba")
            words = lists.flatten().dictionary_encode()
            repeats = np.bincount(chunks.indices)[np.asarray(lists.value_parent_indices())]
            totals = np.bincount(words.indices, repeats).astype(int)
            counts.update(dict(zip(words.dictionary.to_pylist(), totals.tolist(), strict=True)))
        return counts

    def decode(self, ids: Sequence[int]) -> str:
        text = " ".join(self._spoken(ids))
        return text if self.kind == "word" else re.sub(f"(?<=[{HAN}]) (?=[{HAN}])", "", text)

    def files(self) -> dict[str, bytes]:
        # Transformers cannot run jieba: it gives the same ids for text that is already split at spaces.
        word = MIXED_WORD if self.kind == "mixed" else r"\S+"
        pipeline = {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": {"type": "Split", "pattern": {"Regex": word}, "behavior": "Removed", "invert": True},
            "model": {"type": "WordLevel", "vocab": self.vocabulary.ids, "unk_token": self.vocabulary.unknown},
        }
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "split_special_tokens": True}
        return {
            DESCRIPTION_FILE: json_file({"type": self.kind}),
            "vocab.json": _long_json_file(self.vocabulary.ids),
            "tokenizer.json": _long_json_file(pipeline),
            "tokenizer_config.json": json_file(self.vocabulary.transformers_config() | config),
        }

    def _around_tags(self, text: str) -> list[str]:
        """Split text into words, keeping listed tags such as `<noise>` whole, which jieba would take apart."""
        words: list[str] = []
        for at, part in enumerate(TAG.split(text)):
            words += [part] if at % 2 and part in self.vocabulary.ids else SPLITTERS[self.kind](part)
        return words

    def _chunks(self, batch: pa.StringArray) -> Chunks:
        return cut_at_spaces(batch, also_before_chinese=self.kind == "mixed")

    def _words(self, chunks: pa.StringArray, remember: bool = False) -> pa.ListArray:
        """Split each chunk into a list of words, or null if it has none."""
        known, split, texts = self._tallied, self._split, chunks.to_pylist()
        spaced = [known.get(text) or " ".join(split(text)) or None for text in texts]
        if remember:
            known.update(zip(texts, spaced, strict=True))
        return pc.split_pattern(pa.array(spaced, pa.string()), " ")

    def _encode(self, batch: pa.StringArray) -> Encoded:
        chunks, unknown = self._chunks(batch), self.unknown_ids[0]
        words = self._words(chunks.distinct)
        labels = np.array(pc.index_in(words.values, self._token_array).fill_null(unknown))
        labels[labels == self.pad_id] = unknown
        ids = pa.ListArray.from_arrays(np.asarray(words.offsets), labels).take(chunks.indices)
        return np.asarray(ids.values), np.diff(np.asarray(ids.offsets)[chunks.row_starts])

    @cached_property
    def _token_array(self) -> pa.StringArray:
        return pa.array(self.tokens, pa.string())

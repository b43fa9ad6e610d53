"""One token per word."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from prep.text.batches import Texts, batches
from prep.text.tokenizers.base import DESCRIPTION_FILE, Encoded, as_lists, end_to_end, json_file
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.vocabulary import Vocabulary
from prep.text.words import HAN, MIXED_WORD, SPLITTERS, Chunks, cut_at_spaces


class WholeWords(ListedTokenizer):
    batch_bytes = 1 << 23  # the more rows, the fewer of their words are new

    def __init__(self, vocabulary: Vocabulary, kind: str) -> None:
        super().__init__(vocabulary)
        self.kind = kind
        self._split = SPLITTERS[kind]
        self._split("")  # a missing library is reported before any work
        self._labels = {token: self._label(token) for token in self.tokens}

    def extended(self, tokens: Sequence[str]) -> "WholeWords":
        return WholeWords(self.vocabulary.extended(tokens), self.kind)

    def tally(self, texts: Texts) -> Counter[str]:
        counts: Counter[str] = Counter()
        for chunks in map(self._chunks, batches(texts, self.batch_bytes)):
            for chunk, count in zip(chunks.distinct.to_pylist(), np.bincount(chunks.indices).tolist(), strict=True):
                for word in self._split(chunk):
                    counts[word] += count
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
            "vocab.json": json_file(self.vocabulary.ids),
            "tokenizer.json": json_file(pipeline),
            "tokenizer_config.json": json_file(self.vocabulary.transformers_config() | config),
        }

    def _chunks(self, batch: pa.StringArray) -> Chunks:
        return cut_at_spaces(batch, also_before_chinese=self.kind == "mixed")

    def _encode(self, batch: pa.StringArray) -> Encoded:
        label, unknown, chunks = self._labels.get, self.unknown_ids[0], self._chunks(batch)
        distinct = [[label(word, unknown) for word in self._split(chunk)] for chunk in chunks.distinct.to_pylist()]
        ids = as_lists(end_to_end(distinct)).take(chunks.indices)
        return np.asarray(ids.values), np.diff(np.asarray(ids.offsets)[chunks.row_starts])

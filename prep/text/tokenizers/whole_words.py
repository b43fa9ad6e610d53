"""One token per word."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import pyarrow as pa

from prep.text.batches import Texts, batches, strings
from prep.text.tokenizers.base import DESCRIPTION_FILE, Encoded, end_to_end, json_file
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.vocabulary import Vocabulary
from prep.text.words import HAN, MIXED_WORD, SPLITTERS


class WholeWords(ListedTokenizer):
    def __init__(self, vocabulary: Vocabulary, kind: str) -> None:
        super().__init__(vocabulary)
        self.kind = kind
        self._split = SPLITTERS[kind]
        self._split("")  # a missing library is reported before any work
        self._labels = {token: self._label(token) for token in self.tokens}

    def extended(self, tokens: Sequence[str]) -> "WholeWords":
        return WholeWords(self.vocabulary.extended(tokens), self.kind)

    def tally(self, texts: Texts) -> Counter[str]:
        return Counter(chain.from_iterable(self._split(row) for batch in batches(texts) for row in strings(batch)))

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

    def _encode(self, batch: pa.StringArray) -> Encoded:
        label, unknown = self._labels.get, self.unknown_ids[0]
        return end_to_end([[label(word, unknown) for word in self._split(row)] for row in strings(batch)])

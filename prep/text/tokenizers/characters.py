"""One token per character, with the ids that Transformers' `Wav2Vec2CTCTokenizer` gives."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from prep.text.batches import Texts, batches, character_counts, character_lengths, code_points, joined, look_up, strings
from prep.text.case import to_lower
from prep.text.markup import TAG
from prep.text.tokenizers.base import DESCRIPTION_FILE, Encoded, json_file
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.vocabulary import Vocabulary


class Characters(ListedTokenizer):
    kind = "char"

    def __init__(self, vocabulary: Vocabulary, trailing_delimiter: bool = False) -> None:
        super().__init__(vocabulary.extended([vocabulary.delimiter]))
        self.trailing_delimiter = trailing_delimiter

    def extended(self, tokens: Sequence[str]) -> "Characters":
        return Characters(self.vocabulary.extended(tokens), self.trailing_delimiter)

    def with_delimiter(self, delimiter: str) -> "Characters":
        """The same ids, with another token standing for the space."""
        tokens = (delimiter if token == self.vocabulary.delimiter else token for token in self.tokens)
        vocabulary = replace(self.vocabulary, tokens=tuple(dict.fromkeys(tokens)), delimiter=delimiter)
        return Characters(vocabulary, self.trailing_delimiter)

    def tally(self, texts: Texts) -> Counter[str]:
        counts: Counter[str] = Counter()
        for batch in batches(texts):
            batch = self._as_spelt(batch)
            if self._has_long_tokens(text := joined(batch)):
                text = self._long_tokens.sub("", " ".join(strings(batch)))
            counts.update(character_counts(text))
        del counts[" "]
        return counts

    def decode(self, ids: Sequence[int]) -> str:
        spelling = {self.vocabulary.delimiter: " ", self.vocabulary.unknown: self.vocabulary.unknown}
        parts = (spelling.get(token, f" {token} " if TAG.fullmatch(token) else token) for token in self._spoken(ids))
        text = " ".join("".join(parts).split())
        return to_lower(text) if self.vocabulary.upper_cases else text

    def files(self) -> dict[str, bytes]:
        delimiter = self.vocabulary.delimiter
        config = self.vocabulary.transformers_config() | {
            "tokenizer_class": "Wav2Vec2CTCTokenizer",
            # Given as a plain string, another delimiter is ignored by Transformers 5.
            "word_delimiter_token": "|" if delimiter == "|" else {"__type": "AddedToken", "content": delimiter},
            "do_lower_case": self.vocabulary.upper_cases,
            "clean_up_tokenization_spaces": False,
        }
        return {
            DESCRIPTION_FILE: json_file({"type": self.kind, "trailing_delimiter": self.trailing_delimiter}),
            "vocab.json": json_file(self.vocabulary.ids),
            "tokenizer_config.json": json_file(config),
        }

    def _as_spelt(self, batch: pa.StringArray) -> pa.StringArray:
        if not (self.vocabulary.upper_cases or self.trailing_delimiter):
            return batch
        rows = strings(batch)
        if self.vocabulary.upper_cases:
            split = self._long_tokens.split
            rows = ["".join(part if n % 2 else part.upper() for n, part in enumerate(split(row))) for row in rows]
        if self.trailing_delimiter:
            rows = [row + " " if row and row[-1] != " " else row for row in rows]
        return pa.array(rows, pa.string())

    def _encode(self, batch: pa.StringArray) -> Encoded:
        batch = self._as_spelt(batch)
        text = joined(batch)
        ids, lengths = look_up(self._ids_by_code_point, code_points(text)), character_lengths(batch, text)
        if not self._has_long_tokens(text):
            return ids, lengths
        rows, lengths, kept = strings(batch), lengths.copy(), np.ones(len(ids), bool)
        for row, start in enumerate((np.cumsum(lengths) - lengths).tolist()):
            for match in self._long_tokens.finditer(rows[row]):
                ids[start + match.start()] = self._label(match[0].strip())
                kept[start + match.start() + 1 : start + match.end()] = False
                lengths[row] -= len(match[0]) - 1
        return ids[kept], lengths

    @cached_property
    def _long_tokens(self) -> re.Pattern[str]:
        """Tokens of several characters, such as `<noise>`. As in Transformers, they absorb the spaces beside them."""
        longest_first = sorted((token for token in self.tokens if len(token) > 1), key=len, reverse=True)
        return re.compile(rf"((?:(?<!\s)\s+)?(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})\s*)")

    def _has_long_tokens(self, text: str) -> bool:
        return any(start in text for start in self._long_starts) and bool(self._long_tokens.search(text))

    @cached_property
    def _long_starts(self) -> set[str]:
        return {token[0] for token in self.tokens if len(token) > 1}

    @cached_property
    def _ids_by_code_point(self) -> np.ndarray:
        """A table of ids by code point. Its last entry stands for all higher ones."""
        labels = {ord(token): self._label(token) for token in self.tokens if len(token) == 1}
        ids = np.full(max([256, *labels]) + 2, self.unknown_ids[0], np.int32)
        ids[list(labels)] = list(labels.values())
        ids[ord(" ")] = self.vocabulary.ids[self.vocabulary.delimiter]
        return ids

"""Word, character and mixed error rates. A corpus's rate is its summed edits over its summed reference tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal, NamedTuple

import pyarrow as pa
from rapidfuzz.distance import Levenshtein

from prep.core.regex import Regex
from prep.text.batches import strings
from prep.text.cleaning.cleaner import normalize_column
from prep.text.words import HAN, jieba_words

_HAS_CHINESE = Regex(f"[{HAN}]")
# What jieba makes of text with no Chinese in it, without the second that it takes to start.
_ASCII_WORD_OR_CHARACTER = Regex(r"[a-zA-Z0-9]+(?:\.[0-9]+)?%?|\S")


@dataclass(frozen=True)
class Errors:
    """Edits and reference tokens. Add those of several rows with `sum(rows, Errors())`."""

    edits: int = 0
    tokens: int = 0
    """In the reference."""

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(self.edits + other.edits, self.tokens + other.tokens)

    @property
    def rate(self) -> float:
        """Edits per reference token. Against an empty reference, each inserted token counts as 1."""
        return self.edits / max(self.tokens, 1)


class AlignedWord(NamedTuple):
    kind: Literal["equal", "replace", "delete", "insert"]
    reference: str | None
    hypothesis: str | None


def normalize(texts: Sequence[str | None], language: str | Sequence[str | None] | None = None) -> list[str]:
    """Clean as `clean_text` does by default, in one language or each row's. Apply it to both sides."""
    return strings(normalize_column(pa.array(texts, pa.large_string()), language))


def word_errors(reference: str, hypothesis: str) -> Errors:
    return _errors(reference.split(), hypothesis.split())


def character_errors(reference: str, hypothesis: str) -> Errors:
    """Count character edits. White space does not count, so that spacing costs nothing in scripts that have none."""
    return _errors("".join(reference.split()), "".join(hypothesis.split()))


def mixed_errors(reference: str, hypothesis: str) -> Errors:
    """Count edits of words and Chinese characters, for code-switched speech. Chinese needs the `jieba` extra."""
    return _errors(mixed_tokens(reference), mixed_tokens(hypothesis))


def mixed_tokens(text: str) -> list[str]:
    """Split text by CI-AVSR's rule: of jieba's pieces, ASCII ones stay whole and the others fall into characters."""
    if not _HAS_CHINESE.search(text):
        return _ASCII_WORD_OR_CHARACTER.findall(text)
    return [token for piece in jieba_words(text) for token in ([piece] if piece.isascii() else piece)]


def align_words(reference: str, hypothesis: str) -> list[AlignedWord]:
    """The words of both, in order, paired by one of the shortest ways to edit the one into the other."""
    ref, hyp = reference.split(), hypothesis.split()
    return [
        AlignedWord(kind, *pair)  # type: ignore[arg-type]
        for kind, ref_from, ref_to, hyp_from, hyp_to in Levenshtein.opcodes(ref, hyp).as_list()
        for pair in zip_longest(ref[ref_from:ref_to], hyp[hyp_from:hyp_to])
    ]


def _errors(reference: Sequence[str], hypothesis: Sequence[str]) -> Errors:
    return Errors(Levenshtein.distance(reference, hypothesis), len(reference))

"""One pass over the transcripts, which gives the alphabet, and each row's amount of speech and a key for its words."""

import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import xxhash

from prep.text.batches import CODE_POINTS, batches, character_lengths, code_points, joined
from prep.text.case import to_lower
from prep.text.cleaning.variants import FOLDED
from prep.text.languages.alphabets import script_of

_AMOUNT_BITS = 24
# How many Latin letters' worth of speech one character stands for. Hangul comes apart into letters.
_AMOUNTS = {"CJK": 3, "HIRAGANA": 2, "KATAKANA": 2, "ETHIOPIC": 2}
DIGIT_AMOUNT = 4
# Unicode's combining classes tell marks that are letters from those that only annotate one. Vowel signs, as in
# Devanagari, have class 0, or those of Telugu, Thai, Lao and Tibetan. Accents, tones and viramas have others.
_VOWEL_CLASSES = (0, 84, 91, 103, 118, 129, 130, 132)
# The points of Hebrew, Arabic and Syriac, which a text may have or leave out.
_POINT_CLASSES = range(10, 37)
_SILENT = ("VARIATION", "COMBINING")


@dataclass(frozen=True)
class Letters:
    """The characters of a corpus's transcripts."""

    counts: dict[str, int]
    """Of every character."""
    keys: np.ndarray
    """Equal for rows with the same letters in any order, whatever their case, spacing and punctuation."""

    @property
    def amounts(self) -> np.ndarray:
        """Each row's speech, in Latin letters."""
        return self.keys.astype(np.int32) & ((1 << _AMOUNT_BITS) - 1)

    def amount(self, row: int) -> int:
        return int(self.keys[row]) % (1 << _AMOUNT_BITS)


@cache
def folded(char: str) -> str:
    """Normalise a character for comparing texts: no case, punctuation, vowel points or variant forms."""
    # Rows may have no language, so the letters that depend on one, such as ı and i, are taken for the same.
    lower = to_lower(unicodedata.normalize("NFKC", char)).casefold().translate(FOLDED)
    parts = (part for part in unicodedata.normalize("NFKD", lower) if unicodedata.category(part)[0] in "LMN")
    return "".join(part for part in parts if unicodedata.combining(part) not in _POINT_CLASSES)


def amount_of(char: str) -> int:
    """How many Latin letters' worth of speech a folded character is."""
    category = unicodedata.category(char)
    if category[0] == "M":
        return int(unicodedata.combining(char) in _VOWEL_CLASSES and script_of(char) not in _SILENT)
    return DIGIT_AMOUNT if category == "Nd" else _AMOUNTS.get(script_of(char), 1)


def _weight(char: str) -> int:
    """Pack a character's hash above its amount of speech, so that one sum over a row gives both."""
    hashes = sum(xxhash.xxh3_64_intdigest(part.encode()) for part in folded(char))
    amount = sum(map(amount_of, folded(char)))
    return ((hashes << _AMOUNT_BITS) + amount) % 2**64


def count_letters(texts: pa.ChunkedArray) -> Letters:
    """Count the characters of all transcripts, and compute each row's key and amount of speech."""
    counts, weights = np.zeros(CODE_POINTS, np.int64), np.zeros(CODE_POINTS, np.uint64)
    keys, alphabet, done = np.zeros(len(texts), np.uint64), [], 0
    for batch in batches(texts, 1 << 17):
        text = joined(batch)
        points = code_points(text).astype(np.intp)
        seen = np.bincount(points)
        for point in np.flatnonzero((seen > 0) & (counts[: len(seen)] == 0)).tolist():
            weights[point] = _weight(chr(point))
            alphabet.append(point)
        counts[: len(seen)] += seen
        lengths = character_lengths(batch, text)
        filled = np.flatnonzero(lengths)
        keys[done + filled] = np.add.reduceat(weights.take(points), (np.cumsum(lengths) - lengths)[filled])
        done += len(batch)
    return Letters({chr(point): int(counts[point]) for point in sorted(alphabet)}, keys)

"""The letters in which a text and a CTC model's output are compared: no case, accents, spaces or punctuation."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from string import ascii_lowercase
from typing import Any

import numpy as np

from prep.core.errors import import_extra

BLANK = 0
"""The piece of every token that has no letters."""
_ACCENTS = dict.fromkeys(range(0x300, 0x370)) | {ord("ı"): "i", ord("ʼ"): None}
_MIN_LATIN_LETTERS = 20


def fold(text: str) -> str:
    """Reduce text to letters and digits in lower case, without accents."""
    if text.isascii():
        return text.lower() if text.isalnum() else "".join(filter(str.isalnum, text.lower()))
    plain = unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).casefold().translate(_ACCENTS))
    return "".join(char for char in plain if unicodedata.category(char)[0] in "LMN")


class Alphabet:
    """A model's tokens as pieces: runs of letters, which tokens such as `a`, `A` and `▁á` share."""

    def __init__(self, tokens: Sequence[str]) -> None:
        folded = list(map(fold, tokens))
        self.pieces = list(dict.fromkeys(["", *folded]))
        self.numbers = {piece: number for number, piece in enumerate(self.pieces)}
        self.piece_of_token = np.array([self.numbers[piece] for piece in folded], np.int32)
        self.token_starts_word = np.array([token.startswith(" ") for token in tokens])
        self.longest_piece = max(1, *map(len, self.pieces))
        self.letters = {piece for piece in self.pieces if len(piece) == 1}
        self.is_latin = len(self.letters.intersection(ascii_lowercase)) >= _MIN_LATIN_LETTERS

    def spell(self, word: str) -> tuple[str, int]:
        """The word in these letters, and how many of its own letters have no place in them."""
        folded = fold(word)
        if self.letters.issuperset(folded):
            return folded, 0
        # A Korean model may write the parts of each syllable.
        chars = "".join(char if char in self.letters else unicodedata.normalize("NFD", char) for char in folded)
        lost = sum(char.isalpha() and char not in self.letters for char in chars)
        return "".join(char for char in chars if char in self.letters), lost


def romanize(word: str, lang: str | None) -> str:
    """Write a word in Latin letters with uroman, as the training text of MMS's aligner was."""
    return _romanizer().romanize_string(word, lcode=_UROMAN_CODES.get(lang or ""))


# The languages for which uroman has rules of their own.
_UROMAN_CODES = {
    "ar": "ara", "be": "bel", "bg": "bul", "de": "deu", "el": "ell", "fa": "fas", "kk": "kaz", "ky": "kir", "lt": "lit",
    "lv": "lav", "mk": "mkd", "os": "oss", "ps": "pus", "ru": "rus", "sr": "srp", "tr": "tur", "ug": "uig", "uk": "ukr",
    "yi": "yid",
}  # fmt: skip


@cache
def _romanizer() -> Any:
    return import_extra("uroman", "train", "Aligning text in another script than the model's").Uroman()

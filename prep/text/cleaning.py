"""Transcript cleaning. Python's Unicode tables decide everything; NumPy applies them to a batch at once."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from prep.text.batches import CODE_POINTS, code_points, from_code_points, look_up, null_mask, strings

Form = Literal["NFC", "NFKC", "NFD", "NFKD"]

# <noise>, </unsure>, <unin/>, [background speech]; but not "a < b".
TAG = re.compile(r"(</?[^\W\d][^<>\n]{0,40}>|\[[^\W\d][^\[\]\n]{0,40}\])")

# What a character is to the cleaner.
_UNSEEN, _ROW_END, _OTHER, _UNSPACED, _LETTER, _DIGIT, _DELETED = range(7)
_SPACE, _BREAK = 7, 8  # these separate words
_APOSTROPHE, _JOINER, _NUMERIC, _BINDING = 9, 10, 11, 12  # these may, depending on their neighbours

_APOSTROPHES = "'’‘´`＇′"
_JOINERS = "·׳״"  # spelling inside a word: Catalan l·l, Hebrew geresh and gershayim
_BINDERS = "\u200c\u200d"  # spelling beside a letter, and left over from an emoji elsewhere
_NUMERIC_MARKS = ".,:٫٬"  # without them 3.5 would be another number
_OVER_A_VOWEL = "՛՜՞՟"  # Armenian writes its stress, exclamation and question marks inside the word
_NOT_PUNCTUATION = "၌၍၎၏۽۾\ufffd"  # Burmese and Sindhi words; and the sign of damaged text, which must stay in sight
_INVISIBLE = re.compile("[\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\u20e3\ufe00-\ufe0f\ufeff]")
_UNSPACED_SCRIPTS = ("CJK ", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "IDEOGRAPHIC", "BOPOMOFO")
_DOTLESS_I_LANGUAGES = re.compile(r"(tr|tur|turkish|az|aze|azerbaijani)([-_]|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Cleaner:
    form: Form | None = "NFC"
    replacements: Sequence[tuple[re.Pattern[str], str]] = ()
    tags: Literal["remove", "keep", "text"] = "remove"
    case: Literal["lower", "upper", "keep"] = "lower"
    strip_punctuation: bool = True
    strip: str = ""
    keep: str = ""

    def clean(self, batch: pa.StringArray, languages: Sequence[str | None]) -> pa.StringArray:
        rows = strings(batch)
        if self.form:
            rows = [unicodedata.normalize(self.form, row) for row in rows]
        for pattern, replacement in self.replacements:
            rows = [pattern.sub(replacement, row) for row in rows]
        if self.tags == "remove":
            rows = [TAG.sub(" ", row) if "<" in row or "[" in row else row for row in rows]
        if self.case != "keep":
            rows = self._change_case(rows, languages)
        text = self._strip(rows)
        if self.form:  # a change of case or a deletion can leave a letter and its mark apart
            text = unicodedata.normalize(self.form, text)
        return pa.array(text.split("\0")[1:-1], pa.string(), mask=null_mask(batch))

    def _change_case(self, rows: list[str], languages: Sequence[str | None]) -> list[str]:
        changes = {language: self._case_change(language) for language in set(languages)}
        return [changes[language](row) for row, language in zip(rows, languages, strict=True)]

    def _case_change(self, language: str | None) -> Callable[[str], str]:
        dotless = _DOTLESS_I_LANGUAGES.match(language or "")

        def change(text: str) -> str:
            if self.case == "upper":
                return (text.replace("i", "İ") if dotless else text).upper()
            # Python lowers İ to i and a second dot.
            return (text.replace("I", "ı") if dotless else text).replace("İ", "i").lower()

        def change_around_tags(text: str) -> str:
            return "".join(part if index % 2 else change(part) for index, part in enumerate(TAG.split(text)))

        return change_around_tags if self.tags == "keep" else change

    def _strip(self, rows: list[str]) -> str:
        """The rows without stripped characters or spare white space, with a NUL before and after each."""
        text = "\n".join(["", *rows, ""])
        points = code_points(text).copy()
        kinds = self._kinds_of(points)
        if self.tags == "keep":
            for tag in TAG.finditer(text):
                inside = kinds[tag.start() : tag.end()]
                inside[inside > _SPACE] = _OTHER
        row_ends = np.cumsum([0, *map(len, rows)]) + np.arange(len(rows) + 1)
        points[row_ends], kinds[row_ends] = 0, _ROW_END
        if (deleted := kinds == _DELETED).any():
            points, kinds = points[~deleted], kinds[~deleted]
        self._settle_marks(points, kinds)
        return from_code_points(_close_gaps(points, kinds))

    def _settle_marks(self, points: np.ndarray, kinds: np.ndarray) -> None:
        """Decide the marks that are spelling inside a word or number, and punctuation elsewhere."""
        at = np.flatnonzero(kinds > _BREAK)
        before, kind, after = kinds[at - 1], kinds[at], kinds[at + 1]
        in_word = ((before == _LETTER) | (before == _DIGIT)) & (after == _LETTER)
        stays = np.where(kind == _NUMERIC, (before == _DIGIT) & (after == _DIGIT), in_word)
        stays |= (kind == _BINDING) & (np.isin(before, (_LETTER, _DIGIT)) | (after == _LETTER))
        kinds[at] = np.where(stays, _LETTER, _BREAK)
        points[at[stays & (kind == _APOSTROPHE)]] = ord("'")

    def _kinds_of(self, points: np.ndarray) -> np.ndarray:
        kinds = look_up(self._known_kinds, points)
        if kinds.all():
            return kinds
        for point in np.flatnonzero(np.bincount(points[kinds == _UNSEEN])).tolist():
            self._known_kinds[point] = self._kind(chr(point))
        return look_up(self._known_kinds, points)

    @cached_property
    def _known_kinds(self) -> np.ndarray:
        kinds = np.zeros(CODE_POINTS, np.uint8)
        kinds[:128] = [self._kind(chr(point)) for point in range(128)]
        return kinds

    def _kind(self, char: str) -> int:
        category = unicodedata.category(char)
        punctuation = category[0] in "PS" and char not in _NOT_PUNCTUATION
        if char in self.strip:
            separates = punctuation and char not in _APOSTROPHES + _OVER_A_VOWEL
            return _BREAK if separates else _DELETED
        if char.isspace():
            return _SPACE
        if char in self.keep and char != "\0":
            return _OTHER if punctuation else _LETTER
        if category == "Cc" or _INVISIBLE.match(char):
            return _DELETED
        if punctuation:
            return _punctuation_kind(char) if self.strip_punctuation else _OTHER
        if char in _BINDERS and self.strip_punctuation:
            return _BINDING
        if category == "Nd":
            return _DIGIT
        return _UNSPACED if unicodedata.name(char, "").startswith(_UNSPACED_SCRIPTS) else _LETTER


def _punctuation_kind(char: str) -> int:
    special = ((_APOSTROPHES, _APOSTROPHE), (_JOINERS, _JOINER), (_NUMERIC_MARKS, _NUMERIC), (_OVER_A_VOWEL, _DELETED))
    return next((kind for chars, kind in special if char in chars), _BREAK)


def _close_gaps(points: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Turn each run of white space and punctuation into one space, or into nothing where no space belongs."""
    kept = kinds < _SPACE
    edges = np.flatnonzero(kept[1:] != kept[:-1])
    last_before, last_inside = edges[::2], edges[1::2]
    before, after = kinds[last_before], kinds[last_inside + 1]
    spaced = (before != _ROW_END) & (after != _ROW_END)
    if (unspaced := (before == _UNSPACED) | (after == _UNSPACED)).any():
        spaces = np.cumsum(kinds == _SPACE, dtype=np.int32)
        spaced &= ~unspaced | (spaces[last_inside] > spaces[last_before])
    at = last_inside[spaced]
    points[at], kept[at] = ord(" "), True
    return points[kept]

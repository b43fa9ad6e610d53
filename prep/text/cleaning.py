"""Transcript cleaning. Python's Unicode tables decide everything; NumPy applies them to a batch at once."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.text.batches import (
    CODE_POINTS,
    Texts,
    batches,
    code_points,
    from_code_points,
    look_up,
    null_mask,
    strings,
    utf8_bytes,
)
from prep.text.case import has_dotless_i, to_lower, to_upper

Form = Literal["NFC", "NFKC", "NFD", "NFKD"]

# <noise>, </unsure>, <unin/>, [background speech]; but not "a < b".
TAG = re.compile(r"(</?[^\W\d][^<>\n\0]{0,40}>|\[[^\W\d][^\[\]\n\0]{0,40}\])")

# A batch is cleaned as one string, with this around each row. A row's own gives way to another control character.
_END, _STAND_IN = "\0", "\1"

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
        text = self._replaced(batch) if self.replacements else self._normalized(_as_one(batch))
        if self.tags == "remove" and ("<" in text or "[" in text):
            text = TAG.sub(" ", text)
        if self.case != "keep":
            text = self._change_case(text, languages)
        # A change of case or a deletion can leave a letter and its mark apart.
        return _as_rows(self._normalized(self._strip(text)), null_mask(batch))

    def _normalized(self, text: str) -> str:
        if not self.form or text.isascii():
            return text
        # Row by row, because one doubtful mark makes Python take the whole string apart.
        return _END.join(map(partial(unicodedata.normalize, self.form), text.split(_END)))

    def _replaced(self, batch: pa.StringArray) -> str:
        rows = strings(batch)
        if self.form:
            rows = [unicodedata.normalize(self.form, row) for row in rows]
        for pattern, replacement in self.replacements:
            rows = [pattern.sub(replacement, row) for row in rows]
        return _as_one(pa.array(rows, pa.string()))

    def _change_case(self, text: str, languages: Sequence[str | None]) -> str:
        if not any(map(has_dotless_i, set(languages))):
            return self._in_case(text, None)
        return _END.join(map(self._in_case, text.split(_END), [None, *languages, None]))

    def _in_case(self, text: str, language: str | None) -> str:
        parts = TAG.split(text) if self.tags == "keep" else [text]
        parts[::2] = [(to_upper if self.case == "upper" else to_lower)(part, language) for part in parts[::2]]
        return "".join(parts)

    def _strip(self, text: str) -> str:
        """Without stripped characters or spare white space."""
        points = code_points(text).copy()
        kinds = self._kinds_of(points)
        if self.tags == "keep":
            for tag in TAG.finditer(text):
                inside = kinds[tag.start() : tag.end()]
                inside[inside > _SPACE] = _OTHER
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
        kinds[[ord(_END), ord(_STAND_IN)]] = _ROW_END, _DELETED
        return kinds

    def _kind(self, char: str) -> int:
        category = unicodedata.category(char)
        punctuation = category[0] in "PS" and char not in _NOT_PUNCTUATION
        if char in self.strip:
            separates = punctuation and char not in _APOSTROPHES + _OVER_A_VOWEL
            return _BREAK if separates else _DELETED
        if char.isspace():
            return _SPACE
        if char in self.keep:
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


def normalize_column(texts: Texts, language: str | Sequence[str | None] | Texts | None = None) -> pa.ChunkedArray:
    """Clean as `clean_text` does by default, in one language or each row's. Scores and checks compare this form."""
    cleaner, cleaned, start = Cleaner(), [], 0
    for batch in batches(texts):
        one = language is None or isinstance(language, str)
        languages = [language] * len(batch) if one else language[start : start + len(batch)]
        cleaned.append(
            cleaner.clean(batch, languages if isinstance(languages, list | tuple) else languages.to_pylist())
        )
        start += len(batch)
    return pa.chunked_array(cleaned, pa.string())


def _as_one(batch: pa.StringArray) -> str:
    if not utf8_bytes(batch)[0].all():
        batch = pc.replace_substring(batch, _END, _STAND_IN)
    rows = pa.ListArray.from_arrays([0, len(batch)], batch.fill_null("") if batch.null_count else batch)
    return f"{_END}{pc.binary_join(rows, _END)[0].as_py()}{_END}"


def _as_rows(text: str, nulls: np.ndarray | None) -> pa.StringArray:
    data = text.encode()
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(_END))
    offsets = (ends - np.arange(len(ends))).astype(np.int32)
    buffers = pa.py_buffer(offsets), pa.py_buffer(data.replace(_END.encode(), b""))
    return pa.StringArray.from_buffers(
        len(ends) - 1, *buffers, None if nulls is None else pa.array(~nulls).buffers()[1]
    )


def _punctuation_kind(char: str) -> int:
    special = ((_APOSTROPHES, _APOSTROPHE), (_JOINERS, _JOINER), (_NUMERIC_MARKS, _NUMERIC), (_OVER_A_VOWEL, _DELETED))
    return next((kind for chars, kind in special if char in chars), _BREAK)


def _close_gaps(points: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Turn each run of white space and punctuation into one space, or into nothing where no space belongs."""
    kept = kinds < _SPACE
    # Most runs are one plain space between two words already.
    in_word = kept & (kinds != _ROW_END)
    kept[1:-1] |= (kinds[1:-1] == _SPACE) & (points[1:-1] == ord(" ")) & in_word[:-2] & in_word[2:]
    if kept.all():
        return points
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

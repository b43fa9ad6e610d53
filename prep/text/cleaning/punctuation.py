"""Strip punctuation from a batch at once. Each character gets a kind, and neighbours settle the doubtful ones."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prep.core.regex import Regex
from prep.text.batches import CODE_POINTS, code_points, from_code_points, look_up
from prep.text.cleaning.orthography import APOSTROPHES, Orthography
from prep.text.signs import ADDRESS, PERCENT, UNITS, is_numeral, is_spoken

# A batch is cleaned as one string, with this around each row. A row's own gives way to another control character.
END, STAND_IN = "\0", "\1"

_UNSEEN, _ROW_END, _OTHER, _UNSPACED, _LETTER, _DIGIT, _DELETED = range(7)
_SPACE, _BREAK = 7, 8  # these separate words
# These are spelling or punctuation, depending on their neighbours.
_APOSTROPHE, _APOSTROPHE_LETTER, _INNER, _TRAILING, _BINDING, _NUMERIC = range(9, 15)
# And these may be spoken.
_SIGN, _PERCENT, _DASH, _TILDE, _SLASH, _HASH, _TIMES, _COMPARISON, _PRIME = range(15, 24)

_SPELLING = {
    _INNER: "·״",  # Catalan l·l, Hebrew gershayim
    _TRAILING: "׳་༌",  # Hebrew geresh, and the tsheg that ends a Tibetan syllable
    _NUMERIC: ".,:٫٬،．，：",  # without them 3.5 would be another number
    _DELETED: "՛՜՞՟",  # Armenian writes its stress, exclamation and question marks inside the word
}
_SIGNS = {
    _PERCENT: PERCENT,
    _DASH: "-‐‑‒–—－﹣",
    _TILDE: "~～〜∼",
    _SLASH: "/／",
    _HASH: "#＃",
    _TIMES: "*＊^∙⋅",
    _COMPARISON: "<>＜＞",
    _PRIME: "″",
}
_BINDERS = "\u200c\u200d"  # spelling beside a letter, and left over from an emoji elsewhere
# Burmese, Shan and Sindhi words, kana's voicing marks, tone letters; and the sign of damaged text, to keep it in sight.
_NOT_PUNCTUATION = Regex("[၌-၏႞႟۽۾゛゜˥-˩꞉꞊\ufffd]")
_INVISIBLE = Regex("[\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\u20e3\ufe00-\ufe0f\ufeff]")
_UNSPACED_SCRIPTS = ("CJK ", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "IDEOGRAPHIC", "BOPOMOFO")
_UNIT = rf"(?i)(?<![^\W\d]){UNITS}(?![^\W\d²³])"
_REACH = 40  # characters either side of a dot, in which to look for an address


@dataclass(frozen=True)
class Stripper:
    """Strips punctuation and spare white space from joined rows of one orthography."""

    orthography: Orthography
    strip_punctuation: bool
    keep_signs: bool
    strip: str
    keep: str

    def __call__(self, text: str, protected: Iterable[tuple[int, int]] = ()) -> str:
        """The rows without stripped characters or spare white space. The `protected` spans stay as they are."""
        is_wide = not (self.orthography.apostrophe + self.orthography.after_o_or_g).isascii()
        points = code_points(text).astype(np.uint32) if is_wide else code_points(text).copy()
        kinds = self._kinds_of(points)
        if self.orthography.outer_apostrophes and ("'" in text or "’" in text):
            at = np.flatnonzero(kinds == _APOSTROPHE)
            starts = at[kinds[at - 1] != _LETTER].tolist()
            quotes = np.fromiter(self.orthography.quotation_marks(text, starts), np.intp)
            kinds[quotes[kinds[quotes] == _APOSTROPHE]] = self._punctuation
        for start, end in protected:
            inside = kinds[start:end]
            inside[inside > _SPACE] = _OTHER
        if (deleted := kinds == _DELETED).any():
            points, kinds = points[~deleted], kinds[~deleted]
        self._settle_marks(points, kinds)
        return from_code_points(_close_gaps(points, kinds))

    @property
    def _punctuation(self) -> int:
        return _BREAK if self.strip_punctuation else _OTHER

    def _settle_marks(self, points: np.ndarray, kinds: np.ndarray) -> None:
        """Decide in place whether each ambiguous mark stays, as spelling or a spoken sign, or is punctuation."""
        at = np.flatnonzero(kinds > _BREAK)
        kind, after = kinds[at], kinds[at + 1]
        # Most are full stops and commas at the end of a word.
        is_plain = (kind == _NUMERIC) & ((after == _SPACE) | (after == _ROW_END))
        if self.orthography.ordinal_dot:
            is_plain &= kinds[at - 1] != _DIGIT
        kinds[at[is_plain]] = _BREAK
        marks = _Marks(points, kinds, at[~is_plain])
        stays = self._is_spelling(marks)
        # A hyphen after a letter is never a sign.
        may_be_sign = ~stays & ((marks.kind != _DASH) | (marks.before != _LETTER))
        if self.keep_signs and self.strip_punctuation and may_be_sign.any():
            stays[may_be_sign] = self._is_spoken(_Marks(points, kinds, marks.at[may_be_sign]))
        kinds[marks.at] = np.where(stays, _LETTER, self._punctuation)
        # Where a word's last ' is a quotation mark, its last ʼ must not turn into one.
        is_safe = self.orthography.outer_apostrophes | ((marks.before == _LETTER) & (marks.after == _LETTER))
        is_apostrophe = (marks.kind == _APOSTROPHE) | ((marks.kind == _APOSTROPHE_LETTER) & is_safe)
        self._write_apostrophes(points, marks.at[stays & is_apostrophe & ~marks.is_minutes])

    def _is_spelling(self, marks: "_Marks") -> np.ndarray:
        """Whether each mark is part of a word's or a number's spelling."""
        kind, before, after = marks.kind, marks.before, marks.after
        follows = (before == _LETTER) | (before == _DIGIT) | (before == _APOSTROPHE_LETTER)
        leads = (after == _LETTER) | (after == _APOSTROPHE_LETTER)
        in_word, in_number = follows & leads, (before == _DIGIT) & (after == _DIGIT)
        outer = self.orthography.outer_apostrophes & (
            ((before == _LETTER) & (after != _DIGIT)) | (leads & (before != _APOSTROPHE) & (before != _NUMERIC))
        )
        # Chinese lists numbers with this comma, which only a group of three digits rules out.
        is_listing = marks.are("，") & ((marks.kind_at(3) != _DIGIT) | (marks.kind_at(2) != _DIGIT))
        # Greek ό,τι is another word than ότι.
        is_diastole = marks.are(",") & in_word & (marks.kind_at(-2) != _LETTER)
        if is_diastole.any():
            is_diastole &= np.isin(marks.point_at(-1), code_points("όΌΟ")) & np.isin(
                marks.point_at(1), code_points("τΤ")
            )
        return (
            is_diastole
            | ((kind == _APOSTROPHE) & (in_word | outer))
            | (kind == _APOSTROPHE_LETTER)
            | ((kind == _INNER) & (in_word | in_number))
            | ((kind == _TRAILING) & (before == _LETTER))
            | ((kind == _BINDING) & (follows | leads))
            | ((kind == _NUMERIC) & in_number & ~is_listing)
            | (marks.are(self.orthography.inside_words) & in_word & ((before == _LETTER) | marks.are(":")))
        )

    def _is_spoken(self, marks: "_Marks") -> np.ndarray:
        """Whether each mark is a sign that is read aloud where it stands."""
        kind, before, after = marks.kind, marks.before, marks.after
        # Past one space, if there is one.
        left = np.where(before == _SPACE, marks.kind_at(-2), before)
        right = np.where(after == _SPACE, marks.kind_at(2), after)
        is_even = (before == _SPACE) == (after == _SPACE)
        second, is_dot = marks.kind_at(2), marks.are(".．٫")
        number_ends = (left == _DIGIT) | (left == _PERCENT) | (left == _SIGN)
        number_starts = (right == _DIGIT) | (right == _SIGN)
        between_numbers = number_ends & number_starts & is_even
        starts_word = (before != _LETTER) & (before != _DIGIT) & ~marks.repeats(-1)
        leads_number = (after == _DIGIT) | (((after == _NUMERIC) | (after == _SIGN)) & (second == _DIGIT))
        between_terms = _is_term(left) & _is_term(right) & is_even
        has_both_sides = (_is_term(left) | (left == _UNSPACED)) & (_is_term(right) | (right == _UNSPACED))
        between_letters = (marks.kind_at(-2) != _LETTER) & (second != _LETTER)
        opens_a_song = (left == _ROW_END) & ((after == _SPACE) | (after == _ROW_END)) & (right != _DIGIT)
        is_rule = (marks.repeats(1) & (marks.repeats(-1) | marks.repeats(2))) | (marks.repeats(-1) & marks.repeats(-2))
        is_suffixed = self.orthography.number_suffixes | (marks.point_at(1) > 127)
        spoken = (
            ((kind == _SIGN) & ~is_rule)
            | ((kind == _PERCENT) & ~is_rule & ((left == _DIGIT) | (after != _LETTER)))
            | ((kind == _DASH) & (between_numbers | (starts_word & leads_number & ~marks.are("—"))))
            | (marks.are("-") & (before == _DIGIT) & (after == _LETTER) & is_suffixed)
            | ((kind == _TILDE) & (between_numbers | leads_number))
            | ((kind == _SLASH) & is_even & (number_ends | number_starts) & has_both_sides)
            | ((kind == _HASH) & ~marks.repeats(-1) & ~marks.repeats(1) & ~opens_a_song)
            | ((kind == _TIMES) & (between_numbers | (marks.are("^") & _is_term(before) & (after == _DIGIT))))
            | ((kind == _COMPARISON) & between_terms & ((before == _SPACE) | number_ends | between_letters))
            | ((kind == _COMPARISON) & ((leads_number & ~marks.repeats(-1)) | (marks.point_at(1) == ord("="))))
            | ((kind == _PRIME) & (before == _DIGIT))
            | marks.is_minutes
            | (is_dot & (after == _DIGIT) & starts_word & (before != _UNSPACED))
            | (is_dot & self.orthography.ordinal_dot & (before == _DIGIT) & (right == _LETTER))
        )
        is_initial = is_dot & ~_is_term(second) & (marks.kind_at(-2) != _LETTER)  # as in U.S.A.
        joins_words = marks.are("./") & (before == _LETTER) & (after == _LETTER) & ~is_initial
        for index in np.flatnonzero(joins_words & ~spoken).tolist():
            spoken[index] = _is_in_address_or_unit(marks.points, int(marks.at[index]))
        return spoken

    def _write_apostrophes(self, points: np.ndarray, at: np.ndarray) -> None:
        previous = points[at - 1].astype(np.uint32)
        points[at] = ord(self.orthography.apostrophe)
        if self.orthography.after_o_or_g:
            points[at[np.isin(previous, code_points("oOgG"))]] = ord(self.orthography.after_o_or_g)
        if points.dtype != np.uint8:
            points[at[(previous >= 0x591) & (previous <= 0x5F2)]] = ord("׳")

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
        kinds[[ord(END), ord(STAND_IN)]] = _ROW_END, _DELETED
        return kinds

    def _kind(self, char: str) -> int:
        category = unicodedata.category(char)
        punctuation = category[0] in "PS" and not (_NOT_PUNCTUATION.match(char) or char in self.orthography.symbols)
        if char in self.strip:
            separates = punctuation and char not in APOSTROPHES + _SPELLING[_DELETED]
            return _BREAK if separates else _DELETED
        if char.isspace():
            return _SPACE
        unifies = self.strip_punctuation or self.orthography.is_apostrophe_a_letter
        if char in self.keep:
            is_letter = char in APOSTROPHES and self.orthography.is_apostrophe_a_letter
            return _APOSTROPHE_LETTER if is_letter else _OTHER if punctuation else _LETTER
        if category == "Cc" or _INVISIBLE.match(char):
            return _DELETED
        if unifies and char in APOSTROPHES + self.orthography.same_as_apostrophe:
            return _APOSTROPHE if punctuation else _APOSTROPHE_LETTER
        if punctuation:
            return _punctuation_kind(char) if self.strip_punctuation else _OTHER
        if char in _BINDERS and self.strip_punctuation:
            return _BINDING
        if is_numeral(char):
            return _DIGIT
        return _UNSPACED if unicodedata.name(char, "").startswith(_UNSPACED_SCRIPTS) else _LETTER


class _Marks:
    """The doubtful characters of a batch, with their neighbours."""

    def __init__(self, points: np.ndarray, kinds: np.ndarray, at: np.ndarray) -> None:
        self.points, self._kinds, self.at = points, kinds, at
        self.kind, self.before, self.after = kinds[at], kinds[at - 1], kinds[at + 1]
        self._own = self.point_at(0)
        # Feet, minutes of arc, and the Swiss 1'000.
        self.is_minutes = (
            (self.kind == _APOSTROPHE) & (self.before == _DIGIT) & ((self.after == _DIGIT) | self.are("′"))
        )

    def kind_at(self, step: int) -> np.ndarray:
        return self._kinds.take(self.at + step, mode="clip")

    def point_at(self, step: int) -> np.ndarray:
        return self.points.take(self.at + step, mode="clip").astype(np.uint32)

    def repeats(self, step: int) -> np.ndarray:
        return self.point_at(step) == self._own

    def are(self, chars: str) -> np.ndarray:
        found = np.zeros(len(self.at), bool)
        for char in chars:
            found |= self._own == ord(char)
        return found


def _is_term(kinds: np.ndarray) -> np.ndarray:
    return (kinds == _LETTER) | (kinds == _DIGIT) | (kinds == _SIGN) | (kinds == _PERCENT)


def _is_in_address_or_unit(points: np.ndarray, at: int) -> bool:
    start = max(at - _REACH, 0)
    around = from_code_points(points[start : at + _REACH])
    if points[at] == ord("/") and any(unit.start() < at - start < unit.end() for unit in re.finditer(_UNIT, around)):
        return True
    word = re.split(r"[\s\0]", around[: at - start])[-1]
    address = re.search(f"(?i){ADDRESS}", word + re.split(r"[\s\0]", around[at - start :])[0])
    return bool(address and address.start() < len(word) < address.end())


def _punctuation_kind(char: str) -> int:
    listed = (kind for kind, chars in (*_SPELLING.items(), *_SIGNS.items()) if char in chars)
    return next(listed, _SIGN if is_spoken(char) else _BREAK)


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

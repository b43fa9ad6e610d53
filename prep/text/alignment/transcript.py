"""A text as words to align: where each stands, its letters as they are spoken, and how well a row ends after it."""

import unicodedata
from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np

from prep.core.regex import Regex
from prep.text.alignment.alphabet import Alphabet, fold, romanize
from prep.text.alignment.anchors import SeedIndex
from prep.text.batches import code_points
from prep.text.markup import decode_entities, find_markup
from prep.text.signs import is_numeral, is_spoken, words_with_signs
from prep.text.words import HAN

NO_BREAK, CLAUSE, SENTENCE = range(3)

# Chinese, kana, Thai, Lao, Tibetan, Burmese and Khmer have no spaces, so each character counts as a word.
_UNSPACED = f"{HAN}\u3040-\u30ff\uff66-\uff9f\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
_OPENING = r"(\[{«‹„“‘¿¡（「『《〈【"
_LEADING = f"{_OPENING}\u0e40-\u0e44\u0ec0-\u0ec4"  # with the vowels that stand before their consonant
_HAS_UNSPACED = Regex(f"[{_UNSPACED}]")
_SPACED_PIECE = Regex(r"\S+")
_PIECE = Regex(
    rf"[{_LEADING}]{{0,4}}[{_UNSPACED}]"
    rf"|[^\s{_UNSPACED}]+?(?:(?<=[，。！？、；：」』）])|(?=[{_LEADING}]{{0,4}}[{_UNSPACED}]|\s|$))"
)
_OPENS = Regex(f"[{_OPENING}]+")
_CLOSING = "\"'”’“»«›)]}）」』》〉】_* "
_SENTENCE_ENDS, _CLAUSE_ENDS = tuple(".!?…。！？｡।॥؟۔։።။។།"), tuple(",;:—–-，、；：،؛፣၊")
_PARAGRAPH = Regex(r"\n[^\S\n]*\n")
# Such as Mr, Mrs., U.S. and etc. They are spoken with other letters, and their dots end no sentence.
_ABBREVIATION = Regex(
    r"\W*(?:(?i:[b-df-hj-np-tv-xz]{2,4}|etc|prof|capt|viz|mme|mlle|messrs|sra)\.?|(?i:col|gen|rev|vol|fig|esq)\."
    r"|(?:[A-Za-z]\.){2,}|[A-HJ-Z]\.)[^\w.]*"
)
_ACRONYM = Regex(r"\W*[A-Z]{2,5}\W*")
_ROMAN_NUMERAL = Regex(r"\W*(?=[IVXLC]{2})C{0,3}(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})\W*")
# As in `land,[1]` and `Ozymandias²`, but not `km²`.
_FOOTNOTE_MARK = Regex(r"(?<=\S)\[\d{1,3}\]|(?:(?<=[^\W\d]{3})|(?<=[.,;:!?’”]))[⁰¹²³⁴-⁹]+")
_LONGEST_WORD = 80
# Of Chinese and Hangul, whose many characters a short text does not show.
_FIRST_SYLLABLE, _BITS_A_SYLLABLE = 0x3400, 9
_LETTERS_FOR_A_SIGN = 14  # "seven thousand"
_LETTERS_FOR_A_LETTER = 5
_NUMBER_SIMILARITY, _ABBREVIATION_SIMILARITY = 0.5, 0.35
_MAX_DIGITS = 12
_SAME_NUMBER = 0.9
_TEEN_OR_TEN = Regex(r"1([3-9])(?!\d)|([3-9])0(?!\d)")
# Fewer foreign letters are not worth loading a romaniser for.
_MAX_UNKNOWN = 0.01


class Word(NamedTuple):
    letters: str
    max_spoken_letters: int = 0
    """For a non-standard word, one not spoken as written such as `£5` or `Mrs.`: the most letters that it may take."""
    similarity: float = 0
    """The least similarity, from 0 to 1, between such a word's letters and the hypothesis for it."""


class Transcript:
    """A reference text, split into words and spelt in a model's alphabet."""

    def __init__(self, text: str, alphabet: Alphabet, lang: str | None) -> None:
        text = _FOOTNOTE_MARK.sub("", text)
        self.text, self._alphabet, self._lang = text, alphabet, lang
        spoken = _without_markup(text)
        self.spans = _word_spans(spoken)
        """Of each word in the text, with its punctuation."""
        written = [spoken[start:end] for start, end in self.spans]
        self.breaks = self._breaks(written)
        """What ends before each word, and after the last."""
        counts = Counter(written)
        self._has_case = 2 * sum(count for word, count in counts.items() if word.isupper()) < len(written)
        unknown = sum(alphabet.spell(word)[1] * count for word, count in counts.items())
        self.unknown_share = unknown / max(1, sum(len(fold(word)) * count for word, count in counts.items()))
        """Of its letters, those that the model cannot write."""
        self._romanizes = alphabet.is_latin and self.unknown_share > _MAX_UNKNOWN
        distinct = {word: self._word(word) for word in counts}
        self.words = [distinct[word] for word in written]
        self._reorder_amounts(written)
        self.letters = "".join(word.letters for word in self.words)
        self.codes = code_points(self.letters)
        self.bounds = np.cumsum([0, *(len(word.letters) for word in self.words)])
        """Where each word starts among the letters, and where the last ends."""
        self.is_nonstandard = np.array([word.max_spoken_letters > 0 for word in self.words], bool)
        shares = np.unique(self.codes, return_counts=True)[1] / max(1, len(self.codes))
        syllables = np.count_nonzero(self.codes >= _FIRST_SYLLABLE) / max(1, len(self.codes))
        self.bits = max(2.0, float(-(shares * np.log2(shares)).sum()), _BITS_A_SYLLABLE * syllables)
        """The entropy of a letter: how much one that matches proves."""

    @cached_property
    def seeds(self) -> SeedIndex:
        return SeedIndex(self.codes, self.bits)

    def is_another_number(self, number: int, hyp: str) -> bool:
        """Whether the hypothesis for a number better fits one that is a digit off, 50 for 15, or none at all."""
        if self.words[number].similarity != _NUMBER_SIMILARITY or hyp == self.words[number].letters:
            return False
        from rapidfuzz.distance import Indel

        def similarity(written: str) -> float:
            readings = (self._spell(self._spelt_out(written, years))[0] for years in (True, False))
            return max(Indel.normalized_similarity(reading, hyp) for reading in readings)

        written = self.between(number, number)
        places = [at for at, char in enumerate(written) if char in "0123456789"][:_MAX_DIGITS]
        rivals = {f"{written[:at]}{digit}{written[at + 1 :]}" for at in places for digit in range(10)}
        rivals.add(_TEEN_OR_TEN.sub(lambda found: f"{found[1]}0" if found[1] else f"1{found[2]}", written))
        rivals.add("".join(filter(str.isalpha, written)))  # as for a verse's number in `12And`
        own = max(similarity(written), _SAME_NUMBER)
        return any(similarity(rival) > own for rival in rivals)

    def between(self, first: int, last: int) -> str:
        """The text from one word to another, on one line."""
        return " ".join(self.text[self.spans[first][0] : self.spans[last][1]].split())

    def _breaks(self, written: list[str]) -> np.ndarray:
        kinds = {word: _break_after(word) for word in set(written)}
        breaks = np.array([SENTENCE, *(kinds[word] for word in written)], np.int8)
        # As in: ‘Come!’ said he.
        breaks[[at for at in np.flatnonzero(breaks[1:-1] == SENTENCE) + 1 if written[at][0].islower()]] = CLAUSE
        paragraphs = [match.start() for match in _PARAGRAPH.finditer(self.text)]
        breaks[np.searchsorted([start for start, _ in self.spans], paragraphs)] = breaks[-1] = SENTENCE
        return breaks

    def _spell(self, word: str) -> tuple[str, int]:
        letters, lost = self._alphabet.spell(word)
        return self._alphabet.spell(romanize(word, self._lang)) if lost and self._romanizes else (letters, lost)

    def _word(self, written: str) -> Word:
        written = decode_entities(written)
        if len(fold(written)) > _LONGEST_WORD:
            return Word("")
        letters, lost = self._spell(written)
        if not written.isalpha() and words_with_signs(written):
            most = _LETTERS_FOR_A_SIGN * len(written)
            spelt = self._spelt_out(written)
            if words_with_signs(spelt) or self._alphabet.letters.issuperset("0123456789"):
                return Word(letters, most)
            return Word(self._spell(spelt)[0], most, _NUMBER_SIMILARITY)
        if lost or not letters:
            return Word(letters, len(letters) + max(lost, 1) * _LETTERS_FOR_A_LETTER)
        if _ROMAN_NUMERAL.fullmatch(written):
            return Word(letters, _LETTERS_FOR_A_SIGN + len(letters) * _LETTERS_FOR_A_LETTER)
        if _ABBREVIATION.fullmatch(written) or (self._has_case and _ACRONYM.fullmatch(written)):
            return Word(letters, len(letters) * _LETTERS_FOR_A_LETTER, _ABBREVIATION_SIMILARITY)
        return Word(letters)

    def _spelt_out(self, text: str, years: bool = True) -> str:
        from prep.text.numbers.by_language import speller

        return chosen.spell(text) if (chosen := speller(self._lang, years)) else text

    def _reorder_amounts(self, written: list[str]) -> None:
        """Move a currency's word behind the scale, since `$5 million` is spoken "five million dollars"."""
        for at, word in enumerate(self.words[:-1]):
            if word.similarity and (scale := self.words[at + 1].letters).endswith(("illion", "thousand")):
                amount, found, unit = self._spell(self._spelt_out(" ".join(written[at : at + 2])))[0].partition(scale)
                if found and unit:
                    self.words[at : at + 2] = word._replace(letters=amount), word._replace(letters=scale + unit)


def _without_markup(text: str) -> str:
    """Replace tags and notes such as [laughs] with spaces, so that words stay where they are."""
    parts: list[str] = []
    done = 0
    for start, end, spoken, is_doubtful in find_markup(text):
        if spoken.isspace() and not is_doubtful:
            parts += text[done:start], " " * (end - start)
            done = end
    return "".join([*parts, text[done:]])


def _is_word(piece: str) -> bool:
    return any(unicodedata.category(char)[0] == "L" or is_numeral(char) or is_spoken(char) for char in piece)


def _word_spans(text: str) -> list[tuple[int, int]]:
    """Find each word's span.

    Punctuation that stands alone joins the word before it, or after it if it opens something.
    """
    spans: list[tuple[int, int]] = []
    opened = None
    for match in (_PIECE if _HAS_UNSPACED.search(text) else _SPACED_PIECE).finditer(text):
        piece, (start, end) = match[0], match.span()
        if piece[0].isalpha() or _is_word(piece):
            spans.append((start if opened is None else opened, end))
            opened = None
        elif spans and opened is None and (spans[-1][1] == start or not _opens(text, spans[-1][1], start, piece)):
            spans[-1] = spans[-1][0], end
        elif opened is None:
            opened = start
    if spans and opened is not None:
        spans[-1] = spans[-1][0], end
    return spans


def _opens(text: str, last_end: int, start: int, piece: str) -> bool:
    """Whether punctuation belongs to the next word. A dash after a sentence starts the next speaker's line."""
    return bool(_OPENS.fullmatch(piece)) or (piece in "-–—" and text[last_end - 1] in _SENTENCE_ENDS)


def _break_after(word: str) -> int:
    bare = word.rstrip(_CLOSING)
    if bare.endswith(_SENTENCE_ENDS):
        return NO_BREAK if _ABBREVIATION.fullmatch(word) and bare[-1] == "." else SENTENCE
    return CLAUSE if bare.endswith(_CLAUSE_ENDS) else NO_BREAK

"""What a language's spelling means for cleaning: which marks are letters, and the one form of each."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from prep.text.case import has_dotless_i
from prep.text.cleaning.variants import TATWEEL, Variants, variants_in
from prep.text.languages.alphabets import alphabet_of
from prep.text.languages.codes import language_code

APOSTROPHES = "'’‘´`＇′՚"
"""Punctuation that is typed as an apostrophe."""
APOSTROPHE_LETTERS = "ʼʻꞌꞋ"
"""Letters, to Unicode, that look like one."""
_PUBLISHED_APOSTROPHES = "'’‘" + APOSTROPHE_LETTERS

# Their words drop a first or last sound for an apostrophe (Dutch 's, Italian po', Luo wang'), as no alphabet shows.
_ELIDING = "an as ast co cy el eo fur ga he ht it kln kw lb luo nl rm sc sco sm so st yi".split()  # noqa: SIM905
# Their apostrophe letter keeps to one end of a word, or to neither, so that two around some words are quotation marks.
_ONE_ENDED = "be br gn ha haw qu to uk uz".split()  # noqa: SIM905
_COLON_BEFORE_ENDINGS = ("fi", "sv")  # EU:n, TV:s
_ORDINAL_DOT = "bs cs da de et fi fo hr hu is lb lv nb nn no pl sk sl sr tr".split()  # noqa: SIM905

# Not the apostrophe of 'n, 's or Maltese 'il.
_OPENING = r"['‘](?<![\w'’‘].)(?![nstlkrm](?!\w)|il )(?=\w)"
# From an opening mark to the last closing one before another opens.
_QUOTED = rf"(?i){_OPENING}(?:(?!{_OPENING})[^\0]){{0,500}}(?<!\s)['’](?!\w)"
# A closing mark that is not likely the letter of ta', po', Luo wang' or Uzbek tog'.
_CLOSING = r"(?i)(?:\w\w[^\W_g]|[.,!?])['’](?!\w)"


@dataclass(frozen=True)
class Orthography:
    """A language's rules for cleaning. The defaults are for text whose language is unknown."""

    casing: str | None = None
    """A language with the same pairs of capital and small letters."""
    apostrophe: str = "'"
    """The form that an apostrophe takes."""
    after_o_or_g: str = ""
    """Another form for Uzbek's oʻ and gʻ."""
    same_as_apostrophe: str = ""
    """Letters that take that form too."""
    is_apostrophe_a_letter: bool = False
    outer_apostrophes: bool = False
    """An apostrophe may start or end a word."""
    straight_quotes: bool = True
    """A pair of the same apostrophe around words is quotation marks."""
    symbols: str = ""
    """Letters that Unicode calls symbols."""
    inside_words: str = ""
    """Punctuation that is a letter between two others, such as Mohawk's colon."""
    variants: Variants = ()
    clicks: bool = False
    """It has click letters, which keyboards lack."""
    ordinal_dot: bool = False
    """It writes 3. for third."""
    number_suffixes: bool = False
    """What a hyphen joins to a number changes how the number is read, as in 5-й."""

    def quotation_marks(self, text: str, starts: Iterable[int]) -> Iterator[int]:
        """The positions of the pairs of quotation marks, which are no letters, that open at any of `starts`."""
        for found in filter(None, (re.compile(_QUOTED).match(text, start) for start in starts)):
            closing = re.search(_CLOSING, found[0]) if self.straight_quotes else None
            quoted = found[0][: closing.end()] if closing else found[0]
            if self.straight_quotes or quoted[0] + quoted[-1] == "‘’" or quoted[-2] in ".,!?":
                yield from (found.start(), found.start() + len(quoted) - 1)


@lru_cache(maxsize=4096)
def orthography_of(lang: str | None) -> Orthography:
    code, alphabet = language_code(lang), alphabet_of(lang)
    if code is None:
        return Orthography()
    if alphabet is None:  # any apostrophe may be one of its letters
        return Orthography(same_as_apostrophe="ʼ", outer_apostrophes=True, straight_quotes=False, number_suffixes=True)
    listed = [char for char in alphabet.letters if char in _PUBLISHED_APOSTROPHES]
    latin = alphabet_of(f"{code}-Latn") or alphabet  # many languages are typed in it, whatever their own script
    outer = any(char in latin.letters for char in _PUBLISHED_APOSTROPHES)
    outer = outer or bool(listed) or alphabet.outer_apostrophes or code in _ELIDING
    forms = [char for char in listed if char in APOSTROPHE_LETTERS and char in alphabet.standard]
    form = forms[0] if forms else next((char for char in listed[:1] if char in APOSTROPHE_LETTERS), "'")
    marks = [char for char in alphabet.letters if char not in APOSTROPHES]
    return Orthography(
        casing="tr" if has_dotless_i(lang) else None,
        apostrophe="ʼ" if code == "uz" else form,
        after_o_or_g="ʻ" if code == "uz" else "",
        # An alphabet that lists two of them tells them apart, as Uzbek does by the letter before.
        same_as_apostrophe="" if len(forms) > 1 and code != "uz" else APOSTROPHE_LETTERS if outer else "ʼ",
        is_apostrophe_a_letter=bool(listed),
        outer_apostrophes=outer,
        straight_quotes=code in _ONE_ENDED or not listed,
        symbols="".join(char for char in marks if unicodedata.category(char)[0] == "S"),
        inside_words="".join(char for char in marks if char in ":/.-”") + ":" * (code in _COLON_BEFORE_ENDINGS),
        variants=variants_in(alphabet) + ((TATWEEL, ""),) * (alphabet.script == "Arab"),
        clicks="ǃ" in alphabet.letters,
        ordinal_dot=code in _ORDINAL_DOT,
        number_suffixes=code != "en",
    )

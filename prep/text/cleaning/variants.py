"""Confusable letters, which keyboards and old encodings write in several ways. A language's alphabet picks one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cache

from prep.core.regex import Regex
from prep.text.batches import code_points
from prep.text.languages.alphabets import Alphabet, script_of

Variants = tuple[tuple[str, str], ...]
"""Pairs of a stand-in and the letter that it stands for."""

# Each letter, and what is typed in its place.
_STAND_INS = {
    # Latin
    "ș": "ş", "ț": "ţ", "ş": "ș", "ğ": "ǧ", "đ": "ð", "ð": "đ", "ɖ": "ð đ", "ə": "ǝ ә",
    "ǝ": "ə ә", "ɛ": "ε ԑ", "Ɛ": "Σ", "ɣ": "γ", "ẹ": "e\u0329", "ọ": "o\u0329", "ṣ": "s\u0329", "ʹ": "´ ′",
    "l·l": "l∙l l‧l l•l l.l",
    # Cyrillic
    "ӑ": "ă ǎ", "ӗ": "ĕ ě", "ҫ": "ç", "ӳ": "ÿ", "ӕ": "æ", "ә": "ə", "ӧ": "ö", "ӱ": "ÿ", "ӓ": "ä", "ө": "ɵ ѳ",
    "ё": "ë", "і": "i", "ї": "ï", "ј": "j", "һ": "h", "ѐ": "è", "ԥ": "ҧ", "ӷ": "ҕ", "Ӏ": "I l 1 І і",
    # Arabic
    "ی": "ي ى", "ي": "ی", "ک": "ك", "ك": "ک", "ہ": "ه", "ۃ": "ة", "ە": "ه\u200c",
    # Indic and South-East Asian: one letter against the sequence that looks like it
    "ൺ": "ണ്\u200d", "ൻ": "ന്\u200d", "ർ": "ര്\u200d", "ൽ": "ല്\u200d", "ൾ": "ള്\u200d", "ൿ": "ക്\u200d",
    "ৎ": "ত্\u200d", "আ": "অা", "आ": "अा", "ओ": "अो", "औ": "अौ", "ऐ": "एे", "ำ": "ํา", "แ": "เเ", "ຳ": "ໍາ", "ແ": "ເເ",
}  # fmt: skip
STAND_INS: Variants = tuple((typed, letter) for letter, listed in _STAND_INS.items() for typed in listed.split())

FOLDED = str.maketrans("ıİşţǧðɖǝәεԑγӑӗҫӕيىكہۃ", "iișțğđđəəɛɛɣăĕçæییکهة", "ʻʼꞌ\u0640")
"""For `str.translate`: one form of each look-alike, to compare texts whose language is unknown."""

# Characters that only choose a glyph: ligatures, Hebrew and Arabic presentation forms, and letters of another width.
_LIGATURES = "ĳĲŀĿŉ"
_GLYPHS = Regex(f"[{_LIGATURES}\ufb00-\ufb06\ufb20-\ufb28\ufb50-\ufd3d\ufd50-\ufdfb\ufe70-\ufefcＡ-Ｚａ-ｚｦ-ﾟ]+")
TATWEEL = "\u0640"


def variants_in(alphabet: Alphabet) -> Variants:
    """The stand-ins that are no letter of the alphabet, and stand for just one that is."""
    standard, every = set(alphabet.standard), set(alphabet.letters)
    pairs = [
        (typed, letter)
        for typed, letter in STAND_INS
        if set(letter.lower()) <= (every if len(typed) > 1 else standard) and typed.lower() not in standard
    ]
    uses = Counter(typed for typed, _ in pairs)
    uses["ك"] += "ڪ" in standard  # Sindhi has a second kaf
    return tuple(pair for pair in pairs if uses[pair[0]] == 1)


def without_glyphs(text: str) -> str:
    """Replace ligatures, presentation forms and full-width letters with the letters that they draw."""
    if text.isascii():
        return text
    points = code_points(text)
    high = points[points >= 0xFB00]  # mostly Chinese punctuation, which lies between the ranges
    if not (any(char in text for char in _LIGATURES) or ((high < 0xFF00) | (high > 0xFF20)).any()):
        return text
    return _GLYPHS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)


def is_foreign(typed: str, letter: str) -> bool:
    """Whether a stand-in is a letter or digit of another script, in whose own words it is right."""
    return typed[0].isalnum() and letter.isalpha() and script_of(typed[0]) != script_of(letter[0])


def respell(text: str, variants: Variants) -> str:
    """Replace each stand-in with its letter, in either case."""
    replacements, in_words = _plan(variants)
    for typed, letter in replacements:
        if typed == "ی" and letter == "ي" and typed in text:
            # At the end of an Arabic word it may as well stand for alef maksura.
            text = re.sub("ی(?=[\u064b-\u0652]*[\u0621-\u064aکی])", letter, text)
        else:
            text = text.replace(typed, letter)
    return in_words(text)


@cache
def _plan(variants: Variants) -> tuple[Variants, Callable[[str], str]]:
    both = {typed.upper(): letter.upper() for typed, letter in variants} | dict(variants)
    foreign = {typed: letter for typed, letter in both.items() if is_foreign(typed, letter)}
    plain = tuple((typed, letter) for typed, letter in both.items() if typed not in foreign)
    if not foreign:
        return plain, str
    script, table = script_of(next(iter(foreign.values()))), str.maketrans(foreign)
    run = re.compile(f"[{''.join(foreign)}][{''.join(foreign)}]*")

    def replacement(found: re.Match[str]) -> str:
        typed, text = found[0], found.string
        neighbours = text[found.start() - 1 : found.start()] + text[found.end() : found.end() + 1]
        beside = [char for char in neighbours if char.isalnum() and char not in "ʼʻ"]
        # Chuvash ĕç is a word of stand-ins alone, but an English "I" is not.
        is_ours = all(script_of(char) == script for char in beside) if beside else _is_word_of_stand_ins(typed)
        return typed.translate(table) if is_ours and "11" not in typed else typed

    return plain, lambda text: run.sub(replacement, text) if any(typed in text for typed in foreign) else text


def _is_word_of_stand_ins(typed: str) -> bool:
    return len(typed) > 1 and not any(map(str.isascii, typed))

"""Which language rows are spoken in, as speech models need to know it."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from prep.core.regex import Regex
from prep.text.languages.alphabets import alphabets_of, script_of
from prep.text.languages.codes import parse_language
from prep.text.markup import TAG

# The commonest words of running text, of digit strings and of commands, less those that other languages use often.
_ENGLISH_WORDS = Regex(
    r"\b(?:the|and|that|it|you|with|this|they|she|his|but|not|have|are|were|what|when|which|there|from|would|been"
    r"|your|our|him|them|their|could|how|who|now|out|up|yes|hello|please|one|two|three|four|five|seven|eight|nine)\b"
)
_MIN_ENGLISH_WORDS = 0.06  # English prose has about 0.25
_MAX_ACCENTS = 0.005
_LARGE_SCRIPTS = {
    "Hans": ("Chinese",),
    "Hant": ("Chinese",),
    "Jpan": ("Chinese", "Hiragana", "Katakana"),
    "Kore": ("Chinese", "Hangul"),
}


def spoken_code(lang: object) -> str | None:
    """The standard code of a `lang` value, where `zh-HK` is Cantonese, as in Common Voice."""
    language = parse_language(None if lang is None else str(lang))
    if language is None:
        return None
    return "yue" if language.code == "zh" and language.region in ("HK", "MO") else language.code


def looks_english(texts: Iterable[str | None]) -> bool:
    """Whether these transcripts show that they are English. False where there is too little to tell."""
    text = _spoken(texts)
    letters = _letters(text)
    accented = sum(count for letter, count in letters.items() if not letter.isascii())
    common, words = len(_ENGLISH_WORDS.findall(text)), len(text.split())
    return accented <= _MAX_ACCENTS * letters.total() and common > _MIN_ENGLISH_WORDS * words


def main_script(texts: Iterable[str | None]) -> str | None:
    """The script of most of these transcripts' letters, such as `Devanagari`. Latin only where it has over half."""
    scripts = count_scripts(_spoken(texts))
    if scripts.pop("Latin", 0) > scripts.total():
        return "Latin"
    return scripts.most_common(1)[0][0] if scripts else None


def scripts_of(lang: str) -> set[str]:
    """The scripts that a language is written in, as `count_scripts` names them. Empty if CLDR does not say."""
    return {
        name for each in alphabets_of(lang) for name in _LARGE_SCRIPTS.get(each.script) or count_scripts(each.standard)
    }


def count_scripts(text: str) -> Counter[str]:
    """The number of letters in each script, by the first word of their Unicode names."""
    scripts: Counter[str] = Counter()
    for letter, count in _letters(text).items():
        script = script_of(unicodedata.normalize("NFKD", letter)[0]) or "other"
        if script != "MODIFIER":
            scripts["Chinese" if script == "CJK" else script.title()] += count
    return scripts


def _spoken(texts: Iterable[str | None]) -> str:
    return TAG.sub(" ", "\n".join(filter(None, texts))).lower()


def _letters(text: str) -> Counter[str]:
    return Counter({char: count for char, count in Counter(text).items() if char.isalpha()})

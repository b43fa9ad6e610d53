"""The speller of numbers and signs for each language."""

from functools import cache

from prep.text.languages.codes import parse_language
from prep.text.numbers.english import EnglishSpeller
from prep.text.numbers.speller import Speller
from prep.text.numbers.words import LANGUAGES


@cache
def speller(lang: str | None, years: bool = True) -> Speller | None:
    """Return the speller for a language, however that is written. None if its numbers cannot be spelt."""
    language = parse_language(lang)
    if language is None or language.code not in LANGUAGES:
        return None
    return (EnglishSpeller if language.code == "en" else Speller)(language, years)

"""The speller of numbers and signs for each language."""

from functools import cache

from prep.text.english_numbers import EnglishSpeller
from prep.text.languages import parse_language
from prep.text.number_words import LANGUAGES
from prep.text.numbers import Speller


@cache
def speller(lang: str | None, years: bool = True) -> Speller | None:
    """Return the speller for a language, however that is written. None if its numbers cannot be spelt."""
    language = parse_language(lang)
    if language is None or language.code not in LANGUAGES:
        return None
    return (EnglishSpeller if language.code == "en" else Speller)(language, years)

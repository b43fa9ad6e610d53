"""Each language's letters, as CLDR, Google Fonts and Hyperglot publish them. See ../data/NOTICE."""

import unicodedata
from functools import cache
from typing import NamedTuple

from prep.text.languages.codes import data_rows, language_code, parse_language


class Alphabet(NamedTuple):
    script: str
    standard: str
    """The letters and marks, in lower case, from the first of those sources that has the language."""
    letters: str
    """Those, and what the other sources add."""
    outer_apostrophes: bool
    """Words may start or end with an apostrophe: its sample text has some, or CLDR does not say otherwise."""


def alphabet_of(lang: str | None) -> Alphabet | None:
    """Return a language's alphabet, in the script that `lang` names or else its usual one.

    None if none is published.
    """
    language, known = parse_language(lang), alphabets_of(lang)
    if not (language and known):
        return None
    return next((alphabet for alphabet in known if alphabet.script == language.script), known[0])


def alphabets_of(lang: str | None) -> list[Alphabet]:
    """Return a language's alphabet in each script that it is written in, the usual one first."""
    return _alphabets().get(code, []) if (code := language_code(lang)) else []


def script_of(char: str) -> str:
    """Return a character's script, as the first word of its Unicode name, such as LATIN, CJK or DIGIT."""
    name = unicodedata.name(char, "").replace("-", " ").removeprefix("FULLWIDTH ").removeprefix("HALFWIDTH ")
    return name.partition(" ")[0].replace("IDEOGRAPHIC", "CJK")


@cache
def _alphabets() -> dict[str, list[Alphabet]]:
    alphabets: dict[str, list[Alphabet]] = {}
    for code, _, script, standard, more, outer in data_rows("alphabets.tsv"):
        alphabets.setdefault(code, []).append(Alphabet(script, standard, standard + more, outer == "outer"))
    return alphabets

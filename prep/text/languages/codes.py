"""Resolve a language, however a manifest writes it, to its standard code."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

_DATA = Path(__file__).parents[1] / "data"
_NO_LANGUAGE = ("und", "mul", "mis", "zxx")
# What stands before these is a country or an accent: Irish English is not Irish.
_QUALIFIED = ("english", "french", "german", "portuguese", "spanish")


class Language(NamedTuple):
    code: str
    """CLDR's, such as `tr`, `zh` or `yue`."""
    script: str | None = None
    """Such as `Latn`, where it was given."""
    region: str | None = None
    """Such as `BR`, where it was given."""


@lru_cache(maxsize=4096)
def parse_language(lang: str | None) -> Language | None:
    """Read a tag (`tr-TR`, `uz_uz`, `tur_Latn`, `<|tr|>`) or a name (`Turkish`, `Türkçe`). None if it is neither."""
    if not lang:
        return None
    words = name_key(re.sub(r"\.utf-?8$", "", lang, flags=re.IGNORECASE)).split()
    if " ".join(words) not in _tags() and words[-1:] and words[-1] in _QUALIFIED:
        words = words[-1:]
    for length in range(len(words), 0, -1):
        if tag := _tags().get(" ".join(words[:length])):
            code, *subtags = tag.lower().split("-")
            return _with_subtags(code, [*words[length:], *subtags])
    if words and re.fullmatch("[a-z]{2,3}", words[0]) and words[0] not in _NO_LANGUAGE:
        return _with_subtags(words[0], words[1:])
    return None


def language_code(lang: str | None) -> str | None:
    """Return the standard code: `tr` for `TR`, `tr-TR`, `tur` or `Turkish`.

    None for no language, or an unknown name.
    """
    language = parse_language(lang)
    return language.code if language else None


def is_unstated(lang: str | None) -> bool:
    """Whether it is empty, or one of ISO's codes for no single language."""
    return (lang or "").strip().lower() in ("", *_NO_LANGUAGE)


def name_key(name: str) -> str:
    """A tag or name as it is looked up: lower-case words, without accents."""
    letters = (char for char in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(char))
    return " ".join("".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in letters).split())


def data_rows(name: str) -> Iterator[list[str]]:
    """The cells of each line of a file in prep/text/data."""
    return (line.split("\t") for line in (_DATA / name).read_text(encoding="utf-8").splitlines())


def _with_subtags(code: str, subtags: list[str]) -> Language:
    script = next((part.title() for part in subtags if re.fullmatch("[a-z]{4}", part)), None)
    region = next((part.upper() for part in subtags if re.fullmatch(r"[a-z]{2}|\d{3}", part)), None)
    return Language(code, script, region)


@cache
def _tags() -> dict[str, str]:
    return {name: tag for tag, *names in data_rows("languages.tsv") for name in names}

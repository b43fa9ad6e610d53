"""Matching people's names as they are typed."""

import difflib
import re
import unicodedata
from collections.abc import Iterable


def loose_name(name: str) -> str:
    """Without case, accents, spacing or leading zeros, so that `Inés Marín` is `ines_marin` and `s07` is `S7`."""
    letters = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name).casefold())
    return re.sub(r"[\s_.,-]+", "", re.sub(r"(?<!\d)0+(?=\d)", "", letters))


def closest_names(typed: Iterable[str], known: Iterable[str]) -> list[str]:
    """For each typed name, the known one that it is most like, if any is close."""
    spellings = {loose_name(name): name for name in sorted(known)}
    near = (match for name in typed for match in difflib.get_close_matches(loose_name(name), spellings, 1, 0.8))
    return [spellings[match] for match in dict.fromkeys(near)]

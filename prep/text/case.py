"""The one rule for letter case: Unicode's, with Turkish I and ı where the language has them."""

from functools import lru_cache

from prep.text.languages.alphabets import alphabet_of
from prep.text.languages.codes import parse_language


@lru_cache(maxsize=4096)
def has_dotless_i(lang: str | None) -> bool:
    """Whether the language pairs I with ı, and İ with i."""
    language, alphabet = parse_language(lang), alphabet_of(lang)
    if language is None or alphabet is None:
        return False
    # The sources give Crimean Tatar no capital İ, and Tatar no Latin alphabet.
    return "İ" in alphabet.letters or language.code == "crh" or language[:2] == ("tt", "Latn")


def to_lower(text: str, lang: str | None = None) -> str:
    text = text.replace("İ", "i").replace("I\u0307", "i")  # Python would leave a second dot on it
    return (text.replace("I", "ı").replace("i\u0307", "i") if has_dotless_i(lang) else text).lower()


def to_upper(text: str, lang: str | None = None) -> str:
    return (text.replace("i", "İ") if has_dotless_i(lang) else text).upper()

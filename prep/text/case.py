"""The one rule for letter case: Unicode's, with Turkish I and ı where the language has them."""

from prep.text.languages import language_code

_DOTLESS_I = ("tr", "az")


def has_dotless_i(lang: str | None) -> bool:
    """Whether the language pairs I with ı, and İ with i."""
    return language_code(lang) in _DOTLESS_I


def to_lower(text: str, lang: str | None = None) -> str:
    # Python lowers İ to i and a second dot.
    return (text.replace("I", "ı") if has_dotless_i(lang) else text).replace("İ", "i").lower()


def to_upper(text: str, lang: str | None = None) -> str:
    return (text.replace("i", "İ") if has_dotless_i(lang) else text).upper()

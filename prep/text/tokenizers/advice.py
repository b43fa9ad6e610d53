"""What to change in a pipeline so that a tokenizer's unknown tokens go."""

import json
import math
import unicodedata
from collections.abc import Sequence

from prep.text.cleaning.orthography import APOSTROPHE_LETTERS, APOSTROPHES
from prep.text.languages.codes import language_code
from prep.text.languages.spoken import looks_english
from prep.text.signs import is_numeral, is_spoken
from prep.text.tokenizers.base import Tokenizer
from prep.text.tokenizers.characters import Characters
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.settings import TokenizerSettings

_MAX_LISTED = 12


def advice_for_unknown(
    settings: TokenizerSettings, tokenizer: Tokenizer, missing: Sequence[str], in_training: bool, can_fit: bool
) -> str | None:
    """Advise a setting against unknown tokens in one sentence, or None where none helps.

    `missing` are the unknown tokens or characters, `in_training` says that training rows have them, and `can_fit` that
    there are training rows.
    """
    is_listed = isinstance(tokenizer, ListedTokenizer)
    if settings.fits and not is_listed:
        return "To spell them by their bytes, add `byte_fallback: true`."
    if settings.fits and in_training and (settings.size or settings.min_count > 1):
        return "Raise `size` or lower `min_count`, or leave them out."
    if is_listed and "|" in missing and isinstance(tokenizer, Characters):
        return 'This vocabulary reads | as a space. To say so, put `clean_text: {replace: {"[|]": " "}}` before it.'
    if is_listed and settings.vocab and in_training:
        return f"Add them with `extend: {_extended(settings, ['corpus'])}`."
    if isinstance(tokenizer, Characters) and settings.vocab and missing:
        return f"Add them with `extend: {_extended(settings, _ranges(missing))}`."
    if not is_listed and 0 < len(missing) <= _MAX_LISTED and all(map(_is_punctuation, missing)):
        listed = json.dumps("".join(missing), ensure_ascii=False)
        return f"Remove them with `clean_text: {{case: keep, strip: {listed}}}` before it."
    if can_fit and not is_listed:
        return (
            "Choose a tokenizer made for this text, or fit one: `tokenize: {type: sentencepiece, byte_fallback: true}`."
        )
    return None


def advice_on_spelling(
    tokenizer: Tokenizer, missing: Sequence[str], texts: Sequence[str], languages: Sequence[str | None]
) -> str | None:
    """The stage that writes these rows as a frozen tokenizer knows them, where all that it lacks is of one kind."""
    from prep.text.numbers.words import LANGUAGES

    if not missing or any(len(token) > 1 for token in missing):
        return None
    if set(missing) <= set(APOSTROPHES + APOSTROPHE_LETTERS) and "'" in tokenizer.tokens:
        return 'The vocabulary has only the plain apostrophe: give clean_text the option `apostrophe: "\'"`.'
    codes = set(map(language_code, languages))
    code = "en" if codes == {None} and looks_english(texts) else codes.pop() if len(codes) == 1 else None
    if code in LANGUAGES and all(is_spoken(char) or is_numeral(char) or char in "-.,:" for char in missing):
        is_numeric = any(is_spoken(char) or is_numeral(char) for char in missing)
        return (
            f"Spell them out with `numbers_to_words: {{language: {code}}}` before clean_text." if is_numeric else None
        )
    return None


def advice_to_accept(share: float) -> str:
    return f"To accept them, set `max_unknown: {min(math.floor(share * 100) + 1, 100) / 100:g}`."


def _extended(settings: TokenizerSettings, more: Sequence[str]) -> str:
    entries = [*settings.extend, *more]
    return entries[0] if len(entries) == 1 else f"[{', '.join(entries)}]"


def _ranges(characters: Sequence[str]) -> list[str]:
    """Each character, or where they are many, the span of them in each 256 code points."""
    points = sorted(map(ord, characters))
    if len(points) <= _MAX_LISTED:
        return [f"U+{point:04X}" for point in points]
    pages = [[point for point in points if point >> 8 == page] for page in sorted({point >> 8 for point in points})]
    pages = pages if len(pages) <= _MAX_LISTED else [points]
    return [f"U+{page[0]:04X}-U+{page[-1]:04X}" for page in pages]


def _is_punctuation(char: str) -> bool:
    return unicodedata.category(char)[0] == "P" and not is_spoken(char)

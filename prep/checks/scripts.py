"""The check for letters of the wrong script, which must pass the words that really are written in two."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from prep.checks.base import Corpus, Finding, check, no_finding
from prep.checks.characters import character_class
from prep.core import columns, spill
from prep.core.regex import Regex
from prep.text.batches import batches, matching, strings
from prep.text.case import to_lower, to_upper
from prep.text.languages.alphabets import script_of
from prep.text.mojibake import DAMAGED_RUN, MOJIBAKE, REMAINS, find_mojibake

_SCRIPTS = ("CYRILLIC", "GREEK", "ARMENIAN")
# Homoglyphs, each with the Latin letter that it looks like.
_HOMOGLYPHS = dict(
    zip("асеіјорѕухАВСЕНІЈКМОРЅТХοΟΑΒΕΗΙΚΜΝΡΤΥΧΖօո", "aceijopsyxABCEHIJKMOPSTXoOABEHIKMNPTYXZon", strict=True)
)
_SYMBOLS = "αβγδεθκλμπσφχψωΓΔΘΛΠΣΦΨΩ"  # as in TNFα, μm and kΩ, and as letters of phonetic alphabets
_SAMPLED_ROWS = 20_000
_WORD = Regex(r"[^\W\d_]+")


@check(
    "error",
    [columns.TEXT],
    "Look-alike letters and mojibake",
    "These words look right, or nearly, and get the wrong labels. Mend the manifest, or use clean_text's `replace`.",
)
def mixed_script(corpus: Corpus) -> Finding:
    alphabet, texts = corpus.letters.counts, corpus.rows[columns.TEXT]
    if "".join(alphabet).isascii():
        return no_finding(corpus)
    latin, others = _letters_of(alphabet, ["LATIN"]), _letters_of(alphabet, _SCRIPTS)
    pair, apart = _mixtures(latin, others)
    # One pass over the corpus finds the few rows that are worth a closer look.
    mask = matching(texts, "|".join(filter(None, [pair, apart, MOJIBAKE])))
    strays: dict[int, str] = {}
    if pair and mask.any():
        rows, suspects = np.flatnonzero(mask), spill.filtered(texts, mask)
        found = _homoglyph_words(suspects, apart, _is_written_in(corpus, others)[rows]) if apart else {}
        strays = {int(rows[at]): stray for at, stray in (found | _mixed_words(suspects, pair, others)).items()}
        mask[rows] = matching(suspects, MOJIBAKE)
        mask[list(strays)] = True
    # Cleaning disguises mojibake. It counts as mended once its first letter has left the text.
    garbled = corpus.rows[columns.GARBLED] if corpus.has(columns.GARBLED) else pa.nulls(0)
    for row in np.flatnonzero(np.asarray(garbled.is_valid())).tolist():
        first = next(char for char in garbled[row].as_py() if not char.isascii())
        mask[row] |= to_lower(first) in to_lower(texts[row].as_py() or "")

    def describe(row: int) -> str:
        if damage := corpus.value(columns.GARBLED, row) or find_mojibake(texts[row].as_py()):
            return f"it has '{damage}', which comes from reading text in the wrong encoding"
        found = re.search(pair, strays[row])
        names = [f"the {script_of(char).title()} letter {char}" for char in (found[0] if found else strays[row])]
        return f"it has {' and '.join(names)} {'in one word' if found else 'among Latin words'}"

    def highlight(row: int) -> str:
        is_disguised = corpus.value(columns.GARBLED, row) and not find_mojibake(texts[row].as_py())
        lone = rf"\b{strays[row]}\b" if row in strays and not re.search(pair, strays[row]) else ""
        return "|".join(filter(None, [pair, lone, REMAINS if is_disguised else DAMAGED_RUN]))

    return Finding(mask, describe, highlight=highlight)


def _letters_of(alphabet: Iterable[str], scripts: Collection[str]) -> list[str]:
    return [char for char in alphabet if char.isalpha() and script_of(char) in scripts]


def _mixtures(latin: list[str], others: list[str]) -> tuple[str, str]:
    """Build patterns for two scripts that touch, and for homoglyphs in a Latin row with no more of their script."""
    if not latin or not others:
        return "", ""
    ours, theirs, alike = (
        character_class(latin),
        character_class(others),
        [char for char in others if char in _HOMOGLYPHS],
    )
    rest = f"[^{theirs[1:]}*"
    strays = f"(?:{character_class(alike)}{rest})+"
    return f"{ours}{theirs}|{theirs}{ours}", f"^{rest}{ours}{rest}{strays}$|^{strays}{ours}{rest}$" if alike else ""


def _mixed_words(texts: pa.ChunkedArray, pair: str, others: list[str]) -> dict[int, str]:
    """Find, by row, the first word that mixes scripts by mistake."""
    suspects, is_mixed, foreign = matching(texts, pair), re.compile(pair).search, set(others)
    # A Latin letter is a slip only where the corpus also has the letter that it stands in for.
    lower = {to_lower(char) for char in others}
    typos = {to_lower(latin) for char, latin in _HOMOGLYPHS.items() if to_lower(char) in lower}
    chosen = (text for batch in batches(spill.filtered(texts, suspects)) for text in strings(batch))
    found = {}
    for row, text in zip(np.flatnonzero(suspects).tolist(), chosen, strict=True):
        words = _WORD.findall(text)
        is_latin_row = not any(len(word) > 1 and foreign.issuperset(word) for word in words)
        for word in filter(is_mixed, words):
            if _is_typo(word, foreign, typos, is_latin_row):
                found[row] = word
                break
    return found


def _is_typo(word: str, foreign: set[str], typos: set[str], is_latin_row: bool) -> bool:
    """Whether a word in two scripts is a typing mistake, and not a symbol or an inflected foreign name."""
    ours, theirs = ("".join(char for char in word if (char in foreign) == side) for side in (False, True))
    if all(char in _SYMBOLS for char in theirs) and (is_latin_row or len(theirs) == 1):
        return False
    # A Latin name takes the endings of the language around it, as in "Facebookе".
    if not is_latin_row and len(ours) > 2 and word == ours + theirs:
        return False
    if all(to_lower(char) in typos for char in ours):
        return True
    looks_latin = all(char in _HOMOGLYPHS or to_upper(char) in _HOMOGLYPHS for char in theirs)
    return (looks_latin and (is_latin_row or len(ours) > len(theirs))) or (
        is_latin_row and len(theirs) == 1 < len(ours)
    )


def _homoglyph_words(texts: pa.ChunkedArray, apart: str, is_native: np.ndarray) -> dict[int, str]:
    """Find, by row, a word of homoglyphs among Latin words.

    Rows in that script's language pass: "а Windows?" is Russian.
    """
    rows = np.flatnonzero(matching(texts, apart) & ~is_native).tolist()
    word = re.compile(rf"\b{character_class(_HOMOGLYPHS)}+\b")
    return {row: found[0][0] for row in rows if (found := word.search(texts[row].as_py()))}


def _is_written_in(corpus: Corpus, letters: list[str]) -> np.ndarray:
    """Whether, for each row, most rows of its language have words of these letters."""
    is_sampled = np.arange(len(corpus)) % -(-len(corpus) // _SAMPLED_ROWS) == 0
    has_words = matching(corpus.rows[columns.TEXT].filter(is_sampled), f"{character_class(letters)}{{3}}")
    votes = np.bincount(corpus.languages[is_sampled], 2 * has_words - 1, int(corpus.languages.max()) + 1)
    return (votes > 0)[corpus.languages]

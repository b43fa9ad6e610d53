"""Rows that cleaning may misspell because they have no `lang`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.text.batches import Texts, matching
from prep.text.languages.spoken import looks_english

_SAMPLE = 4000  # rows that are looked at before all are
_MOSTLY = 0.3  # of rows: a language that shows in so many is that of the whole corpus
_MIN_ROWS, _MIN_SHARE = 3, 0.05

_TURKISH, _UZBEK = "[ıİ]", r"[oOgG][‘ʻ]\pL|[oOgG]‘(?:\PL|$)"
_AFTER_O_OR_G = r"[oOgG]['’‘`](?:\PL|$)"
_LEADING, _TRAILING = r"(?:^|\s)['’‘]\pL", r"\pL['’](?:\PL|$)"
# Takes all that those two take, and has no \pL, which is slow to compile.
_AT_AN_EDGE = r"(?:^|\s)['’‘]|['’](?:[^A-Za-z]|$)"
_ENGLISH = r"(?i)(?:s|in|\bo|ol)['’](?:\PL|$)|['’‘](?:em|tis|twas|cause|til|bout)\b|(?-i:['’‘]\p{Lu})"


def rows_wanting_language(texts: Texts, unknown: np.ndarray, case: str, strips: bool) -> pa.Array | None:
    """Guess the language, or "", of each `unknown` row that cleaning may misspell.

    Others are null, and None means no such row.
    """
    positions = np.flatnonzero(unknown)
    if not len(positions):
        return None
    sampled = np.zeros(len(texts), bool)
    sampled[positions[:: len(positions) // _SAMPLE + 1]] = True
    sample, found = texts.filter(sampled), []
    least = max(_MIN_ROWS, _MIN_SHARE * len(sample))
    are_many = strips and matching(sample, _AT_AN_EDGE).sum() >= least and _lone_apostrophes(sample).sum() >= least
    # In English they are the halves of quotations that run over several rows.
    if are_many and not looks_english(sample.to_pylist()):
        found.append((_lone_apostrophes(texts), ""))
    risks = []
    if not pc.all(pc.string_is_ascii(sample)).as_py():
        risks += [("uz", _UZBEK, _AFTER_O_OR_G)] if strips and matching(sample, "[‘ʻ]").any() else []
        risks += [("tr", _TURKISH, "I" if case == "lower" else "i")] * (case != "keep")
    for language, sign, risk in risks:
        if (share := matching(sample, sign).mean()) >= _MOSTLY:
            is_azerbaijani = language == "tr" and matching(sample, "ə").mean() >= _MOSTLY
            found.append((matching(texts, risk), "az" if is_azerbaijani else language))
        elif share:
            in_a_word = rf"{risk}\pL|\pL{risk}" if language == "tr" else risk  # English "I" may stand by a Turkish name
            found.append((matching(texts, sign) & matching(texts, in_a_word), ""))
    choices = np.full(len(texts), -1, np.int8)
    for number, (rows, _) in enumerate(found):
        choices[rows & unknown] = number
    if choices.max() < 0:
        return None
    return pa.array([language for _, language in found]).take(pa.array(choices, mask=choices < 0))


def _lone_apostrophes(texts: Texts) -> np.ndarray:
    """Whether each row has an apostrophe at a word's start or at one's end, but not both, as quotes would be."""
    return (matching(texts, _LEADING) != matching(texts, _TRAILING)) & ~matching(texts, _ENGLISH)

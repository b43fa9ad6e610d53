"""Checks on the characters of transcripts. Ordinary text in any script must pass them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep import columns
from prep.checks.base import Corpus, Finding, check, nothing
from prep.checks.letters import script_of
from prep.checks.mojibake import MOJIBAKE, find_mojibake

# Shares of all characters. A kind under the first is foreign to the corpus, and its members under the second are rare.
# Even a character of the corpus's own alphabet is too rare to learn under the third.
_FOREIGN, _RARE, _UNLEARNABLE = 1 / 400, 1 / 2000, 1 / 200_000
_FEW, _LEAST_CHARACTERS = 2, 500
_LARGE_SCRIPTS = ("CJK", "HANGUL", "ETHIOPIC", "YI", "HIRAGANA", "KATAKANA")
_NOT_PROSE = "#%&*@\\/_{}§¶†‡•"
_IN_WORDS = "'’`´-\u200c\u200d"  # apostrophes, the hyphen, and the joiners of Indic and Arabic scripts
_LISTED = 12

_LOOK_ALIKES = "асеіјорѕухАВСЕНІЈКМОРЅТХοΟΑΒΕΗΙΚΜΝΡΤΥΧΖ"
_UNITS = "μΩ"  # as in μm and kΩ


def _kind(char: str) -> str:
    """Characters of a kind are at home in a corpus, or foreign to it, together."""
    category = unicodedata.category(char)
    if char in _IN_WORDS or char in " \u3000" or (char.isascii() and char.isalpha()):
        return "ordinary"
    if category[0] == "P" and char not in _NOT_PROSE:
        return "punctuation"
    if category == "Nd":
        return "digit"
    return script_of(char) if category[0] in "LM" else char


def rare_among(counts: Mapping[str, int]) -> list[str]:
    """The rarest first."""
    total = sum(counts.values())
    kinds: Counter[str] = Counter()
    cases: Counter[str] = Counter()
    for char, count in counts.items():
        kinds[_kind(char)] += count
        cases[char.lower()] += count

    few = _FEW if total >= _LEAST_CHARACTERS else 0

    def is_rare(char: str) -> bool:
        kind = _kind(char)
        is_foreign = kind != "ordinary" and kinds[kind] <= max(_FOREIGN * total, few)
        if is_foreign and cases[char.lower()] <= max(_RARE * total, few):
            return True
        is_letter = unicodedata.category(char)[0] in "LM"
        return is_letter and kind not in _LARGE_SCRIPTS and cases[char.lower()] < _UNLEARNABLE * total

    return sorted(filter(is_rare, counts), key=counts.__getitem__)


def spelt(char: str) -> str:
    code = f"U+{ord(char):04X}"
    return f"{char} ({code})" if char.isprintable() and not char.isspace() else code


def _one_of(chars: Iterable[str]) -> str:
    """A class that Python and RE2 read alike."""
    return "[" + "".join(f"\\x{ord(char):02x}" if char.isascii() else char for char in chars) + "]"


def _matching(corpus: Corpus, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(corpus.rows[columns.TEXT], pattern).fill_null(False))


@check(
    "note",
    [columns.TEXT],
    "Rare characters",
    "A model cannot learn a character that it hardly sees. Spell it out or remove it with clean_text's `replace`.",
)
def rare_characters(corpus: Corpus) -> Finding:
    if not (rare := rare_among(corpus.letters.counts)):
        return nothing(corpus)
    pattern = _one_of(rare)

    def listed(chars: list[str]) -> str:
        return ", ".join(map(spelt, chars[:_LISTED])) + (f" and {len(chars) - _LISTED} more" * (len(chars) > _LISTED))

    def describe(row: int) -> str:
        return f"it has {listed(list(dict.fromkeys(re.findall(pattern, corpus.value(columns.TEXT, row)))))}"

    return Finding(_matching(corpus, pattern), describe, remark=f"They are {listed(rare)}.", highlight=pattern)


def _mixtures(alphabet: Iterable[str]) -> list[str]:
    """Patterns for a word in two scripts that look alike, and for a look-alike word of its own among Latin ones."""
    letters = [(char, script_of(char)) for char in alphabet if char.isalpha() and char not in _UNITS]
    latin = [char for char, script in letters if script == "LATIN"]
    others = [char for char, script in letters if script in ("CYRILLIC", "GREEK", "ARMENIAN")]
    if not latin or not others:
        return []
    ours, theirs = _one_of(latin), _one_of(others)
    patterns = [f"{ours}{theirs}|{theirs}{ours}"]
    if alike := [char for char in others if char in _LOOK_ALIKES]:
        # Russian has such words too, so the row must have nothing else of their script.
        rest = f"[^{theirs[1:]}*"
        patterns.append(f"^{rest}{ours}{rest}(?:{_one_of(alike)}{rest})+$|^(?:{_one_of(alike)}{rest})+{ours}{rest}$")
    return patterns


@check(
    "error",
    [columns.TEXT],
    "Look-alike letters and mojibake",
    "These words look right, or nearly, and get the wrong labels. Mend the manifest, or use clean_text's `replace`.",
)
def mixed_script(corpus: Corpus) -> Finding:
    alphabet, texts = corpus.letters.counts, corpus.rows[columns.TEXT]
    if "".join(alphabet).isascii():
        return nothing(corpus)
    patterns = _mixtures(alphabet)
    mask = _matching(corpus, "|".join([*patterns, MOJIBAKE]))
    # Cleaning disguises mojibake. It counts as mended once its first letter has left the text.
    garbled = corpus.rows[columns.GARBLED] if corpus.has(columns.GARBLED) else pa.nulls(0)
    for row in np.flatnonzero(np.asarray(garbled.is_valid())).tolist():
        first = next(char for char in garbled[row].as_py() if not char.isascii())
        mask[row] |= first.lower() in (texts[row].as_py() or "").lower()
    strangers = _one_of(char for char in alphabet if script_of(char) in ("CYRILLIC", "GREEK", "ARMENIAN"))

    def describe(row: int) -> str:
        text = texts[row].as_py()
        if damage := corpus.value(columns.GARBLED, row) or find_mojibake(text):
            return f"it has '{damage}', which comes from reading text in the wrong encoding"
        pair = re.search(patterns[0], text) or re.search(strangers, text)
        names = [f"the {script_of(char).title()} letter {char}" for char in (pair[0] if pair else "")]
        return f"it has {' and '.join(names)} {'in one word' if len(names) > 1 else 'among Latin words'}"

    return Finding(mask, describe, highlight="|".join([*patterns[:1], MOJIBAKE]))

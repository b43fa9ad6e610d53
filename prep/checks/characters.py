"""Checks on the characters of transcripts. Ordinary text in any script must pass them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from prep import columns
from prep.checks.base import Corpus, Finding, check, nothing, some_of
from prep.text.alphabets import script_of
from prep.text.batches import matching

# Shares of all characters. A kind under the first is foreign to the corpus, and its members under the second are rare.
# Even a character of the corpus's own alphabet is too rare to learn under the third.
_FOREIGN, _RARE, _UNLEARNABLE = 1 / 400, 1 / 2000, 1 / 200_000
_FEW, _LEAST_CHARACTERS = 2, 500
_LARGE_SCRIPTS = ("CJK", "HANGUL", "ETHIOPIC", "YI", "HIRAGANA", "KATAKANA")
_NOT_PROSE = "#%&*@\\/_{}§¶†‡•"
_IN_WORDS = "'’`´-\u200c\u200d"  # apostrophes, the hyphen, and the joiners of Indic and Arabic scripts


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


def one_of(chars: Iterable[str]) -> str:
    """A class that Python and RE2 read alike."""
    return "[" + "".join(f"\\x{ord(char):02x}" if char.isascii() else char for char in chars) + "]"


@check(
    "note",
    [columns.TEXT],
    "Rare characters",
    "A model cannot learn a character that it hardly sees. Spell it out or remove it with clean_text's `replace`.",
)
def rare_characters(corpus: Corpus) -> Finding:
    if not (rare := rare_among(corpus.letters.counts)):
        return nothing(corpus)
    pattern = one_of(rare)

    def listed(chars: list[str]) -> str:
        return some_of(list(map(spelt, chars)))

    def describe(row: int) -> str:
        return f"it has {listed(list(dict.fromkeys(re.findall(pattern, corpus.value(columns.TEXT, row)))))}"

    return Finding(
        matching(corpus.rows[columns.TEXT], pattern), describe, remark=f"They are {listed(rare)}.", highlight=pattern
    )

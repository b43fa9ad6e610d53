"""Checks on the characters of transcripts. Ordinary text in any script must pass them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from prep.checks.base import Corpus, Finding, check, no_finding
from prep.core import columns, spill
from prep.core.errors import some_of
from prep.text.batches import matching
from prep.text.case import to_lower
from prep.text.languages.alphabets import alphabet_of, script_of
from prep.text.letters import count_letters

# Shares of all characters. A kind under the first is foreign to the corpus, and its members under the second are rare.
# Even a character of the corpus's own alphabet is too rare to learn under the third.
_FOREIGN, _RARE, _UNLEARNABLE = 1 / 400, 1 / 2000, 1 / 200_000
_FEW, _MIN_CHARACTERS = 2, 500
_OWN_SCRIPT, _SAMPLED_ROWS = 0.05, 1000  # the share of one language's text, and the rows that it is judged on
_LARGE_SCRIPTS = ("CJK", "HANGUL", "ETHIOPIC", "YI", "HIRAGANA", "KATAKANA")
_NOT_PROSE = "#%&*@\\/_{}§¶†‡•"
_IN_WORDS = "'’`´-\u200c\u200d"  # apostrophes, the hyphen, and the joiners of Indic and Arabic scripts


def _kind(char: str) -> str:
    """Classify a character. The characters of one class are common in a corpus, or foreign to it, together."""
    category = unicodedata.category(char)
    if char in _IN_WORDS or char in " \u3000" or (char.isascii() and char.isalpha()):
        return "ordinary"
    if category[0] == "P" and char not in _NOT_PROSE:
        return "punctuation"
    if category == "Nd":
        return "digit"
    return script_of(char) if _is_letter(char) else char


def _is_letter(char: str) -> bool:
    return unicodedata.category(char)[0] in "LM" or char == "〇"


def _totals(counts: Mapping[str, int], key: Callable[[str], str]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for char, count in counts.items():
        totals[key(char)] += count
    return totals


def _rare_among(counts: Mapping[str, int]) -> list[str]:
    """Return the rare ones among these counted characters, the rarest first."""
    total = sum(counts.values())
    kinds, cases = _totals(counts, _kind), _totals(counts, to_lower)
    few = _FEW if total >= _MIN_CHARACTERS else 0

    def is_rare(char: str) -> bool:
        kind = _kind(char)
        is_foreign = kind != "ordinary" and kinds[kind] <= max(_FOREIGN * total, few)
        if is_foreign and cases[to_lower(char)] <= max(_RARE * total, few):
            return True
        return _is_letter(char) and kind not in _LARGE_SCRIPTS and cases[to_lower(char)] < _UNLEARNABLE * total

    return sorted(filter(is_rare, counts), key=counts.__getitem__)


def _rare_by_language(corpus: Corpus) -> list[tuple[np.ndarray, list[str]]]:
    """The positions of a language's rows that have rare characters, with those characters."""
    if not (rare := _rare_among(corpus.letters.counts)):
        return []
    texts, found = corpus.rows[columns.TEXT], []
    suspects = matching(texts, character_class(rare))
    positions, texts = np.flatnonzero(suspects), spill.filtered(texts, suspects)
    languages = corpus.languages[positions]
    for language in np.flatnonzero(np.bincount(languages)):
        rows, theirs = positions[languages == language], spill.filtered(texts, languages == language)
        present = count_letters(theirs).counts
        chars = _foreign_to_language(corpus, corpus.languages == language, [char for char in rare if char in present])
        if chars:
            found.append((rows[matching(theirs, character_class(chars))], chars))
    return found


def rare_in(corpus: Corpus) -> list[str]:
    """Return the corpus's rare characters, the rarest first."""
    chars = {char for _, chars in corpus.shared(_rare_by_language) for char in chars}
    return sorted(chars, key=lambda char: (corpus.letters.counts[char], char))


def _foreign_to_language(corpus: Corpus, members: np.ndarray, rare: list[str]) -> list[str]:
    """Remove from `rare` the letters of these rows' language, which are rare only because the language is."""
    rows = np.flatnonzero(members)
    is_sampled = np.zeros(len(corpus), bool)
    is_sampled[rows[:: (step := -(-len(rows) // _SAMPLED_ROWS))]] = True
    sample = count_letters(corpus.rows[columns.TEXT].filter(is_sampled)).counts
    kinds = _totals(sample, _kind)
    total, lang = sum(sample.values()), str(corpus.value(columns.LANG, int(rows[0])) or "")
    alphabet = alphabet_of(lang)

    def is_own(char: str) -> bool:
        is_listed = alphabet is not None and to_lower(char, lang) in alphabet.letters
        if not (_is_letter(char) and (is_listed or kinds[_kind(char)] > _OWN_SCRIPT * total)):
            return False
        return _kind(char) in _LARGE_SCRIPTS or corpus.letters.counts[char] >= _UNLEARNABLE * total * step

    return rare if members.all() and alphabet is None else [char for char in rare if not is_own(char)]


def with_code_point(char: str) -> str:
    """Write a character with its code point, as in `é (U+00E9)`."""
    code = f"U+{ord(char):04X}"
    return f"{char} ({code})" if char.isprintable() and not char.isspace() else code


def character_class(chars: Iterable[str]) -> str:
    """Build a regular expression's character class that Python and RE2 read alike."""
    return "[" + "".join(f"\\x{ord(char):02x}" if char.isascii() else char for char in chars) + "]"


@check(
    "note",
    [columns.TEXT],
    "Rare characters",
    "A model cannot learn a character that it hardly sees. Spell it out or remove it with clean_text's `replace`.",
)
def rare_characters(corpus: Corpus) -> Finding:
    if not (rare := rare_in(corpus)):
        return no_finding(corpus)
    mask, patterns = np.zeros(len(corpus), bool), {}
    for rows, chars in corpus.shared(_rare_by_language):
        mask[rows], patterns[corpus.languages[rows[0]]] = True, character_class(chars)

    def listed(chars: list[str]) -> str:
        return some_of(list(map(with_code_point, chars)))

    def describe(row: int) -> str:
        found = re.findall(patterns[corpus.languages[row]], corpus.value(columns.TEXT, row))
        return f"it has {listed(list(dict.fromkeys(found)))}"

    return Finding(mask, describe, remark=f"They are {listed(rare)}.", highlight=character_class(rare))

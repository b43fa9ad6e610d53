"""Checks on how transcripts are spelt: digits and signs, two forms of one letter, and a language that is not given."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.checks.base import Corpus, Finding, Fix, check, no_finding
from prep.checks.characters import with_code_point
from prep.core import columns, spill
from prep.core.errors import PrepError, some_of
from prep.text.batches import batches, matching, strings
from prep.text.cleaning.orthography import orthography_of
from prep.text.cleaning.variants import STAND_INS, is_foreign
from prep.text.languages.alphabets import alphabet_of, script_of
from prep.text.languages.codes import language_code
from prep.text.languages.spoken import looks_english
from prep.text.numbers.words import LANGUAGES
from prep.text.signs import has_signs, is_numeral, is_spoken, words_with_signs

_SAMPLED_ROWS = 200  # rows
_FEW_CHARACTERS = 250
_LETTERS_OF = {"CYRILLIC": "[Ѐ-ԯ]", "LATIN": "[A-Za-zÀ-ʯ]"}


def _languages(corpus: Corpus) -> Iterator[tuple[str | None, np.ndarray]]:
    """Yield each language, as `clean_text` took it, with the mask of its rows. None stands for rows that have none."""
    given = (corpus.options("clean_text") or {}).get("language")
    if given or not corpus.has(columns.LANG):
        yield given, np.ones(len(corpus), bool)
        return
    numbers, first_rows = np.unique(corpus.languages, return_index=True)
    for number, row in zip(numbers, first_rows.tolist(), strict=True):
        lang = corpus.value(columns.LANG, row)
        yield lang if language_code(lang) else None, corpus.languages == number


@check(
    "warning",
    [columns.TEXT],
    "Digits and spoken signs",
    "They are said as words, so their labels do not follow the audio. Spell them, unless the model is to write them.",
)
def spoken_signs(corpus: Corpus) -> Finding:
    texts, alphabet = corpus.rows[columns.TEXT], corpus.letters.counts
    if not any(is_numeral(char) or is_spoken(char) or char in "#＃<>/." for char in alphabet):
        return no_finding(corpus)
    mask = has_signs(texts)
    # Markup has digits and signs too.
    if any(char in alphabet for char in "<[{(;+>%:#"):
        marked = mask & matching(texts, r"[<\[{(>#]|&\S+;|\+\+|%\pL|&=|(?i:^speaker)")
        mask[marked] = [
            bool(words_with_signs(text)) for batch in batches(spill.filtered(texts, marked)) for text in strings(batch)
        ]
    if not mask.any():
        return no_finding(corpus)

    def describe(row: int) -> str:
        return f"it has {some_of(list(dict.fromkeys(words_with_signs(texts[row].as_py()))) or ['a sign'], 4)}"

    fix, remark = _number_spelling_fix(corpus, mask)
    signs = "".join(char for char in alphabet if is_numeral(char) or is_spoken(char))
    return Finding(mask, describe, remark=remark, fix=fix, highlight=f"[{re.escape(signs)}]+" if signs else "")


def _number_spelling_fix(corpus: Corpus, mask: np.ndarray) -> tuple[Fix | None, str]:
    """Advise `numbers_to_words` where it would help. Returns the fix, if any, and a remark."""
    by_hand = "Write their words with clean_text's `replace`, as in {'%': ' WORD '}, or reject the rows."
    if corpus.has(columns.UNSPELT):
        return None, f"numbers_to_words has no sure reading for these. {by_hand}"
    groups = [(lang, rows & mask) for lang, rows in _languages(corpus) if (rows & mask).any()]
    options, caution = {}, ""
    if given := (corpus.options("clean_text") or {}).get("language"):
        options = {"language": given}
    elif all(lang is None for lang, _ in _languages(corpus)):
        if not _looks_english(corpus):
            return None, "The rows have no `lang`. Put `numbers_to_words: {language: CODE}` before clean_text."
        groups, options, caution = [("en", mask)], {"language": "en"}, "if the rows are in English"
    lacking = sorted({lang or "rows with no `lang`" for lang, _ in groups if language_code(lang) not in LANGUAGES})
    remark = f"numbers_to_words cannot spell {some_of(lacking)}. {by_hand}" if lacking else ""
    try:
        helps = any(_spells_some(corpus, lang, rows) for lang, rows in groups if language_code(lang) in LANGUAGES)
    except PrepError:
        helps, caution = True, "; ".join(filter(None, [caution, "it needs the extra `numbers`"]))
    if not helps:
        return None, remark or f"numbers_to_words has no sure reading for these. {by_hand}"
    return Fix("numbers_to_words", options, caution), remark


def _looks_english(corpus: Corpus) -> bool:
    texts = corpus.rows[columns.TEXT][: 10 * _SAMPLED_ROWS].to_pylist()
    sample = "".join(filter(None, texts))
    # A few words are too few to tell.
    return looks_english(texts) or (
        len(sample) < _FEW_CHARACTERS and all(map(str.isascii, filter(str.isalpha, sample)))
    )


def _spells_some(corpus: Corpus, lang: str | None, rows: np.ndarray) -> bool:
    from prep.text.numbers.by_language import speller

    spell = speller(lang)
    texts = (corpus.value(columns.TEXT, row) for row in np.flatnonzero(rows)[:_SAMPLED_ROWS].tolist())
    return spell is not None and any(words_with_signs(spell.spell(text)) != words_with_signs(text) for text in texts)


class _Variant(NamedTuple):
    """Two ways to write a letter, which one language's rows both have."""

    rare: str
    common: str
    rows: np.ndarray
    """Those with the rarer."""
    replacements: dict[str, str]
    """Empty where they would also change another language's rows."""


@check(
    "warning",
    [columns.TEXT],
    "Two spellings of a letter",
    "One letter gets two labels, and a right word scores as wrong. "
    "Give the rows a `lang`, so that clean_text picks the form, or pick it with `replace`.",
    suggests_dropping=False,
)
def spelling_variants(corpus: Corpus) -> Finding:
    if "".join(corpus.letters.counts).isascii():
        return no_finding(corpus)
    variants = list(_find_variants(corpus))
    if not variants:
        return no_finding(corpus)

    def named(variant: _Variant) -> str:
        return " beside ".join(" + ".join(map(with_code_point, form)) for form in (variant.rare, variant.common))

    options: dict[str, object] = {"replace": {old: new for each in variants for old, new in each.replacements.items()}}
    if corpus.pipeline and corpus.options("clean_text") is None:
        options |= {"case": "keep", "strip": "none", "tags": "keep"}
    return Finding(
        np.logical_or.reduce([variant.rows for variant in variants]),
        lambda row: f"the corpus has its {some_of([named(variant) for variant in variants if variant.rows[row]], 3)}",
        remark=f"There is {some_of(list(dict.fromkeys(map(named, variants))), 6)}.",
        fix=Fix("clean_text", options, "if each pair is one letter") if options["replace"] else None,
        highlight="|".join(dict.fromkeys(re.escape(variant.rare) for variant in variants)),
    )


def _find_variants(corpus: Corpus) -> Iterator[_Variant]:
    """Yield each pair of forms of one letter that the rows of one language both have."""
    rows_with = cache(partial(matching, corpus.rows[columns.TEXT]))
    for lang, rows in _languages(corpus):
        pairs = _pairs(set(corpus.letters.counts), lang)
        # One pass rules out most corpora.
        if not pairs or not (rows_with("|".join(_stand_in(*pair) for pair in pairs)) & rows).any():
            continue
        for typed, letter in pairs:
            has_typed, has_letter = rows_with(_stand_in(typed, letter)), rows_with(_in_words(letter))
            if not ((has_typed & rows).any() and (has_letter & rows).any()):
                continue
            beside = _own_letters(typed, letter)
            is_settled = beside or alphabet_of(lang)
            if not is_settled and np.count_nonzero(has_typed & rows) > np.count_nonzero(has_letter & rows):
                typed, letter, has_typed = letter, typed, has_letter
            replacements = {} if (has_typed & ~rows).any() else _replacements(typed, letter, beside)
            yield _Variant(typed, letter, has_typed & rows, replacements)


def _pairs(chars: set[str], lang: str | None) -> list[tuple[str, str]]:
    """List the (stand-in, letter) pairs among these characters that the language does not tell apart."""
    alphabet = alphabet_of(lang)
    pairs = [(typed, letter.lower()) for typed, letter in STAND_INS]
    pairs += [(typed.upper(), letter.upper()) for typed, letter in pairs if letter not in chars]
    if alphabet:
        own = set(alphabet.letters)
        pairs = [
            pair for pair in pairs if set(pair[1].lower()) <= own and pair[0].lower() not in set(alphabet.standard)
        ]
        orthography = orthography_of(lang)
        forms = orthography.apostrophe + orthography.after_o_or_g
        pairs += [
            (typed, forms[0]) for typed in "'’" * (forms != "'") + orthography.same_as_apostrophe if typed not in forms
        ]
    else:
        pairs += [("'", letter) for letter in "ʼʻꞌ" if letter in chars][:1]
        pairs += [("’", "ʼ"), ("‘", "ʻ")]
    distinct: dict[frozenset[str], tuple[str, str]] = {}
    for pair in pairs:
        if set("".join(pair)) <= chars and pair[0] != pair[1]:
            distinct.setdefault(frozenset(pair), pair)
    return list(distinct.values())


def _own_letters(typed: str, letter: str) -> str | None:
    """Return the class of letters beside which a homoglyph from another script is a stand-in. None for any other."""
    return _LETTERS_OF.get(script_of(letter[0])) if is_foreign(typed, letter) else None


def _stand_in(typed: str, letter: str) -> str:
    beside = _own_letters(typed, letter)
    return f"{beside}{typed}|{typed}{beside}" if beside else _in_words(typed)


def _in_words(letter: str) -> str:
    """Build a pattern for a letter that does not match the quotation mark that it may also be."""
    return rf"\pL{letter}\pL" if letter in "'’‘" else letter.replace(".", r"\.")


def _replacements(typed: str, letter: str, beside: str | None) -> dict[str, str]:
    """Build rules for clean_text's `replace`, which sees the text before its case and apostrophes are made uniform."""
    if typed in "'’‘":
        return {r"(?<=\w)['’‘](?=\w)": letter}
    cases = {typed.upper(): letter.upper(), typed.lower(): letter.lower()}
    if beside:
        return {f"(?<={beside}){old}|{old}(?={beside})": new for old, new in cases.items()}
    return {old.replace(".", r"\."): new for old, new in cases.items()}


@check(
    "warning",
    [columns.TEXT],
    "Rows that need a language",
    "Without one, clean_text may get I and ı wrong, or take a letter for a quotation mark. "
    "Give the rows a `lang`, or set clean_text's `language`.",
    suggests_dropping=False,
)
def missing_language(corpus: Corpus) -> Finding:
    if not corpus.has(columns.WANTS_LANG):
        return no_finding(corpus)
    wanted = corpus.rows[columns.WANTS_LANG]
    likely = [lang for lang in pc.unique(wanted.cast(pa.string())).to_pylist() if lang]
    # The option would also override the rows that do have a language.
    is_one = len(likely) == 1 and all(lang is None for lang, _ in _languages(corpus))

    def describe(row: int) -> str:
        lang = wanted[row].as_py()
        return (
            f"it has no `lang`, and looks like '{lang}'"
            if lang
            else "it has no `lang`, and its spelling depends on one"
        )

    fix = Fix("clean_text", {"language": likely[0]}, "if that is the rows' language") if is_one else None
    return Finding(np.asarray(wanted.is_valid()), describe, fix=fix)

"""Cleaning gives a row the same text in any company, and scoring's second pass changes nothing."""

import random

import pytest

from prep.text.error_rates import normalize
from prep.text.languages.codes import language_code
from prep.text.numbers.by_language import speller

WORDS = "tog I İz ta Tom 5 10 ş кэ 1 你好 שם كه ΟΣ noise <i> &amp; (laughs) [x] >> $5 20% -5 1/2 a<b #tag".split()  # noqa: SIM905
MARKS = ["", "", "", "", *"'’‘ʼ\".,:/-—?()"]


def rows(count):
    rng = random.Random(0)

    def word():
        return rng.choice(MARKS) + rng.choice(WORDS) + rng.choice(MARKS)

    return [" ".join(word() for _ in range(rng.randrange(4))) for _ in range(count)]


@pytest.mark.parametrize("lang", [None, "en", "tr", "uz", "ha", "de", "kbd", "fa", "qxp"])
def test_a_row_is_cleaned_alike_alone_and_among_others(lang):
    texts = rows(200)
    assert normalize(texts, lang) == [normalize([text], lang)[0] for text in texts]


@pytest.mark.parametrize(
    ("lang", "text", "expected"),
    [
        ("en", "the boysʼ donʼt", "the boysʼ don't"),
        ("as", "হʼল কʼ ক’", "হ'ল ক' ক'"),
        ("st", "'Me o re 'na", "'me o re 'na"),
        ("it", "un po' di 'ciao' e perche'", "un po' di ciao e perche'"),
        ("uz", "'katta tog' bor' dedi", "katta togʻ bor dedi"),
        ("fi", "EU:n 5:n näin: on", "eu:n 5:n näin on"),
        ("kab", "AΣRAB aεrab", "aɛrab aɛrab"),
        ("en", "(1/) or 1/2", "1 or 1/2"),
        ("zh", "#你好 5元/斤 100/人", "#你好 5元斤 100/人"),
        ("en", " # la la", "la la"),
    ],
)
def test_cleaned_text_is_clean(lang, text, expected):
    assert normalize([text, expected], lang) == [expected, expected]


@pytest.mark.parametrize(("lang", "text"), [("fr", "à 14h30"), ("fi", "5:n kanssa"), ("sv", "den 3:e maj")])
def test_no_part_of_a_number_is_spelt_alone(lang, text):
    assert speller(lang).spell(text) == text


def test_an_accent_is_not_taken_for_its_countrys_language():
    assert {language_code(name) for name in ("Irish English", "New Zealand English", "Welsh English")} == {"en"}
    assert [language_code(name) for name in ("Swiss German", "Serbian Latin", "Old English")] == ["gsw", "sr", "ang"]

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.errors import PrepError
from prep.stages.numbers_to_words import NumbersToWords
from prep.text.numbers import speller, spelling_languages


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "I have 21, not 0.", "I have twenty one, not zero."),
        ("en", "ROOM 12", "ROOM TWELVE"),
        ("en", "1,200 or 3.50 or .5", "one thousand two hundred or three point five zero or point five"),
        ("en", "agent 007", "agent zero zero seven"),
        ("en", "the 21st in 1984", "the twenty first in nineteen eighty four"),
        ("en", "the 1980s and 90's", "the nineteen eighties and nineties"),
        ("en", "at 9:05, 10:30 or 7:00", "at nine oh five, ten thirty or seven"),
        ("en", "$1, $2.50, £0.01", "one dollar, two dollars fifty cents, one penny"),
        ("en", "$1.5 million or 3 €", "one point five million dollars or three euros"),
        ("en", "down 5% to -3", "down five percent to minus three"),
        ("en-GB", "an mp3 of COVID-19, 6kg", "an mp three of COVID-nineteen, six kg"),
        ("en", "May 5th, May 2020, 5 mayors", "May fifth, May twenty twenty, five mayors"),
        ("de", "1.200 und 3,5", "eintausendzweihundert und drei komma fünf"),
        ("fr", "2 500 ou -1", "deux mille cinq cents ou moins un"),
        ("pt-BR", "são 16", "são dezesseis"),
        ("ja", "猫が３匹", "猫が三匹"),
    ],
)
def test_spells(language, text, expected):
    assert speller(language).spell(text) == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        *(("en", text) for text in ["12/05/2020", "1/2", "1.2.3", "3,5", "$5m", "20°", "¥5", "5s", "9" * 5000]),
        *(("en", text) for text in ["2020-01-05", "$5-10", "5–10%", "555-1234", "2+2=4", "May 5", "on 31 Dec."]),
        *(("de", text) for text in ["der 3. Mai", "3.5", "5 %", "10:30"]),
        ("fr", "le 1er"),
        ("ru", "5-й"),
    ],
)
def test_a_doubtful_number_stays_in_digits(language, text):
    assert speller(language).spell(text) == text


def test_years_can_be_read_as_numbers():
    assert speller("en", False).spell("1500") == "one thousand five hundred"


@settings(deadline=None, max_examples=300)
@given(st.sampled_from(spelling_languages()), st.text("0123456789१ .,:-$%s", max_size=18))
def test_words_around_a_number_are_untouched_in_every_language(language, middle):
    spelt = speller(language).spell(f"Before {middle} ; after")
    assert spelt.startswith("Before ")
    assert spelt.endswith(" ; after")
    assert "None" not in spelt.title()


def test_each_row_is_spelt_in_its_language_and_the_rest_is_counted(table):
    rows = table(["2", None, "none", "2", "2", "1/2"], lang=["en", "en", None, "de", "zh-HK", "en"])
    outcome = NumbersToWords().run(rows)
    assert outcome.columns["text"].to_pylist() == ["two", None, "none", "zwei", "2", "1/2"]
    assert outcome.notes[0].startswith("2 rows keep digits")


def test_mistakes_are_found_before_any_work(table, monkeypatch):
    with pytest.raises(PrepError, match="needs a language"):
        NumbersToWords().check(table(["1"]))
    with pytest.raises(PrepError, match="cannot spell in 'xx'"):
        NumbersToWords(language="xx").check(table(["1"]))
    monkeypatch.setitem(sys.modules, "num2words", None)
    with pytest.raises(PrepError, match="pip install 'num2words"):
        NumbersToWords(language="en").check(table(["1"]))

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.core.errors import PrepError
from prep.stages.numbers_to_words import NumbersToWords
from prep.text.numbers.by_language import speller
from prep.text.numbers.speller import Speller
from prep.text.numbers.words import LANGUAGES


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
        ("en", "add .5 or 1/2, 1 3/4 or 2½", "add point five or one half, one and three quarters or two and a half"),
        ("en", "C++ at AT&T, C# or #1", "C plus plus at AT and T, C sharp or number one"),
        ("en", "$5m, $5-10 or 5–10%", "five million dollars, five to ten dollars or five to ten percent"),
        ("en", "so 2+2=4 and 5 - 3 = 2", "so two plus two equals four and five minus three equals two"),
        ("en", "at -5°C, 20° or ５０％", "at minus five degrees celsius, twenty degrees or fifty percent"),
        ("en", "§ 3, ¥5, 50 km/h", "section three, five yen, fifty kilometers per hour"),
        ("en", "to a.b@x.org, $5/month", "to a dot b at x dot org, five dollars per month"),
        ("en", "don&#39;t {\\an8}<font size=2>3</font>", "don't {\\an8}<font size=2>three</font>"),
        ("en", "in 2020 100 came, 1,00,000", "in twenty twenty one hundred came, one hundred thousand"),
        ("en", "it is 2*3", "it is two times three"),
        ("de", "3,50 € und 20 %", "drei euro fünfzig und zwanzig prozent"),
        ("de", "seit 1984 nur $5", "seit neunzehnhundertvierundachtzig nur fünf dollar"),
        ("es", "son 3,5", "son tres coma cinco"),
        ("es-MX", "son 3.5", "son tres punto cinco"),
        ("ru", "на 5 % и 22 %", "на пять процентов и двадцать два процента"),
        ("tr", "TAM %26", "TAM YÜZDE YİRMİ ALTI"),
        ("ar", "١٢٫٥", "اثنا عشر فاصلة خمسة"),
        ("ar", "١٬٠٠٠ أو ٢٠٪", "ألف أو عشرون بالمائة"),
        ("fa", "۱۲٫۵", "دوازده ممیز پنج"),
        ("hi", "१२.५ और 20%", "बारह दशमलव पाँच और बीस प्रतिशत"),
        ("zh-CN", "气温-5度，涨了５０％，2020年105人", "气温负五度，涨了百分之五十，二零二零年一百零五人"),
        ("zh-TW", "20000", "二萬"),
        ("ja", "３．５", "三点五"),
        ("en", "+/-2 at 10.30 am", "plus or minus two at ten thirty am"),
        ("sw", "20%", "asilimia ishirini"),
    ],
)
def test_spells(language, text, expected):
    assert speller(language).spell(text) == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        *(("en", text) for text in ["12/05/2020", "9/11", "on 3/4", "1.2.3", "3,5", "US$5", "5s", "9" * 5000]),
        *(("en", text) for text in ["call 867 5309", "call 4155550123 now", "10⁶"]),
        ("zh", "手机13800138000"),
        ("es", "1,000 pesos"),
        *(("en", text) for text in ["2020-01-05", "555-1234", "won 3-2", "May 5", "on 31 Dec."]),
        *(("de", text) for text in ["der 3. Mai", "3.5", "10:30"]),
        ("fr", "le 1er"),
        ("ru", "5-й"),
        ("ru", "3,5"),
        ("tr", "%20'si"),
        ("es", "$5"),
        ("zh", "2个"),
        ("en", "*so* f*** 5 - 3"),
        ("de", "<5 oder 5/Tag"),
        ("ru", "зам+ок"),
    ],
)
def test_a_doubtful_number_stays_in_digits(language, text):
    assert speller(language).spell(text) == text


def test_years_can_be_read_as_numbers():
    assert speller("en", False).spell("1500") == "one thousand five hundred"


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_listed_language_reads_a_number_and_never_half_of_one(language):
    spell = speller(language).spell
    assert not any(map(str.isdigit, spell("125")))
    twelve, five = spell("12"), spell("5")
    for text, parts in [("12٫5", twelve + five), ("-5", five), ("5%", five), ("5 €", five), ("5‰", five)]:
        spelt = spell(text)
        assert spelt == text or (sum(map(str.isalpha, spelt)) > sum(map(str.isalpha, parts)) and "5" not in spelt)


@settings(deadline=None, max_examples=300)
@given(st.sampled_from(LANGUAGES), st.text("0123456789१ .,:-$%s/+=½°٫", max_size=18))
def test_words_around_a_number_are_untouched_in_every_language(language, middle):
    spelt = speller(language).spell(f"Before {middle} ; after")
    assert spelt.startswith("Before ")
    assert spelt.endswith(" ; after")
    assert "None" not in spelt.title()


@settings(deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([" ", " ", "5", "1984", "May", "A", "s", ".", ",", "-", "'", "million", "com"])))
def test_the_short_cut_for_one_plain_number_changes_nothing(parts):
    text = "".join(parts)
    assert speller("en").spell(text) == Speller.spell(speller("en"), text)


def test_each_row_is_spelt_in_its_language_and_the_rest_is_counted(table):
    rows = table(["2", None, "none", "2", "2", "9/11"], lang=["en", "en", None, "German", "rw", "en"])
    outcome = NumbersToWords().run(rows)
    assert outcome.columns["text"].to_pylist() == ["two", None, "none", "zwei", "2", "9/11"]
    assert outcome.notes[0].startswith("2 rows keep digits")


def test_mistakes_are_found_before_any_work(table, monkeypatch):
    with pytest.raises(PrepError, match="needs a language"):
        NumbersToWords().check(table(["1"]))
    with pytest.raises(PrepError, match="cannot spell in 'xx'"):
        NumbersToWords(language="xx").check(table(["1"]))
    monkeypatch.setitem(sys.modules, "num2words", None)
    with pytest.raises(PrepError, match=r"pip install .*'num2words"):
        NumbersToWords(language="en").check(table(["1"]))

import re
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from prep.stages.clean_text import CleanText
from prep.text.batches import batches


def clean(texts, lang=None, **options):
    rows = pa.table({"text": pa.array(texts, pa.string()), **({"lang": lang} if lang else {})})
    return CleanText(**options).run(rows).columns["text"].to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Hello,\tWorld!\r\n", "hello world"),
        ("well-known and/or this—that", "well known and or this that"),
        ("'Don’t,' said the boys' dog in the 90's", "don't said the boys dog in the 90's"),
        ("3.5 of 1,000 at 10:30. 007, 8", "3.5 of 1,000 at 10:30 007 8"),
        ("¿Qué?  «Cafe\u0301»", "qué café"),
        ("नमस्ते, दुनिया। ठीक है|", "नमस्ते दुनिया ठीक है"),
        ("น้ำ ที่นี่!", "น้ำ ที่นี่"),
        ("مَرْحَبًا، كيف؟", "مَرْحَبًا كيف"),
        ("می\u200cخواهم", "می\u200cخواهم"),
        ("Ինչո՞ւ է։", "ինչու է"),
        ("「你好」，世界。開GPS，去 吧", "你好世界開gps去 吧"),
        ("コーヒー、ください。", "コーヒーください"),
        ("안녕,세상", "안녕 세상"),
        ("col·lecció · fi", "col·lecció fi"),
        ("ΟΔΟΣ. İstanbul", "οδος istanbul"),
        ("a<noise>b [background speech] <UNSURE>c</UNSURE> <UNIN/>", "a b c"),
        ("a < b and c > d", "a < b and c > d"),
        ("\ufeffsoft\xadly\u200e a\0b\x1b\xa0♪ ❤\ufe0f", "softly ab"),
        ("caf\ufffd", "caf\ufffd"),
        ("a 👨\u200d👩\u200d👧 1\ufe0f\u20e3 അവന്\u200d.", "a 1 അവന്\u200d"),
        ("?!", ""),
        ("", ""),
        (None, None),
    ],
)
def test_defaults(text, expected):
    assert clean([text]) == [expected]
    assert clean(["x.", text, "'é"]) == ["x", expected, "é"]


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({"case": "upper"}, "straße", "STRASSE"),
        ({"case": "keep", "strip": "none"}, " It’s  OK, no? ", "It’s OK, no?"),
        ({"strip": "no"}, "No, on", "no, on"),
        ({"strip": None}, "A, b", "a, b"),
        ({"strip": ",?!-;]^\\"}, "It's 10-4, ok?] ^a.b\\", "it's 10 4 ok a.b"),
        ({"strip": "'"}, "don't", "dont"),
        ({"strip": ["punctuation", "\u064e"]}, "مَن؟", "من"),
        ({"keep": "'%"}, "'Tis 5%!", "'tis 5%"),
        ({"tags": "keep"}, "Oh, [No_Speech] <UNK>!", "oh [No_Speech] <UNK>"),
        ({"tags": "text"}, "[He] said", "he said"),
        ({"unicode": "nfkc"}, "ＧＰＳ ﬁn", "gps fin"),
        ({"unicode": "none"}, "e\u0301", "e\u0301"),
        (
            {"replace": {r"\bMr\.": "mister", r"^(\w+):": "", r"(\d)%": r"\1 percent"}},
            "A: Mr. X 5%",
            "mister x 5 percent",
        ),
        ({"language": "tr"}, "ISPARTA İzmir", "ısparta izmir"),
        ({"language": "tr", "case": "upper"}, "ılık iş", "ILIK İŞ"),
    ],
)
def test_options(options, text, expected):
    assert clean([text, text], **options) == [expected, expected]


def test_case_follows_each_rows_language():
    assert clean(["IT"] * 3, lang=["tr-TR", "en", None]) == ["ıt", "it", "it"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strip": "punctation"}, "Did you mean 'punctuation'"),
        ({"keep": "apostrophes"}, "characters themselves"),
        ({"replace": {"(": ""}}, "not a regular expression"),
        ({"replace": {"a": r"\1"}}, "invalid group"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValidationError, match=message):
        CleanText(**options)


@settings(deadline=None)
@given(st.lists(st.text("abÉß'-,. \n", max_size=20), max_size=6))
def test_agrees_with_a_regular_expression(texts):
    assert clean(texts) == [" ".join(re.findall(r"\w+(?:'\w+)*", text.lower())) for text in texts]


@settings(deadline=None)
@given(st.lists(st.none() | st.text(max_size=20), max_size=6))
def test_any_text_comes_out_tidy_whatever_its_neighbours(texts):
    cleaned = clean(texts)
    assert cleaned == [clean([text])[0] for text in texts]
    for text in filter(None, cleaned):
        assert text == " ".join(unicodedata.normalize("NFC", text).split())


def test_rows_keep_their_order_and_language_across_batches():
    texts = [f"I, {number}!" + " Pad" * 50 for number in range(6000)]
    assert len(list(batches(pa.array(texts)))) > 2
    cleaned = clean(texts, lang=["en", "tr", "en"] * 2000)
    assert cleaned == [f"{'iıi'[number % 3]} {number}" + " pad" * 50 for number in range(6000)]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
def test_batches_take_any_layout_of_text(kind):
    texts = ["skipped", "a" * 100, None, "", "b", "c" * 30]
    column = pa.chunked_array([pa.array(part, kind) for part in (texts[:3], [], texts[3:])])[1:]
    assert [text for batch in batches(column, 40) for text in batch.to_pylist()] == texts[1:]


def test_a_word_boundary_that_yaml_made_a_backspace_is_refused():
    with pytest.raises(ValidationError, match="single quotes"):
        CleanText(replace={"\bgo\b": "went"})

"""Default cleaning keeps what is spoken, and only that."""

import pyarrow as pa
import pytest

from prep.stages.clean_text import CleanText
from prep.stages.numbers_to_words import NumbersToWords


def clean(texts, **options):
    return CleanText(**options).run(pa.table({"text": texts})).columns["text"].to_pylist()


@pytest.mark.parametrize(
    "text",
    [
        "it was -5 or −5 or –5 or +5 or ±5 or ~5 or -.5 or -$5",
        "50% off 20 % %20 ٢٠٪ 5‰ ５０％",
        "$5 3,50 € ₹500 5¢ ￥5 ৳৫",
        "at&t c++ c# #1 #metoo press # §3 № 5 r & d",
        "add .5 or 1/2 or ½ or 5½ or 3·5",
        "2+2=4 3 × 4 8÷2 2*3 5 - 3 x^2 x² a < b x<y ≥3 √2",
        "5-10 5–10 5 – 10 5%-10% $5-$10 3～5天",
        "20° 20°c 20℃ 45°30′ 5'10 1'000 ５㎏ ３．５ ٣،٥",
        "50 km/h m/s $5/month 24/7",
        "a.b@x.org www.x.de/news bbc.co.uk",
        "气温-5度",
    ],
)
def test_a_spoken_sign_stays(text):
    assert clean([text, f"“{text}”!", "x"]) == [text, text, "x"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("COVID-19, a 5-year-old - 5 of them--6—7x", "covid 19 a 5 year old 5 of them 6—7x"),
        ("- Yes. -No... wait...5 *so* ~nice~ and/or U.S.A. ©", "yes no wait 5 so nice and or u s a"),
        ("=== one +++ ### > two", "one two"),
        ("# la la # and # oh no #", "la la and oh no"),
        ("so {NOISE} we {LG} went {lip smack}", "so we went"),
        ("&gt;&gt; tom &amp; ann don&#39;t go&nbsp;&amp;quot;on&QUOT;", "tom & ann don't go on"),
        ("R&D; &copy &lt;i&gt;it&lt;/i&gt;", "r&d &copy it"),
        ("(laughs) a (Audience Laughing) b *sighs* c [ Applause ] (Musik) 好（笑）", "a b c 好"),
        ("((unclear)) a (( )) ((I think)) (the noise was loud)", "a i think the noise was loud"),
        (">> JOHN SMITH: hi >> Dr. Lee: there >> she said: no >> 他说:好", "hi there she said no 他说好"),
        ("SPEAKER_01: a speaker 2: b", "a speaker 2 b"),
        ("++noise++ C++ and C++ %HESITATION %uh &=laughs", "c++ and c++ uh"),
        ('un<i>believ</i>able<br/>a <font color="#ffffff" face="Arial Narrow" size="18">b</font>', "unbelievable a b"),
        ("<v Bob Ray>a<00:00:01.000><c.x> b</c> {\\an8}c\\Nd <|en|> [00:01:02]", "a b c d"),
        ("if x<y and y>z or n <5 and m> 3", "if x<y and y>z or n <5 and m 3"),
        ("<I want> [/] I want [he said so] {F uh } [laughter-yes]", "i want i want he said so uh yes"),
        ("[laughter and applause from the people at the back of the hall] ok", "ok"),
    ],
)
def test_what_is_not_spoken_goes(text, expected):
    assert clean([text, "x", text]) == [expected, "x", expected]


def test_markup_does_not_reach_across_rows():
    assert clean(["a [b", "c] <d", "e> {f", "g}"]) == ["a b", "c d", "e f", "g"]


def test_brackets_that_may_have_held_speech_are_reported():
    outcome = CleanText().run(pa.table({"text": ["[the president] said [noise]", "<unk> [BLANK_AUDIO]"]}))
    assert len(outcome.notes) == 1
    assert "(1 in all), such as '[the president]'" in outcome.notes[0]
    assert not CleanText().run(pa.table({"text": ["[noise] <unk> {LG} (laughs) (as you know)"]})).notes
    assert "'(harrumphs)' for speech" in CleanText().run(pa.table({"text": ["(harrumphs) no"] * 3})).notes[0]


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({"signs": "strip"}, "-5, $5 or 20% at AT&T, 1/2, 5-10, 3.5", "5 5 or 20 at at t 1 2 5 10 3.5"),
        ({"strip": ["punctuation", "&"]}, "AT&T 5%", "at t 5%"),
        ({"tags": "keep"}, "Oh {LG}, ++Noise++ (Laughs)!", "oh {LG} ++Noise++ (Laughs)"),
        ({"tags": "text"}, "{He} (laughs)", "he laughs"),
        ({"replace": {"&": " and "}}, "A &amp; B", "a and b"),
        ({"replace": {"&amp;": "plus"}}, "A &amp; B&#39;s", "a plus b's"),
    ],
)
def test_options(options, text, expected):
    assert clean([text], **options) == [expected]


@pytest.mark.parametrize(
    ("lang", "text", "expected"),
    [
        ("en", "Down -5%, to $2.50.", "down minus five percent to two dollars fifty cents"),
        ("de", "Am 3. Mai: 20 %", "am 3. mai zwanzig prozent"),
        ("ru", "На 5-й день, 2", "на 5-й день два"),
    ],
)
def test_numbers_are_spelt_alike_before_and_after_cleaning(lang, text, expected):
    rows = pa.table({"text": [text], "lang": [lang]})
    for stages in [(NumbersToWords(), CleanText()), (CleanText(), NumbersToWords())]:
        done = rows
        for stage in stages:
            done = done.set_column(0, "text", stage.run(done).columns["text"])
        assert done["text"].to_pylist() == [expected]
    assert NumbersToWords().harm_from(CleanText()) is None
    assert NumbersToWords().harm_from(CleanText(signs="strip"))

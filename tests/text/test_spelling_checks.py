"""The checks on spelling find what cleaning must leave, and their lines mend it."""

import csv
import json

import pyarrow as pa
import pytest

from prep.checks import spelling
from prep.checks.base import Corpus
from prep.stages import stage_class

CHECKS = (spelling.spoken_signs, spelling.spelling_variants, spelling.missing_language)


def build(texts, lang, stages):
    langs = lang if isinstance(lang, list) else [lang] * len(texts)
    rows = pa.table({"text": pa.array(texts, pa.string()), **({"lang": langs} if lang else {})})
    for name, options in stages.items():
        for column, values in stage_class(name)(**options).run(rows).columns.items():
            rows = rows.select([other for other in rows.column_names if other != column]).append_column(column, values)
    return Corpus(rows, pipeline={"stages": [{name: options} for name, options in stages.items()]})


def mended(check, texts, lang, flagged):
    """The texts after the advised line, which must silence the check."""
    finding = check.find(build(texts, lang, {"clean_text": {}}))
    assert finding.mask.nonzero()[0].tolist() == flagged
    assert all(finding.describe(row) for row in flagged)
    corpus = build(texts, lang, {finding.fix.stage: {}, "clean_text": {}} | {finding.fix.stage: finding.fix.options})
    assert not check.find(corpus).mask.any()
    return corpus.rows["text"].to_pylist()


@pytest.mark.parametrize(
    ("lang", "texts", "expected"),
    [
        (None, ["It was -5", "AT&T", "and/or <unk2>"], ["it was minus five", "at and t", "and or"]),
        (["de", "hi", "en"], ["20 %", "₹५", None], ["zwanzig prozent", "पाँच रुपए", None]),
        ("en", ["C#", "at x.com", "no"], ["c sharp", "at x dot com", "no"]),
    ],
)
def test_the_line_for_spoken_signs_spells_them(lang, texts, expected):
    assert mended(spelling.spoken_signs, texts, lang, [0, 1]) == expected


@pytest.mark.parametrize(
    ("lang", "text", "stages", "remark"),
    [
        ("rw", "abantu 5", {}, "cannot spell rw"),
        (None, "у нас 5", {}, "no `lang`"),
        ("en", "on 12/05/2020", {}, "no sure reading"),
        ("en", "5 on 12/05/2020", {"numbers_to_words": {}}, "no sure reading"),
    ],
)
def test_no_line_is_advised_that_would_not_spell_them(lang, text, stages, remark):
    finding = spelling.spoken_signs.find(build([text], lang, stages | {"clean_text": {}}))
    assert (finding.mask.tolist(), finding.fix) == ([True], None)
    assert remark in finding.remark


def test_markup_in_raw_text_is_no_spoken_sign():
    texts = ["don&#39;t <font size=2>go</font> ++noise++ [00:01:02]", "<i>5</i>"]
    assert spelling.spoken_signs.find(build(texts, "en", {})).mask.tolist() == [False, True]


@pytest.mark.parametrize(
    ("lang", "texts", "expected"),
    [
        (None, ["Ştiinţă", "știință", "și ție"], ["știință", "știință", "și ție"]),
        (None, ["كتاب", "کتاب", "کار"], ["کتاب", "کتاب", "کار"]),
        (None, ["чăваш", "чӑваш", "română"], ["чӑваш", "чӑваш", "română"]),
        (None, ["ім’я", "імʼя", "мʼяч"], ["імʼя", "імʼя", "мʼяч"]),
        (None, ["അവന്\u200d", "അവൻ", "ഞാൻ"], ["അവൻ", "അവൻ", "ഞാൻ"]),
        ("ar", ["فی", "في", "بيت"], ["في", "في", "بيت"]),
    ],
)
def test_the_line_for_spelling_variants_leaves_one_form(lang, texts, expected):
    assert mended(spelling.spelling_variants, texts, lang, [0]) == expected


@pytest.mark.parametrize(
    ("lang", "texts", "options"),
    [
        (["tr", "ro"], ["şey", "și"], {}),
        (["ar", "fa"], ["كتابي", "کتابی"], {}),
        ("ps", ["سړی", "سړي"], {}),
        (None, ["سړی", "سړي"], {"language": "ps"}),
        ("en", ["don’t go to Hawaiʻi", "don't"], {"strip": "none"}),
        ("uz", ["o'zbek", "ma'no"], {}),
        ("uk", ["ім'я", "імʼя"], {"apostrophe": "'"}),
    ],
)
def test_letters_that_a_language_tells_apart_are_no_variants(lang, texts, options):
    assert not spelling.spelling_variants.find(build(texts, lang, {"clean_text": options})).mask.any()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Işık ılık, IRMAK İzmir yönünde", "ılık su"], ["ışık ılık ırmak izmir yönünde", "ılık su"]),
        (["Tog‘ baland", "o‘zbek"], ["togʻ baland", "oʻzbek"]),
    ],
)
def test_a_missing_language_is_asked_for(texts, expected):
    assert mended(spelling.missing_language, texts, None, [0]) == expected


def test_english_quotations_that_run_over_rows_need_no_language():
    texts = ["She said, 'and then we went", "to the house by the river'"] * 5
    assert not spelling.missing_language.find(build(texts, None, {"clean_text": {}})).mask.any()


def test_a_missing_language_is_not_guessed_for_a_mixed_corpus():
    english = ["I went to Diyarbakır", "It is the boys' dog", "'Tis I", "goin' home", "It is", "I am", "If so"]
    finding = spelling.missing_language.find(build([*english, "Işık ılık"], None, {"clean_text": {}}))
    assert (finding.mask.nonzero()[0].tolist(), finding.fix) == ([7], None)
    finding = spelling.missing_language.find(
        build(["'n man", "dis 'n huis", "sy het 'n kat"], None, {"clean_text": {}})
    )
    assert (finding.mask.all(), finding.fix) == (True, None)


def test_real_transcripts_pass(real_data):
    corpora = [[json.loads(line)["text"] for line in (real_data / "manifests/commonvoice-hy-nemo.json").open()]]
    for lang in ("en", "hi", "zh-HK"):
        with (real_data / "commonvoice" / lang / "validated.tsv").open() as file:
            corpora.append([row["sentence"] for row in csv.DictReader(file, delimiter="\t")])
    for texts, lang in zip(corpora, ("hy-AM", "en", "hi", "zh-HK"), strict=True):
        for corpus in (build(texts, given, stages) for given in (lang, None) for stages in ({}, {"clean_text": {}})):
            assert [check.name for check in CHECKS if check.find(corpus).mask.any()] == []

"""Corpora that are unusual and right raise no alarm, and the faults that they resemble still do."""

import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import scipy.signal
import soundfile
import soxr
from corpora import build, voice
from encoders import encode
from report.spoilt import SAMPLE, findings
from report.test_checks import flagged

from prep.checks import CHECKS
from prep.checks.base import Corpus
from prep.report.findings import examine_version
from prep.store.versions import Version
from prep.text.letters import count_letters

# Model-written. Each pair is one sentence, written in two ways.
SAID_ALIKE = {
    "Arabic vowel marks": ("ذهب الولد إلى المدرسة مبكرا", "ذَهَبَ الْوَلَدُ إِلَى الْمَدْرَسَةِ مُبَكِّرًا"),
    "Arabic stretched": ("جميل جدا هذا البيت الكبير", "جمــــيل جــــدا هــــذا البــــيت الكبــــير"),
    "Hebrew points": ("בראשית ברא אלהים את השמים", "בְּרֵאשִׁ֖ית בָּרָ֣א אֱלֹהִ֑ים אֵ֥ת הַשָּׁמַ֖יִם"),
    "Yoruba tones": ("oko mi wa ni ile eko", "ọkọ̀ mi wà ní ilé ẹ̀kọ́"),
    "Vietnamese NFD": ("người Việt ở Đà Nẵng", unicodedata.normalize("NFD", "người Việt ở Đà Nẵng")),
    "Hangul NFD": ("오늘 날씨가 좋네요", unicodedata.normalize("NFD", "오늘 날씨가 좋네요")),
    "Arabic digits": ("غرفة رقم 125 في الفندق", "غرفة رقم ١٢٥ في الفندق"),
}


def amounts(*texts):
    return count_letters(pa.chunked_array([texts])).amounts.tolist()


@pytest.mark.parametrize("way", SAID_ALIKE)
def test_marks_that_add_no_sound_add_nothing_to_the_speaking_rate(way):
    plain, marked = SAID_ALIKE[way]
    assert len(set(amounts(plain, marked))) == 1
    texts = [plain * 3] * 20 + [marked * 3, marked * 12]
    assert flagged("speaking_rate", text=texts, duration=[5.0] * 22) == [21]


def test_vowel_signs_count_and_tones_and_viramas_do_not():
    # Thai: di, du, and khao with a tone mark. Devanagari: ki, ku, and kya with a virama. Tibetan: mi.
    assert amounts("ดี", "ดู", "ข้าว", "कि", "कु", "क्या", "མི") == [2, 2, 3, 2, 2, 3, 2]


def test_digits_signs_tags_and_spelling_are_read_in_the_way_that_fits():
    said = {
        "it cost 1,000,000,000,000": 1.2,
        "$777 & 77%": 4.5,
        "q w x z w j k w": 4.2,
        "<UNSURE>yes</UNSURE> <INAUDIBLE_SPEECH/> [background noise]": 0.5,
        "我哋聽日去 shopping 好唔好": 2.5,
    }
    wrong = {"it cost 12": 12.0, "<UNSURE>" + "far too many words " * 5 + "</UNSURE>": 1.0}
    texts, seconds = ["an ordinary line of some thirty letters"] * 20 + [*said, *wrong], [2.6] * 20
    seconds += [*said.values(), *wrong.values()]
    assert flagged("speaking_rate", text=texts, duration=seconds) == [25, 26]
    assert flagged("ctc_infeasible", text=texts, duration=seconds) == [26]


def test_one_language_under_two_tags_is_judged_as_one():
    texts, tags = ["a" * 50] * 11 + ["a" * 300], ["tr", "tr-TR", "Turkish"] * 4
    assert flagged("speaking_rate", text=texts, lang=tags, duration=[5.0] * 12) == [11]


@pytest.mark.parametrize(
    ("speakers", "leaks"),
    [
        (["lj", "lj", "lj", "lj"], []),
        (["lj", None, "lj", ""], []),
        (["0", "0", "0", "0"], []),
        *((["ann", name, "bob", name], []) for name in ("N/A", "unknown", "<unk>", "-", "0", "-1", "None")),
        (["1", "0", "2", "0"], [1, 3]),
        (["ann", "bob", "ann", "bob"], [0, 1, 2, 3]),
    ],
)
def test_a_sole_or_unnamed_speaker_is_no_leak(speakers, leaks):
    assert flagged("speaker_leak", speaker=speakers, training=[True, True, False, False]) == leaks


def test_the_only_speaker_of_a_language_is_no_leak():
    rows = {"speaker": ["ann", "bob", "raj", "ann", "raj"], "lang": ["en", "en", "hi", "en", "hi"]}
    assert flagged("speaker_leak", training=[True] * 3 + [False] * 2, **rows) == [0, 3]


def test_a_closed_set_of_commands_is_no_text_leak_and_the_notes_say_so(tmp_path):
    commands = ["turn on the kitchen lights", "turn off the kitchen lights", "bring me the newspaper"]
    rows = [{"audio": f"{at}.wav", "text": text} for at, text in enumerate(commands * 7)]
    report = examine_version(Version.open(build(tmp_path, {"train": rows[:18], "test": rows[18:]}, []).path))
    assert "text_leak" in report.passed
    assert any("passes 3 evaluation row(s) that read a fixed prompt" in note for note in report.notes)


def test_a_sentence_that_every_speaker_reads_is_no_text_leak_and_one_that_a_few_read_is():
    everyone, few = "this one is read by every speaker", "this one is read by five speakers"
    rows = [(f"s{at}", text) for at in range(10) for text in (everyone, f"a line of their own, number {at}")]
    rows += [*((f"s{at}", few) for at in range(5)), ("new", everyone), ("new", few)]
    speakers, texts = map(list, zip(*rows, strict=True))
    found = flagged("text_leak", speaker=speakers, text=texts, training=[name != "new" for name in speakers])
    assert found == [20, 21, 22, 23, 24, 26]


@pytest.mark.parametrize(
    "pair", [SAID_ALIKE["Arabic vowel marks"], ("ışıklar şimdi söndü İzmir'de", "IŞIKLAR ŞİMDİ SÖNDÜ İZMİR'DE")]
)
def test_a_sentence_leaks_with_other_vowel_marks_or_in_turkish_capitals(pair):
    assert flagged("text_leak", text=list(pair), training=[True, False]) == [0, 1]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (["он прислал две SMSки", "я видел это в Facebookе", "а Windows?", "купи молока и сахара"], "свежее м\x6fлоко"),
        (["TNFα binds βarrestin", "Δt is 5 μs", "the NFκB pathway"], "the p\u03bfrt is open"),
        (["мæ ном у Алан", "æз дæ уарзын", "бузныг, хорз"], "х\x6fрз бон"),
        (["хIара сан цIа ду", "кIант ваьлла", "Iуьйре дика хуьлда"], "дик\x61 ду"),
    ],
    ids=["Russian", "science", "Ossetian", "Chechen"],
)
def test_words_that_are_written_in_two_scripts_are_not_look_alikes(good, bad):
    assert flagged("mixed_script", text=[*good, bad]) == [len(good)]


@pytest.mark.parametrize("is_for_a_decoder", [True, False])
def test_labels_for_a_decoder_need_no_frames(is_for_a_decoder):
    rows = pa.table({"text": ["မင်္ဂလာပါ"], "duration": [0.5], "labels": pa.array([range(30)], pa.list_(pa.int32()))})
    corpus = Corpus(rows, pipeline={"stages": [{"tokenize": {"special_tokens": is_for_a_decoder}}]})
    assert CHECKS["ctc_infeasible"].find(corpus).mask.tolist() == [not is_for_a_decoder]


def test_telephone_speech_at_its_own_rate_is_not_upsampled(tmp_path):
    line = scipy.signal.firwin(201, [300, 3000], pass_zero=False, fs=8000)
    soundfile.write(tmp_path / "call.wav", np.convolve(np.random.default_rng(0).normal(0, 0.1, 16000), line), 8000)
    rows = [{"audio": "call.wav", "text": "hello"}]
    assert "upsampled" in findings(build(tmp_path, rows))
    assert "upsampled" not in findings(build(tmp_path, rows, [{"load_audio": {"sample_rate": 8000}}]))


def test_a_word_that_was_normalised_and_coded_is_not_clipped(tmp_path):
    word = soxr.resample(*soundfile.read(SAMPLE / "audio/train_14.wav"), 48000)
    for name, gain in (("full", 1), ("over", 2)):
        encode(tmp_path / f"{name}.opus", np.clip(gain * word / np.abs(word).max(), -1, 1), 48000, "libopus")
    assert findings(build(tmp_path, [{"audio": "full.opus"}, {"audio": "over.opus"}]))["clipped"] == ["over.opus"]


def test_a_manifest_in_whole_seconds_is_out_by_less_than_one(tmp_path):
    for number in range(9):
        soundfile.write(tmp_path / f"{number}.wav", voice(number, 1 + number / 10), 16000)
    rows = [{"audio": f"{number}.wav", "duration": 1 if number else 3} for number in range(9)]
    assert findings(build(tmp_path, rows))["duration_mismatch"] == ["0.wav"]


def test_a_test_set_of_one_language_is_no_gap_in_a_hold_out(tmp_path):
    rows = [{"audio": f"{at}.wav", "text": "so", "lang": "hi" if at < 5 else "en"} for at in range(12)]
    result = build(tmp_path, {"train": rows[:9], "test": rows[9:]}, [])
    assert result.findings["language_not_held_out"] == 0


def test_a_small_languages_own_letters_are_no_strays():
    own = [("ja", "つづく"), ("zh", "二〇二〇年"), ("gn", "hag̃ua"), ("tr", "İşte"), ("qxx", "ᏣᎳᎩ")]
    strays = [
        ("en", "the つ of it"),
        ("tr", "bu bir şey değil ama § var"),
        ("de", "das ist doch ein ganz kurzer Satz mit ж"),
    ]
    lang, text = zip(*own, *strays, *[("en", "an ordinary line of some thirty letters")] * 300, strict=True)
    assert flagged("rare_characters", text=list(text), lang=list(lang)) == [5, 6, 7]

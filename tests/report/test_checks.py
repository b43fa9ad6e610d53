"""What each check flags, and what it leaves alone."""

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import build, voice
from encoders import encode
from report.spoilt import PLANTED, STAGES, findings, sample_rows

from prep.checks import CHECKS
from prep.checks.base import Corpus
from prep.checks.fingerprints import NO_MATCH, find_matches
from prep.core import columns
from prep.media.audio.clipping import Clipping
from prep.media.audio.measures import measure
from prep.media.video.stillness import longest_stillness

# Model-written.
PROSE = {
    "fr": ["Où est la forêt ? Ça, c’est l’été à Noël.", "« Déjà », dit-il, le cœur âgé."],
    "de": ["„Groß“ ist die Straße, äußerst schön.", "Über den FLÜSSEN fährt er."],
    "pt": ["A “IRMÃ” não comeu maçã.", "Você está em SÃO PAULO, às três?"],
    "cs": ["Příliš žluťoučký kůň úpěl.", "Nejvyšší úžas, píšťala a mříž."],
    "is": ["Það er þægilegt að sjá þig.", "Ég á heima á Íslandi."],
    "tr": ["İstanbul’da ışıklar söndü.", "Çocuğu ağaçta gördüm."],
    "vi": ["Tôi đã ăn cơm rồi, cảm ơn.", "Người Việt ở ĐÃ NẴNG rất thân thiện."],
    "ru": ["Я купил iPhone в магазине, а он — нет.", "Съешь ещё этих мягких булок с чаем."],
    "el": ["Ο καιρός είναι ωραίος σήμερα.", "Πού είναι η στάση του metro;"],
    "hy": ["Բարև, ինչպե՞ս ես։", "Ես սիրում եմ Երևանը։"],
    "ar": ["أين المحطة، من فضلك؟", "ذَهَبَ الوَلَدُ إلى المدرسة."],
    "fa": ["من می\u200cخواهم چای بنوشم.", "کتاب\u200cها روی میز هستند؟"],
    "he": ["שלום, מה שלומך?", "אני גר בתל־אביב."],
    "hi": ["मैं हिंदी बोलता हूँ।", "क्या तुम्हारे पास laptop है?"],
    "ta": ["நான் தமிழ் பேசுகிறேன்.", "உங்கள் பெயர் என்ன?"],
    "th": ["วันนี้อากาศดีมาก", "ฉันชอบกินข้าวผัด"],
    "yue": ["我哋聽日去shopping好唔好？", "佢話「唔該」，跟住就走咗。"],
    "ja": ["東京でコーヒーを飲みました。", "人々はＴシャツを着ています。"],
    "ko": ["오늘 날씨가 좋네요.", "TV를 보고 있어요?"],
    "am": ["ሰላም፣ እንዴት ነህ።", "ቡና እፈልጋለሁ።"],
}


def flagged(check, **values):
    names = {"training": columns.TRAINING, "file": columns.AUDIO_FILE, "channel": columns.AUDIO_CHANNEL}
    count = len(next(iter(values.values())))
    table = {columns.TRAINING: [True] * count} | {names.get(name, name): each for name, each in values.items()}
    return np.flatnonzero(CHECKS[check].find(Corpus(pa.table(table))).mask).tolist()


def test_each_planted_fault_is_found_and_nothing_else(spoilt):
    found = findings(spoilt[1])
    rows = sample_rows()
    at_another_rate = {name for name, row in rows.items() if soundfile.info(row["audio"]).samplerate != 16000}
    assert set(found.pop("mixed_formats")) == at_another_rate | {"train_41", "test_01"}
    assert found == PLANTED
    spelling = ("spoken_signs", "spelling_variants", "missing_language")
    assert set(CHECKS) - set(found) == {
        "mixed_formats",
        "transcript_mismatch",
        "low_quality",
        "recording_leak",
        "long_rows",
        "language_not_held_out",
        "av_offset",
        *spelling,
    }
    assert {name: spoilt[1].findings[name] for name in PLANTED} == {name: len(ids) for name, ids in PLANTED.items()}


def test_the_sample_corpus_has_only_its_one_accent_and_its_one_voice_at_another_rate(tmp_path):
    rows = sample_rows().values()
    splits = {split: [row for row in rows if row["id"].startswith(split)] for split in ("train", "test")}
    found = findings(build(tmp_path, splits, STAGES))
    assert {name: len(ids) for name, ids in found.items()} == {"rare_characters": 1, "mixed_formats": 11}


@pytest.mark.parametrize("language", PROSE)
def test_ordinary_text_raises_no_alarm_and_its_mojibake_does(language):
    texts = PROSE[language] * 30
    assert flagged("mixed_script", text=texts) == flagged("rare_characters", text=texts) == []
    for encoding in ("latin-1", "cp1252"):
        garbled = [text.encode().decode(encoding, "replace") for text in PROSE[language]]
        assert flagged("mixed_script", text=texts + garbled) == [60, 61]


def test_one_garbled_character_is_mojibake_and_french_spacing_is_not():
    assert flagged("mixed_script", text=["二".encode().decode("cp1252"), "à\xa0«\xa0l’été\xa0»\xa0!"]) == [0]


def test_the_same_samples_are_duplicates_in_every_lossless_container(tmp_path):
    samples = (voice(0, 1.234) * 32768).astype(np.int16)
    kinds = ["wav PCM_16", "wav PCM_24", "flac PCM_16", "aiff PCM_32", "caf ALAC_16"]
    for at, (suffix, subtype) in enumerate(map(str.split, kinds)):
        soundfile.write(tmp_path / f"{at}.{suffix}", samples, 16000, subtype)
    encode(tmp_path / "5.m4a", samples / 32768, 16000, "alac")
    samples[5000] += 1
    soundfile.write(tmp_path / "other.wav", samples, 16000)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert findings(build(tmp_path, [{"audio": name} for name in names]))["duplicate_audio"] == names[:6]


def test_look_alikes_within_a_word_or_as_a_word():
    texts = ["the c\u0430t", "\u0430 cat", "a cat", "м\u006fлоко", "10 μm or 5 kΩ", "кот and кошка"]
    assert flagged("mixed_script", text=texts) == [0, 1, 3]


def test_strays_are_rare_even_when_there_are_several_of_a_kind():
    strays = [f"A WORD WITH {char} IN IT" for char in "ÉÑÜÇØÅŁŠÞÆÔË;§7"]
    assert flagged("rare_characters", text=strays + ["IT'S A QUITE USUAL SENTENCE"] * 600) == list(range(len(strays)))


def test_a_sentence_leaks_whatever_its_case_and_marks_but_not_as_an_anagram_or_a_stock_phrase():
    train = ["The dog bit the old postman.", "Thank you.", "Zoë walked to the harbour", "我哋聽日去飲茶"]
    test = ["the old postman bit the dog", "thank you", "ZOE\u0308, WALKED  TO THE HARBOUR!", "我哋 聽日 去飲茶。"]
    assert flagged("text_leak", text=train + test, training=[True] * 4 + [False] * 4) == [2, 3, 6, 7]


def test_rows_with_no_speaker_do_not_share_one():
    assert flagged("speaker_leak", speaker=[None, "", "a", "b"] * 2, training=[True] * 4 + [False] * 3 + [True]) == [
        2,
        6,
    ]


def test_speaking_rate_is_judged_within_each_language():
    lengths = {"slow": 40, "fast": 160}
    rows = [(language, "a" * (lengths[language] + at)) for language in lengths for at in range(10)]
    rows += [("slow", "a" * 160), ("fast", "a" * 40), ("fast", "..."), ("fast", None)]
    languages, texts = map(list, zip(*rows, strict=True))
    assert flagged("speaking_rate", lang=languages, text=texts, duration=[10.0] * len(rows)) == [20, 21, 22]


def test_a_word_between_two_pauses_is_not_too_slow():
    texts, seconds = ["a" * 50] * 20 + ["six", "six"], [5.0] * 20 + [2.8, 9.0]
    assert flagged("speaking_rate", text=texts, duration=seconds) == [21]


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_segments_leak_as_comparing_every_pair_says(seed):
    rng = np.random.default_rng(seed)
    files, channels, training = rng.integers(4, size=150), rng.integers(2, size=150), rng.random(150) < 0.7
    starts, lengths = rng.uniform(0, 200, 150), rng.uniform(0.5, 12, 150)
    middles = (starts + lengths / 2)[:, None]
    inside = (starts < middles) & (middles < starts + lengths)
    pairs = (files[:, None] == files) & (channels[:, None] == channels) & (training[:, None] != training) & inside
    found = flagged(
        "audio_leak", file=files.astype(str), channel=channels, training=training, offset=starts, duration=lengths
    )
    assert found == np.flatnonzero(pairs.any(axis=1) | pairs.any(axis=0)).tolist() != []


def test_neighbouring_segments_do_not_leak_and_a_segment_of_a_whole_training_file_does():
    rows = {"file": list("aabb"), "offset": [0, 4.9, None, 30.0], "duration": [5.0, 5, 60, 5]}
    assert flagged("audio_leak", training=[True, False] * 2, **rows) == [2, 3]


def test_near_fingerprints_are_found_among_many_and_unrelated_ones_never():
    rng = np.random.default_rng(0)
    known, queries = (rng.integers(2**64, size=(4, 20_000), dtype=np.uint64) for _ in range(2))
    flips = np.packbits(rng.random((4, 500, 64)) < 0.08, axis=2).view(np.uint64)[:, :, 0]
    queries[:, :500] = known[:, 1000:1500] ^ flips
    assert find_matches(queries, known).tolist() == [*range(1000, 1500), *[NO_MATCH] * 19_500]


@pytest.mark.parametrize(
    ("levels", "longest"),
    [
        ([0], 1),
        ([0, 9, 9, 9, 10, 20], 4),
        ([0] * 12 + [6] * 12 + [50], 24),
        ([0] * 12 + [6] * 12 + [0] * 12, 36),
        ([0] * 12 + [40] * 12, 12),
        ([0] * 5 + [6] * 5 + [0] * 5 + [6] * 5, 5),
    ],
)
def test_stillness_outlasts_a_key_frame_but_not_a_cut_or_a_low_frame_rate(levels, longest):
    assert longest_stillness(np.full((len(levels), 1, 8, 8), np.reshape(levels, (-1, 1, 1, 1)), np.uint8)) == longest


def test_level_and_bandwidth_of_known_signals():
    time = np.arange(32000) / 16000
    tone = measure((0.1 * np.sin(2 * np.pi * 500 * time) * (time < 0.5)).astype(np.float32), 16000)
    assert (tone.level, tone.sounding) == pytest.approx((20 * np.log10(0.1 / 2**0.5), 0.25), abs=0.02)
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(0, 0.1, 32000))
    assert measure(np.fft.irfft(spectrum).astype(np.float32), 16000).bandwidth == 8000
    spectrum[2 * 3400 :] = 0
    assert measure(np.fft.irfft(spectrum).astype(np.float32), 16000).bandwidth == pytest.approx(3400, abs=250)


@pytest.mark.parametrize("step", [1000, 4097, 20000])
def test_clipping_is_counted_alike_wherever_blocks_end(step):
    samples, clipping = np.clip(voice(1), -0.2, 0.25)[:, None], Clipping()
    for start in range(0, len(samples), step):
        clipping.add(samples[start : start + step])
    flat = sum(np.count_nonzero((samples[1:] == top) & (samples[:-1] == top)) for top in (samples.min(), samples.max()))
    assert clipping.share() == flat / len(samples) > 0.01

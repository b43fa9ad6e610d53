"""`silent` tells speech from hiss, hum, clicks and zeros, whatever their level."""

import numpy as np
import pytest
import scipy.signal
import soxr
from corpora import build
from encoders import decode, encode
from report.planting import read_corpus
from report.spoilt import SAMPLE, findings

from prep.core import columns
from prep.media.audio.measures import measure
from prep.report.findings import examine_version
from prep.store.versions import Version

RATE = 16000
CODECS = {
    "flac": ("flac", RATE),
    "mp3": ("libmp3lame", 44100),
    "m4a": ("aac", RATE),
    "opus": ("libopus", 48000),
    "wav": ("pcm_mulaw", 8000),
}


def read(path):
    samples, rate = decode(path)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


def spoken(number):
    return read(SAMPLE / f"audio/train_{number:02}.wav"), (SAMPLE / f"text/train_{number:02}.txt").read_text("utf-8")


def at_level(samples, db):
    """With its loudest tenth of a second at that many dBFS."""
    return samples * (10 ** (db / 10) / np.convolve(samples**2, np.full(1600, 1 / 1600)).max()) ** 0.5


def row(folder, name, samples, text="some words", suffix="flac"):
    codec, rate = CODECS[suffix]
    encode(folder / f"{name}.{suffix}", soxr.resample(samples, RATE, rate), rate, codec)
    return {"id": f"{name}.{suffix}", "audio": f"{name}.{suffix}", "text": text}


def noises(seconds=3):
    rng, time = np.random.default_rng(0), np.arange(seconds * RATE) / RATE
    hiss = rng.normal(size=len(time))
    rumble = scipy.signal.lfilter([1], [1, -0.98], hiss)
    hum = sum(np.sin(2 * np.pi * 50 * harmonic * time) / harmonic for harmonic in range(1, 20))
    clicks = (time % 0.4 < 1 / RATE) * 1.0
    return {
        "hiss": hiss,
        "rumble": rumble,
        "hum": hum,
        "hum in hiss": hum + hiss / 5,
        "whine": np.sin(2 * np.pi * 1000 * time),
        "clicks": clicks,
        "clicks in rumble": clicks + rumble / 5000,
        "hiss that stops": hiss * (time < 1.5),
        "hum that comes and goes": hum * (time % 1 < 0.5),
        "rumble that swells": rumble * (1.1 + np.sin(9 * time)),
    }


@pytest.mark.parametrize("stages", [["load_audio"], ["load_audio", "normalize_loudness"]])
def test_quiet_speech_is_not_silent_and_noise_at_its_level_is(tmp_path, stages):
    speech = [
        row(tmp_path, f"speech {db}", at_level(spoken(number)[0], db), spoken(number)[1], suffix)
        for number, suffix in enumerate(CODECS, 1)
        for db in (-52, -65)
    ]
    empty = [row(tmp_path, name, at_level(samples, -55)) for name, samples in noises().items()]
    empty += [row(tmp_path, name, at_level(noises()[name], -60), suffix="mp3") for name in ("hiss", "hum")]
    empty += [row(tmp_path, f"loud {name}", at_level(noises()[name], -40)) for name in ("hiss", "hum", "clicks")]
    empty += [row(tmp_path, "zeros", np.zeros(RATE)), row(tmp_path, "lost", at_level(spoken(9)[0], -90))]
    assert findings(build(tmp_path, speech + empty, stages))["silent"] == [each["id"] for each in empty]


def test_pauses_are_not_silence_unless_the_words_cannot_fit_between_them(tmp_path):
    (samples, text), pause = spoken(30), np.zeros(10 * RATE)
    bang = np.random.default_rng(0).uniform(-0.9, 0.9, RATE // 8)
    rows = [row(tmp_path, number, *spoken(number)) for number in range(1, 13)]
    rows += [
        row(tmp_path, "pauses", np.concatenate([pause, samples, pause]), text),
        row(tmp_path, "bang", np.concatenate([bang, pause, at_level(samples, -45)]), text),
        row(tmp_path, "died", np.concatenate([samples[: RATE // 3], pause]), f"{text} " * 8),
    ]
    found = findings(build(tmp_path, rows))
    assert found["silent"] == found["speaking_rate"] == ["died.flac"]


def test_real_recordings_and_single_words_turned_down_are_not_silent(real_data, tmp_path):
    rows, suffixes = [], list(CODECS)
    for at, each in enumerate(each for name in ("LibriSpeech", "hi") for each in read_corpus(real_data, name)[::20]):
        samples = at_level(read(each["audio"])[: 6 * RATE], -52 - 2 * at)
        rows.append(row(tmp_path, at, samples, each["text"], suffixes[at % len(suffixes)]))
    sentence = read(real_data / "grid/bbaf2n.mpg")
    for start, stop, word in map(str.split, (real_data / "grid/bbaf2n.align").read_text().splitlines()):
        if word in ("bin", "blue", "two", "now"):
            samples = at_level(sentence[int(start) * RATE // 25000 : int(stop) * RATE // 25000], -58)
            rows += [row(tmp_path, word, samples, word), row(tmp_path, f"{word} alone", np.pad(samples, 40000), word)]
    assert len(rows) == 18
    assert "silent" not in findings(build(tmp_path, rows))


def test_a_version_stored_without_the_measurement_is_judged_alike(tmp_path, monkeypatch):
    rows = [row(tmp_path, "speech", at_level(spoken(1)[0], -60)), row(tmp_path, "hum", at_level(noises()["hum"], -60))]
    version, stored = Version.open(build(tmp_path, rows).path), Version.rows
    monkeypatch.setattr(Version, "rows", lambda *given: stored(*given).drop_columns([columns.SPEECH]))
    found = {each["check"]: each["ids"] for each in examine_version(version).as_json()["findings"]}
    assert found["silent"] == ["hum.flac"]


@pytest.mark.parametrize("offset", [30, 1600, -9000])
def test_a_constant_offset_changes_neither_level_nor_bandwidth(offset):
    hiss = np.random.default_rng(0).normal(0, 1.5, 30_000).round().astype(np.int16)
    measures = measure(hiss + np.int16(offset), RATE)
    assert measures.bandwidth == RATE / 2
    assert measures.level == pytest.approx(20 * np.log10(hiss.std() / 32768), abs=1)
    assert measures.speech == 0

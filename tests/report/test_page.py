"""report.html, as browsers show it and as it grows."""

import io
import re
import shutil
from base64 import b64decode

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import build
from report.spoilt import SAMPLE

from prep.checks.base import Corpus
from prep.report.diffs import word_diff
from prep.report.findings import examine, examine_version
from prep.report.page import draw_page
from prep.store.versions import Version


def test_it_loads_alone_plays_a_clip_and_keeps_markup_as_text(browser, hostile, tmp_path):
    page = shutil.copy(hostile[0].report, tmp_path / "alone.html")
    browser.open(page, 1200)
    assert browser.evaluate("document.querySelector('#clipped .transcript').textContent") == hostile[1]["train_25"]
    assert browser.evaluate("[window.broken ?? 0, document.scripts.length]") == [0, 1]
    assert browser.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert browser.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    assert browser.evaluate("document.querySelectorAll('#frozen_video :is(.strip, .spectrogram, audio)').length") == 3

    browser.click("#clipped .spectrogram", across=0.1)
    played = browser.evaluate(
        """new Promise((resolve, reject) => {
            const audio = document.querySelector('#clipped audio');
            setInterval(() => audio.ended && resolve(audio.played.end(0) - audio.played.start(0)), 20);
            setTimeout(() => reject(`it stands at ${audio.currentTime} s`), 60000);
        })"""
    )
    assert played > 0.8 * soundfile.info(SAMPLE / "audio/train_25.wav").duration

    assert (browser.requests(), browser.problems()) == ([], [])


@pytest.mark.parametrize("width", [360, 1200])
def test_nothing_is_wider_than_the_screen(browser, hostile, width):
    browser.open(hostile[0].report, width)
    assert browser.evaluate("document.documentElement.scrollWidth") == width


def test_it_opens_with_the_verdict_and_has_every_chart(spoilt):
    page = spoilt[1].report.read_text()
    headings = re.findall(r"<h[123][^>]*>([^<]+)</h", page)
    assert headings[0] == "5 errors and 10 warnings touch 18 of 47 rows, with 1 more rejected"
    charts = ["From read to kept", *(f"Hours by {noun}" for noun in ("split", "speaker", "language", "source"))]
    charts += ["Duration", "Tokens", "Speaking rate", "Tokens against duration", "Padding", "Alphabet"]
    assert set(charts) <= set(headings)
    assert re.findall(r'<li class="rare"[^>]*><b>(.)', page) == ["ã", "ñ", "\N{CYRILLIC SMALL LETTER O}"]


def test_a_clip_is_the_rows_own_sound(spoilt):
    section = spoilt[1].report.read_text().partition('id="duration_mismatch"')[2]
    clip, _ = soundfile.read(io.BytesIO(b64decode(re.search(r'audio/wav;base64,([^"]+)', section)[1])))
    source, _ = soundfile.read(SAMPLE / "audio/train_21.wav")
    length = min(len(clip), len(source))
    assert length > 0.95 * len(source)
    assert np.abs(clip[:length] - source[:length]).max() < 0.02


def test_outliers_and_bins_are_plotted_and_the_size_does_not_follow_the_rows(tmp_path):
    def page(count):
        seconds = np.random.default_rng(0).uniform(2, 12, count).round(2).tolist()
        rows = [
            {"audio": f"{at}.wav", "duration": each, "text": "ab" * round(6 * each + at % 5), "speaker": str(at)}
            for at, each in enumerate(seconds)
        ]
        rows[0]["text"] *= 4
        stages = ["tokenize", {"estimate_buckets": {"buckets": 3, "sub_buckets": 2}}]
        # Every test row leaks, so that findings grow with the corpus too.
        return build(tmp_path / str(count), {"train": rows, "test": rows[1::2]}, stages).report.read_text()

    small, large = page(1000), page(10_000)
    assert (small.count('<circle class="outlier"'), small.count('<rect class="bin"')) == (1, 6)
    assert len(large) < 1.1 * len(small)


def test_long_and_grainy_rows_under_every_finding_fit_in_10_mb(spoilt):
    version = Version.open(spoilt[1].path)
    rows = pa.concat_tables([*map(version.rows, version.splits)] * 5)
    audio = [reference | {"size": 10**9} for reference in rows["audio"].to_pylist()]
    changed = {"duration": [30.0] * len(rows), "audio": pa.array(audio, rows["audio"].type)}
    rows = pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})
    rng = np.random.default_rng(0)
    media = {"audio": rng.uniform(-1, 1, 480_000), "video": rng.integers(256, size=(20, 3, 96, 96), dtype=np.uint8)}
    report = examine("long", rows, examine_version(version).rejected, version.info, None)
    assert 5e6 < len(draw_page(report, lambda _, column: media[column])) < 10e6


def diff(text, heard, *stages):
    return list(
        word_diff(Corpus(pa.table({"text": [text], "hypothesis": [heard]}), pipeline={"stages": stages}), 0, 600)
    )


def test_the_diff_shows_no_error_that_transcribe_does_not_count():
    assert diff("ışık", "IŞIK", {"transcribe": {"language": "tr"}}) == [("equal", "ışık")]
    stages = {"numbers_to_words": {"language": "en"}}, {"clean_text": {"replace": {"colour": "color"}}}
    assert diff("one color", "1 colour", *stages) == [("equal", "one color")]


def test_the_diff_pairs_what_was_written_with_what_was_heard():
    runs = [("equal", "the"), ("missing", "red"), ("added", "bread"), ("equal", "hen sat"), ("added", "down")]
    assert diff("The red hen, sat.", "THE BREAD HEN SAT DOWN") == runs

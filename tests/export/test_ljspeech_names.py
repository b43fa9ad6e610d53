"""What a person reads in an LJSpeech export's metadata.csv."""

import re

import pytest
from corpora import write_clips, write_pipeline

import prep


def test_names_are_short_and_the_raw_text_keeps_its_digits(tmp_path):
    pytest.importorskip("num2words")
    ids = ["book/a.wav", "b.flac@1.5-4", "c.wav", "C.mp3", "é.wav"]
    rows = [row | {"id": id_, "text": "Room 12."} for row, id_ in zip(write_clips(tmp_path, 5), ids, strict=True)]
    stages = [{"numbers_to_words": {"language": "en", "keep_raw": True}}, "load_audio"]
    version = prep.run(write_pipeline(tmp_path, rows, stages), workers=0)
    prep.export_version(version, tmp_path / "tts", "ljspeech", workers=0)
    names, raw, text = zip(
        *(line.split("|") for line in (tmp_path / "tts/metadata.csv").read_text().splitlines()), strict=True
    )
    assert [re.sub("~.{16}", "~", name) for name in names] == ["book_a", "b_1_5-4", "c_wav~", "C_mp3~", "wav~"]
    assert {path.stem for path in (tmp_path / "tts/wavs").iterdir()} == set(names)
    assert (set(raw), set(text)) == ({"Room 12."}, {"Room twelve."})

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


def test_keep_raw_leaves_the_raw_text_that_a_source_gave(tmp_path):
    pytest.importorskip("num2words")
    rows = [{"id": "a", "text": "Doctor No.", "raw_text": "Dr. No."}, {"id": "b", "text": "Room 12."}]
    stages = [{"numbers_to_words": {"language": "en", "keep_raw": True}}]
    train = prep.load(prep.run(write_pipeline(tmp_path, rows, stages), workers=0))["train"]
    assert list(train["raw_text"]) == ["Dr. No.", "Room 12."]
    assert "source_raw_text" not in train.column_names


@pytest.mark.parametrize("place", [0, 1])
def test_a_corrected_row_does_not_export_its_old_raw_text(tmp_path, place):
    pytest.importorskip("num2words")
    texts = {"text": "Room twelve.", "raw_text": "Room 12."}
    rows = [row | texts | {"id": id_} for row, id_ in zip(write_clips(tmp_path, 3), "abc", strict=True)]
    (tmp_path / "corrections.jsonl").write_text(
        '{"id": "a", "text": "Hall six."}\n{"id": "b", "text": "Room twelve."}\n'
    )
    stages = [{"numbers_to_words": {"language": "en", "keep_raw": True}}, "load_audio"]
    stages.insert(place, "correct")
    version = prep.run(write_pipeline(tmp_path, rows, stages), workers=0)
    prep.export_version(version, tmp_path / "tts", "ljspeech", workers=0)
    lines = (tmp_path / "tts/metadata.csv").read_text().splitlines()
    assert lines == ["a|Hall six.|Hall six.", "b|Room 12.|Room twelve.", "c|Room 12.|Room twelve."]

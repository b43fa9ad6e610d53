"""`prep init` on folders of long recordings."""

import json

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from manual import typed
from ruamel.yaml import YAML

from prep.config.init.template import pipeline_text
from prep.config.pipeline import load_pipeline
from prep.sources.discovery.survey import Survey

ENGLISH = "It was the best of the days that he had, and she was in the house with a friend of his.\n"
GERMAN = "Es war einmal ein König, der hatte drei schöne Töchter und lebte glücklich.\n"


def init(folder, monkeypatch, seconds, texts):
    (corpus := folder / "corpus").mkdir()
    for number, length in enumerate(seconds):
        soundfile.write(corpus / f"part{number}.flac", np.zeros(8000 * length, np.int16), 8000)
    for name, text in texts.items():
        (corpus / name).write_text(text)
    monkeypatch.chdir(folder)
    typed("init corpus")
    names = [entry.name for entry in load_pipeline(folder / "pipeline.yaml").entries]
    return names, YAML(typ="safe").load(folder / "pipeline.yaml")


@pytest.mark.parametrize("texts", [{}, {"README.txt": ENGLISH * 99, "guests.txt": ENGLISH}])
def test_podcasts_are_cut_and_transcribed(tmp_path, monkeypatch, texts):
    names, written = init(tmp_path, monkeypatch, [90, 5, 5], texts)
    assert names[:5] == ["segment", "load_audio", "transcribe", "clean_text", "tokenize"]
    assert written["stages"][2] == {"transcribe": {"fill_text": True}}


def test_utterances_with_one_long_one_are_not_cut(tmp_path, monkeypatch):
    assert init(tmp_path, monkeypatch, [35, 20, 20], {})[0][0] == "load_audio"


@pytest.mark.parametrize(("text", "names_model"), [(ENGLISH, False), (GERMAN, True)])
def test_chapters_with_their_texts_are_aligned(tmp_path, monkeypatch, text, names_model):
    names, written = init(tmp_path, monkeypatch, [60, 60], {"part0.txt": text * 9, "part1.txt": text * 9})
    assert names[:2] == ["align", "clean_text"]
    assert ("model" in written["stages"][0]["align"]) == names_model


@pytest.mark.parametrize("name", ["book.txt", "transcript.txt", "2435-0.txt"])
def test_chapters_with_one_book_are_aligned_to_it(tmp_path, monkeypatch, name):
    _, written = init(tmp_path, monkeypatch, [60, 60], {name: ENGLISH * 40, "LICENSE.txt": ENGLISH * 40})
    assert written["stages"][0] == {"align": {"text": f"corpus/{name}", "max_seconds": 20}}
    assert written["splits"]["train"]["columns"] == {"text": None}


def test_rows_that_align_made_keep_their_words_through_segment(tmp_path):
    survey = Survey()
    for name, text in (("train", ENGLISH), ("test", None)):
        entry = {"path": tmp_path / f"{name}.csv"}
        rows = pa.table({"audio.file": ["a.wav"], "audio_path": ["a.wav"], "row.stated_duration": [99]})
        survey.splits[name] = [entry]
        survey.sources.append((entry, rows.append_column("text", pa.array([text], pa.string()))))
    (tmp_path / "pipeline.yaml").write_text(pipeline_text(survey, "mixed", tmp_path))
    align, segment, *_ = load_pipeline(tmp_path / "pipeline.yaml").entries
    assert segment.step.keep_transcribed
    assert set(align.step.writes()) == {"text", *segment.step.keep}


def test_a_stray_long_file_among_many_utterances_is_no_reason_to_cut(tmp_path, monkeypatch):
    assert init(tmp_path, monkeypatch, [60] + [2] * 40, {})[0][0] == "load_audio"


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ({"duration": 5, "text": ENGLISH}, {"duration": 600, "text": ENGLISH}),
        ({"duration": 5, "text": ENGLISH}, {"duration": 600}),
        ({"duration": 600, "label": "calm"}, {"duration": 600, "label": "tense"}),
    ],
    ids=["long-form test set", "blind test set", "a label for each file"],
)
def test_files_that_are_meant_to_be_long_are_not_cut(tmp_path, monkeypatch, train, test):
    (corpus := tmp_path / "corpus").mkdir()
    for name, row in (("train", train), ("test", test)):
        soundfile.write(corpus / f"{name}.flac", np.zeros(800, np.int16), 8000)
        (corpus / f"{name}.jsonl").write_text(json.dumps({"audio": f"{name}.flac", **row}))
    monkeypatch.chdir(tmp_path)
    typed("init corpus")
    names = {entry.name for entry in load_pipeline(tmp_path / "pipeline.yaml").entries}
    assert not names & {"segment", "align", "transcribe"}

"""`prep init` for a mix of languages and for a TTS set, and the mix in `prep report`."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from corpora import write_clips
from manual import typed
from ruamel.yaml import YAML

from prep.config.pipeline import load_pipeline
from prep.sources.discovery.survey import survey_corpus

ENGLISH = "It was the best of the days that he had, and she was in the house with 2 friends."
GERMAN = "Es war einmal ein König, der hatte 3 schöne Töchter."
HINDI = "मैं गेंद खेलने जा रहा हूँ।"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source(name, text, count=2, **more):
    rows = [
        {"audio": row["audio"], "text": f"{text} {'a' * at}", **more}
        for at, row in enumerate(write_clips(Path("data", name), count))
    ]
    Path("data", name, "list.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def written():
    return YAML(typ="safe").load(Path("pipeline.yaml"))


def stage_names():
    return [entry.name for entry in load_pipeline(Path("pipeline.yaml")).entries]


def tags():
    survey = survey_corpus("data")
    found = {entry["path"].parent.name: entry.get("tags", {}).get("lang") for entry in survey.splits["train"]}
    return found, " ".join(survey.warnings)


def test_sources_without_a_language_get_the_one_that_their_folder_names():
    source("cv/German", GERMAN)
    source("pt_BR", "Era uma vez um rei.")
    source("de", HINDI, lang="hi")
    source("extra", GERMAN)
    found, warnings = tags()
    assert found == {"German": "de", "pt_BR": "pt-BR", "de": None, "extra": None}
    assert "extra/list.jsonl states no language, and other sources do" in warnings


@pytest.mark.parametrize("names", [("uk", "us"), ("french", "german"), ("en", "cv")])
def test_accents_and_other_short_names_are_not_languages(names):
    for name in names:
        source(name, ENGLISH)
    assert tags() == (dict.fromkeys(names), "")


def test_tagged_sources_are_held_out_by_language():
    source("de", GERMAN)
    source("hindi", HINDI)
    typed("init data")
    assert [entry["tags"] for entry in written()["splits"]["train"]] == [{"lang": "de"}, {"lang": "hi"}]
    assert all(hint in Path("pipeline.yaml").read_text() for hint in ("per: lang}", "weight: ", "# mix: {by: lang"))


def test_the_report_gives_the_mix_in_the_terminal_and_as_json():
    source("big", ENGLISH, 3, lang="en")
    source("small", GERMAN, 1, lang="de")
    splits = "splits: {train: [{path: data/big/list.jsonl, weight: 1}, {path: data/small/list.jsonl, weight: 4}]}\n"
    Path("pipeline.yaml").write_text(splits + "stages: [load_audio]\n")
    typed("run --workers=0")
    assert ["de", "1", "25.0%", "80.0%"] in [line.split()[:4] for line in typed("report").splitlines()]
    sources, languages = json.loads(typed("report --json"))["mix"]
    assert [each["name"] for each in sources["shares"]] == ["small/list.jsonl", "big/list.jsonl"]
    assert {each["name"]: each["of_draws"] for each in languages["shares"]} == pytest.approx({"de": 0.8, "en": 0.2})

    Path("pipeline.yaml").write_text(splits + "stages: [load_audio]\ntrain: {mix: {by: accent}}\n")
    typed("run --workers=0")
    report = json.loads(typed("report --json"))
    assert report["mix"] == []
    assert "No training row has a 'accent'" in report["notes"][-1]


def recording(name, **texts):
    Path("data").mkdir(exist_ok=True)
    soundfile.write(f"data/{name}.flac", np.zeros(8000 * 60, np.int16), 8000)
    for suffix, text in texts.items():
        Path(f"data/{name}.{suffix}").write_text(text)


CUE = f"1\n00:00:01,000 --> 00:00:05,000\n{ENGLISH}\n"
CLIPS = ["trim_silence", "filter_length", "normalize_loudness", "score_quality", "filter"]


@pytest.mark.parametrize(
    ("texts", "first"),
    [
        ({"srt": CUE}, ["clean_text", "numbers_to_words", "load_audio"]),
        ({"txt": ENGLISH * 9}, ["align", "clean_text", "numbers_to_words", "load_audio"]),
        ({"txt": GERMAN * 9}, ["align", "clean_text", "load_audio"]),
        ({}, ["segment", "load_audio", "transcribe", "clean_text", "drop_flagged"]),
    ],
)
def test_long_recordings_give_a_tts_pipeline(texts, first):
    recording("a", **texts)
    typed("init data --objective tts")
    assert stage_names() == first + CLIPS
    options = {name: each for stage in written()["stages"] if isinstance(stage, dict) for name, each in stage.items()}
    assert options["load_audio"] == {"sample_rate": 22050}
    assert options["clean_text"] == {"strip": "none", "case": "keep"}
    assert {each["max_seconds"] for each in options.values() if "max_seconds" in each} == {15}
    assert "train" not in written()

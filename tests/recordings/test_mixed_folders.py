"""A folder whose recordings have subtitles, a plain transcript or nothing, from `prep init` to `prep transcribe`."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from manual import typed
from recipes import follow
from talking import write_talk
from tiny_whisper import whisper_model
from typer.testing import CliRunner

import prep
from prep.cli import app
from prep.config.pipeline import load_pipeline
from prep.core import columns
from prep.core.errors import PrepError
from prep.sources.splits import Split, read_splits
from prep.stages.align.search import HAS_TEXT, MarkTexts
from prep.store.versions import Version
from prep.text.tokenizers.whisper import Segment, with_final_text

SAID = "It was the best of the days that he had."


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("talks").mkdir()


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return str(whisper_model(tmp_path_factory.mktemp("whisper"), timestamps=True))


def silence(name, seconds):
    soundfile.write(f"talks/{name}.flac", np.zeros(8000 * seconds, np.int16), 8000)


def subtitles(name, count):
    def clock(second):
        return f"00:{second // 60:02}:{second % 60:02},000"

    cues = (f"{at + 1}\n{clock(at)} --> {clock(at + 1)}\n{SAID} {at}\n\n" for at in range(count))
    Path(f"talks/{name}.srt").write_text("".join(cues))


@pytest.mark.parametrize("cues", [5, 110], ids=["few cues", "cues fill the sample"])
def test_init_uses_every_kind_of_recording(cues):
    for name in ("one", "two"):
        silence(name, cues)
        subtitles(name, cues)
    silence("plain", 35)
    Path("talks/plain.txt").write_text(SAID * 9)
    silence("memo", 40)
    ran = CliRunner().invoke(app, ["init", "talks", "--model", "openai/whisper-tiny"])
    pipeline = load_pipeline("pipeline.yaml")
    steps = {entry.name: entry.step for entry in pipeline.entries}
    assert list(steps)[:5] == ["align", "segment", "join_segments", "load_audio", "transcribe"]
    assert (steps["align"].keep_timed, steps["segment"].keep_transcribed) == (True, True)
    assert pipeline.settings.train["model"] == str(steps["tokenize"].vocab) == "openai/whisper-tiny"
    assert list(pipeline.settings.splits) == ["train", "validation"]
    assert "rejected" not in ran.output


def test_init_holds_nothing_out_of_one_transcribed_recording():
    silence("one", 5)
    subtitles("one", 5)
    silence("memo", 40)
    typed("init talks --objective whisper")
    assert list(load_pipeline("pipeline.yaml").settings.splits) == ["train"]


def test_align_can_leave_timed_rows():
    silence("one", 2)
    subtitles("one", 2)
    silence("plain", 1)
    Path("talks/plain.txt").write_text(SAID)
    rows = read_splits({"train": Split.model_validate("talks")}).rows
    marks = (MarkTexts(has_book=False, keep_timed=keep).run(rows).columns[HAS_TEXT] for keep in (False, True))
    assert [each.to_pylist() for each in marks] == [[True, True, True], [False, False, True]]


@pytest.mark.parametrize("seed", range(4))
def test_recordings_with_transcripts_are_the_ones_held_out(seed):
    for number in range(12):
        silence(number, 1)
        if number < 2:
            subtitles(number, 1)
    held = {"holdout": {"from": "train", "share": 0.3, "seed": seed, "whole_recordings": True}}
    rows = read_splits({"train": Split.model_validate("talks"), "dev": Split.model_validate(held)}).rows.to_pylist()
    assert [row["text"] for row in rows if row[columns.SPLIT] == "dev"] == [f"{SAID} 0"]


def test_files_with_no_transcript_are_filled_and_not_rejected(whisper):
    for seed, name in enumerate(("plain", "memo")):
        write_talk(Path(f"talks/{name}.flac"), [(0, 1)], 1, seed)
    Path("talks/plain.txt").write_text(SAID)
    stages = ["load_audio", {"transcribe": {"model": whisper, "language": "en", "fill_text": True}}]
    result = prep.run({"splits": {"train": "talks"}, "stages": stages}, workers=0)
    rows = Version.open(result.path).rows("train").to_pylist()
    assert {row["id"]: row["model_labelled"] for row in rows} == {"memo.flac": True, "plain.flac": False}


def test_a_held_out_recording_that_states_no_language_raises_no_alarm():
    for name in ("one", "two"):
        silence(name, 3)
        subtitles(name, 3)
    Path("talks/one.srt").rename("talks/one.en.srt")
    for seed in range(4):
        splits = {"train": "talks", "dev": {"from": "train", "share": 0.5, "seed": seed}}
        assert prep.run({"splits": splits}, workers=0).findings["language_not_held_out"] == 0


def test_a_transcript_of_a_whole_window_spans_all_its_segments():
    assert with_final_text([Segment(0, 2, ""), Segment(3, 5, ""), Segment(6, 9, "")], SAID) == [Segment(0, 9, SAID)]


def test_transcribe_prints_each_stretch_of_speech_and_names_what_it_cannot_read(whisper):
    write_talk(Path("talks/new [1] é.flac"), [(1, 3), (6, 8)], 9)
    subtitles("new [1] é", 1)
    Path("talks/broken.mp3").write_bytes(b"no audio")
    options = ["--model", whisper, "--language=en", "--workers=0"]
    ran = CliRunner().invoke(app, ["transcribe", "talks/new [1] é.flac", "talks/broken.mp3", *options, "--json"])
    segments = json.loads(ran.stdout)["segments"]
    assert [each[edge] for each in segments for edge in ("start", "end")] == pytest.approx([1, 3, 6, 8], abs=0.6)
    assert all(each["text"] and SAID not in each["text"] for each in segments)
    assert (ran.exit_code, "broken.mp3" in ran.stderr) == (1, True)
    assert [path.name for path in Path().iterdir()] == ["talks"]


def test_transcribe_says_when_nobody_speaks(whisper):
    silence("quiet", 2)
    with pytest.raises(PrepError, match=r"^Found no speech in talks\.$"):
        typed(f"transcribe talks --model {whisper} --workers=0")


def test_transcribe_asks_for_a_model():
    with pytest.raises(PrepError, match="--model"):
        typed("transcribe talks")


def test_the_recipe_goes_from_a_folder_to_a_new_recordings_text():
    whisper_model(Path("openai/whisper-small"), timestamps=True)
    for seed in range(3):
        write_talk(Path(f"talks/{seed}.flac"), [(0, 2)], 2, seed)
        subtitles(seed, 2)
    Path("talks").rename("recordings")
    write_talk(Path("new.flac"), [(1, 3)], 4)

    def adapt(line):
        return line.replace("new.m4a", "new.flac --workers=0")

    (output,) = follow("Fine-tune Whisper on your recordings", adapt=adapt)
    assert output.count("validation: WER") == 2
    assert output.splitlines()[-2] == "new.flac"

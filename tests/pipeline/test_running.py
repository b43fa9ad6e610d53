"""Accounting for rows, users' own stages, and what the terminal shows."""

import json
import os
import pty
import subprocess
import sys

import pytest
from corpora import PREP, ROOT, build, command, rejected, write_clips, write_pipeline

import prep

IMPORT_TIMES = {"PYTHONPROFILEIMPORTTIME": "1"}
OWN_STAGES = """
import pyarrow.compute as pc
import prep

class CountWords(prep.Filter):
    at_least: int = 1

    def reads(self):
        return ["text"]

    def writes(self):
        return ["words"]

    def run(self, rows):
        print("counting")
        words = pc.list_value_length(pc.utf8_split_whitespace(rows["text"]))
        few = prep.Rejection(pc.less(words, self.at_least), "few_words", lambda row: f"{words[row]} word")
        return prep.Outcome({"words": words}, [few], files={"words/most.txt": str(pc.max(words)).encode()})

class Size(prep.Stage):
    def writes(self):
        return ["size"]

    def run(self, rows):
        return prep.Outcome({"size": [1] * len(rows)})

class Short(CountWords):
    def run(self, rows):
        return prep.Outcome({"words": [1]})

class Undeclared(CountWords):
    def run(self, rows):
        return prep.Outcome({"other": rows["text"]})

class Escapes(CountWords):
    def run(self, rows):
        return prep.Outcome(files={"../out.txt": b""})
"""


def missing(count):
    return [{"id": f"gone{number}", "audio": f"gone{number}.wav", "text": "a"} for number in range(count)]


@pytest.fixture
def own_stages(tmp_path, monkeypatch):
    (tmp_path / "own_stages.py").write_text(OWN_STAGES)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_sample_pipeline_needs_no_heavy_library(tmp_path):
    ran = command("run", ROOT / "pipelines/av_asr.yaml", "--output", tmp_path, "--json", env=os.environ | IMPORT_TIMES)
    result = json.loads(ran.stdout)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"torch", "datasets", "transformers", "librosa"}
    loaded = prep.load(result["path"])
    for split, counts in result["splits"].items():
        lines = (ROOT / f"manifests/sample/{split}.csv").read_text().splitlines()
        assert counts["read"] == len(lines) - 1 == counts["kept"] == len(loaded[split])
    assert list(loaded["test"][0])[:6] == ["id", "text", "labels", "duration", "audio", "video"]


def test_help_imports_no_data_library():
    shown = command("--help", env=os.environ | IMPORT_TIMES)
    assert "run" in shown.stdout
    assert "typer" in shown.stderr
    assert "numpy" not in shown.stderr
    assert "pyarrow" not in shown.stderr


def test_the_summary(tmp_path):
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 9, seconds=4) + missing(1))
    ran = command("run", pipeline)
    lines = [line.split() for line in ran.stdout.splitlines()]
    assert ["train", "10", "9", "1", "0.0101"] in lines
    assert ["missing", "train", "1"] in lines
    assert len(eval(ran.stdout.rpartition(" with ")[2])["train"]) == 9
    assert "9/9 rows" in ran.stderr


def test_a_terminal_gets_a_bar(tmp_path):
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 40))
    terminal, screen = pty.openpty()
    subprocess.run([*PREP, "run", pipeline], stderr=screen, check=True, env=os.environ | {"TERM": "xterm"})
    shown = os.read(terminal, 1 << 16).decode()
    assert "━" in shown
    assert "rows/s" in shown
    assert " left" in shown


def test_a_mistake_gets_a_short_message_whose_text_stays_text(tmp_path):
    ran = command("run", write_pipeline(tmp_path, [{"audio": "[red]\x1b[2J.wav", "text": "a"}]))
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "[red]\\x1b[2J.wav" in ran.stderr
    assert "Traceback" not in ran.stderr


def test_too_many_unreadable_rows_fail_the_run_and_keep_the_work(tmp_path):
    good = write_clips(tmp_path, 18)
    (tmp_path / "junk.wav").write_text("junk")
    splits = {"train": good, "test": good + missing(2) + [{"audio": "junk.wav", "text": "a"}]}
    with pytest.raises(prep.PrepError, match=r"(?s)3 of 21 rows of the split 'test'.*'missing', in 2 rows.*gone0.wav"):
        build(tmp_path, splits)
    assert not (tmp_path / "build/versions").exists()
    result = build(tmp_path, {**splits, "test": splits["test"][:-1]})
    assert (result.splits["test"]["rejected"], result.decoded["audio"]) == (2, 0)


def test_missing_files_get_a_suggestion(tmp_path):
    rows = [{**row, "audio": f"/other/machine/clips/{row['audio']}"} for row in write_clips(tmp_path / "clips", 3)]
    with pytest.raises(prep.PrepError, match=r"(?s)no such file\n.*/other/machine"):
        build(tmp_path, rows)


def test_a_split_that_ends_empty_fails_the_run(tmp_path):
    with pytest.raises(prep.PrepError, match=r"(?s)All 2 rows of the split 'train'.*at filter_length"):
        build(tmp_path, write_clips(tmp_path, 2), ["load_audio", {"filter_length": {"min_seconds": 5}}])


def test_a_bad_manifest_line_is_accounted_for(tmp_path):
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 2), max_unreadable=0.5)
    with open(tmp_path / "train.jsonl", "a") as manifest:
        manifest.write('{"audio": "0.wav", "text": "cut sh\n')
    result = prep.run(pipeline, workers=1)
    (line,) = rejected(result).values()
    assert (result.splits["train"]["read"], line["stage"], line["source"]) == (3, "read", f"{tmp_path}/train.jsonl:3")


def test_an_unlabelled_split_is_kept(tmp_path):
    rows = write_clips(tmp_path, 4)
    result = build(tmp_path, {"train": rows[:2], "unlabelled": [{"audio": row["audio"]} for row in rows[2:]]})
    assert result.splits["unlabelled"]["kept"] == 2


def test_a_manifests_column_is_not_overwritten(tmp_path, own_stages):
    rows = [{**row, "labels": "happy", "size": "large"} for row in write_clips(tmp_path, 2)]
    row = prep.load(build(tmp_path, rows, ["tokenize", "own_stages:Size"]))["train"][0]
    assert (row["source_size"], row["size"]) == ("large", 1)
    assert (row["source_labels"], len(row["labels"]), row["audio_path"]) == ("happy", 8, "0.wav")


def test_a_users_stage(tmp_path, own_stages):
    rows = write_clips(tmp_path, 2)
    rows[0]["text"] = "one"
    pipeline = write_pipeline(tmp_path, {"train": rows, "test": rows}, ["own_stages:CountWords"])
    result = json.loads(command("run", pipeline, "--json", "--set", "own_stages:CountWords.at_least=2").stdout)
    assert {name: list(split["words"]) for name, split in prep.load(result["path"]).items()} == {
        "train": [2],
        "test": [1, 2],
    }
    line = rejected(result["path"])["clip0"]
    assert (line["stage"], line["reason"], line["detail"]) == ("own_stages:CountWords", "few_words", "1 word")
    everywhere = prep.run(pipeline, overrides={"stages.0": {"at_least": 2, "apply_to": "all"}}, workers=1)
    assert everywhere.splits["test"]["kept"] == 1
    assert (everywhere.path / "words/most.txt").read_text() == "2"


@pytest.mark.parametrize(
    ("name", "words"),
    [("Short", "1 values for 2 rows"), ("Undeclared", "does not name"), ("Escapes", "may not write '../out.txt'")],
)
def test_a_users_stage_that_breaks_the_contract(tmp_path, own_stages, name, words):
    with pytest.raises(prep.PrepError, match=words):
        build(tmp_path, write_clips(tmp_path, 2), [f"own_stages:{name}"])


def test_numbers_are_not_spelt_after_their_signs_are_stripped(tmp_path):
    rows = [row | {"text": "5%"} for row in write_clips(tmp_path, 1)]
    spell = {"numbers_to_words": {"language": "en"}}
    with pytest.raises(prep.PrepError, match="Put numbers_to_words before clean_text"):
        build(tmp_path, rows, [{"clean_text": {"signs": "strip"}}, spell])
    assert prep.load(build(tmp_path, rows, ["clean_text", spell]))["train"][0]["text"] == "five percent"
    built = build(tmp_path, rows, [{"clean_text": {"strip": "none"}}, spell, "clean_text"])
    assert prep.load(built)["train"][0]["text"] == "five percent"


def test_bins_describe_the_kept_rows_even_when_a_later_stage_rejects_some(tmp_path):
    rows = write_clips(tmp_path, 6)
    rows[2]["text"] = ""
    result = build(tmp_path, rows, ["load_audio", "estimate_buckets", "mfcc"])
    assert json.loads((result.path / "buckets.json").read_text())["rows"] == result.splits["train"]["kept"] == 5

"""Where a pipeline file changed since its run, export and push refuse, and other commands say so."""

import json
import os
import shutil
import warnings

import pytest
from corpora import write_clips
from store.projects import LONG_ONLY, call, edit, exported, ids, project, run

import prep
from prep.config.locate import OutOfDate, find_version

OWN_STAGE = """
import prep

class Mark(prep.Stage):
    words: str = "words.txt"

    def run(self, rows):
        return prep.Outcome(notes=["one"])
"""


def change(pipeline):
    try:
        find_version(pipeline, must_be_current=True)
    except prep.PrepError as error:
        return str(error).partition("(")[2].partition(")")[0]
    return None


def test_a_filter_that_was_never_run(tmp_path):
    file = project(tmp_path / "a")
    old = run(file)
    call("tag", file, "v1")
    edit(file, stages=["load_audio", LONG_ONLY])
    for refused in (
        lambda: exported(file, tmp_path / "out"),
        lambda: exported(f"{file}@latest", tmp_path / "out"),
        lambda: prep.export_version(file, tmp_path / "out"),
        lambda: prep.push(file, "s3://never/reached"),
    ):
        with pytest.raises(prep.PrepError, match=f"filter_length was added.*prep run.*@{old.version}"):
            refused()
    assert not (tmp_path / "out").exists()
    for command in (
        ["report", file],
        ["verify", file],
        ["versions", file],
        ["show", file, "clip0", "--out", tmp_path / "row.png"],
        ["tag", file, "x"],
    ):
        assert call(*command).stderr.count("has changed since it was run") == 1, command
    with pytest.warns(OutOfDate, match="filter_length was added") as caught:
        assert len(prep.load(file)["train"]) == 3
    assert caught[0].filename == __file__
    assert exported(f"{file}@v1", tmp_path / "tag") == exported(f"{file}@{old.version}", tmp_path / "id") == [0, 1, 2]
    run(file)
    assert exported(file, tmp_path / "out") == [2]


def test_what_is_an_edit_and_what_is_not(tmp_path):
    stages = [{"clean_text": {"replace": {"a": "b", "b": "c"}}}, "load_audio"]
    file = project(tmp_path / "a", stages=stages)
    run(file)
    original = file.read_text()
    file.write_text(
        "# Reworded.\nstages:\n  - clean_text: {replace: {a: b, b: c}}\n  - load_audio: {sample_rate: 16000}\n"
        "splits: {train: [{path: ./train.jsonl}]}\noutput: ../build\nhang_seconds: 9\nmax_unreadable: 0.5\n"
        "train: {epochs: 2}\nexports: [{path: out}]\n"
    )
    assert change(file) is None
    edits = {
        "clean_text.replace was edited": {"stages": [{"clean_text": {"replace": {"b": "c", "a": "b"}}}, "load_audio"]},
        "load_audio.sample_rate was edited": {"stages": [stages[0], {"load_audio": {"sample_rate": 8000}}]},
        "stages was edited": {"stages": stages[::-1]},
        "clean_text was removed": {"stages": stages[1:]},
        "fliter was added": {"stages": [*stages, "fliter"]},
        "splits.test was added": {"splits": {"train": "train.jsonl", "test": {"from": "train", "share": 0.5}}},
    }
    for expected, settings in edits.items():
        file.write_text(json.dumps(json.loads(original) | settings))
        assert change(file) == expected
    file.write_text(original)
    assert change(file) is None


def test_an_edit_that_gives_a_stored_version(tmp_path):
    file = project(tmp_path / "a")
    first = run(file)
    for stages in (["load_audio", LONG_ONLY], ["load_audio", {"filter_length": {"max_seconds": 9}}]):
        edit(file, stages=stages)
        run(file, limit=3)
        assert change(file)
        run(file)
        assert change(file) is None
    assert find_version(file).id == first.version


def test_a_run_with_set(tmp_path):
    file = project(tmp_path / "a", stages=["load_audio", "filter_length"])
    run(file, overrides={"filter_length.min_seconds": 0.53})
    assert exported(file, tmp_path / "out") == [2]
    assert "built with --set filter_length.min_seconds" in call("report", file).stderr
    with warnings.catch_warnings(action="error", category=OutOfDate):
        assert ids(file) == [2]
    edit(file, stages=["load_audio", LONG_ONLY])
    assert call("report", file).stderr == ""
    edit(file, stages=["load_audio"])
    assert change(file) == "filter_length was removed"


def test_the_files_that_a_run_read(tmp_path):
    file = project(tmp_path / "a", stages=["dated_stages:Mark", {"tokenize": {"vocab": "vocab.txt"}}])
    manifest, vocab, code, words = map(file.with_name, ("train.jsonl", "vocab.txt", "dated_stages.py", "words.txt"))
    vocab.write_text("\n".join("Clip,!012"))
    code.write_text(OWN_STAGE)
    words.write_text("one")
    run(file)
    for path, old, new in (
        (manifest, "Clip", "Clap"),
        (vocab, "l\ni", "i\nl"),
        (code, "one", "two"),
        (words, "e", "o"),
    ):
        text, status = path.read_text(), path.stat()
        path.write_text(text.replace(old, new))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert change(file) == f"{path} was edited"
        path.write_text(text)
        assert change(file) is None
    code.write_text(f"# A comment.\n{OWN_STAGE}")
    manifest.unlink()
    assert change(file) is None


def test_the_transcripts_of_a_folder_and_of_kaldi(tmp_path):
    file = project(tmp_path / "a", splits={"train": "clips", "test": "kaldi"})
    write_clips(tmp_path / "a/clips", 1)
    (tmp_path / "a/kaldi").mkdir()
    (tmp_path / "a/kaldi/wav.scp").write_text(f"u {tmp_path}/a/1.wav\n")
    transcripts = [tmp_path / "a/clips/0.txt", tmp_path / "a/kaldi/text"]
    for path in transcripts:
        path.write_text("u one\n")
    for path in transcripts:
        run(file)
        path.write_text("u two\n")
        assert change(file) == f"{path} was edited"


def test_a_glob_gains_a_manifest(tmp_path):
    file = project(tmp_path / "a", splits={"train": "train*.jsonl"})
    run(file)
    file.with_name("notes.jsonl").write_text("{}")
    assert change(file) is None
    file.with_name("train2.jsonl").write_text("{}")
    assert change(file) == f"{file.with_name('train2.jsonl')} was added"


def test_transcripts_in_another_folder_or_in_one_list(tmp_path):
    for name, content in (("txt/0.txt", "the kettle"), ("transcripts.txt", "0 the kettle is on\n")):
        file = project(tmp_path / name[:3] / "a", splits={"train": "corpus"})
        write_clips(file.parent / "corpus/wav", 1)
        path = file.parent / "corpus" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
        assert "kettle" in prep.load(run(file))["train"][0]["text"]
        path.write_text(content.replace("kettle", "pot"))
        assert change(file) == f"{path} was edited"


def test_a_manifest_that_was_edited_since_a_run_that_left_no_record(tmp_path):
    file = project(tmp_path / "a")
    built = run(file)
    shutil.rmtree(built.path.parent / "pipelines")
    assert exported(file, tmp_path / "out") == [0, 1, 2]
    (manifest,) = file.parent.glob("*.jsonl")
    manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[:2]))
    with pytest.raises(prep.PrepError, match=f"{manifest.name} was saved again"):
        exported(file, tmp_path / "out")
    run(file)
    assert exported(file, tmp_path / "out") == [0, 1]

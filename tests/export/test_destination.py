"""Where an export goes, what it may replace, and how it is asked for."""

import json
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import datasets
import pytest
from corpora import command, write_clips, write_pipeline
from typer.testing import CliRunner

import prep
from prep.cli import app
from prep.core.settings import PipelinePath
from prep.export import shards, writing
from prep.export.destinations import folder as destination
from prep.export.formats.nemo import Nemo
from prep.export.formats.webdataset import Webdataset
from prep.export.serializing import json_line


def contents(folder):
    """Every file but the one that lists the others' times."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".prep-export-files"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def export(corpus, out, name="nemo", **options):
    return prep.export_version(corpus.version, out, name, **{"workers": 1} | options)


@pytest.mark.parametrize("name", ["nemo", "webdataset", "parquet"])
def test_workers_change_no_byte(plain, tmp_path, name, monkeypatch):
    monkeypatch.setattr(shards, "_QUICK_VALUES", 0)
    one, two = (export(plain, tmp_path / str(count), name, shard_rows=2, workers=count).path for count in (0, 2))
    assert contents(one) == contents(two)


def test_rejected_rows_and_other_splits_stay_behind(plain, tmp_path):
    assert b"missing.wav" in (plain.version / "report.html").read_bytes()
    written = b"".join(contents(export(plain, tmp_path / "out", splits="test-clean").path).values())
    assert b"the end" in written
    assert not any(word in written for word in (b"missing.wav", b"never exported", b"hello there"))


@pytest.mark.parametrize("few", [0, 1000])
def test_every_file_is_on_disk_before_the_export_appears(plain, tmp_path, monkeypatch, few):
    synced = set()

    def sync_everything(_):
        synced.update(tmp_path.rglob("*"))

    monkeypatch.setattr(destination, "_FEW_FILES", few)
    monkeypatch.setattr(destination, "sync", synced.add)
    monkeypatch.setattr(destination.ctypes, "CDLL", lambda *_, **__: SimpleNamespace(syncfs=sync_everything))
    out = export(plain, tmp_path / "out", shard_rows=3).path
    assert {destination.draft_folder(out) / path.relative_to(out) for path in out.rglob("*")} <= synced


def test_a_disk_that_fails_to_sync_leaves_no_export(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(destination, "_FEW_FILES", 0)
    monkeypatch.setattr(destination.ctypes, "CDLL", lambda *_, **__: SimpleNamespace(syncfs=lambda _: -1))
    with pytest.raises(OSError, match="draft"):
        export(plain, tmp_path / "out")
    assert not os.listdir(tmp_path)


def test_a_small_split_has_several_shards(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(Webdataset, "least_shard_values", sum(len(row[2]) for row in plain.splits["train"]) // 2)
    assert len(os.listdir(export(plain, tmp_path / "out", "webdataset").path / "train")) == 2


def test_only_a_change_is_redone(plain, hard, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    assert [export(plain, out).new, export(plain, out).new] == [True, False]
    (out / "train_manifest.json").unlink()
    assert export(plain, out).new
    assert export(plain, out, tarred=True).new
    assert export(hard, out, tarred=True).new
    assert contents(out) == contents(export(hard, tmp_path / "fresh", tarred=True).path)
    assert sorted(os.listdir(tmp_path)) == ["fresh", "out"]


@pytest.mark.parametrize(("name", "is_redone"), [("nemo", False), ("fairseq", True), ("lhotse", True)])
def test_a_moved_export_is_redone_only_if_it_names_its_folder(plain, tmp_path, name, is_redone):
    export(plain, tmp_path / "first", name).path.rename(tmp_path / "moved")
    assert export(plain, tmp_path / "moved", name).new == is_redone


def test_an_edit_to_a_file_that_an_option_names_is_a_change(plain, tmp_path, monkeypatch):
    class Noted(Nemo):
        notice: PipelinePath

    monkeypatch.setattr(writing, "format_class", lambda _: Noted)
    is_new = []
    for text in ("one", "one", "two"):
        (tmp_path / "notice").write_text(text)
        is_new.append(export(plain, tmp_path / "out", notice=tmp_path / "notice").new)
    assert is_new == [True, False, True]


def test_a_copy_with_new_times_is_still_the_same_export(plain, tmp_path):
    shutil.copytree(export(plain, tmp_path / "first").path, tmp_path / "copy", copy_function=shutil.copyfile)
    assert not export(plain, tmp_path / "copy").new
    assert export(plain, tmp_path / "copy", tarred=True).new


def test_other_folders_and_files_are_left_alone(plain, tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.txt").write_text("years of work")
    (tmp_path / "link").symlink_to("mine")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    causes = {"../mine": "not an export", "../link": "not an export", "../mine/thesis.txt": "is a file", ".": "in use"}
    for out, cause in (
        causes | {plain.version: "not an export", plain.version / "packs/x": "inside a version"}
    ).items():
        with pytest.raises(prep.PrepError, match=cause):
            export(plain, out)
    assert contents(tmp_path) == {"mine/thesis.txt": b"years of work"}


@pytest.mark.parametrize(
    ("name", "cause"), [("audio/notes.txt", "not part of"), ("train_manifest.json", "has changed")]
)
def test_what_a_user_added_or_edited_is_never_lost(plain, tmp_path, name, cause):
    out = export(plain, tmp_path / "out").path
    (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(prep.PrepError, match=f"{name} .*{cause}"):
        export(plain, out, tarred=True)
    assert contents(out) == before


def test_an_edit_that_keeps_the_size_is_never_lost(plain, tmp_path):
    manifest = export(plain, tmp_path / "out").path / "train_manifest.json"
    manifest.write_text(manifest.read_text().replace("hello", "jello"))
    with pytest.raises(prep.PrepError, match="has changed"):
        export(plain, tmp_path / "out", tarred=True)
    assert "jello" in manifest.read_text()


def test_caches_of_datasets_do_not_block_a_new_export(plain, tmp_path):
    out = export(plain, tmp_path / "out", "hf").path
    datasets.load_from_disk(out).shuffle(seed=0)
    assert list(out.glob("train/cache-*"))
    assert export(plain, out, "hf", raw=True).new


def test_a_failure_keeps_the_earlier_export(plain, tmp_path, monkeypatch):
    export(plain, tmp_path / "out")
    before, write = contents(tmp_path), Nemo.write_shard

    def fail_later(self, shard):
        write(self, shard)
        if shard.number:
            raise OSError("No space left on device")

    monkeypatch.setattr(Nemo, "write_shard", fail_later)
    with pytest.raises(OSError, match="No space"):
        export(plain, tmp_path / "out", shard_rows=2)
    assert contents(tmp_path) == before


def test_a_killed_export_shows_nothing_and_is_cleared(plain, tmp_path):
    script = (
        "import os, sys, prep; from prep.export.formats.nemo import Nemo;"
        "Nemo.finish = lambda *_: os.kill(os.getpid(), 9);"
        "prep.export_version(sys.argv[1], 'out', 'nemo', workers=1)"
    )
    assert subprocess.run([sys.executable, "-c", script, plain.version], cwd=tmp_path).returncode == -signal.SIGKILL
    assert contents(tmp_path)
    assert not (tmp_path / "out").exists()
    export(plain, tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]


def test_two_exports_do_not_share_a_folder(plain, tmp_path):
    with destination.drafting(tmp_path / "out"), pytest.raises(prep.PrepError, match="Another export"):
        export(plain, tmp_path / "out")


def test_json_lines_are_strict():
    assert json_line({"a": [float("nan"), 1.5], "b": "x\u2028é"}) == '{"a": [null, 1.5], "b": "x\\u2028é"}\n'.encode()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("parqet", {}, "Did you mean 'parquet'"),
        ("nemo", {"tared": True}, "Did you mean 'tarred'"),
        ("nemo", {"audio_format": "mp3"}, "Choose from: flac, opus, source, wav"),
        ("lhotse", {"shar": True, "root": "/data"}, "take no `root`"),
        ("hf", {"splits": "trian"}, "Did you mean 'train'"),
    ],
)
def test_mistakes_write_nothing(plain, tmp_path, name, options, cause):
    with pytest.raises(prep.PrepError, match=cause):
        export(plain, tmp_path / "out", name, **options)
    assert not os.listdir(tmp_path)


def test_a_version_without_audio(tmp_path):
    version = prep.run(write_pipeline(tmp_path, [{"id": "a", "text": "hi"}], ["tokenize"]))
    assert datasets.load_from_disk(prep.export_version(version, tmp_path / "hf").path)["train"]["text"] == ["hi"]
    assert datasets.load_dataset(str(prep.export_version(version, tmp_path / "pq", "parquet").path))["train"][0][
        "labels"
    ]
    with pytest.raises(prep.PrepError, match="Add load_audio"):
        prep.export_version(version, tmp_path / "nemo", "nemo")


def test_the_command(plain, tmp_path):
    done = command(
        "export", plain.version, tmp_path / "out", "--format", "lhotse", "--shar", "--split", "train", "--json"
    )
    assert json.loads(done.stdout)["rows"] == {"train": 7}
    assert (tmp_path / "out/train/recording.000000.tar").is_file()
    wrong = command("export", plain.version, tmp_path / "other", "--format", "nemo", "--raw")
    assert (wrong.returncode, wrong.stdout) == (1, "")
    assert wrong.stderr.startswith("Error: The format nemo has no option 'raw'.")


def test_the_command_lists_formats_with_their_options():
    listed = CliRunner().invoke(app, ["export", "--formats"]).stdout
    assert "tarred" in listed.partition("\nnemo: ")[2].partition("\nfairseq: ")[0]


def test_a_pipeline_writes_its_exports_once_and_never_in_a_preview(tmp_path):
    exports = [{"path": "hf", "raw": True}, {"format": "nemo", "path": "nemo", "splits": "train"}]
    rows = write_clips(tmp_path, 3)
    pipeline = write_pipeline(tmp_path, rows, exports=exports)
    assert not prep.run(pipeline, limit=2, workers=1).exports
    assert not (tmp_path / "hf").exists()
    assert [export.new for export in prep.run(pipeline, workers=1).exports] == [True, True]
    assert [export["new"] for export in json.loads(command("run", pipeline, "--json").stdout)["exports"]] == [False] * 2
    prep.run(write_pipeline(tmp_path, rows[1:], exports=exports), workers=1)
    assert sorted(datasets.load_from_disk(tmp_path / "hf")["train"]["id"]) == ["clip1", "clip2"]


@pytest.mark.parametrize(
    ("stage", "item", "message"),
    [
        ("load_audio", "path: b\n    format: nmo", r":6: unknown format 'nmo'. Did you mean 'nemo'"),
        ("load_audio", "path: b\n    rwa: true", r":6: .*Did you mean 'raw'"),
        ("load_audio", "path: b\n    shard_rows: 0", r":6: shard_rows: should be greater"),
        ("load_audio", "path: b\n    splits: [tran]", r":6: .*Did you mean 'train'"),
        ("load_audio", "hf", r":5: an export needs a `path:`"),
        ("load_audio", "path: a/b", r":5: .*overlaps the export at .*:4"),
        ("load_audio", "path: build", r":5: .*holds the store"),
        ("load_audio", "path: clips", r":5: .*is not an export"),
        ("clean_text", "{format: nemo, path: b}", r":5: .*Add load_audio"),
    ],
)
def test_a_mistake_in_the_pipeline_is_found_before_any_work(tmp_path, stage, item, message):
    write_clips(tmp_path / "clips", 1)
    text = f"splits: {{train: clips}}\nstages: [{stage}]\nexports:\n  - path: a\n  - {item}\n"
    (tmp_path / "pipeline.yaml").write_text(text)
    with pytest.raises(prep.PrepError, match=f"pipeline.yaml{message}"):
        prep.run(tmp_path / "pipeline.yaml")
    assert sorted(os.listdir(tmp_path)) == ["clips", "pipeline.yaml"]

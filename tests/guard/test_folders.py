"""Exports replace no source, and go into no part of a store."""

import json
import os
import shutil
from pathlib import Path

import pytest
from corpora import build, write_pipeline

import prep
from prep.guard.readers import Replaced

AGAIN = "--format webdataset --workers 0"


def reader(file, source, stages=("load_audio",), **settings):
    file = Path(file)
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps({"splits": {"train": source}, "stages": stages, **settings}, default=str))
    return file


@pytest.fixture
def shards(project):
    return prep.export_version("pipeline.yaml", "shards", "webdataset", shard_rows=1, workers=0).path


@pytest.mark.parametrize("source", ["shards/train", "shards/train/*.tar", "alias/train"])
def test_an_export_that_a_version_was_built_from_stays(shards, cli, refused, source):
    Path("alias").symlink_to("shards")
    assert prep.run(reader("second.yaml", source), workers=0).splits["train"]["kept"] == 4
    for pipeline in ("second.yaml", "pipeline.yaml"):
        for out in ("shards", "alias", "build/../shards/", f"file://{shards}"):
            refused(f"export {pipeline} {out} {AGAIN}", "is a source")
    assert "Already exported" in cli(f"export pipeline.yaml shards {AGAIN} --shard-rows 1").stdout


def test_so_does_one_that_a_distant_store_was_built_from(shards, refused, tmp_path):
    built = prep.run(reader(tmp_path / "far/pipeline.yaml", shards / "train", output="store"), workers=0)
    refused(f"export pipeline.yaml shards {AGAIN}", built.version)
    shutil.rmtree(built.path)
    assert prep.export_version("pipeline.yaml", "shards", "nemo", workers=0).new


def test_a_store_nearby_needs_no_note_in_the_users_cache(shards, refused, home):
    prep.run(reader("second.yaml", "shards/train"), workers=0)
    shutil.rmtree(home / "cache", ignore_errors=True)
    refused(f"export pipeline.yaml shards {AGAIN}", "is a source")


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("source", ["../out/train_manifest.json", "mine.jsonl"])
def test_a_source_stays_one_in_a_project_that_has_moved(project, refused, tmp_path, monkeypatch, move, source):
    audio = next(prep.export_version("pipeline.yaml", "out", "nemo", workers=0).path.rglob("0.wav"))
    reader("more/second.yaml", source, output="../build")
    Path("more/mine.jsonl").write_text(json.dumps({"audio": os.path.relpath(audio, "more")}) + "\n")
    prep.run("more/second.yaml", workers=0)
    monkeypatch.chdir(move(project, tmp_path / "moved"))
    refused(f"export pipeline.yaml out {AGAIN}", "is a source")


def test_a_pipeline_does_not_list_its_source_as_an_export(shards, refused):
    reader("second.yaml", "shards/train/*.tar", exports=[{"format": "webdataset", "path": "shards"}])
    refused("run second.yaml", r"second.yaml:1: .*shards is a source")


def test_a_source_that_has_not_been_run_yet_stays(shards, refused):
    version = prep.run("pipeline.yaml", workers=0).version
    reader("pipeline.yaml", "shards/train", name="corpus")
    refused(f"export pipeline.yaml@{version} shards {AGAIN}", "is a source|changed")


@pytest.mark.parametrize("link", ["none", "file", "folder"])
def test_a_manifest_elsewhere_may_name_an_exports_audio(project, refused, link):
    audio = next(prep.export_version("pipeline.yaml", "out", "nemo", workers=0).path.rglob("0.wav"))
    (project / "mine").mkdir()
    (project / "mine/linked.wav").symlink_to(os.path.relpath(audio, project / "mine"))
    (project / "mine/audio").symlink_to(audio.parent)
    named = {"none": audio, "file": "linked.wav", "folder": "audio/0.wav"}[link]
    build(project / "mine", [{"audio": named, "text": "hi"}], name="mine", output="../build")
    refused(f"export pipeline.yaml out {AGAIN}", "is a source")


def test_an_exports_tokenizer_may_be_a_vocabulary(project, refused):
    prep.run(reader("words.yaml", "train.jsonl", ["load_audio", "tokenize"]), workers=0)
    prep.export_version("words.yaml", "out", workers=0)
    prep.run(reader("frozen.yaml", "train.jsonl", [{"tokenize": {"vocab": "out/tokenizer"}}]), workers=0)
    refused(f"export words.yaml out {AGAIN}", "frozen")


def test_an_export_inside_the_corpus_or_beside_a_source_is_replaced(project, shards):
    prep.export_version("pipeline.yaml", "shards2", "nemo", workers=0)
    prep.run(reader("second.yaml", "shards2/train_manifest.json"), workers=0)
    assert prep.export_version("pipeline.yaml", "shards", "nemo", workers=0).new
    assert prep.export_version("pipeline.yaml", "build/exports/tmp", workers=0).new


@pytest.mark.parametrize(
    "out",
    [
        *("build/cache", "build/cache/new", "build/tmp", "build/tmp/new", "build/versions", "build/versions/new"),
        *("build/versions/corpus/tags", "build/models", "build/models/corpus", "build/train.lock"),
        *("link/new", "build/cache/../versions/x", "../other/build/cache/packs/x"),
    ],
)
def test_no_export_goes_into_a_part_of_any_store(project, refused, tmp_path, out):
    Path("link").symlink_to("build/versions")
    shutil.copytree("build", tmp_path / "other/build")
    refused(f"export pipeline.yaml {out}", "of the store")


def test_a_cache_on_another_disk_is_still_the_stores(project, refused, tmp_path):
    Path("build/cache").rename(tmp_path / "scratch")
    Path("build/cache").symlink_to(tmp_path / "scratch")
    for out in ("build/cache/new", "../scratch/new"):
        refused(f"export pipeline.yaml {out}", "of the store")


@pytest.mark.parametrize("part", ["cache", "tmp/x", "versions"])
def test_nor_into_a_store_that_is_yet_to_be_made(project, refused, part):
    reader("new.yaml", "train.jsonl", output="fresh", exports=[{"path": f"fresh/{part}"}])
    refused("run new.yaml", "of the store")


@pytest.mark.parametrize("out", ["..", "build", "/"])
def test_nor_over_a_folder_that_holds_the_corpus_or_the_store(project, refused, out):
    refused(f"export pipeline.yaml {out}", "in use|not an export|root folder")


@pytest.mark.parametrize("store", ["shards/store", "build/cache/store", "build/versions/x"])
def test_no_store_is_made_inside_another_output(shards, refused, store):
    refused(f"run pipeline.yaml --output {store}", "in the export|of the store")
    refused(f"report train.jsonl --store {store}", "in the export|of the store")


def test_an_export_says_what_its_reader_will_not_know(project):
    rows = [json.loads(line) for line in Path("train.jsonl").read_text().splitlines()]
    write_pipeline(project, {"a": rows[:1], "b": rows[1:3], "test": [rows[3], {"audio": "0.wav"}]})
    mix = [{"type": "nemo", "manifest_filepath": str(project / f"{name}.jsonl"), "weight": 1} for name in "ab"]
    Path("input_cfg.yaml").write_text(json.dumps(mix))
    mixed = prep.run(reader("mix.yaml", "input_cfg.yaml"), overrides={"splits.test": "test.jsonl"}, workers=0)
    notes = " ".join(prep.export_version(mixed, "out", "fairseq", workers=0).notes)
    assert "weights are not exported" in notes
    assert "1 row(s) in test have no transcript" in notes


def test_replacing_an_export_passes_litter_and_lists_the_corpus_once(project, cli, monkeypatch):
    cli("export out --format parquet --workers 0")
    (project / "out" / "._README.md").write_bytes(b"\0\5\26\7")
    listed, entries_of = [], Replaced._entries_of
    monkeypatch.setattr(Replaced, "_entries_of", lambda self, folder: listed.append(folder) or entries_of(self, folder))
    cli("export out --format nemo --workers 0")
    assert (project / "out" / "train_manifest.json").exists()
    assert listed
    assert len(listed) == len(set(listed))


def test_a_folder_that_was_added_to_an_export_is_named_whole(project, cli, refused):
    cli("export out --format nemo --workers 0")
    cli("export out/audio/more --format parquet --workers 0")
    refused("export out --format parquet --workers 0", "out/audio/more is not part of the export")

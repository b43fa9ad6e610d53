"""What a new user types, with the usual slips."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest
from corpora import ROOT, write_clips, write_pipeline
from manual import typed
from packaging.requirements import Requirement
from typer.testing import CliRunner

import prep
from prep.cli import app
from prep.config.locate import find_model, find_version
from prep.config.pipeline import load_pipeline
from prep.core.errors import PrepError, how_to_install
from prep.io.remote.ranges import cache_path
from prep.train.settings import TrainSettings


def corpus(name, count):
    write_pipeline(Path(name), write_clips(Path(name), count)).unlink()
    return f"{name}/train.jsonl"


@pytest.fixture
def built(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    typed(f"init {corpus('a', 3)}")
    return json.loads(typed("run --workers 0 --json"))


def test_commands_take_the_file_that_init_wrote(built):
    assert built["version"] in typed("report")
    assert built["version"] in typed("verify")
    assert json.loads(typed("buckets --json"))["rows"] == 3
    pipeline = load_pipeline("pipeline.yaml")
    assert pipeline.document.validate(TrainSettings, pipeline.settings.train).model == "facebook/wav2vec2-xls-r-300m"


def test_diff_of_one_version_looks_back_past_previews(built):
    with pytest.raises(PrepError, match="No version was made before"):
        typed("diff")
    typed("run --workers 0 --limit 2")
    last = json.loads(typed("run --workers 0 --set clean_text.case=upper --json"))
    assert json.loads(typed("diff --json"))["versions"] == [f"train@{run['version']}" for run in (built, last)]


def test_manifests_of_one_name_keep_their_own_versions(built):
    typed(f"init {corpus('b', 2)} --out b.yaml")
    prep.run("b.yaml", workers=0)
    assert [find_version(name).splits["train"]["kept"] for name in ("pipeline.yaml", "b.yaml")] == [3, 2]
    assert [version["name"] for version in json.loads(typed("versions b --json"))["versions"]] == ["b"]


def test_gc_deletes_downloads_only_when_asked(built, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    copy = cache_path("copies", "s3://corpora/a.arrow")
    copy.write_bytes(bytes(1000))
    freed = [json.loads(typed(f"gc --json {flags}"))["freed_bytes"] for flags in ("", "--downloads --dry-run")]
    assert (freed, copy.exists()) == ([0, 1000], True)
    typed("gc --downloads")
    assert not copy.exists()


def test_init_takes_a_folder_to_write_in(built):
    typed("init a --out new/")
    assert load_pipeline("new/pipeline.yaml").settings.name == "a"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("load_audio.sample_rate=16k", "^--set load_audio.sample_rate: should be a valid integer, not '16k'.$"),
        ("sample_rate=8000", r"Did you mean load_audio.sample_rate\?$"),
        ("trim_silence.top_db=30", "Add it under `stages:` first.$"),
        ("rate=8000", "as STAGE.OPTION"),
    ],
)
def test_slips_in_set(setting, message):
    with pytest.raises(PrepError, match=message):
        typed(f"run {ROOT}/pipelines/av_asr.yaml --set {setting}")


def test_the_trained_model_is_found_where_the_pipeline_puts_it(built):
    version = find_version("pipeline.yaml")
    with pytest.raises(PrepError, match="Run `prep train`"):
        find_model("pipeline.yaml", version)
    for folder in ("build/models/train", "runs/one"):
        Path(folder).mkdir(parents=True)
    assert find_model("train@latest", version).samefile("build/models/train")
    Path("pipeline.yaml").write_text(Path("pipeline.yaml").read_text() + "  output: runs/one\n")
    assert find_model("pipeline.yaml@latest", version).samefile("runs/one")


def test_a_path_of_the_wrong_kind_is_met_with_the_next_step(built):
    for line in ("run a", "run a/train.jsonl", "run pipeline.yml", "verify pipeline.yml --store empty"):
        with pytest.raises(PrepError, match="`prep init"):
            typed(line)
    with pytest.raises(PrepError, match="or a version in build: train@latest"):
        typed("verify pipeline.yml")
    for line in ("report build", "verify build"):
        with pytest.raises(PrepError, match="build is a store"):
            typed(line)


def test_the_version_may_be_left_out_before_another_argument(built):
    assert built["version"] in typed("export --format nemo shards")
    assert Path("shards/train_manifest.json").is_file()
    assert built["version"] in typed("tag first")
    row_id = prep.load("pipeline.yaml")["train"][0]["id"]
    assert json.loads(typed(f"show {row_id} --json"))["row"]["id"] == row_id


def test_a_version_alone_is_not_taken_for_the_folder_to_export_to(built):
    for version in ("pipeline.yaml", "mistyped.yml", "train", "train@latest", built["path"], ""):
        ran = CliRunner().invoke(app, ["export", *version.split()])
        assert ran.exit_code == 2
        assert "Missing argument 'OUT'" in ran.output


@pytest.mark.parametrize(("flag", "name"), [("", "hf"), ("--tarred", "nemo"), ("--shar", "lhotse")])
def test_a_flag_of_one_format_chooses_it(built, flag, name):
    assert json.loads(typed(f"export out {flag} --workers 0 --json"))["format"] == name


def test_an_option_of_training_is_set_under_train():
    with pytest.raises(PrepError, match=r"Write train\.steps\.$"):
        typed("train --set steps=2")


@pytest.mark.parametrize("slip", [".", "pipeline", "pipeline.yml", "train"])
def test_the_pipeline_file_that_is_there_is_suggested(built, slip):
    with pytest.raises(PrepError, match=r"Did you mean pipeline\.yaml\?"):
        typed(f"run {slip}")


def test_eval_of_a_stopped_run_names_its_checkpoint(built):
    version, run = find_version("pipeline.yaml"), Path("build/models/train")
    (run / "checkpoint-1").mkdir(parents=True)
    (run / "training.json").write_text("{}")
    with pytest.raises(PrepError, match=r"has not finished\. Run `prep train` to go on\.$"):
        find_model("pipeline.yaml", version)
    (run / "checkpoint-1/model.safetensors").touch()
    with pytest.raises(PrepError, match=r"--model .*checkpoint-1\.$"):
        find_model("pipeline.yaml", version)
    (run / "model.safetensors").touch()
    assert find_model("pipeline.yaml", version).samefile(run)


@pytest.mark.parametrize("name", ["हिंदी", "cafe\u0301"])
def test_a_name_may_have_combining_marks(built, name):
    Path("a").rename(name)
    for out in ("pipeline.yaml", f"{name}.yaml"):
        typed(f"init {name} --out {out} --force")
        assert prep.run(out, workers=0).name == name
    assert built["version"] in typed(f"verify {name}@latest")


def test_help_cuts_no_description_short():
    assert [line for line in typed("--help").splitlines()[1:] if line.endswith("...")] == []
    assert typed("--version") == f"prep {tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['version']}\n"


def test_a_missing_extra_is_named_by_its_libraries():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = shlex.split(how_to_install("train").partition("pip install ")[2])
    assert set(map(Requirement, named)) == set(map(Requirement, extras["train"]))

"""`show`, `report`, `buckets` and `init` replace only their own unchanged files."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
from corpora import build, command, voice, write_clips
from PIL import Image

import prep
from prep.core.errors import PrepError
from prep.guard.files import OutputFile
from prep.train.scoring.scores import Scores

BUCKETS = "buckets train.jsonl --source-config in.yaml"
# Two commands that give one file different content.
WRITERS = {
    "out.wav": ("show pipeline.yaml 0 --out", "show pipeline.yaml 1 --out"),
    "out.png": ("show pipeline.yaml 0 --out", "show pipeline.yaml 1 --out"),
    "out.html": ("report pipeline.yaml --html", "report train.jsonl --no-decode --html"),
    "out.csv": ("report pipeline.yaml --csv", "report train.jsonl --no-decode --csv"),
    "out.yaml": (f"{BUCKETS} -b 1 --output-config", f"{BUCKETS} -b 2 --output-config"),
}
each_writer = pytest.mark.parametrize("name", WRITERS)


@pytest.fixture(autouse=True)
def config(project):
    Path("in.yaml").write_text("train_ds:\n  batch_size: 4\n")


@each_writer
def test_a_command_replaces_its_own_file_until_that_is_edited(cli, refused, name):
    first, second = (f"{line} new/{name}" for line in WRITERS[name])
    out, contents = Path("new", name), []
    for line in (first, first, second, first):
        assert cli(line).exit_code == 0
        contents.append(out.read_bytes())
    assert contents[0] == contents[1] == contents[3] != contents[2]
    before = out.stat()
    out.write_bytes(contents[0][:-1] + b"!")
    os.utime(out, ns=(before.st_atime_ns, before.st_mtime_ns))
    refused(second, "has changed since")


@each_writer
def test_a_users_file_stays_under_any_name(refused, name):
    Path(name).write_text("<!doctype html>\nmine")
    Path(f"soft-{name}").symlink_to(name)
    os.link(name, f"hard-{name}")
    for out in (name, f"soft-{name}", f"hard-{name}", f"build/../{name}"):
        refused(f"{WRITERS[name][0]} {out}", "did not write it")


@each_writer
def test_no_file_goes_into_a_store_or_through_a_broken_link(refused, name):
    line = WRITERS[name][0]
    for folder in ("cache/packs", "tmp", "versions/corpus/tags"):
        refused(f"{line} build/{folder}/{name}", "of the store")
    refused(f"{line} {next(Path('build/versions').rglob('splits'))}/{name}", "never changes")
    Path(name).symlink_to("not-downloaded")
    refused(f"{line} {name}", "which is missing")
    refused(f"{line} s3://bucket/{name}", "a path on this machine")
    refused(f"{line} train.jsonl/{name}", "is a file")


@each_writer
def test_a_tilde_is_home_and_an_empty_file_is_free(cli, home, name):
    (home / name).touch()
    cli(f"{WRITERS[name][0]} ~/{name}")
    assert (home / name).stat().st_size
    assert not Path("~").exists()


def test_a_clip_never_replaces_a_recording(refused, tmp_path, monkeypatch):
    refused("show pipeline.yaml 0 --clip", "part of the corpus")
    refused("show pipeline.yaml 0 --out 1.wav", "part of the corpus")
    write_clips(tmp_path / "other", 1, seconds=0.3)
    monkeypatch.chdir(tmp_path / "other")
    refused("show ../project/pipeline.yaml 0 --split train --clip", "did not write it")


def test_a_copy_of_the_recording_does_not_become_an_output(cli, refused):
    Path("copy.wav").write_bytes(Path("0.wav").read_bytes())
    cli("show pipeline.yaml 0 --out copy.wav")
    refused("show pipeline.yaml 1 --out copy.wav", "did not write it")


@pytest.mark.parametrize("named", ["../project/clip.wav", "link.wav"])
def test_a_clip_that_a_version_was_built_from_stays(cli, refused, project, tmp_path, named):
    cli("show pipeline.yaml 0 --out clip.wav")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/link.wav").symlink_to(project / "clip.wav")
    build(tmp_path / "other", [{"audio": named}])
    refused("show pipeline.yaml 1 --out clip.wav", "was built from it")
    assert cli("show pipeline.yaml 0 --out clip.wav").exit_code == 0


def test_replacing_never_writes_through_a_hard_link(cli):
    cli("show pipeline.yaml 0 --out clip.wav")
    os.link("clip.wav", "kept.wav")
    Path("clip.wav").chmod(0o600)
    cli("show pipeline.yaml 1 --out clip.wav")
    assert Path("kept.wav").read_bytes() == Path("0.wav").read_bytes()
    assert Path("clip.wav").read_bytes() == Path("1.wav").read_bytes()
    assert Path("clip.wav").stat().st_mode & 0o777 == 0o600


def test_an_id_names_no_file_outside_the_folder(cli, tmp_path, monkeypatch):
    ids = ["../escaped", f"{tmp_path}/absolute", "..", "~", ".prep-outputs"]
    version = build(tmp_path / "odd", [{"id": name, "audio": tmp_path / "project/0.wav"} for name in ids])
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for name in ids:
        cli(f"show {version.path} {name} --clip")
    assert len(list(Path().glob("*.wav"))) == len(ids)
    assert not list(tmp_path.glob("*.wav"))


def test_a_picture_joins_no_folder_of_frames(refused, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        for number in range(3):
            Image.fromarray(np.full((8, 8), 50 * number, np.uint8)).save(tmp_path / f"{name}/{number}.png")
    version = build(tmp_path, [{"id": name, "video": name} for name in "ab"], ["load_video"])
    refused(f"show {version.path} a --out ../b", "folder of frames")


def test_a_list_of_flagged_rows_that_became_a_manifest_stays(cli, refused, project):
    soundfile.write("0.wav", np.clip(voice(0) * 20, -1, 1), 16000)
    prep.run("pipeline.yaml", workers=0)
    cli("report pipeline.yaml --csv flagged.csv")
    Path("again.yaml").write_text(
        "splits: {train: {path: flagged.csv, columns: {audio: null, text: text}}}\nstages: [clean_text]\n"
    )
    prep.run("again.yaml", workers=0)
    refused("report pipeline.yaml --csv flagged.csv", "was built from it")


def test_a_command_spares_its_inputs_and_other_commands_files(cli, refused):
    cli(f"{BUCKETS} --output-config out.yaml")
    refused("buckets train.jsonl --source-config out.yaml --output-config ./out.yaml", "than --source-config")
    refused("report pipeline.yaml --csv out.yaml", "did not write it")
    refused("report pipeline.yaml --csv both --html both", "both name")
    refused("report train.jsonl --csv train.jsonl", "is a source")
    refused("eval pipeline.yaml --out train.jsonl", "is a source")
    refused("buckets pipeline.yaml --source-config in.yaml --output-config train.jsonl", "is a source")


@pytest.mark.parametrize("name", ["out.csv", "out.html"])
def test_a_report_is_known_without_a_ledger_unless_it_was_edited(cli, refused, name):
    first, second = (f"{line} {name}" for line in WRITERS[name])
    cli(first)
    Path(".prep-outputs").unlink()
    cli(second)
    Path(".prep-outputs").unlink()
    Path(name).write_bytes(Path(name).read_bytes() + b"listened to these\n")
    refused(first, "did not write it")


def test_so_are_the_rows_of_an_evaluation():
    row = {"id": "a", "reference": "hi", "hypothesis": "ho", "wer": 1.0, "wer_edits": 1, "wer_tokens": 1}
    out = Path("scores.jsonl")
    out.write_text(json.dumps(row | {"note": "mine"}) + "\n")
    with pytest.raises(PrepError, match="did not write it"):
        Scores({}, [row]).write_rows(out)
    out.write_text(json.dumps(row) + "\n")
    Scores({}, [row, row]).write_rows(out)
    assert len(out.read_text().splitlines()) == 2


def test_a_list_can_go_to_standard_output():
    assert command("report", "pipeline.yaml", "--csv", "/dev/stdout").stdout.startswith('\ufeff"check"')


@pytest.mark.parametrize("step", ["_append", "put_in_place"])
def test_a_kill_leaves_the_earlier_file_and_the_command_works_again(cli, step):
    cli("show pipeline.yaml 0 --out new/clip.wav")
    script = (
        f"import os; from prep.guard import files; files.{step} = lambda *_: os.kill(os.getpid(), 9);"
        "files.OutputFile(files.Path('new/clip.wav'), 'show').write(b'other')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert Path("new/clip.wav").read_bytes() == Path("0.wav").read_bytes()
    with open("new/.prep-outputs", "a") as ledger:
        ledger.write('["cut sh')
    for row in "12":
        cli(f"show pipeline.yaml {row} --out new/clip.wav")
    assert sorted(os.listdir("new")) == [".prep-outputs", "clip.wav"]


@pytest.mark.parametrize("out", ["train.jsonl", "0.wav", "in.yaml", "link.yaml", "build/versions/corpus/x.yaml"])
@pytest.mark.parametrize("corpus", ["train.jsonl", "."])
def test_init_replaces_only_a_pipeline_even_by_force(refused, corpus, out):
    Path("link.yaml").symlink_to("train.jsonl")
    refused(f"init {corpus} --out {out} --force", "is a source|not a pipeline file|of the store")


@pytest.mark.parametrize("text", ["splits: {train: mine.csv}\n", "splits: [broken\n"])
def test_init_keeps_the_pipeline_that_it_is_forced_to_replace(cli, refused, text):
    Path("mine.yaml").write_text(text)
    refused("init train.jsonl --out mine.yaml", "--force")
    for _ in range(2):
        cli("init train.jsonl --out mine.yaml --force")
    assert [path.read_text() for path in Path().glob("mine.yaml.*")] == [text]
    assert prep.run("mine.yaml", workers=0).splits["train"]["read"] == 4


def test_init_renews_its_own_schema_and_no_other(cli):
    schema = Path("prep.schema.json")
    cli("init train.jsonl --out a.yaml")
    written = schema.read_text()
    schema.write_text(json.dumps(json.loads(written) | {"properties": {}}))
    cli("init train.jsonl --out b.yaml")
    assert schema.read_text() == written
    schema.write_text('{"mine": true}')
    assert "left alone" in cli("init train.jsonl --out c.yaml").stderr
    assert schema.read_text() == '{"mine": true}'


def test_an_equal_file_with_no_ledger_is_taken_for_the_commands_own(cli):
    first, second = (f"{line} out.yaml" for line in WRITERS["out.yaml"])
    cli(first)
    before = Path("out.yaml").read_text()
    Path(".prep-outputs").unlink()
    cli(first)
    cli(second)
    assert Path("out.yaml").read_text() != before


def test_commands_that_write_one_file_at_once_take_turns():
    contents = [bytes([number]) * 100_000 for number in range(16)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(OutputFile(Path("new/out.yaml"), "buckets").write, contents))
    assert Path("new/out.yaml").read_bytes() in contents
    assert sorted(os.listdir("new")) == [".prep-outputs", "out.yaml"]

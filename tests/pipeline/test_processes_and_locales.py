"""prep in the processes and locales that users start it from."""

import json
import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import command, write_clips, write_pipeline

import prep


def script(folder, code, **environment):
    (folder / "script.py").write_text(code)
    options = {"cwd": folder, "env": os.environ | environment, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "script.py"], check=False, **options)


@pytest.fixture
def pipeline(tmp_path):
    return write_pipeline(tmp_path, write_clips(tmp_path, 4))


IN_A_POOL = """
import multiprocessing
import prep

def build(store):
    return prep.run("pipeline.yaml", output=store, workers=2).version

if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        print(*pool.map(build, ["one", "two"]))
"""


def test_it_runs_in_the_workers_of_a_pool(pipeline):
    ran = script(pipeline.parent, IN_A_POOL)
    assert ran.stdout.split() == [prep.run(pipeline, workers=0).version] * 2, ran.stderr


SPAWNING = """
import prep
from prep.executors import local

local.START_METHOD = "spawn"
if {guard}:
    try:
        print(prep.run("pipeline.yaml", workers=2).version)
    except prep.PrepError as error:
        raise SystemExit(error)
"""


def test_spawned_workers_give_the_same_version(pipeline):
    ran = script(pipeline.parent, SPAWNING.format(guard="__name__ == '__main__'"))
    assert ran.stdout.strip() == prep.run(pipeline, output=pipeline.parent / "other", workers=0).version, ran.stderr


def test_a_script_with_no_main_guard_gets_one_line(pipeline):
    ran = script(pipeline.parent, SPAWNING.format(guard=True))
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 1
    assert 'if __name__ == "__main__"' in line


@pytest.fixture(scope="module")
def latin_1(tmp_path_factory):
    """The environment of a Latin-1 locale."""
    folder = tmp_path_factory.mktemp("locales")
    build = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", folder / "de_DE.ISO-8859-1"]
    if not shutil.which("localedef") or subprocess.run(build, check=False, capture_output=True).returncode:
        pytest.skip("localedef cannot build a Latin-1 locale")
    return {"LOCPATH": str(folder), "LC_ALL": "de_DE.ISO-8859-1"}


@pytest.fixture
def accented(tmp_path):
    folder = tmp_path / "café"
    rows = write_clips(folder, 2)
    for row, name in zip(rows, ["grün.wav", "你.wav"], strict=True):
        (folder / row["audio"]).rename(folder / name)
    return write_pipeline(folder, [{"audio": "grün.wav", "text": "grün 你好"}, {"audio": "你.wav", "text": "řeka"}])


def test_commands_give_the_same_version_under_latin_1(accented, latin_1):
    options = {"cwd": accented.parent, "env": os.environ | latin_1, "encoding": "latin-1"}
    version = json.loads(command("run", "--json", "--output=other", **options).stdout)["path"]
    assert os.path.basename(version) == prep.run(accented, workers=0).version
    assert r"grün \u4f60\u597d" in command("show", "grün.wav", **options).stdout


def test_python_under_latin_1_is_told_what_to_set(accented, latin_1):
    code = "import prep\nprep.run('pipeline.yaml')"
    assert "PYTHONUTF8=1" in script(accented.parent, code, **latin_1).stderr.splitlines()[-1]
    assert script(accented.parent, code, **latin_1, PYTHONUTF8="1").returncode == 0


@pytest.mark.parametrize("arguments", [["init", "."], ["run"], ["report", "train.jsonl"], ["versions"]])
def test_a_folder_name_that_is_not_utf_8_is_named_as_the_cause(tmp_path, arguments):
    write_pipeline(tmp_path / "plain", write_clips(tmp_path / "plain", 1))
    folder = (tmp_path / "plain").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    ran = command(*arguments, *["--out=new.yaml"] * (arguments[0] == "init"), cwd=folder)
    assert ran.stderr.startswith("Error:")
    assert r"caf\xe9" in ran.stderr
    assert "is not UTF-8" in ran.stderr


def test_times_in_nanoseconds_give_one_version_from_the_command_and_from_python(tmp_path):
    rows = pa.Table.from_pylist(write_clips(tmp_path, 2))
    pq.write_table(rows.append_column("recorded", pa.array([1, 2], pa.timestamp("ns"))), tmp_path / "rows.parquet")
    pipeline = write_pipeline(tmp_path, [], splits={"train": "rows.parquet"})
    assert json.loads(command("run", pipeline, "--json").stdout)["version"] == prep.run(pipeline, workers=0).version
    for arguments in (["show", "clip0"], ["export", "copy", "--format=nemo"]):
        ran = command(*arguments, cwd=tmp_path)
        assert ran.returncode == 0, ran.stderr

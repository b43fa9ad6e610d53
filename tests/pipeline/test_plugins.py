"""The manual's plug-in package, built and installed by pip, and packages that are broken."""

import json
import os
import subprocess
import sys

import jsonschema
import pytest
from corpora import ROOT, command, rejected, write_clips
from manual import blocks

BROKEN = """
import prep

class Unfinished(prep.Stage):
    pass

@prep.check("note", ["text"], "Raises", "")
def raises(corpus):
    return 1 / 0

def recognises(path):
    raise KeyError("odd")

def read(path):
    yield {"text": "one"}
    raise KeyError("odd")
"""
ENTRY_POINTS = """
[prep.stages]
gone = no_such_module:Stage
unfinished = prep_broken:Unfinished
clean_text = prep_broken:Unfinished
mask_words = prep_broken:Unfinished
[prep.sources]
odd = prep_broken
[prep.checks]
raises = prep_broken:raises
[prep.exports]
plain = prep_broken:read
"""


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    package, site = tmp_path_factory.mktemp("package"), tmp_path_factory.mktemp("site")
    code = dict(blocks(ROOT / "docs/plugins.md", "toml", "python"))
    (package / "pyproject.toml").write_text(code["toml"])
    (package / "prep_acme.py").write_text(code["python"])
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--disable-pip-version-check", "--no-cache-dir"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, package], check=True)
    return site


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    site = tmp_path_factory.mktemp("broken")
    (site / "prep_broken.py").write_text(BROKEN)
    (info := site / "prep_broken-2.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: prep-broken\nVersion: 2\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    return site


def shell(folder, *sites):
    path = os.pathsep.join([*map(str, sites), str(ROOT)])
    return lambda *arguments: command(*arguments, cwd=folder, env=os.environ | {"PYTHONPATH": path})


def write(folder, **settings):
    (folder / "pipeline.yaml").write_text(json.dumps(settings))


def test_a_package_adds_one_of_each_kind(acme, tmp_path):
    prep = shell(tmp_path, acme)
    write_clips(tmp_path / "corpus", 3)
    (tmp_path / "corpus/train.acme").write_text("0.wav => call bob\n1.wav => STOP THAT\n2.wav => go on\n3.wav\n")
    (tmp_path / "names.txt").write_text("bob")

    assert prep("init", "corpus").returncode == 0
    assert "Format: acme." in (tmp_path / "pipeline.yaml").read_text()
    stages = [{"mask_words": {"words": "names.txt"}}, "load_audio"]
    settings = {"splits": {"train": "corpus/train.acme"}, "stages": stages, "max_unreadable": 1}
    settings["exports"] = [{"format": "text", "path": "listed"}]
    schema = json.loads((tmp_path / "prep.schema.json").read_text())
    jsonschema.validate(settings, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(settings | {"stages": [{"mask_words": {"word": "names.txt"}}]}, schema)

    write(tmp_path, **settings)
    done = prep("run", "--workers", 0, "--fail-on", "shouting")
    assert "--fail-on: shouting flags 1 row." in done.stderr
    assert (tmp_path / "listed/train.txt").read_text() == "call [masked]\nSTOP THAT\ngo on\n"

    stages.append({"drop_flagged": {"checks": "shouting"}})
    write(tmp_path, **settings)
    made = json.loads(prep("run", "--workers", 0, "--fail-on", "warning", "--json").stdout)
    lost = {line["source"][-1]: line["reason"] for line in rejected(made["path"]).values()}
    assert lost == {"2": "shouting", "4": "malformed"}
    assert prep("export", "out", "--format", "text").returncode == 0
    assert (tmp_path / "out/train.txt").read_text() == "call [masked]\ngo on\n"
    assert "mask_words: Replace the words that a file lists. (from prep-acme 1.0)" in prep("stages").stdout
    # A version outlives the package that built it.
    assert shell(tmp_path)("report").returncode == 0


def test_broken_plugins_say_why_and_spoil_nothing_else(acme, broken, tmp_path):
    prep = shell(tmp_path, acme, broken)
    done = prep("plugins", "--json")
    faults = {one["name"]: one["fault"] for one in json.loads(done.stdout)["plugins"] if one["fault"]}
    assert done.returncode == 1
    assert {name: fault.partition("cannot be used: ")[2] for name, fault in faults.items()} == {
        "gone": "loading no_such_module:Stage raised ModuleNotFoundError: No module named 'no_such_module'.",
        "unfinished": "prep_broken:Unfinished lacks the method run.",
        "clean_text": "prep uses that name itself. Give the plug-in another.",
        "mask_words": "each of them registers that name. Uninstall one.",
        "plain": "prep_broken:read is no subclass of prep.Format.",
    }
    assert "prep-acme 1.0 and prep-broken 2" in faults["mask_words"]

    done = prep("schema")
    assert ("clean_text" in done.stdout, "mask_words" in done.stdout) == (True, False)
    assert all(done.stderr.count(fault) == 1 for fault in faults.values())

    (tmp_path / "train.csv").write_text("id,text\na,Hello there!\n")
    write(tmp_path, splits={"train": "train.csv"}, stages=["clean_text"])
    done = prep("run", "--json", "--fail-on", "any")
    findings = json.loads(done.stdout)["findings"]
    assert (findings["raises"], findings["shouting"]) == (None, 0)
    assert "The check 'raises' of prep-broken 2 broke down: ZeroDivisionError" in done.stderr
    assert "The source format 'odd' of prep-broken 2 failed on" in done.stderr
    assert "--fail-on: raises broke down" in done.stderr

    write(tmp_path, splits={"train": "train.csv"}, stages=["gone"])
    assert prep("run").stderr == f"Error: pipeline.yaml:1: {faults['gone']}\n"
    write(tmp_path, splits={"train": {"path": "train.csv", "format": "odd"}})
    assert "'odd' of prep-broken 2 failed after 1 row(s): KeyError('odd')" in prep("run").stderr


def test_built_in_names_read_no_entry_points():
    script = (
        "from prep.cli import app; from prep.core import plugins; from prep.export import FORMATS\n"
        "from prep.stages import STAGES\n"
        "STAGES['load_audio'], FORMATS['nemo']; print(plugins._installed.cache_info().misses)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "0\n"

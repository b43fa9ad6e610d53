"""A run imports only what it uses, so that a new command, format or stage costs other runs nothing."""

import json
import pickle
import re
import subprocess
import sys
import time

import numpy as np
import pytest
import soundfile

from prep.cli import COMMANDS
from prep.core.digests import SETTLING_NS
from prep.core.regex import Regex
from prep.sources.formats import LAYOUTS
from prep.stages import STAGES

USED_STAGES = ["clean_text", "load_audio", "tokenize", "filter_length", "estimate_buckets"]
WATCHED_RUN = """
import gc, importlib.metadata, json, re, sys

compiled_at_import, compile = [], re.compile

def watched(*arguments, **options):
    caller = sys._getframe(1)
    if caller.f_code.co_name == "<module>":
        compiled_at_import.append(caller.f_globals["__name__"])
    return compile(*arguments, **options)

re.compile = watched
scans, scan = [], importlib.metadata.entry_points
importlib.metadata.entry_points = lambda **wanted: scans.append(wanted) or scan(**wanted)
from prep.cli import main

try:
    main()
except SystemExit as end:
    assert not end.code, end.code
print(json.dumps({"modules": list(sys.modules), "compiled": compiled_at_import, "scans": len(scans)}))
"""


def watch(folder, *arguments):
    """What a command prints, and what it did in a process of its own."""
    command = [sys.executable, "-c", WATCHED_RUN, *arguments]
    printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    return printed, json.loads(printed.splitlines()[-1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("startup")


@pytest.fixture(scope="module")
def runs(folder):
    """What a cold run, and then a rerun after a text edit, each did."""
    texts = ["The cat sat on the mat.", "A dog ran down the road.", "Birds sing in the morning."]
    with open(folder / "train.jsonl", "w") as manifest:
        for number, text in enumerate(texts):
            soundfile.write(folder / f"{number}.wav", np.random.default_rng(number).normal(0, 0.1, 32000), 16000)
            print(json.dumps({"audio_filepath": f"{number}.wav", "duration": 2.0, "text": text}), file=manifest)
    (folder / "pipeline.yaml").write_text(json.dumps({"splits": {"train": "train.jsonl"}, "stages": USED_STAGES}))
    # The hash of a file that has only just been written is not kept, so a rerun would have a worker read it again.
    time.sleep(SETTLING_NS / 1e9)

    def run(*options):
        printed, done = watch(folder, "run", "--workers=0", *options)
        assert printed.startswith("Published")
        return done

    return {"cold": run(), "rerun": run("--set=clean_text.case=upper")}


def imported(run, names):
    return [module for module in run["modules"] if any(f"{module}.".startswith(f"{name}.") for name in names)]


@pytest.mark.parametrize("kind", ["cold", "rerun"])
def test_a_run_imports_no_other_command_format_or_stage(runs, kind):
    # `prep run` prints its findings as `prep report` does.
    commands = {target.partition(":")[0] for target, *_ in COMMANDS.values()} - {"run", "report"}
    unused = [
        *(f"prep.cli.{name}" for name in commands),
        *(f"prep.sources.formats.{name}" for name in (*LAYOUTS, "folder")),
        *(f"prep.stages.{name}" for name in STAGES.built_in if name not in USED_STAGES),
        *(f"prep.sources.tabular.{name}" for name in ("delimited", "spreadsheets", "lists")),
    ]
    assert imported(runs[kind], unused) == []
    assert imported(runs[kind], ["prep.stages.tokenize", "prep.sources.formats.table"])


@pytest.mark.parametrize("kind", ["cold", "rerun"])
def test_a_run_imports_no_package_that_it_has_no_use_for(runs, kind):
    ours = "export train models nemo bin_estimation store.sync store.loading media.video media.face"
    ours += " text.tokenizers.advice"
    others = "pandas datasets torch transformers av PIL librosa scipy sentencepiece ray fsspec numpy.random rich"
    assert imported(runs[kind], [*(f"prep.{name}" for name in ours.split()), *others.split()]) == []


def test_a_rerun_imports_no_decoder_and_no_worker(runs):
    names = ["prep.media.audio.decode", "prep.runner.extraction.worker", "threadpoolctl"]
    assert sorted(imported(runs["cold"], names)) == names
    assert imported(runs["rerun"], names) == []


def test_reading_and_checking_text_compile_no_pattern_at_import(runs):
    packages = ("prep.sources.", "prep.text.", "prep.checks.", "prep.stages.")
    assert runs["cold"]["compiled"], "the standard library compiles some, so the watch is broken"
    assert [name for name in runs["cold"]["compiled"] if name.startswith(packages)] == []


def test_the_installed_packages_are_searched_for_plug_ins_once(runs):
    assert runs["rerun"]["scans"] == 1


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        (["--help"], ["numpy", "pyarrow", "pydantic"]),
        (["versions", "build"], ["numpy", "pyarrow"]),
        (["verify", "pipeline@latest"], ["numpy", "pyarrow"]),
        (["report", "pipeline@latest"], ["pandas", "prep.sources.reading", "prep.runner"]),
        (["query", "pipeline@latest", "select count(*) from rows"], ["pandas", "prep.sources", "prep.checks"]),
        (["init", "train.jsonl", "--out=new.yaml"], ["pandas", "prep.runner", "pyarrow.parquet", "torch"]),
    ],
)
def test_a_short_command_imports_no_package_that_it_has_no_use_for(runs, folder, command, unused):
    assert imported(watch(folder, *command)[1], unused) == []


def test_the_garbage_collector_is_paused_for_the_imports_and_runs_during_a_command():
    script = """
import gc, sys, prep.cli, prep.cli.diff

def diff():
    print(gc.isenabled(), gc.get_freeze_count() > 0, "prep.store.compare" in sys.modules)

prep.cli.diff.diff = diff
prep.cli.main()
"""
    printed = subprocess.run([sys.executable, "-c", script, "diff"], stdout=subprocess.PIPE, text=True, check=True)
    assert printed.stdout.split() == ["True", "True", "True"]


def test_a_regex_is_compiled_on_first_use_and_acts_as_the_pattern():
    broken = Regex("(")
    with pytest.raises(re.error):
        broken.search("")
    ours, theirs, text = Regex("(a)b", re.IGNORECASE), re.compile("(a)b", re.IGNORECASE), "AB cab"
    for method in ("search", "match", "fullmatch", "findall", "split"):
        assert repr(getattr(ours, method)(text)) == repr(getattr(theirs, method)(text))
    assert ours.subn("-", text) == theirs.subn("-", text)
    assert pickle.loads(pickle.dumps(ours)).sub("-", text) == "- c-"

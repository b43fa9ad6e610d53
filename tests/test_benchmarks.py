"""Nothing here is timed."""

import json
import subprocess
import sys

import pytest
import typer
from corpora import ROOT, write_clips

from prep.cli import app
from prep.export import FORMATS as EXPORTS
from prep.sources.formats import FORMATS as SOURCES
from prep.stages import stage_names


def test_every_command_source_stage_and_export_has_a_benchmark():
    listing = [sys.executable, "-c", "import everything; print(*everything.job_names(), sep=chr(10))"]
    names = subprocess.run(listing, cwd=ROOT / "benchmarks", capture_output=True, text=True, check=True).stdout
    timed = {tuple(name.split()[:2]) for name in names.splitlines()}
    offered = {
        "command": typer.main.get_command(app).commands,
        "source": SOURCES,
        "stage": stage_names(),
        "export": EXPORTS,
    }
    assert {(kind, name) for kind in offered for name in offered[kind]} - timed == set()


def librispeech(data):
    chapter = data / "LibriSpeech/dev-clean/84/121123"
    for number, row in enumerate(write_clips(chapter, 2, "flac", seconds=1)):
        (chapter / row["audio"]).rename(chapter / f"84-121123-000{number}.flac")
    (chapter / "84-121123.trans.txt").write_text("84-121123-0000 FIRST\n84-121123-0001 SECOND\n")


def common_voice(data):
    folder = data / "cv-corpus-17.0-2024-03-15/cy"
    write_clips(folder / "clips", 2, "mp3", seconds=1)
    (folder / "validated.tsv").write_text("client_id\tpath\tsentence\na\t0.mp3\tFIRST\nb\t1.mp3\tSECOND\n")


@pytest.mark.parametrize(("download", "kind"), [(librispeech, "video"), (common_voice, "flac")])
def test_either_download_makes_a_corpus_that_the_baselines_read(download, kind, tmp_path):
    def script(name, *arguments):
        command = [sys.executable, ROOT / "benchmarks" / name, *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    download(tmp_path / "data")
    script("make_corpus.py", kind, tmp_path / "data", tmp_path / "corpus", "--rows=2")
    rows = [*map(json.loads, (tmp_path / "corpus/manifest.jsonl").read_text().splitlines())]
    assert len(rows) == 2
    assert {row["text"] for row in rows} <= {"FIRST", "SECOND"}
    decoded = int(script("baselines.py", "decode", tmp_path / "corpus", tmp_path / "out").split()[0])
    bytes_a_second = 2 * 16000 + (25 * 96 * 96 if kind == "video" else 0)
    assert decoded == pytest.approx(sum(row["duration"] for row in rows) * bytes_a_second, rel=0.01)

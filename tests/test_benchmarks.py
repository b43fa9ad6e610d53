"""Nothing here is timed."""

import subprocess
import sys

import typer
from corpora import ROOT

from prep.cli import app
from prep.export import FORMATS as EXPORTS
from prep.sources.formats import FORMATS as SOURCES
from prep.stages import stage_names


def test_every_command_source_stage_and_export_has_a_contest():
    listing = [sys.executable, "-c", "import everything; print(*everything.contest_names(), sep=chr(10))"]
    names = subprocess.run(listing, cwd=ROOT / "benchmarks", capture_output=True, text=True, check=True).stdout
    timed = {tuple(name.split()[:2]) for name in names.splitlines()}
    offered = {
        "command": typer.main.get_command(app).commands,
        "source": SOURCES,
        "stage": stage_names(),
        "export": EXPORTS,
    }
    assert {(kind, name) for kind in offered for name in offered[kind]} - timed == set()

"""Projects of several pipeline files, and commands on them."""

import json

from corpora import write_clips, write_pipeline
from typer.testing import CliRunner

import prep
from prep.cli import app

LONG_ONLY = {"filter_length": {"min_seconds": 0.53}}


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def call_json(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def project(folder, first=0, count=3, stages=("load_audio",), **settings):
    """A pipeline.yaml with no name, of clips from `first` on, whose store is beside its folder."""
    return write_pipeline(
        folder, write_clips(folder, count, first=first), stages, **{"name": None, "output": "../build", **settings}
    )


def edit(pipeline, **settings):
    pipeline.write_text(json.dumps(json.loads(pipeline.read_text()) | settings, default=str))


def run(pipeline, **options):
    return prep.run(pipeline, workers=0, **options)


def ids(version):
    return [int(name.removeprefix("clip")) for name in prep.load(version)["train"]["id"]]


def listed(where):
    return [version["version"] for version in call_json("versions", where)["versions"]]


def exported(version, out):
    """The clips in an export."""
    call("export", version, out, "--format", "nemo", "--workers", 0)
    return sorted(int(path.stem.removeprefix("clip")) for path in out.rglob("*.wav"))

import shlex

import pytest
from corpora import build, write_clips
from typer.testing import CliRunner

from prep.cli import app


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, with four clips, pipeline.yaml and the store `build`."""
    folder = tmp_path / "project"
    rows = write_clips(folder, 4, seconds=0.2)
    build(folder, [row | {"id": str(number)} for number, row in enumerate(rows)])
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def cli():
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def refused(cli, tmp_path):
    """Check that a command stops with these words, and changes nothing."""
    from prep.core.errors import PrepError

    def state():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def refused(line, words):
        before = state()
        with pytest.raises(PrepError, match=words):
            cli(line)
        assert state() == before

    return refused

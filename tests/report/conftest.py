import pytest
from report.spoilt import spoil
from typer.testing import CliRunner

import prep
from prep.cli import app

HOSTILE = {
    "train_25": "</script><script>window.broken = 1</script><img src=x onerror='window.broken = 1'> &amp;",
    "train_17": '=HYPERLINK("a.example";"open")',
    "train_02": "[bold red]Call[/bold red] [/oops] Max \x1b[2J and tell him that we will be an hour late.",
}


@pytest.fixture(scope="session")
def spoilt(tmp_path_factory):
    """The pipeline file and the result of the sample corpus with planted faults."""
    pipeline = spoil(tmp_path_factory.mktemp("spoilt"))
    return pipeline, prep.run(pipeline, workers=0)


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """The same with no cleaning, and with transcripts that a browser, terminal or spreadsheet might act on."""
    stages = ["load_audio", {"load_video": {"size": 16}}, "tokenize", {"estimate_buckets": {"buckets": 4}}]
    return prep.run(spoil(tmp_path_factory.mktemp("hostile"), stages, **HOSTILE), workers=0), HOSTILE


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """Runs a command in `tmp_path`. A user's mistake is the result's `exception`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("prep.core.arrow_start.start_arrow_without_pandas", lambda: None)

    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--workers", "0"])
        if result.exception and not isinstance(result.exception, prep.PrepError):
            raise result.exception
        return result

    return run

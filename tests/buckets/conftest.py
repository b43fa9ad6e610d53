import json

import pytest
from typer.testing import CliRunner

from prep.cli import app


@pytest.fixture
def buckets(monkeypatch, tmp_path):
    """Runs `prep buckets` in `tmp_path`. Gives the JSON result plus `notes`, or else what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("prep.core.arrow_start.start_arrow_without_pandas", lambda: None)

    def run(*arguments, as_json=True):
        words = ["buckets", *map(str, arguments), *["--json"] * as_json]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) | {"notes": result.stderr} if as_json else result.stdout

    return run


@pytest.fixture
def write(tmp_path):
    """Writes text, or a list of objects as JSON Lines."""

    def write_file(name, content):
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(text.encode())
        return name

    return write_file


@pytest.fixture
def manifest(write):
    def write_manifest(seconds, letters, name="m.jsonl", **fields):
        rows = zip(map(float, seconds), letters, strict=True)
        return write(
            name,
            [
                {"audio_filepath": f"{name}{at}.wav", "duration": duration, "text": "a" * count, **fields}
                for at, (duration, count) in enumerate(rows)
            ],
        )

    return write_manifest

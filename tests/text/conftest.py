import numpy as np
import pyarrow as pa
import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("prep.text.tokenizers.piece_training.user_cache", lambda: tmp_path / "cache")


@pytest.fixture(scope="session")
def table():
    """Makes the table that a stage gets, from training texts, test texts and other columns."""

    def make(train=(), test=(), **others):
        count = len(train) + len(test) or len(next(iter(others.values()), ()))
        training = [True] * (count - len(test)) + [False] * len(test)
        return pa.table(
            {
                "id": pa.array([f"row{number}" for number in range(count)], pa.string()),
                "text": pa.array([*train, *test] or [None] * count, pa.string()),
                "row.split": pa.array(["train" if flag else "test" for flag in training], pa.string()),
                "row.training": pa.array(training, pa.bool_()),
                "row.file": pa.array(["rows.csv"] * count, pa.string()),
                "row.line": np.arange(count) + 2,
                **others,
            }
        )

    return make


@pytest.fixture(scope="session")
def reasons():
    """Each row's first reason for rejection, or None."""

    def run(stage, rows):
        found = [None] * rows.num_rows
        for rejection in stage.run(rows).rejections:
            for row in np.flatnonzero(rejection.mask):
                found[row] = found[row] or rejection.reason
        return found

    return run


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes a stage's files, and returns the tokenizer's folder."""

    def write(outcome):
        version = tmp_path_factory.mktemp("version")
        for name, content in outcome.files.items():
            (version / name).parent.mkdir(parents=True, exist_ok=True)
            (version / name).write_bytes(content)
        return version / "tokenizer"

    return write


@pytest.fixture(scope="session")
def prose():
    """Rows of made-up words with a natural spread of frequencies."""
    random = np.random.default_rng(0)
    syllables = [first + second for first in "bdklmnprst" for second in ("a", "e", "i", "o", "oo", "an")]
    words = ["".join(random.choice(syllables, random.integers(1, 4))) for _ in range(500)]
    return [" ".join(words[rank % 500] for rank in random.zipf(1.3, random.integers(1, 25))) for _ in range(400)]

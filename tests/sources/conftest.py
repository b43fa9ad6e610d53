import pytest

from prep.sources.splits import Split, read_splits


@pytest.fixture
def read():
    """Reads a path as one split, and gives its rows as dicts."""

    def read(path, limit=None, **options):
        return read_splits({"train": Split.model_validate({"path": path, **options})}, limit).rows.to_pylist()

    return read


@pytest.fixture
def save(tmp_path):
    def save(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save

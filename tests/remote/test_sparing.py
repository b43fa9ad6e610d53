"""An export to a bucket replaces no source, and goes into no part of a store."""

import json

import pytest
from corpora import build, write_clips

import prep
from prep.core.errors import PrepError


def test_an_export_spares_sources_and_stores(bucket, tmp_path):
    version = build(tmp_path, write_clips(tmp_path, 2, seconds=0.2))
    prep.export_version(version, f"{bucket.url}/shards", "webdataset", workers=0)
    pipeline = {"splits": {"train": f"{bucket.url}/shards/train"}, "stages": ["load_audio"]}
    (tmp_path / "second.yaml").write_text(json.dumps(pipeline))
    second = prep.run(tmp_path / "second.yaml", workers=0)
    prep.push(version, f"{bucket.url}/store")
    before = bucket.names()
    with pytest.raises(PrepError, match=second.version):
        prep.export_version(version, f"{bucket.url}/shards", "nemo", workers=0)
    with pytest.raises(PrepError, match="is a source"):
        prep.run(tmp_path / "second.yaml", overrides={"exports": [{"path": f"{bucket.url}/shards"}]})
    for part in ("versions/new", "packs/new", "files"):
        with pytest.raises(PrepError, match="of the store"):
            prep.export_version(version, f"{bucket.url}/store/{part}", workers=0)
    assert bucket.names() == before
    assert prep.export_version(version, f"{bucket.url}/versions/new", workers=0).new

"""Two pipeline files of one name train in one store."""

import json

import pytest
from store.projects import call, call_json, edit
from tiny_models import clips_pipeline, run

import prep
from prep.train.evaluation import evaluate


def test_each_has_its_own_model_and_keeps_its_version(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "")
    files = [clips_pipeline(tmp_path / name, count=count) for name, count in (("a", 4), ("b", 5), ("c", 6))]
    for file in files:
        edit(file, output="../build")
    first = run(files[0], arguments={"hub_token": "open-sesame"})
    prep.run(files[1], workers=0)
    with pytest.raises(prep.PrepError, match="No model has been trained"):
        evaluate(files[1])
    second, unfinished = run(files[1]), run(files[2], stop_at=1, output=tmp_path / "far/away")
    assert first.path == tmp_path / "build/models/corpus" != second.path
    assert json.loads((second.path / "training.json").read_text())["version"] == second.version
    assert not run(files[0], arguments={"hub_token": "another"}).new
    assert evaluate(files[1]).summary["version"] == second.version

    for file in files:
        prep.run(file, workers=0, overrides={"clean_text.case": "upper"})
    assert call_json("gc", tmp_path / "build", "--keep-last", 1)["deleted"] == []
    assert str(unfinished.path) in call("gc", files[2], "--keep-last", 1).stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]

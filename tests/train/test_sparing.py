"""A run deletes and replaces only its own files, and none that a version was built from."""

import json
import os

import pytest
from tiny_models import clips_pipeline, run

import prep
from prep.core.errors import PrepError


def build_from(folder, model):
    stages = ["load_audio", {"transcribe": {"model": str(model)}}]
    (folder / "heard.yaml").write_text(json.dumps({"splits": {"train": "test.jsonl"}, "stages": stages}))
    return prep.run(folder / "heard.yaml", workers=0)


def test_only_checkpoints_that_nobody_needs_are_deleted(tmp_path):
    pipeline = clips_pipeline(tmp_path, count=4, steps=6, save_every=1, keep_checkpoints=4)
    folder = run(pipeline, stop_at=4).path
    (folder / "checkpoint-1/notes.txt").write_text("the best")
    build_from(tmp_path, folder / "checkpoint-2")
    (folder / "checkpoint-3/complete").write_bytes(b"")
    (folder / "checkpoint-5").mkdir()
    (folder / "checkpoint-5/trainer_state.json").write_text("from elsewhere")
    mine = {"config.json": "{}", "batches-of-mine.jsonl": "mine", "notes.json": "[]"}
    for name, text in mine.items():
        (folder / name).write_text(text)
    with pytest.raises(PrepError, match="was built from it"):
        run(pipeline, restart=True)
    assert run(pipeline, keep_checkpoints=1).finished
    assert sorted(path.name[-1] for path in folder.glob("checkpoint-*")) == ["1", "2", "6"]
    assert (folder / "files.old1/checkpoint-5/trainer_state.json").read_text() == "from elsewhere"
    assert [(folder / name).read_text() for name in ("files.old1/config.json", *list(mine)[1:])] == [*mine.values()]


def test_a_model_that_a_version_was_built_from_is_not_replaced(tmp_path):
    pipeline = clips_pipeline(tmp_path, count=4, steps=1)
    folder = run(pipeline).path
    version = build_from(tmp_path, folder).version
    before = sorted(os.listdir(folder))
    with pytest.raises(PrepError, match=version):
        run(pipeline, restart=True)
    assert sorted(os.listdir(folder)) == before


@pytest.mark.parametrize(
    ("output", "cause"),
    [("lists", "did not write"), ("train.jsonl", "is a file"), ("build/cache/x", "store"), ("build/tmp", "store")],
)
def test_a_wrong_output_is_refused_before_the_build(tmp_path, output, cause):
    pipeline = clips_pipeline(tmp_path, count=4)
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/training.json").write_text('{"utt1": {"wav": "0.wav"}}')
    with pytest.raises(PrepError, match=cause):
        run(pipeline, output=output, restart=True)
    assert "utt1" in (tmp_path / "lists/training.json").read_text()
    assert not (tmp_path / "build").exists()

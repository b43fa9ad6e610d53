"""What `prep train` advises for rows that it cannot take, and what it keeps out of its files."""

import os
import re

import pytest
from corpora import write_clips, write_pipeline
from ruamel.yaml import YAML
from tiny_models import TEXT, TINY, clips_pipeline, run

from prep.core.errors import PrepError
from prep.train import evaluate


def pipeline_of(folder, seconds, more=(), **settings):
    rows = []
    for number, length in enumerate(seconds):
        (folder / f"part{number}").mkdir(exist_ok=True)
        row = write_clips(folder / f"part{number}", 1, seconds=length)[0]
        rows.append(row | {"id": f"row{number}", "audio": f"part{number}/{row['audio']}"})
    return write_pipeline(folder, {"train": rows}, [*TEXT, *more], train={"config": TINY, "steps": 1, **settings})


def advised(pipeline):
    with pytest.raises(PrepError) as refusal:
        run(pipeline)
    return str(refusal.value), [YAML(typ="safe").load(line) for line in re.findall(r"`(\w+: .+?)`", str(refusal.value))]


def test_long_recordings_are_to_be_cut_and_not_filtered(tmp_path):
    message, lines = advised(pipeline_of(tmp_path, [1, 70, 80]))
    assert "cut the recordings" in message
    assert not lines


@pytest.mark.parametrize(("seconds", "filters"), [([1, 1, 1, 1, 1, 3], True), ([1, 3, 3], False)])
def test_each_advised_line_lets_it_train(tmp_path, seconds, filters):
    lines = advised(pipeline_of(tmp_path, seconds, batch_seconds=2))[1]
    assert [next(iter(line)) for line in lines] == ["filter_length"] * filters + ["batch_seconds"]
    for line in lines:
        mended = {"more": [line], "batch_seconds": 2} if "filter_length" in line else line
        assert run(pipeline_of(tmp_path, seconds, **mended), restart=True).finished


def test_no_token_is_written_and_another_resumes_the_run(tmp_path):
    secret, notes = "hf_" + "k7" * 17, []
    pipeline = clips_pipeline(tmp_path, arguments={"hub_token": secret}, save_every=1)
    run(pipeline, stop_at=1, notes=notes)
    trained = run(pipeline, notes=notes, **{"arguments.hub_token": secret + "x"})
    files = [path for path in (tmp_path / "build").rglob("*") if path.is_file()]
    assert trained.finished
    assert any(path.name == "training_args.bin" for path in files)
    assert [path for path in files if secret.encode() in path.read_bytes()] == []
    assert secret not in "".join([*notes, *os.environ.values()])


def test_spoken_signs_are_labels_and_count_in_the_score(tmp_path):
    rows = [row | {"text": "$5 & -2%"} for row in write_clips(tmp_path, 3, seconds=1)]
    settings = {"config": TINY, "steps": 1}
    trained = run(write_pipeline(tmp_path, {"train": rows[:2], "test": rows[2:]}, TEXT, train=settings))
    assert set("$&-%") <= set((trained.path / "vocab.json").read_text(encoding="utf-8"))
    assert evaluate(tmp_path / "pipeline.yaml").rows[0]["reference"] == "$5 & -2%"


def test_an_edited_ipu_launcher_is_kept(tmp_path):
    pipeline, edit = clips_pipeline(tmp_path, count=2, device="ipu"), "# changed for our cluster\n"
    job = run(pipeline).path / "ipu"
    (job / "launcher.py").write_text(edit)
    run(pipeline)
    assert sorted(path.read_text() == edit for path in job.glob("launcher*")) == [False, True]


def test_a_model_learns_and_is_scored_on_byte_pieces(tmp_path):
    rows = write_clips(tmp_path, 3, seconds=1)
    stages = ["clean_text", "load_audio", {"tokenize": {"type": "sentencepiece", "byte_fallback": True}}]
    splits = {"train": rows[:2], "test": [rows[2] | {"text": "開"}]}
    trained = run(write_pipeline(tmp_path, splits, stages, train={"config": TINY, "steps": 1}))
    assert evaluate(tmp_path / "pipeline.yaml").summary["cer"] == trained.eval["cer"]

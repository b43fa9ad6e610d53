"""Nothing here runs on an IPU. Those that take `old_python` need .ci/old-transformers."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from tiny_models import LEARNER, clips_pipeline, run

from prep.core.errors import PrepError
from prep.train import CtcCollator, Rows, evaluate

SHAPE = {"seconds": 1, "labels": 12}


@pytest.fixture(scope="module")
def old_python():
    return os.environ.get("PREP_TEST_OLD_TRANSFORMERS") or pytest.skip("PREP_TEST_OLD_TRANSFORMERS is not set")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    pipeline, notes = clips_pipeline(tmp_path_factory.mktemp("ipu"), device="ipu", padding=SHAPE), []
    written = run(pipeline, notes=notes)
    assert not written.finished
    assert "launcher.py" in notes[-1]
    return pipeline, written.path / "ipu"


def test_the_dataset_has_one_shape_and_true_lengths(job):
    values, labels, lengths = (np.load(job[1] / f"{name}.npy") for name in ("input_values", "labels", "lengths"))
    assert (values.shape, values.dtype, labels.shape) == ((12, 16000), np.float16, (12, 12))
    rows = Rows(job[0], "train")
    for position in range(len(rows)):
        row, length = rows[position], lengths[position]
        expected = transformers.Wav2Vec2FeatureExtractor()(row["audio"], sampling_rate=16000).input_values[0]
        np.testing.assert_allclose(values[position, :length], expected, atol=2e-3)
        assert not values[position, length:].any()
        assert labels[position].tolist() == [*row["labels"], *[-100] * (12 - len(row["labels"]))]


def test_the_launcher_stands_alone(job):
    tree = ast.parse((job[1] / "launcher.py").read_text(), feature_version=(3, 8))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {(getattr(node, "module", None) or node.names[0].name).split(".")[0] for node in imports}
    assert names - sys.stdlib_module_names == {"numpy", "torch", "transformers", "optimum"}


def test_a_failing_or_absent_python_is_reported(job):
    with pytest.raises(PrepError, match="is not a program"):
        run(job[0], ipu={"python": "absent/python"})
    failing = job[1].parent.parent / "failing"
    failing.write_text("#!/bin/sh\nexit 3\n")
    failing.chmod(0o755)
    with pytest.raises(PrepError, match="failed with status 3"):
        run(job[0], ipu={"python": str(failing)})


def test_a_job_is_written_once_and_collected_as_it_was_trained(tmp_path):
    pipeline = clips_pipeline(tmp_path, count=2, device="ipu")
    job = run(pipeline).path / "ipu"
    written = (job / "input_values.npy").stat().st_mtime_ns
    run(pipeline, save_every=7)
    assert (job / "input_values.npy").stat().st_mtime_ns == written
    assert json.loads((job / "job.json").read_text())["arguments"]["save_steps"] == 7
    run(pipeline, padding=SHAPE)
    assert np.load(job / "input_values.npy").shape == (2, 16000)

    (job / "run").mkdir()
    shutil.copy(job / "weights.npz", job / "run")
    (job / "run/result.json").write_text('{"steps": 2, "loss": 1.5}')
    saved = transformers.AutoConfig.from_pretrained(run(pipeline, padding=SHAPE).path)
    assert saved.layer_norm_eps == json.loads((job / "job.json").read_text())["model_config"]["layer_norm_eps"] == 1e-4


def test_the_launchers_calls_are_in_optimum_graphcore(job, old_python):
    (source,) = Path(old_python).parent.parent.glob("lib/*/site-packages/optimum/graphcore")

    def members(file, name):
        (kind,) = (node for node in ast.parse((source / file).read_text()).body if getattr(node, "name", "") == name)
        fields = {node.target.id for node in kind.body if isinstance(node, ast.AnnAssign)}
        methods = {
            node.name: {a.arg for a in node.args.args} for node in kind.body if isinstance(node, ast.FunctionDef)
        }
        return fields, methods

    calls = {}
    for node in ast.walk(ast.parse((job[1] / "launcher.py").read_text())):
        if isinstance(node, ast.Call):
            calls[ast.unparse(node.func)] = {keyword.arg for keyword in node.keywords} - {None}
    description = json.loads((job[1] / "job.json").read_text())
    fields, _ = members("training_args.py", "IPUTrainingArguments")
    given = {
        *description["arguments"],
        *calls["IPUTrainingArguments"],
        "output_dir",
        "do_train",
        "dataloader_drop_last",
    }
    assert given | {"report_to"} <= fields
    _, trainer = members("trainer.py", "IPUTrainer")
    assert calls["IPUTrainer"] | calls["make_trainer"] <= trainer["__init__"]
    assert calls["trainer.train"] <= trainer["train"]
    assert calls["trainer.save_model"] <= trainer["save_model"]
    _, config = members("ipu_configuration.py", "IPUConfig")
    assert calls["IPUConfig.from_pretrained"] <= config["__init__"]
    assert calls["trainer.ipu_config.batch_size_factor"] <= config["batch_size_factor"]
    models = "".join(path.read_text() for path in source.glob("models/*/modeling_*.py"))
    assert f"@register({description['model_class']})" in models
    assert "@register(HubertForCTC)" in models


@pytest.mark.parametrize("family", ["wav2vec2", "hubert"])
def test_the_job_trains_under_the_old_transformers(tmp_path, old_python, family):
    """Its first loss, on all rows at once, must be what today's Transformers makes of the same weights."""
    ipu = {"python": old_python, "on_cpu": True, "batch_size": 4}
    settings = {"device": "ipu", "ipu": ipu, "precision": "fp32", "padding": SHAPE, "steps": 6, "log_every": 1}
    config = {**LEARNER, "model_type": family}
    pipeline = clips_pipeline(tmp_path, count=4, config=config, learning_rate=3e-3, save_every=6, **settings)
    done = run(pipeline)
    version = subprocess.check_output(
        [old_python, "-c", "from importlib.metadata import *; print(version('transformers'))"]
    )
    assert version.strip() == b"4.29.2"

    model = transformers.AutoModelForCTC.from_pretrained(done.path)
    rows = Rows(pipeline, "train")
    batch = CtcCollator(transformers.Wav2Vec2FeatureExtractor())([rows[position] for position in range(4)])
    trained_loss = model(**batch).loss.item()
    with np.load(done.path / "ipu/weights.npz") as weights:
        model.load_state_dict({name: torch.from_numpy(weights[name]) for name in weights.files})
    history = json.loads((done.path / "ipu/run/checkpoint-6/trainer_state.json").read_text())["log_history"]
    assert history[0]["loss"] == pytest.approx(model(**batch).loss.item(), abs=1e-3)
    assert trained_loss < done.loss < history[0]["loss"]
    assert done.eval["cer"] == evaluate(pipeline, done).summary["cer"]
    assert not run(pipeline).new

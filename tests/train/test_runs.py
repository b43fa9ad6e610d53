import multiprocessing
import os
import signal
import subprocess
import time
from unittest.mock import Mock

import pytest
import torch
from corpora import ROOT, write_pipeline
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_models import ENCODER, TEXT, TINY, VIDEO, batches, clips_pipeline, run, sample_rows
from typer.testing import CliRunner

from prep.cli import app
from prep.core.errors import PrepError
from prep.train import evaluate
from prep.train.trainer.objective_trainer import ObjectiveTrainer

RUNS = {
    "ctc": ([*TEXT, {"estimate_buckets": {"buckets": 2}}], {"accumulate": 2, "eval_every": 2, "padding": "buckets"}),
    "audio_visual": (
        [*TEXT, {"load_video": {"size": 24}}],
        {"video": VIDEO, "workers": 1, "checkpoint_activations": True},
    ),
    "hubert": (
        ["load_audio", {"kmeans_units": {"clusters": 5}}],
        {"hubert": {"max_seconds": 0.6}, "precision": "bf16"},
    ),
}


def same_weights(*runs):
    first, second = (load_file(done.path / "model.safetensors") for done in runs)
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("objective", RUNS)
def test_a_resumed_run_is_the_unbroken_one(tmp_path, objective):
    """With dropout, LayerDrop, masks, crops and flips, stopped between two epochs and within the second."""
    stages, own = RUNS[objective]
    settings = {"objective": objective, "config": TINY, "epochs": 2, "batch_seconds": 2.5, "log_batches": True, **own}
    rows = sample_rows(8)
    pipeline = write_pipeline(tmp_path, {"train": rows[:7], "dev": rows[7:]}, stages, train=settings)
    whole = run(pipeline, output="whole")
    assert whole.steps >= 4
    for step in (whole.steps // 2, whole.steps // 2 + 1):
        stopped = run(pipeline, stop_at=step)
        assert (stopped.steps, stopped.finished) == (step, False)
    resumed = run(pipeline)
    assert batches(resumed) == batches(whole)
    assert same_weights(resumed, whole)
    assert resumed.eval == whole.eval
    seen = [name for batch in batches(whole) for name in batch["ids"]]
    assert len(set(seen[:7])) == len(set(seen[7:])) == len(seen) / 2 == 7
    assert seen[:7] != seen[7:]


def test_the_first_step_is_announced_long_before_the_first_entry_of_the_log(tmp_path, caplog):
    caplog.set_level("INFO", "prep")
    run(clips_pipeline(tmp_path), steps=3, log_every=25)
    assert caplog.text.count("on cpu. A line follows every 25 steps.") == 1


def test_a_signal_or_a_crash_loses_nothing(tmp_path, monkeypatch):
    pipeline = clips_pipeline(tmp_path, steps=7, save_every=2, log_every=1, log_batches=True)
    whole, step = run(pipeline, output="whole"), ObjectiveTrainer.training_step

    def at_step(number, act):
        def training_step(trainer, *arguments):
            if trainer.state.global_step + 1 == number:
                act()
            return step(trainer, *arguments)

        monkeypatch.setattr(ObjectiveTrainer, "training_step", training_step)

    at_step(3, lambda: signal.raise_signal(signal.SIGTERM))
    stopped = run(pipeline)
    assert (stopped.steps, stopped.interrupted) == (3, True)
    at_step(6, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(pipeline)
    (stopped.path / "checkpoint-6").mkdir()
    (stopped.path / "checkpoint-6/model.safetensors").write_bytes(b"half")
    monkeypatch.undo()
    resumed = run(pipeline)
    assert batches(resumed) == batches(whole)
    assert sorted(path.name for path in resumed.path.glob("checkpoint-*")) == ["checkpoint-6", "checkpoint-7"]

    events = EventAccumulator(str(whole.path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx([b["loss"] for b in batches(whole)])
    assert events.Scalars("eval/cer")[-1].value == pytest.approx(whole.eval["cer"])
    assert evaluate(pipeline, resumed.path / "checkpoint-7").summary["cer"] == whole.eval["cer"]


def test_a_crash_while_scoring_adds_no_step(tmp_path, monkeypatch):
    pipeline = clips_pipeline(tmp_path, steps=2, schedule="constant", log_batches=True)
    whole = run(pipeline, output="whole")
    with monkeypatch.context() as patch:
        patch.setattr(ObjectiveTrainer, "score", Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory.")))
        with pytest.raises(PrepError, match=r"out of memory.*batch_seconds"):
            run(pipeline)
    resumed = run(pipeline)
    assert (resumed.steps, resumed.loss, resumed.eval) == (2, whole.loss, whole.eval)
    assert batches(resumed) == batches(whole)
    assert same_weights(resumed, whole)


def test_a_sigterm_that_reaches_the_loading_processes_too_still_saves(tmp_path, monkeypatch):
    """As torchrun and Slurm send it."""
    others, step = set(multiprocessing.active_children()), ObjectiveTrainer.training_step

    def training_step(trainer, *arguments):
        (worker,) = set(multiprocessing.active_children()) - others
        # From outside, because a worker takes its parent's signal for a request to end.
        subprocess.run(f"kill {worker.pid} {os.getpid()}", shell=True, check=True)
        time.sleep(0.3)
        return step(trainer, *arguments)

    monkeypatch.setattr(ObjectiveTrainer, "training_step", training_step)
    stopped = run(clips_pipeline(tmp_path, workers=1, config={"model_type": "wav2vec2-bert", **ENCODER}))
    assert (stopped.path / "checkpoint-1/complete").exists()
    assert set(multiprocessing.active_children()) <= others


def test_a_folder_belongs_to_one_run(tmp_path):
    pipeline = clips_pipeline(tmp_path)
    first = run(pipeline)
    weights = (first.path / "model.safetensors").read_bytes()
    again = run(pipeline, log_every=1)
    assert (again.new, again.eval) == (False, first.eval)
    with pytest.raises(PrepError, match=r"train.learning_rate was 0.0001 and is now 0.5.*--restart"):
        run(pipeline, learning_rate=0.5)
    with pytest.raises(PrepError, match="the run's own folder"):
        run(pipeline, model=str(first.path), restart=True)
    with pytest.raises(PrepError, match="did not write"):
        run(pipeline, output=".", restart=True)
    with pytest.raises(PrepError, match=f"version was {first.version}"):
        run(clips_pipeline(tmp_path, count=11))
    assert run(pipeline, restart=True).new
    assert (first.path.with_name("corpus.old1") / "model.safetensors").read_bytes() == weights


def test_a_diverging_run_stops_and_saves_nothing_broken(tmp_path):
    with pytest.raises(PrepError, match="stopped being a number"):
        run(clips_pipeline(tmp_path, learning_rate=1e30, steps=9, save_every=1, warmup=0))
    for path in tmp_path.rglob("model.safetensors"):
        assert all(values.isfinite().all() for values in load_file(path).values())


def test_overflows_are_borne_only_while_scaling_can_mend_them(tmp_path, monkeypatch):
    """With the scaler that fp16 has on a GPU. It halves the scale from 2**16 at each overflow, and skips the step."""
    create, loss = ObjectiveTrainer.create_accelerator_and_postprocess, ObjectiveTrainer.compute_loss

    def with_scaler(trainer):
        create(trainer)
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu")

    def overflowing(trainer, *arguments, **options):
        return loss(trainer, *arguments, **options) * (torch.inf if trainer.state.global_step < overflows else 1)

    monkeypatch.setattr(ObjectiveTrainer, "create_accelerator_and_postprocess", with_scaler)
    monkeypatch.setattr(ObjectiveTrainer, "compute_loss", overflowing)
    pipeline, overflows = clips_pipeline(tmp_path, count=1, log_every=1, max_grad_norm=0), 1
    assert run(pipeline, steps=3).finished
    overflows = 99
    with pytest.raises(PrepError, match="stopped being a number by step 30"):
        run(pipeline, steps=99, restart=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"objective": "hubrt"}, "Did you mean 'hubert'"),
        ({"objective": "audio_visual"}, "needs the stage load_video"),
        ({"epochs": 2}, "not both"),
        ({"config": {}}, "needs a `model`"),
        ({"config": {"hiden_size": 8}}, "Did you mean 'hidden_size'"),
        (
            {"config": {"model_type": "whisper"}},
            "neither train nor score a 'whisper' model. Write `objective: whisper`",
        ),
        ({"config": {"conv_dim": [8]}}, "Cannot load the config"),
        ({"model": "./absent"}, "no model folder"),
        ({"eval_split": "tset"}, "Did you mean 'test'"),
        ({"hubert": {"pad": True}}, "belongs to `objective: hubert`"),
        ({"padding": "max"}, "write `longest`"),
        ({"device": "ipu", "objective": "hubert"}, "only `objective: ctc`"),
    ],
)
def test_mistakes_are_found_before_building(tmp_path, settings, message):
    with pytest.raises(PrepError, match=rf"pipeline.yaml:\d+: .*{message}"):
        run(clips_pipeline(tmp_path, count=1, **settings))
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_seconds": 0.55}, "longer than `batch_seconds`"),
        ({"padding": {"seconds": 0.55}}, "longer than `padding`"),
        ({"padding": {"labels": 3}}, "raise `labels` under `padding` to 7"),
        ({"precision": "fp16", "device": "cpu"}, "needs a CUDA device"),
        ({"arguments": {"adam_beta": 0.9}}, "Did you mean 'adam_beta"),
        ({"arguments": {"per_device_train_batch_size": 8}}, "decided by the other options"),
    ],
)
def test_mistakes_are_found_before_training(trained, tmp_path, settings, message):
    with pytest.raises(PrepError, match=message):
        run(trained[0], output=str(tmp_path / "run"), **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("objective", RUNS)
def test_the_examples_train(tmp_path_factory, objective):
    store = tmp_path_factory.getbasetemp() / "examples"
    command = ["train", f"{ROOT}/pipelines/train_{objective}.yaml", f"--output={store}", "--workers=1"]
    done = CliRunner().invoke(app, [*command, "--set=train.steps=2"], catch_exceptions=False)
    assert "Trained for 2 steps" in done.stdout
    assert "over 6 rows" in done.stdout
    assert "step 2/2" in done.stderr

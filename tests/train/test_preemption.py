import multiprocessing
import os
import signal
import socket

import pytest
import torch
from tiny_models import batches, clips_pipeline, run

from prep import PrepError
from prep.runner import build
from prep.train.objectives.ctc import CtcObjective
from prep.train.trainer.distributed import from_first_process
from prep.train.trainer.objective_trainer import ObjectiveTrainer


def signal_before(monkeypatch, owner, method, *numbers):
    original = getattr(owner, method)

    def signalled(*arguments, **options):
        for number in numbers:
            signal.raise_signal(number)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, signalled)


def test_repeated_signals_save_without_scoring_and_the_run_resumes_exactly(tmp_path, monkeypatch):
    pipeline = clips_pipeline(tmp_path, steps=5, eval_every=1, save_every=100, log_batches=True)
    whole = run(pipeline, output="whole")
    monkeypatch.setenv("RANK", "0")
    for step, name in enumerate(["SIGTERM", "SIGINT", "SIGUSR1"], 1):
        number = signal.Signals[name]
        before = signal.signal(number, signal.SIG_DFL)
        with monkeypatch.context() as patch:
            signal_before(patch, ObjectiveTrainer, "training_step", number, number)
            signal_before(patch, ObjectiveTrainer, "save_model", number)
            patch.setattr(CtcObjective, "predict", None)
            stopped = run(pipeline)
        assert signal.signal(number, before) == signal.SIG_DFL
        assert (stopped.steps, stopped.interrupted) == (step, True)
    with monkeypatch.context() as patch:
        patch.setattr(CtcObjective, "predict", lambda *arguments: signal.raise_signal(signal.SIGTERM) or 1 / 0)
        assert (run(pipeline).path / "checkpoint-4/complete").exists()
        # Only the final score is left then.
        before = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("the signal was not caught"))
        try:
            stopped = run(pipeline)
        finally:
            signal.signal(signal.SIGTERM, before)
        assert (stopped.steps, stopped.interrupted) == (5, True)
    resumed = run(pipeline)
    assert (resumed.finished, resumed.eval) == (True, whole.eval)
    assert batches(resumed) == batches(whole)
    assert (resumed.path / "model.safetensors").read_bytes() == (whole.path / "model.safetensors").read_bytes()


def test_without_a_launcher_a_second_ctrl_c_acts_at_once(tmp_path, monkeypatch):
    signal_before(monkeypatch, ObjectiveTrainer, "training_step", signal.SIGINT, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        run(clips_pipeline(tmp_path))


def as_two_processes(rank, *arguments):
    """Forked, which spares each the imports. Returns their exit codes."""
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=rank, args=[number, *arguments]) for number in (0, 1)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def refuse():
    raise PrepError("no such manifest")


@pytest.mark.parametrize(
    ("work", "seen"),
    [(lambda: f"built by {os.environ['RANK']}", "built by 0"), (refuse, "no such"), (lambda: os._exit(1), "Another")],
    ids=["works", "refuses", "dies"],
)
def test_the_others_get_what_came_of_the_first_process(tmp_path, work, seen):
    def rank(number):
        os.environ.update(RANK=str(number), GLOO_SOCKET_IFNAME="lo")
        torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=number, world_size=2)
        try:
            outcome = from_first_process(work)
        except PrepError as error:
            outcome = str(error)
        (tmp_path / str(number)).write_text(outcome)

    as_two_processes(rank)
    assert (tmp_path / "1").read_text().startswith(seen)


def test_two_processes_build_once_and_resume_exactly_after_one_was_signalled(tmp_path):
    pipeline = clips_pipeline(tmp_path, steps=3, log_batches=True, device="cpu")

    def rank(number, port, output, is_signalled):
        place = {"RANK": number, "LOCAL_RANK": number, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        os.environ.update({name: str(value) for name, value in place.items()}, GLOO_SOCKET_IFNAME="lo")
        if number:
            build.run = None
        if number and is_signalled:
            signal_before(pytest.MonkeyPatch(), ObjectiveTrainer, "training_step", signal.SIGTERM, signal.SIGTERM)
        assert run(pipeline, output=output).steps == (1 if is_signalled else 3)

    for output, is_signalled in (("whole", False), ("broken", True), ("broken", False)):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        assert as_two_processes(rank, port, output, is_signalled) == [0, 0]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert [batches(broken, number) for number in (0, 1)] == [batches(whole, number) for number in (0, 1)]
    assert (broken / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()

"""Callbacks that commit checkpoints and log progress."""

import logging
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from prep.train.trainer.run_folder import commit_checkpoint

_log = logging.getLogger(__name__)


class CheckpointCommitter(TrainerCallback):
    """Marks each checkpoint as complete once every process has saved its part."""

    def __init__(self, keep: int) -> None:
        self._keep = keep

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        # Each process saves its own random state.
        args.distributed_state.wait_for_everyone()
        if args.should_save:
            commit_checkpoint(Path(args.output_dir, f"checkpoint-{state.global_step}"), self._keep)
        # A launcher kills the rest as soon as one process ends.
        args.distributed_state.wait_for_everyone()


class TerminalLog(TrainerCallback):
    """Logs a line for each entry of the Trainer's history."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._started, self._first_step = time.monotonic(), state.global_step

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        # On a CPU, the first entry can be ten minutes away.
        if state.is_world_process_zero and state.global_step == self._first_step + 1 and not control.should_log:
            took = f"took {time.monotonic() - self._started:.1f} s on {args.device.type}"
            _log.info(f"The first step {took}. A line follows every {args.logging_steps:,} steps.")

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **others: Any) -> None:
        if not state.is_world_process_zero or "train_runtime" in logs:
            return
        step = state.global_step
        parts = [f"step {step:,}/{state.max_steps:,}", f"epoch {state.epoch:.2f}"]
        if "loss" in logs:
            left = (time.monotonic() - self._started) * (state.max_steps - step) / (step - self._first_step)
            parts += [f"loss {logs['loss']:.4f}", f"lr {logs['learning_rate']:.2e}"]
            parts += [f"{name} {value:.1%}" for name, value in logs.items() if name.startswith("accuracy")]
            parts += [f"{logs['audio_per_second']:,.1f} s of audio/s", f"data wait {logs['data_wait']:.0%}"]
            parts += [f"{timedelta(seconds=round(left))} left"]
        else:
            scores = {name: value for name, value in logs.items() if name.startswith("eval_")}
            parts += [f"{name} {value:{'.4f' if name == 'eval_loss' else '.2%'}}" for name, value in scores.items()]
        _log.info("  ".join(parts))

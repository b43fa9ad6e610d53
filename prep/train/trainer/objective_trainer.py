"""Transformers' `Trainer`, on our batches and with our scores."""

import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast, gather_object
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from prep.core.errors import PrepError
from prep.train.data.loader import Loader
from prep.train.objectives.base import Objective
from prep.train.scoring.scores import Scores
from prep.train.trainer.preemption import Stopper
from prep.train.trainer.run_folder import BATCH_LOG

_LEAST_LOSS_SCALE = 1e-4  # where fairseq gives up too


class Meter:
    """What one process did in some steps. Evaluating and saving do not count."""

    def __init__(self) -> None:
        self.audio = self.waiting = self.working = 0.0
        self.correct: Any = 0
        self.counted: Any = 0


class ObjectiveTrainer(Trainer):
    """A `Trainer` that takes its batches from a `Loader` and its scores from an `Objective`."""

    control: Any

    def __init__(
        self, objective: Objective, loader: Loader, arguments: TrainingArguments, log_batches: bool, stopper: Stopper
    ) -> None:
        super().__init__(model=objective.model, args=arguments, train_dataset=objective.rows, eval_dataset=[])
        self.objective, self.loader, self._stopper = objective, loader, stopper
        self.recent, self.whole = Meter(), Meter()
        self._batch_log = Path(arguments.output_dir, BATCH_LOG.format(arguments.process_index)) if log_batches else None
        # Each loss is a mean over its own batch.
        self.model_accepts_loss_kwargs = False
        self.remove_callback(PrinterCallback)
        self.add_callback(_StepTimer(self))

    def get_train_dataloader(self) -> Loader:
        # Not through Accelerate, which would share out batches that are already this process's own.
        return self.loader

    def get_resumed_dataloader(self, dataloader: Loader, num_batches: int) -> Loader:
        per_epoch = dataloader.steps_per_epoch
        epoch = self.state.global_step // math.ceil(per_epoch / self.args.gradient_accumulation_steps)
        dataloader.resume(epoch * per_epoch + num_batches)
        return dataloader

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: torch.device) -> tuple[list, None]:
        # Trainer looks for the end only after a step, so a run resumed from its last checkpoint would take one more.
        if self.state.global_step >= self.state.max_steps:
            return [], None
        self.step_started = time.perf_counter()
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        for meter in (self.recent, self.whole):
            meter.waiting += time.perf_counter() - self.step_started
            meter.audio += sum(batch["seconds"] for batch in batches)
        return batches, None

    def compute_loss(self, model: Any, inputs: dict[str, Any], **options: Any) -> torch.Tensor:
        output = model(**inputs["inputs"])
        if "correct" in output:
            self.recent.correct += output["correct"]
            self.recent.counted += output["counted"]
        if self._batch_log:
            line = {"step": self.state.global_step + 1, "ids": inputs["ids"], "loss": output["loss"].item()}
            with open(self._batch_log, "a") as file:
                file.write(json.dumps(line) + "\n")
        return output["loss"]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            # With fp16 an overflow now and then is usual: its step is skipped, and the loss is scaled down.
            scaler = self.accelerator.scaler
            if not (math.isfinite(logs["loss"]) or (scaler and scaler.get_scale() >= _LEAST_LOSS_SCALE)):
                raise self._diverged()
            logs |= self.figures(self.recent)
            self.recent = Meter()
        super().log(logs, start_time)

    def figures(self, meter: Meter) -> dict[str, float]:
        """Compute accuracy, throughput and the share of time spent waiting for data, over all processes."""
        counts = [torch.as_tensor(value).cpu().numpy() for value in (meter.correct, meter.counted)]
        parts = gather_object([(meter.audio, meter.waiting, meter.working, *counts)])
        audio, waiting, working, correct, counted = (np.sum(values, axis=0) for values in zip(*parts, strict=True))
        accuracies = zip(self.objective.suffixes(), (correct / counted.clip(1)).reshape(-1).tolist(), strict=False)
        return {
            **{f"accuracy{suffix}": value for suffix, value in accuracies if counted.any()},
            "audio_per_second": float(audio * len(parts) / (working or math.inf)),
            "data_wait": float(waiting / (working or math.inf)),
        }

    def evaluate(self, **options: Any) -> dict[str, float]:
        scores = self.score()
        if scores is None:
            self.control.should_save = self.control.should_training_stop = True
            return {}
        return {f"eval_{name}": value for name, value in scores.summary.items()}

    def score(self) -> Scores | None:
        """Score the held-out rows on all processes. None if a signal cut it short in any."""
        rows = self.objective.held_out
        assert rows is not None
        if self.args.world_size > 1:
            # Each process has added its last batch to its own batch-norm statistics. The first's are the ones saved.
            broadcast(list(self.model.buffers()))
        ours = slice(self.args.process_index, None, self.args.world_size)
        shares = gather_object([self._stopper.run_interruptibly(lambda: self.objective.predict(rows, ours))])
        if None in shares:
            return None
        predictions = {key: value for part in shares for key, value in part.items()}
        scores = self.objective.score(rows, predictions)
        self.log({f"eval_{name}": value for name, value in scores.summary.items() if isinstance(value, float)})
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, scores.summary)
        return scores

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        # Saving would also push the last good checkpoint out.
        if not all(weights.isfinite().all() for weights in self.model.parameters()):
            raise self._diverged()
        super().save_model(output_dir, _internal_call)
        if self.args.should_save:
            self.objective.save_beside_weights(Path(output_dir or self.args.output_dir))

    def _diverged(self) -> PrepError:
        return PrepError(
            f"The loss stopped being a number by step {self.state.global_step:,}, so training has stopped. "
            "Lower `learning_rate`, or set `log_batches: true` to find the batch."
        )

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        # Tied weights are saved once, under the first of their names.
        own = {name for name, _ in (*self.model.named_parameters(), *self.model.named_buffers())}
        if missing := [name for name in load_result.missing_keys if name in own]:
            raise PrepError(f"The last checkpoint lacks {missing[0]}, so it cannot be resumed.")


class _StepTimer(TrainerCallback):
    def __init__(self, trainer: ObjectiveTrainer) -> None:
        self._trainer = trainer

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        for meter in (self._trainer.recent, self._trainer.whole):
            meter.working += time.perf_counter() - self._trainer.step_started
        control.should_log |= state.global_step == state.max_steps
        # The final score is taken after training, in full precision.
        control.should_evaluate &= state.global_step < state.max_steps

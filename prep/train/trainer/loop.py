"""One run of an objective on CPUs or GPUs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from transformers import TrainingArguments
from transformers.integrations import TensorBoardCallback
from transformers.utils.logging import disable_progress_bar

from prep.train.data.batch_sizes import BatchSizes
from prep.train.data.batching import make_loader
from prep.train.data.loader import Loader
from prep.train.objectives.base import Objective
from prep.train.settings import TrainSettings
from prep.train.trainer.callbacks import CheckpointCommitter, TerminalLog
from prep.train.trainer.objective_trainer import ObjectiveTrainer
from prep.train.trainer.preemption import Stopper, ignore_stop_signals
from prep.train.trainer.run_folder import TENSORBOARD, steps_in

_CUDA_WORKERS = 2


def loader_for(
    objective: Objective, settings: TrainSettings, arguments: TrainingArguments, sizes: BatchSizes | None = None
) -> Loader:
    on_gpu = arguments.device.type == "cuda"
    workers = _CUDA_WORKERS * on_gpu if settings.workers is None else settings.workers
    rank, processes = arguments.process_index, arguments.world_size
    options = {"workers": workers, "pin_memory": on_gpu, "worker_init_fn": ignore_stop_signals}
    return make_loader(objective, settings, rank, processes, sizes, on_gpu, **options)


def run_loop(
    objective: Objective,
    loader: Loader,
    settings: TrainSettings,
    arguments: TrainingArguments,
    checkpoint: Path | None,
    stop_at: int | None,
) -> dict[str, Any]:
    """Train, save and score. Returns what the run adds to a `Trained`."""
    folder, stopper = Path(arguments.output_dir), Stopper(stop_at)
    disable_progress_bar()
    trainer = ObjectiveTrainer(objective, loader, arguments, settings.log_batches, stopper)
    for callback in (stopper, CheckpointCommitter(settings.keep_checkpoints), TerminalLog()):
        trainer.add_callback(callback)
    with _tensorboard(trainer, folder / TENSORBOARD, steps_in(checkpoint)), stopper.catching_signals():
        with closing(loader):
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        state, speed = trainer.state, trainer.figures(trainer.whole)
        loss = next((entry["loss"] for entry in reversed(state.log_history) if "loss" in entry), None)
        result = {"steps": state.global_step, "finished": state.global_step >= state.max_steps, "loss": loss, **speed}
        if not result["finished"]:
            return result | {"interrupted": state.global_step < stopper.last_step}
        objective.finish(folder if arguments.should_save else None)
        trainer.model = objective.model
        trainer.save_model()
        if objective.held_out is not None:
            # Without mixed precision, as `prep eval` scores.
            trainer.accelerator.unwrap_model(trainer.model_wrapped, keep_fp32_wrapper=False)
            scores, split = trainer.score(), objective.held_out.splits[0]
            if scores is None:
                return result | {"finished": False, "interrupted": True}
            result["eval"] = {"split": split, **scores.summary}
            if scores.rows and arguments.should_save:
                scores.write_rows(folder / f"eval-{split}.jsonl")
    return result


@contextmanager
def _tensorboard(trainer: ObjectiveTrainer, folder: Path, steps_done: int) -> Iterator[None]:
    if not trainer.is_world_process_zero():
        yield
        return
    with SummaryWriter(str(folder), purge_step=steps_done + 1 if steps_done else None) as writer:
        trainer.add_callback(_OpenTensorBoard(writer))
        yield


class _OpenTensorBoard(TensorBoardCallback):
    def on_train_end(self, *arguments: Any, **others: Any) -> None:
        """The final score is still to come."""

"""`prep train`: from a pipeline file to a trained model."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import xxhash

from prep.buckets.mixing import mixed_weights
from prep.config.document import Document
from prep.config.locate import note_training
from prep.config.recognition import kind_of
from prep.core.errors import PrepError
from prep.core.redaction import without_secret_options
from prep.guard.places import check_store
from prep.models.devices import explaining_out_of_memory
from prep.models.pretrained import model_digest, model_folder, need_train_extra
from prep.runner import build
from prep.store.uses import note_user
from prep.store.versions import Version
from prep.text.token_column import tokenized_column
from prep.train.evaluation import held_out_splits
from prep.train.job import Job, read_job
from prep.train.settings import ADDED, INCIDENTAL, TrainSettings
from prep.train.trainer.distributed import from_first_process, is_first_process, world_size
from prep.train.trainer.run_folder import RunFolder, check_output, steps_in

if TYPE_CHECKING:
    import numpy as np

    from prep.train.objectives.base import Objective

_log = logging.getLogger(__name__)
_LIBRARIES = ("torch", "transformers", "accelerate", "tensorboard", "torchvision", "jieba")


@dataclass(frozen=True)
class Trained:
    """What a run made."""

    name: str
    version: str
    path: Path
    steps: int = 0
    finished: bool = False
    """False if it was stopped. Running again goes on from there."""
    interrupted: bool = False
    """Whether it was stopped by a signal."""
    new: bool = True
    """False if the folder already held this run, finished."""
    loss: float | None = None
    """The mean over the last logged steps."""
    eval: Mapping[str, Any] | None = None
    audio_per_second: float | None = None
    data_wait: float | None = None
    """The share of the steps' time that was spent waiting for a batch."""

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    pipeline: str | os.PathLike[str],
    *,
    version: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    stop_at: int | None = None,
    restart: bool = False,
) -> Trained:
    """Build or reuse the pipeline's version and train on it, or go on from where the same run stopped.

    `output`, `workers` and `overrides` are those of `prep.run`.
    With a `version`, which may be in a bucket, nothing is built. Its address may also stand in the pipeline's place.
    """
    store = None if output is None else Path(output).expanduser().absolute()
    job = read_job(pipeline, version, overrides or {}, store)
    settings, store = job.settings, job.store
    need_train_extra("prep train", *_LIBRARIES, *["peft"] * bool(settings.lora))
    folder = settings.output or job.model_home
    check_output(folder, [store])
    check_store(store)
    start, config = _starting_point(job.document, settings, folder)
    is_first = is_first_process()
    if settings.on_ipu and (world_size() > 1 or stop_at):
        raise PrepError("`device: ipu` runs in one process, and to the end.")
    augment = None
    if settings.augment:
        from prep.train.augment.training_run import RunAugmentation

        augment = RunAugmentation(job.document, settings, store)

    found, build_notes = _version_of(job, folder, output, workers)
    splits, eval_split = _choose_splits(job.document, settings, found)
    identity = _run_identity(settings, found, start, splits, augment.open(found, eval_split) if augment else None)
    if is_mixed := _is_mixed(job.document, settings, found, splits):
        # A run that drew every row once must not go on by weight.
        identity["draws"] = "by weight"
    out, trained = RunFolder(folder, identity, restart), Trained(found.name, found.id, folder)
    if is_first and isinstance(job.data, Version):
        note_user(found.path, folder)
    elif is_first:
        note_training(Path(pipeline), found, folder)
    if is_first and augment:
        augment.note_use(folder)
    if out.result is not None:
        return replace(trained, **out.result, new=False)

    def make_objective() -> "Objective":
        objective = _objective(settings, found, splits, eval_split, start, config)
        if augment:
            objective.augmentation = augment.of(objective)
            objective.notes += objective.augmentation.notes
        if is_first:
            for note in (*build_notes, *objective.notes):
                _log.warning("Note: %s", note)
            rows, hours = len(objective.rows), objective.rows.seconds.sum() / 3600
            _log.info(f"Training on {found.label}: {rows:,} rows, {hours:,.3f} hours{', by weight' * is_mixed}.")
        return objective

    if settings.on_ipu:
        from prep.train.ipu.job import adapt_config, train_on_ipu

        adapt_config(config, settings)
    with _hub_token(settings):
        if settings.on_ipu:
            return replace(trained, **train_on_ipu(make_objective(), settings, out))
        return replace(trained, **_train_here(make_objective, settings, out, eval_split is not None, stop_at))


def batch_sizer(pipeline: str, store: Path | None) -> "Callable[[np.ndarray, np.ndarray | None], list[int]]":
    """Return a function that finds the batch sizes of `batch_seconds: auto` for any bins. It builds the version."""
    path = Path(pipeline).expanduser()
    if kind_of(pipeline, store) != "pipeline":
        raise PrepError("--batch-duration auto tries a model, so INPUT must be a pipeline file that has `train:`.")
    job = read_job(path, None, {"train.batch_seconds": "auto"}, store and store.expanduser().absolute())
    settings, folder = job.settings, job.settings.output or job.model_home
    need_train_extra("--batch-duration auto", *_LIBRARIES, *["peft"] * bool(settings.lora))
    start, config = _starting_point(job.document, settings, folder)

    def sizes_of(seconds: "np.ndarray", labels: "np.ndarray | None") -> list[int]:
        from prep.train.trainer.arguments import training_arguments
        from prep.train.trainer.batch_search import auto_sizes

        found = _version_of(job, folder, store, None)[0]
        objective = _objective(settings, found, _choose_splits(job.document, settings, found)[0], None, start, config)
        with auto_sizes(objective, settings, training_arguments(settings, folder, evaluates=False)) as sizes:
            # The bins' outputs are its labels only if the objective batches by labels.
            by_labels = objective.lengths()[1] is not None
            return sizes(0 * seconds + objective.window if objective.window else seconds, labels if by_labels else None)

    return sizes_of


def _run_identity(
    settings: TrainSettings, version: Version, start: Path | None, splits: Sequence[str], augment: dict[str, Any] | None
) -> dict[str, Any]:
    """Describe all that decides the weights. A run resumes only where this is unchanged."""
    unused = ADDED - settings.model_dump(exclude_defaults=True).keys()
    options = settings.model_dump(mode="json", exclude=INCIDENTAL | unused | {"model"}) | {"splits": splits}
    options["ipu"] = settings.ipu.model_dump(mode="json", exclude={"python"}) if settings.on_ipu else None
    if augment:
        options["augment"] = augment
    return {
        "version": version.id,
        "model": start and model_digest(start),
        "processes": world_size(),
        "train": without_secret_options(options),
    }


def _objective(settings: TrainSettings, *arguments: Any) -> "Objective":
    from transformers import set_seed

    from prep.train.objectives.ctc import CtcObjective
    from prep.train.objectives.hubert import HubertObjective
    from prep.train.objectives.whisper import WhisperObjective

    set_seed(settings.seed)
    kinds: dict[str, Callable[..., Objective]] = {"hubert": HubertObjective, "whisper": WhisperObjective}
    return kinds.get(settings.objective, CtcObjective)(settings, *arguments)


def _version_of(
    job: Job, folder: Path, output: str | os.PathLike[str] | None, workers: int | None
) -> tuple[Version, list[str]]:
    """Return the job's version, built if need be, and the build's notes. Only the first process builds."""
    if isinstance(job.data, Version):
        return job.data, []
    pipeline = job.data

    def run() -> tuple[Path, list[str]]:
        built = build.run(pipeline, output=output, workers=workers)
        return built.path, list(built.notes)

    if world_size() == 1:
        path, notes = run()
    else:
        from prep.train.trainer.arguments import training_arguments

        # Joining first shows a failed launch before a build of hours.
        training_arguments(job.settings, folder, evaluates=False)
        path, notes = from_first_process(run)
        if not path.is_dir():
            raise PrepError(f"{os.uname().nodename} cannot see {path}. All machines need the store at the same path.")
    return Version.open(path), notes


@contextmanager
def _hub_token(settings: TrainSettings) -> Iterator[None]:
    """Pass `hub_token` through the environment, because the arguments are saved with every checkpoint."""
    token, before = settings.arguments.get("hub_token"), os.environ.get("HF_TOKEN")
    if token:
        os.environ["HF_TOKEN"] = str(token)
    try:
        yield
    finally:
        if before is not None:
            os.environ["HF_TOKEN"] = before
        elif token:
            del os.environ["HF_TOKEN"]


def _train_here(
    make_objective: Callable[[], "Objective"],
    settings: TrainSettings,
    out: RunFolder,
    evaluates: bool,
    stop_at: int | None,
) -> dict[str, Any]:
    """Train on this machine's CPUs or GPUs, from the last checkpoint if there is one."""
    from accelerate.utils import gather_object

    from prep.train.trainer.arguments import training_arguments
    from prep.train.trainer.batch_search import auto_sizes
    from prep.train.trainer.loop import loader_for, run_loop

    def check_shared(value: Any) -> None:
        if len(set(gather_object([value]))) > 1:
            raise PrepError("The processes see different data or checkpoints. All must share the corpus and `output`.")

    checkpoint = out.last_checkpoint()
    if stop_at and stop_at <= steps_in(checkpoint):
        return {"steps": steps_in(checkpoint)}
    arguments = training_arguments(settings, out.folder, evaluates)
    objective = make_objective()
    check_shared((objective.rows.version.id, steps_in(checkpoint)))
    is_auto = settings.batch_seconds == "auto"
    saved = out.saved_batch_sizes() if is_auto and checkpoint else None
    with auto_sizes(objective, settings, arguments) if is_auto and not saved else nullcontext(saved) as sizes:
        loader = loader_for(objective, settings, arguments, sizes)
    if checkpoint:
        loader.row_sampler.blocks = out.saved_blocks()
    blocks = loader.row_sampler.blocks
    check_shared(None if blocks is None else xxhash.xxh3_64_hexdigest(blocks.tobytes()))
    with ExitStack() as stack:
        for note in stack.enter_context(out.claimed()) if arguments.should_save else ():
            _log.warning("Note: %s", note)
        if arguments.should_save and not checkpoint:
            out.save_blocks(blocks)
            out.save_batch_sizes(sizes)
        arguments.distributed_state.wait_for_everyone()
        if checkpoint and is_first_process():
            _log.info(f"Resuming after step {steps_in(checkpoint):,}.")
        smaller = "give `batch_seconds` a number" if is_auto else "lower `batch_seconds` and raise `accumulate`"
        with explaining_out_of_memory(f"Set `checkpoint_activations`, or {smaller}."):
            result = run_loop(objective, loader, settings, arguments, checkpoint, stop_at)
        if result["finished"] and arguments.should_save:
            out.finish(result)
    arguments.distributed_state.wait_for_everyone()
    return result


def _starting_point(document: Document, settings: TrainSettings, output: Path) -> tuple[Path | None, Any]:
    """The pretrained model's folder and the config, checked before a build that may take hours."""
    if not settings.uses_audio:
        return None, None
    key = "model"
    try:
        start = model_folder(settings.model) if settings.model else None
        if start and start.resolve().is_relative_to(output.resolve()):
            raise PrepError(f"The model lies in the run's own folder, {output}. Name another `output`.")
        if start and not (start / "config.json").is_file():
            raise PrepError(f"{settings.model} has no config.json, so it is not an audio model to start from.")
        from prep.train.networks.configs import make_config

        key = "config" if settings.config else "model"
        return start, make_config(start, settings.config, settings.objective)
    except PrepError as error:
        raise document.error(["train", key], str(error)) from None


def _is_mixed(document: Document, settings: TrainSettings, version: Version, splits: Sequence[str]) -> bool:
    try:
        return mixed_weights(pa.concat_tables(map(version.rows, splits)), settings.mix) is not None
    except PrepError as error:
        raise document.error(["train", "mix"], str(error)) from None


def _choose_splits(document: Document, settings: TrainSettings, version: Version) -> tuple[Sequence[str], str | None]:
    """Return the splits to train on, and the one to score."""
    splits = list(dict.fromkeys(settings.splits)) or [
        name for name, about in version.splits.items() if about["training"]
    ]
    if not splits:
        raise document.error(["train"], "no split is for training. Name one under `splits:`.")
    if settings.eval_split != "auto":
        return splits, settings.eval_split

    def can_be_scored(split: str) -> bool:
        rows = version.rows(split)
        needed = [tokenized_column(version.info["pipeline"])]
        if settings.objective == "hubert":
            needed = [labels.column for labels in settings.hubert.labels]
        return all(name in rows.column_names and rows[name].null_count < len(rows) for name in needed)

    return splits, next((name for name in held_out_splits(version) if name not in splits and can_be_scored(name)), None)

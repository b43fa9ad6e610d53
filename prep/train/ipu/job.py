"""Training on Graphcore's IPUs, whose libraries cannot share this environment: write a job, and run it in theirs."""

import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from prep.buckets.mixing import mixed_weights
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.progress import progress_bar
from prep.core.redaction import without_secret_options
from prep.guard.places import free_name
from prep.models.pretrained import loading
from prep.store.disk import replace_bytes, sync
from prep.text.tokenizers.base import json_file
from prep.train.data.draws import WeightedDraws, numbered_draws
from prep.train.data.padding import Padding
from prep.train.objectives.base import Objective
from prep.train.objectives.ctc import CtcObjective
from prep.train.settings import TrainSettings
from prep.train.trainer.arguments import shared_arguments
from prep.train.trainer.run_folder import RunFolder

_CLASSES = {"wav2vec2": "Wav2Vec2ForCTC", "hubert": "HubertForCTC"}
_HALF_EPSILON = 1e-4  # the usual ones vanish in fp16
_ROWS_AT_ONCE = 32
_MOST_DRAWS = 20_000_000
_WEIGHT_NORM = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
_NEWER = ("dtype", "transformers_version", "_name_or_path", "architectures")
_RESULT = "run/result.json"

_log = logging.getLogger(__name__)


def adapt_config(config: Any, settings: TrainSettings) -> None:
    """Set the layer norms' epsilon for fp16. Call it before the model is made, so that the saved config has it."""
    if settings.precision != "fp32" and "layer_norm_eps" not in settings.config:
        config.layer_norm_eps = _HALF_EPSILON


def train_on_ipu(objective: Objective, settings: TrainSettings, out: RunFolder) -> dict:
    """Write the job, run it if a Poplar Python is named, and collect the trained model."""
    assert isinstance(objective, CtcObjective)
    config, python, job = objective.model.config, settings.ipu.python, out.folder / "ipu"
    if config.model_type not in _CLASSES or getattr(config, "conv_pos_batch_norm", False):
        raise PrepError(f"optimum-graphcore trains CTC on {' and '.join(_CLASSES)}, and this is {config.model_type}.")
    if python and not (python.is_file() and os.access(python, os.X_OK)):
        raise PrepError(f"train.ipu.python: {python} is not a program. Name the Python of a Poplar environment.")
    if config.feat_extract_norm == "group":
        _log.warning("Note: This model's group norm will see the padding on an IPU. A layer-norm model would not.")

    with out.claimed() as notes:
        for note in notes:
            _log.warning(f"Note: {note}")
        if not (job / _RESULT).is_file():
            _write_launcher(job)
            _write_job(job, objective, settings, out.identity)
            command = [str(python or "python"), str(job / "launcher.py")]
            if python is None:
                _log.warning(
                    f"In a Poplar environment, run: {shlex.join(command)}\nThen run this again to collect the model."
                )
                return {}
            if status := subprocess.run(command, stdout=sys.__stderr__, check=False).returncode:
                raise PrepError(f"The launcher failed with status {status}. To run it again: {shlex.join(command)}")
        result = _collect(job, objective, out.folder)
        out.finish(result)
    return result


def _write_launcher(job: Path) -> None:
    """Copy the launcher into the job. One that was edited is moved aside."""
    job.mkdir(exist_ok=True)
    launcher, ours = job / "launcher.py", Path(__file__).with_name("launcher.py").read_bytes()
    if launcher.exists() and launcher.read_bytes() != ours:
        _log.warning(f"Note: launcher.py differed from prep's, and is now {launcher.rename(free_name(launcher))}.")
    launcher.write_bytes(ours)


def _write_job(job: Path, objective: CtcObjective, settings: TrainSettings, identity: dict[str, Any]) -> None:
    """Write the dataset, the weights and then job.json, so that the launcher never starts on half a dataset."""
    place, is_half = job / "job.json", settings.precision != "fp32"
    draws = _draws(objective, settings)
    # The same run's rows are left alone, since a launcher may be reading them.
    if not (place.is_file() and json.loads(place.read_bytes())["run"] == identity):
        place.unlink(missing_ok=True)
        _write_dataset(job, objective, settings, np.float16 if is_half else np.float32)
        (job / "draws.npy").unlink(missing_ok=True)
        if draws is not None:
            np.save(job / "draws.npy", draws)
        weights = {_old_name(name): values.numpy() for name, values in objective.model.state_dict().items()}
        np.savez(job / "weights.npz", **weights)
        for path in job.glob("*.np[yz]"):
            sync(path)
    # SpecAugment draws its masks in NumPy, and a compiled graph would keep the first for ever.
    fixed = {"apply_spec_augment": False, "layerdrop": 0.0}
    config = {name: value for name, value in objective.model.config.to_dict().items() if name not in _NEWER} | fixed
    arguments = shared_arguments(settings) | {
        "warmup_ratio": settings.warmup,
        "per_device_train_batch_size": settings.ipu.batch_size,
        "save_total_limit": settings.keep_checkpoints,
        "dataloader_num_workers": settings.workers or 0,
        **({"adam_epsilon": _HALF_EPSILON} if is_half else {}),
        **({} if draws is None else {"num_train_epochs": 1}),
    }
    description = {
        "run": identity,
        "model_class": _CLASSES[objective.model.config.model_type],
        "model_config": config,
        "arguments": arguments | without_secret_options(settings.arguments),
        "fp32": not is_half,
        "ipu_config": settings.ipu.config,
        "ipu_overrides": without_secret_options(settings.ipu.overrides),
        "on_cpu": settings.ipu.on_cpu,
    }
    replace_bytes(place, json_file(description), job)


def _draws(objective: Objective, settings: TrainSettings) -> np.ndarray | None:
    """The rows of all epochs of a weighted mix. Graphcore's trainer samples for itself, as from one epoch."""
    if (mixed := mixed_weights(objective.rows.table, settings.mix)) is None:
        return None
    draws, epochs = WeightedDraws(*mixed, settings.seed), shared_arguments(settings)["num_train_epochs"]
    if settings.steps:
        # The rows in a step are known only on the IPU, so these are enough epochs to reach every row.
        needed = np.ceil(1 / draws.expected[draws.expected > 0].min())
        epochs = int(min(needed, _MOST_DRAWS // draws.size + 1))
    return numbered_draws(np.sum([draws.counts(epoch) for epoch in range(epochs)], axis=0))[0]


def _old_name(name: str) -> str:
    return next((name.removesuffix(new) + old for new, old in _WEIGHT_NORM.items() if name.endswith(new)), name)


def _write_dataset(job: Path, objective: CtcObjective, settings: TrainSettings, dtype: type) -> None:
    """Write all rows normalised and padded to one shape, so that the launcher needs nothing of ours."""
    rows, shape = objective.rows, settings.padding
    seconds = shape.seconds or rows.table[columns.SAMPLES].to_numpy().max() / (rows.version.sample_rate or 1)
    labels = shape.labels or int(rows.lengths(columns.LABELS).max())
    collate = objective.collator(Padding(shape.multiple, shape.label_multiple, seconds, labels))
    first = collate([rows[0]])
    shapes = {
        "input_values": (dtype, first["input_values"].shape[1:]),
        "labels": (np.int32, first["labels"].shape[1:]),
        "lengths": (np.int32, ()),
    }
    needed = len(rows) * first["input_values"].shape[1] * np.dtype(dtype).itemsize
    (job / "input_values.npy").unlink(missing_ok=True)
    if needed > shutil.disk_usage(job).free:
        raise PrepError(f"At one shape the dataset takes {needed / 1e9:,.1f} GB, which {job} has no room for.")
    files = {
        name: np.lib.format.open_memmap(job / f"{name}.npy", "w+", kind, (len(rows), *size))
        for name, (kind, size) in shapes.items()
    }
    with progress_bar("fixed shapes", len(rows)) as advance:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, len(rows))
            batch = collate([rows[position] for position in range(start, stop)])
            batch["lengths"] = batch["attention_mask"].sum(-1)
            for name, file in files.items():
                file[start:stop] = batch[name].numpy()
            advance(stop - start)
    for file in files.values():
        file.flush()


def _collect(job: Path, objective: CtcObjective, folder: Path) -> dict[str, Any]:
    """Save the trained weights as any other run does, and score them here, on every row."""
    with loading(f"the weights in {job / 'run'}"), np.load(job / "run" / "weights.npz") as trained:
        weights = {name: torch.from_numpy(trained[_old_name(name)]) for name in objective.model.state_dict()}
        if not all(values.isfinite().all() for values in weights.values()):
            raise PrepError("The trained weights are not all numbers. Lower `learning_rate`, or use `precision: fp32`.")
        objective.model.load_state_dict(weights)
        objective.model.save_pretrained(folder)
    objective.save_beside_weights(folder)
    result = json.loads((job / _RESULT).read_bytes()) | {"finished": True}
    if (rows := objective.held_out) is not None:
        scores = objective.score(rows, objective.predict(rows, slice(None)))
        scores.write_rows(folder / f"eval-{rows.splits[0]}.jsonl")
        result["eval"] = {"split": rows.splits[0], **scores.summary}
    return result

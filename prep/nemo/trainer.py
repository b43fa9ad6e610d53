"""The settings of Lightning's trainer that Lhotse's loader needs, because it has no length and may never end."""

from math import ceil, inf
from typing import Any

from prep.core.errors import PrepError
from prep.nemo.config import TRAINER, TrainingConfig, is_positive
from prep.nemo.loader import is_tarred

ALWAYS = {"use_distributed_sampler": False}
"""Lhotse's sampler shares out the rows itself."""
_DEFAULT_EPOCHS = 1000  # Lightning's.


def advice(batches: int | None) -> str:
    """Explain how to set the trainer up by hand. `batches` is the number in one pass over the rows."""
    return (
        "Lhotse's loader has no length, so also set trainer.max_steps, and for tarred or mixed data a whole number as "
        "trainer.limit_train_batches. "
        + (f"One pass is about {batches:,} batch(es), shared among the GPUs. " if batches else "")
        + "--source-config sets both."
    )


def trainer_changes(
    config: TrainingConfig, batches: int, bins: int, gpus: int | None
) -> tuple[dict[str, Any], list[str]]:
    """The keys of `trainer` that keep the config's number of epochs, and notes on them."""
    if not isinstance(written := config.written(*TRAINER), dict) or not written:
        return {}, [
            f"{config.path} has no trainer section. Set trainer.use_distributed_sampler=false. {advice(batches)}"
        ]

    def value(name: str, default: Any) -> Any:
        return default if (found := config.value(name, TRAINER)) is None else found

    devices = value("devices", "auto")
    devices = len(devices) if isinstance(devices, list) else devices
    ranks = gpus or (devices if is_positive(devices) else 1) * value("num_nodes", 1)
    changes: dict[str, Any] = dict(ALWAYS)

    steps, share = ceil(batches / ranks), value("limit_train_batches", 1.0)
    if isinstance(share, int):
        steps = share
    elif share < 1 or _may_never_end(config):
        # Where the data may yet prove finite, leave room for rows that change bins, so that no epoch is cut short.
        spare = ceil(bins / ranks) if share == 1 and not _names_data(config) else 0
        steps = changes["limit_train_batches"] = max(1, int(steps * share)) + spare
    interval, epochs = value("val_check_interval", 1.0), value("max_epochs", _DEFAULT_EPOCHS)
    # With a null, the interval runs on across epochs. NeMo's exp_manager fails on that where `max_epochs` is set.
    counts_epochs = written.get("check_val_every_n_epoch", 1) is not None
    if isinstance(interval, float) and interval < 1:
        changes["val_check_interval"] = max(1, int(steps * interval))
    elif isinstance(interval, int) and interval > steps and counts_epochs and not isinstance(share, int):
        every = min(round(interval / steps), epochs if is_positive(epochs) else inf)
        changes |= {"val_check_interval": 1.0, "check_val_every_n_epoch": every}

    schedule = ("model", "optim", "sched")
    if not is_positive(value("max_steps", -1)) and not is_positive(config.value("max_steps", schedule)):
        if is_positive(epochs):
            changes["max_steps"] = epochs * ceil(steps / value("accumulate_grad_batches", 1))
        elif config.written(*schedule):
            raise PrepError(f"{config.path}: the learning rate's schedule needs `trainer.max_steps` or `max_epochs`.")

    note = f"One pass is {ceil(batches / ranks):,} batch(es) on each of {ranks} GPU(s)."
    for name in ("max_steps", "limit_train_batches"):
        if name in changes:
            note += f" The trainer gets {name}={changes[name]}."
        elif isinstance(own := value(name, -1), int) and own > 0:  # Perhaps an earlier patch's, for other data.
            note += f" The trainer keeps its own {name}={own}; remove that to have it worked out."
    if not gpus and not is_positive(devices):
        note += f" `devices: {devices}` counts as one on each node; give --gpus if there are more."
    return changes, [note]


def _names_data(config: TrainingConfig) -> bool:
    return any(
        config.value(name, if_known=True) for name in ("manifest_filepath", "cuts_path", "shar_path", "input_cfg")
    )


def _may_never_end(config: TrainingConfig) -> bool:
    """Whether the dataset may be iterable, as tarred and mixed data are. NeMo then needs a number of batches."""
    names = ("shar_path", "input_cfg", "force_iterable_dataset")
    if is_tarred(config) or any(config.written(*config.section, name) for name in names):
        return True
    return isinstance(config.value("manifest_filepath", if_known=True), list) or not _names_data(config)

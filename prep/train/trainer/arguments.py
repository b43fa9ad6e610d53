"""From the `train:` section to Transformers' `TrainingArguments`."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from transformers import TrainingArguments

from prep.core.errors import PrepError, suggest
from prep.core.redaction import without_secret_options
from prep.models.devices import choose_device
from prep.models.pretrained import first_line
from prep.train.settings import TrainSettings
from prep.train.trainer.distributed import world_size

_EPOCHS = 3
# These would be ignored, or would break resuming, since batches, scores and checkpoints are ours.
_NOT_FOR_USERS = (
    *("dataloader_", "per_device_", "eval_", "save_", "resume_", "load_best", "label_", "metric_for", "auto_find"),
    *("ignore_data", "data_seed", "train_sampling", "fsdp", "deepspeed", "parallelism"),
)


def shared_arguments(settings: TrainSettings) -> dict[str, Any]:
    """Return the arguments that mean the same in the older Transformers of Graphcore's trainer."""
    return {
        "num_train_epochs": settings.epochs or _EPOCHS,
        "max_steps": settings.steps or -1,
        "learning_rate": settings.learning_rate,
        "lr_scheduler_type": {"constant": "constant_with_warmup"}.get(settings.schedule, settings.schedule),
        "weight_decay": settings.weight_decay,
        "max_grad_norm": settings.max_grad_norm,
        "seed": settings.seed,
        "logging_steps": settings.log_every,
        "logging_nan_inf_filter": False,
        "save_steps": settings.save_every,
        "remove_unused_columns": False,
    }


def training_arguments(settings: TrainSettings, output: Path, evaluates: bool) -> TrainingArguments:
    """Build the `TrainingArguments`. Under `torchrun`, this joins the process group."""
    on_cpu = choose_device(settings.device).type == "cpu"
    precision = _precision(settings.precision, on_cpu)
    ours = shared_arguments(settings) | {
        "output_dir": str(output),
        "warmup_steps": settings.warmup,
        "gradient_accumulation_steps": settings.accumulate,
        "eval_strategy": "steps" if evaluates and settings.eval_every else "no",
        "eval_steps": settings.eval_every,
        "use_cpu": on_cpu,
        "bf16": precision == "bf16",
        "fp16": precision == "fp16",
        "disable_tqdm": True,
        # LayerDrop leaves some layers out of each step.
        "ddp_find_unused_parameters": True,
    }
    known = {field.name for field in fields(TrainingArguments) if field.init}
    for name in settings.arguments:
        if name in ours or name.startswith(_NOT_FOR_USERS):
            raise PrepError(f"train.arguments: `{name}` is decided by the other options under `train:`.")
        if name not in known:
            raise PrepError(f"train.arguments: TrainingArguments has no `{name}`. {suggest(name, known)}")
    backend = {"ddp_backend": "gloo"} if on_cpu and world_size() > 1 else {}
    given = without_secret_options(settings.arguments)
    try:
        arguments = TrainingArguments(**{"report_to": [], **backend, **given, **ours})
    except (ValueError, TypeError) as error:
        raise PrepError(f"train.arguments: {first_line(error)}") from None
    # Otherwise Accelerate's environment would overrule fp32, and one process would cut each batch across all GPUs.
    arguments.mixed_precision = "no" if precision == "fp32" else precision
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def _precision(wanted: str, on_cpu: bool) -> str:
    launched = {"bf16": "bf16", "fp16": "fp16"}.get(os.environ.get("ACCELERATE_MIXED_PRECISION", ""))
    has_bf16 = on_cpu or torch.cuda.is_bf16_supported(including_emulation=False)
    if wanted == "auto":
        wanted = launched or ("fp32" if on_cpu else "bf16" if has_bf16 else "fp16")
    if wanted == "fp16" and on_cpu:
        raise PrepError("`precision: fp16` needs a CUDA device. On a CPU, use fp32 or bf16.")
    if wanted == "bf16" and not has_bf16:
        raise PrepError("This GPU has no bf16. Use `precision: fp16`.")
    return wanted

"""Finding a pretrained model's files, and loading them with no weight silently left random."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from prep.core.digests import content_digest
from prep.core.errors import PrepError, how_to_install
from prep.core.settings import is_hub_name, path_or_hub_name
from prep.io.hub import download

_DESCRIPTIONS = ["config.json", "*processor*.json", "*token*", "vocab.*", "merges.txt", "audio_visual.json"]
# In order of preference. Repositories often hold the same weights in several formats.
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")
# Used only in training, and left out of checkpoints such as wav2vec2-base-960h.
_MASK_VECTOR = "masked_spec_embed"


ModelName = Annotated[str, BeforeValidator(path_or_hub_name)]
"""A Hugging Face name, or a folder as written in a pipeline file, made absolute."""


def need_train_extra(purpose: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise PrepError(f"{purpose} needs {missing[0]}, which is not installed. {how_to_install('train')}")


def model_folder(name: str | os.PathLike[str], weights: bool = True) -> Path:
    """Return the local folder of a model, and download it if `name` is a Hugging Face name."""
    path = Path(name).expanduser()
    if not path.is_dir():
        if not is_hub_name(str(name), Path.cwd()):
            raise PrepError(f"There is no model folder at {path}.")
        for pattern in _WEIGHTS:
            path = download("model", str(name), [*_DESCRIPTIONS, *[pattern] * weights], progress=weights)
            if not weights or any(path.glob(pattern)):
                break
    if weights and not any(any(path.glob(pattern)) for pattern in _WEIGHTS):
        raise PrepError(f"{name} holds no model: it has no model.safetensors or pytorch_model.bin.")
    return path.absolute()


def fetch_file(name: str, folder: Path, file: str) -> Path:
    """Download a further file of a model, if it is missing. `folder` is what `model_folder` gave for `name`."""
    if not (folder / file).is_file():
        if not Path(name).is_dir():
            download("model", name, [file])
        if not (folder / file).is_file():
            raise PrepError(f"{name} has no {file}.")
    return folder / file


def model_digest(folder: Path) -> str:
    """Hash a model's weights and configs."""
    weights = next(files for pattern in _WEIGHTS if (files := sorted(folder.glob(pattern))))
    return content_digest([*weights, *sorted(folder.glob("config.json")), *sorted(folder.glob("*processor*.json"))])


def check_unchanged(folder: Path, digest: str) -> None:
    """Raise if a model's files have changed. Call it after loading, so that no result is cached under a stale key."""
    if model_digest(folder) != digest:
        raise PrepError(
            f"The model in {folder} is not the one that the run began with. Use a copy that nothing writes to."
        )


def first_line(error: Exception) -> str:
    return " ".join(str(error).strip().splitlines()[:2])[:300]


@contextmanager
def loading(what: object, *passed_on: type[Exception]) -> Iterator[None]:
    """Silence Transformers' progress bars and warnings, and turn its errors into a `PrepError`."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    unchanged: tuple[type[Exception], ...] = (PrepError, MemoryError, *passed_on)
    try:
        yield
    except unchanged:
        raise
    except Exception as error:  # safetensors and the config validators raise their own kinds
        raise PrepError(f"Cannot load {what}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def load_weights(kind: Any, folder: Path, heads: tuple[str, ...] = (), **options: Any) -> tuple[Any, bool]:
    """Load a model in float32, and say whether the layers in `heads` were found.

    Any other missing weight is an error.
    """
    import torch

    with loading(folder):
        model, report = kind.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    fresh = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    for name in [name for name in fresh if name.endswith(_MASK_VECTOR)]:
        torch.nn.init.uniform_(model.get_parameter(name))
        fresh.remove(name)
    if lost := sorted(name for name in fresh if not name.startswith(heads)):
        raise PrepError(
            f"{folder} has no weights of the right shape for {len(lost)} parameters, such as {lost[0]}. "
            "Its config, or a change to it, describes another model."
        )
    return model, not fresh


def load_adapter(model: Any, code: str) -> None:
    """Give an MMS model one language's adapter and output layer."""
    with loading(f"the adapter for {code} of {model.name_or_path}"):
        model.load_adapter(code)


def load_feature_extractor(folder: Path) -> Any | None:
    """Load a model's feature extractor. None if the folder has none."""
    from transformers import AutoFeatureExtractor

    if not any(folder.glob("*processor_config.json")):
        return None
    with loading(f"the feature extractor of {folder}"):
        return AutoFeatureExtractor.from_pretrained(folder)


def check_sample_rate(extractor: Any, rate: int | None) -> None:
    if rate != extractor.sampling_rate:
        raise PrepError(
            f"The model takes audio at {extractor.sampling_rate} Hz, and the rows are at {rate} Hz. "
            f"Use `load_audio: {{sample_rate: {extractor.sampling_rate}}}`."
        )

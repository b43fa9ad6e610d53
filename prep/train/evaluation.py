"""`prep eval`: a model's error rates on a split."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from prep.config.any_version import is_in_bucket, open_version
from prep.config.locate import DEFAULT_STORE, Place, find_model, model_home
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.progress import progress_bar
from prep.models.devices import choose_device, explaining_out_of_memory
from prep.models.languages import ModelLanguages
from prep.models.pretrained import model_folder, need_train_extra
from prep.store.versions import Version
from prep.text.languages.sample import LanguageSample
from prep.train.data.rows import Rows
from prep.train.job import job_on_version
from prep.train.networks.whisper import base_and_adapter, is_whisper_model
from prep.train.scoring.scores import Scores, check_groups, labelled_positions, score
from prep.train.settings import Modality

if TYPE_CHECKING:
    from prep.train.scoring.ctc import CtcRecognizer

_log = logging.getLogger(__name__)


def evaluate(
    version: str | os.PathLike[str],
    model: str | os.PathLike[str] | None = None,
    split: str | None = None,
    *,
    store: str | os.PathLike[str] | None = None,
    modality: Modality | None = None,
    snr: float | None = None,
    noise: str | Path | None = None,
    exact: bool = False,
    column: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    batch_seconds: float | None = None,
    cache_size: int | str | None = None,
    by: str | Sequence[str] = (),
    normalizer: Literal["default", "whisper"] = "default",
    language: str | None = None,
) -> Scores:
    """Score a CTC or Whisper model, a folder or a Hugging Face name, on each row of a split that has a transcript."""
    need_train_extra("prep eval", "torch", "transformers", "jieba")
    if noise is not None and snr is None:
        raise PrepError("Say how loud the noise is, with --snr.")
    if normalizer not in ("default", "whisper"):
        raise PrepError(f"The normalizer is `default` or `whisper`, not '{normalizer}'.")
    if exact and normalizer == "whisper":
        raise PrepError("--exact normalises nothing, so give either it or --normalizer.")
    found, home = _version_and_model_home(version, store, cache_size)
    split = split or _only_split(found)
    described = Rows(found, split, [])
    positions = labelled_positions(described, column)
    by = list(dict.fromkeys([by] if isinstance(by, str) else by))
    check_groups(described, by)
    if model is None and home and not any(home.glob("*.safetensors")):
        raise PrepError(f"There is no finished model in {home}. Run `prep train`, or name a model with --model.")
    name = (home or find_model(version, found)) if model is None else model
    name, lora = base_and_adapter(name)
    folder = model_folder(name)
    options: dict[str, Any] = {"exact": exact, "column": column, "by": by}
    if normalizer == "whisper":
        from prep.train.scoring.whisper_normalizer import WhisperNormalizer

        options["normalizer"] = WhisperNormalizer(folder, described.table)

    from prep.train.data.noise import Noise

    recognizer: Any
    if is_whisper := is_whisper_model(folder):
        from prep.train.scoring.whisper import WhisperRecognizer

        if modality not in (None, "audio"):
            raise PrepError("Whisper takes audio alone, so it cannot use video.")
        rows = Rows(found, split, [columns.AUDIO], stored=True)
        recognizer = WhisperRecognizer.load(name, folder, lora, rows, language, column)
    else:
        if language:
            raise PrepError(f"--language is for Whisper, and {name} is another kind of model.")
        recognizer, rows = _ctc_recognizer(name, folder, described, modality, adds_noise=snr is not None)
    added = None if snr is None else Noise(noise or "white", snr, rows)
    recognizer.model.to(choose_device(device))
    hypotheses: dict[int, Any] = {}
    advice = "Lower --batch-seconds. A row is never cut, so a very long one needs --device cpu, or segments."
    with progress_bar("eval", len(positions)) as advance, explaining_out_of_memory(advice):
        for texts in recognizer.transcribe(rows, positions, batch_seconds, added):
            hypotheses |= texts
            advance(len(texts))
    scores = (recognizer.score if is_whisper else score)(rows, hypotheses, **options)
    return Scores({"version": found.id, "split": split, **scores.summary}, scores.rows)


def _version_and_model_home(
    version: Place, store: Place | None, cache_size: int | str | None
) -> tuple[Version, Path | None]:
    """Open the version. Also returns the folder of its trained model, or None where `find_model` has to look."""
    if job := job_on_version(version, store):
        return open_version(job.version, None, cache_size), job.settings.output or job.model_home
    found = open_version(version, store, cache_size)
    return found, model_home(DEFAULT_STORE, found.name) if is_in_bucket(version, store) else None


def _ctc_recognizer(
    name: str, folder: Path, described: Rows, modality: Modality | None, adds_noise: bool
) -> tuple["CtcRecognizer", Rows]:
    """Load a CTC model for these rows, and open them again with the columns that it reads."""
    from prep.train.scoring.ctc import CtcRecognizer

    adapter = ModelLanguages(name, folder).one_adapter(LanguageSample(described.table))
    recognizer = CtcRecognizer.load(folder, adapter).using(modality)
    if adds_noise and not recognizer.extractor:
        raise PrepError("Noise is added to audio, and this score uses video alone.")
    rows = Rows(described.version, described.splits, recognizer.columns, stored=True)
    recognizer.check(rows)
    return recognizer, rows


def held_out_splits(version: Version) -> list[str]:
    """List the splits that are not for training, with validation splits first."""
    names = [name for name, split in version.splits.items() if not split["training"]]
    return sorted(names, key=lambda name: not re.search(r"(?<![a-z])(dev|val)", name.lower()))


def _only_split(version: Version) -> str:
    choices = held_out_splits(version) or list(version.splits)
    if len(choices) > 1:
        raise PrepError(f"Say which split to score, with --split: {', '.join(version.splits)}.")
    if version.splits[split := choices[0]]["training"]:
        _log.warning(
            f"Note: Nothing is held out, so this scores '{split}', which flatters a model that was trained on it. "
            f"Add `validation: {{from: {split}, share: 0.1}}` under `splits:`."
        )
    return split

"""What the training loop needs from an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prep.models.group_norm import ignore_padding
from prep.store.versions import Version
from prep.train.data.collators import Batch, Row
from prep.train.data.padding import Padding
from prep.train.data.rows import Rows
from prep.train.scoring.scores import Scores
from prep.train.settings import TrainSettings

if TYPE_CHECKING:
    from prep.train.augment.augmentation import Augmentation


def prepare_for_training(model: Any, version: Version, settings: TrainSettings, freezes: bool) -> None:
    """Set up a Transformers model for training. `freezes` is the default of `freeze_feature_encoder`."""
    model.config.prep_version = version.label
    ignore_padding(model)
    if settings.freeze_feature_encoder is not None:
        freezes = settings.freeze_feature_encoder
    if freezes and hasattr(model, "freeze_feature_encoder"):
        model.freeze_feature_encoder()
    if settings.checkpoint_activations:
        model.activation_checkpointing_enable()


class Objective(ABC):
    """A model with its rows, collator and scoring. The constructor checks every row before it loads the model."""

    model: Any
    rows: Rows
    held_out: Rows | None
    notes: list[str]
    augmentation: "Augmentation | None" = None
    window: float | None = None
    """The seconds that every row is padded to, for a model with one input length."""
    most_labels: int | None = None
    """The widest labels that the model takes."""
    ctc_frames: tuple[float, float] | None = None
    """A CTC model's frames a second, and the seconds that its first frame needs."""

    @abstractmethod
    def collator(self, padding: Padding) -> Callable[[Sequence[Row]], Batch]: ...

    @abstractmethod
    def lengths(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Seconds and numbers of labels to batch the training rows by."""

    def longest_labels(self) -> int | None:
        """The most tokens that the collator may give a row."""
        labels = self.lengths()[1]
        return None if labels is None else int(labels.max())

    def check_lengths(self, settings: TrainSettings) -> None:
        """Refuse rows that no batch could hold."""
        seconds = self.lengths()[0]
        self.rows.refuse_longer(seconds, settings.padding.seconds, "padding", "padding: {seconds: %d}")
        if not settings.on_ipu:
            self.rows.refuse_longer(seconds, settings.batch_limit, "batch_seconds", "batch_seconds: %d")

    def finish(self, folder: Path | None) -> None:  # noqa: B027
        """Give `model` the form in which the finished run saves it. Only the process that saves gets a `folder`."""

    def suffixes(self) -> list[str]:
        """List a suffix for the name of each accuracy that the model reports."""
        return []

    @abstractmethod
    def save_beside_weights(self, folder: Path) -> None: ...

    @abstractmethod
    def predict(self, rows: Rows, share: slice) -> dict[int, Any]:
        """Run the model on one process's share of the held-out rows. No two shares have a key in common."""

    @abstractmethod
    def score(self, rows: Rows, predictions: dict[int, Any]) -> Scores: ...

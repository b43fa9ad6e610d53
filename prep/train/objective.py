"""What the training loop needs from an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prep.train.collators import Batch, Row
from prep.train.padding import Padding
from prep.train.rows import Rows
from prep.train.scores import Scores


class Objective(ABC):
    """Making one checks the rows against the model, so that no mistake waits for the end of a run."""

    model: Any
    rows: Rows
    held_out: Rows | None
    notes: list[str]

    @abstractmethod
    def collator(self, padding: Padding) -> Callable[[Sequence[Row]], Batch]: ...

    @abstractmethod
    def lengths(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Seconds and numbers of labels to batch the training rows by."""

    def suffixes(self) -> list[str]:
        """What tells apart the accuracies that the model reports, if it reports any."""
        return []

    @abstractmethod
    def save_beside_weights(self, folder: Path) -> None: ...

    @abstractmethod
    def measure(self, rows: Rows, share: slice) -> dict[int, Any]:
        """One process's share of the held-out rows, as findings under keys that no other share has."""

    @abstractmethod
    def score(self, rows: Rows, findings: dict[int, Any]) -> Scores: ...

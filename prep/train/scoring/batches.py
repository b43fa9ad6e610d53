"""Batches of held-out rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch


def usual_batch_seconds(device: torch.device) -> float:
    """Return the default batch size in seconds. On a CPU, more only pushes the activations out of its cache."""
    return 200 if device.type == "cuda" else 16


def batches_by_length(seconds: np.ndarray, positions: np.ndarray, budget: float) -> Iterator[list[int]]:
    """Batch rows longest first, so that memory runs out at once or never. A row over the budget comes alone."""
    order: Sequence[int] = positions[np.argsort(-seconds[positions], kind="stable")].tolist()
    start = 0
    while start < len(order):
        count = max(int(budget / max(seconds[order[start]], 0.1)), 1)
        yield list(order[start : start + count])
        start += count

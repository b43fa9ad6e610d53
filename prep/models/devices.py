"""Choosing a PyTorch device, and running a model on it so that its results repeat."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from prep.core.errors import PrepError

if TYPE_CHECKING:
    import torch


def choose_device(wanted: str) -> "torch.device":
    """Resolve `auto`, `cpu` or `cuda`."""
    import torch

    if wanted == "cpu":
        return torch.device("cpu")
    if wanted == "cuda" and not torch.cuda.is_available():
        raise PrepError("The device is cuda, and PyTorch finds no CUDA device.")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def _full_precision() -> Iterator[None]:
    """Switch off TF32, to which a GPU's convolutions round in a way that depends on the shape."""
    import torch

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@contextmanager
def inference() -> Iterator[None]:
    """Run a stage's model on one thread, since rows run in parallel and sums must not depend on the thread count."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(), _full_precision():
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def eval_mode(model: "torch.nn.Module") -> Iterator[None]:
    """Run a model that may be in training with no dropout and no gradients, and use up no random numbers."""
    import torch

    was_training = model.training
    model.eval()
    try:
        with torch.no_grad(), torch.random.fork_rng([]), _full_precision():
            yield
    finally:
        model.train(was_training)


@contextmanager
def explaining_out_of_memory(advice: str) -> Iterator[None]:
    """Turn a GPU's out-of-memory error into a `PrepError` with this advice."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError:
        raise PrepError(f"The GPU ran out of memory. {advice}") from None

"""Work that the first process of a launcher does for all."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from prep.core.errors import PrepError

T = TypeVar("T")

# A build may take days. The wait still ends at once if the first process dies, as that closes its sockets.
_NO_TIMEOUT = timedelta(days=365)


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_first_process() -> bool:
    return int(os.environ.get("RANK", 0)) == 0


def from_first_process(work: Callable[[], T]) -> T:
    """Run `work` on rank 0, and give every process its result or `PrepError`. The process group must exist."""
    from torch import distributed

    # Not the training's own group: that has a timeout, and NCCL would wait on the GPUs.
    group = distributed.new_group(backend="gloo", timeout=_NO_TIMEOUT)
    outcome: list[Any] = [None]
    if is_first_process():
        try:
            outcome = [work()]
        except PrepError as error:
            distributed.broadcast_object_list([PrepError(str(error))], 0, group)
            raise
    try:
        distributed.broadcast_object_list(outcome, 0, group)
    except RuntimeError:
        raise PrepError("Another process ended while the version was being built. Its own message says why.") from None
    if isinstance(outcome[0], PrepError):
        raise outcome[0]
    return outcome[0]

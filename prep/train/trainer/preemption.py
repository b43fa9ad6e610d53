"""Stopping with a checkpoint, on Ctrl-C or on a scheduler's signal."""

import logging
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from transformers import TrainerCallback

_log = logging.getLogger(__name__)
T = TypeVar("T")

_ALWAYS = (signal.SIGINT, signal.SIGTERM)
# Slurm's warnings, and the hang-up that torchrun passes on. These are left alone if ignored or handled already.
_IF_FATAL = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)


class _Interrupted(BaseException):
    """Like KeyboardInterrupt, it passes through `except Exception`."""


def ignore_stop_signals(worker: int) -> None:
    """Make a loader worker ignore stop signals, since its death would end the step with nothing saved."""
    for number in (*_ALWAYS, *_IF_FATAL):
        signal.signal(number, signal.SIG_IGN)


class Stopper(TrainerCallback):
    """Saves and stops at a given step, or after the step in which any process got a signal."""

    def __init__(self, last_step: int | None) -> None:
        self.last_step = last_step or math.inf
        self._stop_requested = self._interruptible = False

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turn stop signals into a request to stop. Repeats change nothing, as both Slurm and torchrun send one.

        Without a launcher, a second Ctrl-C acts at once.
        """
        caught = [*_ALWAYS, *(number for number in _IF_FATAL if signal.getsignal(number) == signal.SIG_DFL)]
        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.getsignal(number) for number in caught if is_main}

        def ask(number: int, frame: Any) -> None:
            if "RANK" not in os.environ:
                signal.signal(signal.SIGINT, before[signal.SIGINT])
            if not self._stop_requested:
                self._stop_requested = True
                _log.warning("Stopping after this step, with a checkpoint.")
            if self._interruptible:
                self._interruptible = False
                raise _Interrupted

        for number in before:
            signal.signal(number, ask)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def run_interruptibly(self, work: Callable[[], T]) -> T | None:
        """Do work that involves no other process, such as scoring. A signal cuts it short, and gives None."""
        try:
            try:
                self._interruptible = True
                return None if self._stop_requested else work()
            finally:
                self._interruptible = False
        except _Interrupted:
            return None

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        asked = self._stop_requested
        if args.world_size > 1:
            votes = torch.tensor(int(asked), device=args.device)
            torch.distributed.all_reduce(votes)
            asked = bool(votes)
        if asked:
            # Scoring comes before saving, and could outlast the scheduler's patience.
            control.should_evaluate = False
        if asked or state.global_step >= self.last_step:
            control.should_save = control.should_log = control.should_training_stop = True

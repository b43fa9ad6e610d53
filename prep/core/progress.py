"""Progress of long work: a log line now and then, or whatever display the command line has chosen."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta

_LOG_SECONDS = 15
log = logging.getLogger(__name__)

Show = Callable[[int, str], None]
"""Takes the count so far, and the status in words."""
Display = Callable[[str, int], AbstractContextManager[Show]]
"""Takes the label and the total."""

_display: ContextVar[Display | None] = ContextVar("progress_display", default=None)


@contextmanager
def displayed_by(display: Display) -> Iterator[None]:
    """Show progress through `display`, and not in the log."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def _status(done: int, total: int, elapsed: float, unit: str) -> str:
    if not done:
        return f"0/{total:,} {unit}"
    rate = done / max(elapsed, 1e-6)
    ending = f"{timedelta(seconds=round((total - done) / rate))} left" if done < total else f"took {elapsed:.1f} s"
    return f"{done:,}/{total:,} {unit}, {rate:,.{0 if rate >= 10 else 1}f} {unit}/s, {ending}"


@contextmanager
def progress_bar(label: str, total: int, unit: str = "rows") -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the number of rows just finished."""
    started, done, display = time.monotonic(), 0, _display.get()
    with (display or _logged)(label, total) as show:

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            show(done, _status(done, total, time.monotonic() - started, unit))

        if display:
            advance(0)
        yield advance


@contextmanager
def _logged(label: str, total: int) -> Iterator[Show]:
    shown = time.monotonic()

    def show(done: int, status: str) -> None:
        nonlocal shown
        if done >= total or time.monotonic() - shown >= _LOG_SECONDS:
            shown = time.monotonic()
            log.info("%s: %s", label, status)

    yield show

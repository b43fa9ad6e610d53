"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG_SECONDS = 15


def _status(done: int, total: int, elapsed: float, unit: str) -> str:
    if not done:
        return f"0/{total:,} {unit}"
    rate = done / max(elapsed, 1e-6)
    ending = f"{timedelta(seconds=round((total - done) / rate))} left" if done < total else f"took {elapsed:.1f} s"
    return f"{done:,}/{total:,} {unit}, {rate:,.{0 if rate >= 10 else 1}f} {unit}/s, {ending}"


@contextmanager
def progress_bar(label: str, total: int, unit: str = "rows") -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of rows just finished."""
    started, done = time.monotonic(), 0
    with (_bar if sys.stderr.isatty() else _log)(label, total) as show:

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            show(done, _status(done, total, time.monotonic() - started, unit))

        if sys.stderr.isatty():
            advance(0)
        yield advance


@contextmanager
def _log(label: str, total: int) -> Iterator[Callable[[int, str], None]]:
    shown = time.monotonic()

    def show(done: int, status: str) -> None:
        nonlocal shown
        if done >= total or time.monotonic() - shown >= _LOG_SECONDS:
            shown = time.monotonic()
            print(f"{label}: {status}", file=sys.stderr, flush=True)

    yield show


@contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    parts = TextColumn("{task.description}", markup=False), BarColumn(24), TextColumn("{task.fields[status]}")
    # No refresh thread: workers may yet be forked, and must not inherit a lock that it holds.
    console = Console(stderr=True)
    with Progress(*parts, console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(label, total=total, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status, refresh=True)

"""Showing the library's log and progress on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from prep.cli.terminal import printable
from prep.core.progress import Show, displayed_by


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(record.getMessage(), keep_lines=True)


@contextmanager
def showing_logs() -> Iterator[None]:
    """Print prep's log from INFO up. A terminal gets progress as bars, and a file as log lines."""
    logger, handler = logging.getLogger("prep"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Plain())
    level, propagates = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # Some libraries give the root logger a handler on import, which would print each line again.
    logger.propagate = False
    try:
        with displayed_by(_bar) if sys.stderr.isatty() else nullcontext():
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates


@contextmanager
def _bar(label: str, total: int) -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    parts = TextColumn("{task.description}", markup=False), BarColumn(24), TextColumn("{task.fields[status]}")
    # No refresh thread: workers may yet be forked, and must not inherit a lock that it holds.
    console = Console(stderr=True)
    with Progress(*parts, console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(label, total=total, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status, refresh=True)

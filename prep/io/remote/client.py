"""The one place that talks to a bucket. Transient errors are retried, and permanent ones stop the run."""

import errno
import logging
import math
import os
import random
import threading
import time
from collections.abc import Callable, Generator, Sequence
from importlib import import_module
from typing import Any, TypeVar

from prep.core.addresses import SCHEMES, azure_host, split_bucket, unsupported
from prep.core.errors import PrepError

_log = logging.getLogger(__name__)
T = TypeVar("T")
Item = TypeVar("Item")

CONCURRENCY = 16
RETRY_VARIABLE = "PREP_RETRY_SECONDS"
_RETRY_SECONDS = 120
_QUIET_PAUSE, _LONGEST_PAUSE = 2, 10
# By process: a forked worker shares no connection with its parent, and must not close the parent's either.
_locks: dict[int, threading.Lock] = {}
_filesystems: dict[tuple[int, str, str | None], Any] = {}
_told_at = -math.inf


class RemoteError(PrepError):
    """A failure that stops the run. An `OSError` would cost only a row, and a version would lack rows that exist."""


class Refused(RemoteError):
    """The credentials do not allow it, or there are none."""


class NoBucket(Refused):
    def __init__(self, url: str) -> None:
        self.url = url

    def __str__(self) -> str:
        return f"{split_bucket(self.url)[0]}: there is no such bucket."


class Changed(RemoteError):
    def __init__(self, url: str) -> None:
        self.url = url

    def __str__(self) -> str:
        return f"{self.url} changed while it was read. Run again; finished work is kept."


def is_s3(url: str) -> bool:
    return url.startswith("s3")


def _filesystem(url: str, provider: str) -> Any:
    key = (process := os.getpid(), provider, azure_host(url))
    with _locks.setdefault(process, threading.Lock()):
        if key not in _filesystems:
            try:
                _filesystems[key] = import_module(f"prep.io.remote.providers.{provider}").connect(url)
            except (ValueError, TypeError, FileNotFoundError) as error:
                from prep.io.remote.failures import refusal

                raise refusal(url, error, "its credentials or settings cannot be used") from None
        return _filesystems[key]


def _log_waiting(url: str, cause: str) -> None:
    """Log that a request is being retried, once a minute at most, however many threads wait."""
    global _told_at
    if time.monotonic() - _told_at > 60:
        _told_at = time.monotonic()
        _log.warning("Still trying to reach %r: %s.", url, cause)


def _retry_seconds() -> float:
    try:
        return float(os.environ.get(RETRY_VARIABLE) or _RETRY_SECONDS)
    except ValueError:
        raise RemoteError(f"{RETRY_VARIABLE} must be a number of seconds.") from None


def request(url: str, action: Callable[[Any], T], patient: bool = True) -> T:
    """Run `action` on the address's file system. Only a server's own "not found" raises `FileNotFoundError`.

    Unless `patient`, it is tried again for a second at most.
    """
    if not (provider := SCHEMES.get(url.partition(":")[0])):
        raise OSError(errno.EPROTONOSUPPORT, unsupported(url), url)
    pause, deadline = 0.1, None
    while True:
        try:
            return action(_filesystem(url, provider))
        except PrepError:
            raise
        except Exception as error:
            from prep.io.remote import failures

            if permanent := failures.permanent(url, error):
                raise permanent from None
            deadline = deadline or time.monotonic() + (_retry_seconds() if patient else min(_retry_seconds(), 1))
            if not time.monotonic() < deadline:
                raise RemoteError(
                    f"{url} cannot be reached: {failures.cause(error)}. Finished work is kept, "
                    f"so run again once it is back. {RETRY_VARIABLE} ({_retry_seconds():g}) says how long to keep "
                    "trying."
                ) from None
            if pause > _QUIET_PAUSE:
                _log_waiting(url, failures.cause(error))
        time.sleep(pause * random.uniform(0.5, 1.5))
        pause = min(2 * pause, _LONGEST_PAUSE)


def concurrently(
    function: Callable[[Item], T], items: Sequence[Item], threads: int = CONCURRENCY
) -> Generator[T, None, None]:
    """An ordered map for work that waits on the network. Neither an error nor Ctrl-C waits for its other threads."""
    if len(items) < 2:
        yield from map(function, items)
        return
    from multiprocessing.pool import ThreadPool

    with ThreadPool(min(threads, len(items))) as pool:
        yield from pool.imap(function, items)

"""Locks for a bucket, which has none: each holder keeps rewriting an object of its own.

A process writes its lease and then lists the others. Listings show every finished write, so of two that overlap at
least one sees the other. A lease that stops changing was left by a process that died.
"""

import logging
import mmap
import random
import re
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from prep.io.locks import locked
from prep.io.remote import objects
from prep.io.remote.client import Refused, RemoteError, request

_log = logging.getLogger(__name__)
T = TypeVar("T")

# Others wait out a silence this long. The holder stops trusting its lease after half of it.
LEASE_SECONDS = 60.0
_RENEWALS = 12
_ATTEMPTS = 3
_NAME = "(alone|shared)-[0-9a-f]{32}"


class Lapsed(RemoteError):
    """The holder was silent for so long that others may have taken it for dead."""


def _local_lock_file(name: str) -> Path:
    """A file that the holder locks, so that its own machine sees its death with no wait."""
    return Path(tempfile.gettempdir(), f"prep-lease-{name}")


def _died_here(name: str) -> bool:
    with suppress(OSError), locked(_local_lock_file(name), shared=True, wait=False, create=False):
        return True
    return False


class Lease:
    """One process's hold on a folder in a bucket: exclusive if `alone`, or else shared."""

    def __init__(self, folder: str, alone: bool) -> None:
        self._folder, self._alone = folder, alone
        self.name = f"{'alone' if alone else 'shared'}-{uuid.uuid4().hex}"
        self._renewed = 0.0

    def check(self) -> None:
        """Raise if the lease may have lapsed. Call this before each change that is only safe under it."""
        # The wall clock, since the monotonic one stands still while a laptop sleeps.
        if time.time() - self._renewed > LEASE_SECONDS / 2:
            raise Lapsed(f"{self._folder} could not be written to for too long. Run again; finished work is kept.")

    def write(self, url: str, data: bytes | mmap.mmap) -> None:
        self._change(url, lambda filesystem: filesystem.pipe_file(url, data))

    def delete(self, url: str) -> None:
        with suppress(FileNotFoundError):
            self._change(url, lambda filesystem: filesystem.rm_file(url))

    def _change(self, url: str, action: Callable[..., object]) -> None:
        def attempt(filesystem: object) -> None:
            # A request may be tried again for longer than a lease lasts.
            self.check()
            action(filesystem)

        request(url, attempt)

    def _announce(self) -> None:
        started = time.time()
        objects.write(f"{self._folder}/{self.name}", uuid.uuid4().hex.encode())
        self._renewed = started

    def _renew(self, stop: threading.Event) -> None:
        with suppress(RemoteError):
            while not stop.wait(LEASE_SECONDS / _RENEWALS):
                started = time.time()
                self.write(f"{self._folder}/{self.name}", uuid.uuid4().hex.encode())
                self.check()
                self._renewed = started

    def _release(self, name: str, patient: bool = True) -> None:
        url = f"{self._folder}/{name}"
        with suppress(FileNotFoundError):
            try:
                request(url, lambda filesystem: filesystem.rm_file(url), patient)
            except Refused:
                # Credentials may allow writing and not deleting. An empty lease counts as none.
                request(url, lambda filesystem: filesystem.pipe_file(url, b""), patient)

    def _blocking_holders(self, seen: dict[tuple[str, str], float]) -> list[str]:
        """The living holders that exclude this one. `seen` keeps when each state of a lease was first listed."""
        living, asked = [], time.monotonic()
        for name, info in objects.all_below(self._folder).items():
            if name == self.name or not info.size or not re.fullmatch(_NAME, name):
                continue
            if _died_here(name) or asked - seen.setdefault((name, info.tag), time.monotonic()) > LEASE_SECONDS:
                self._release(name)
                with suppress(OSError):
                    _local_lock_file(name).unlink()
            elif self._alone or name.startswith("alone"):
                living.append(name)
        return living

    def _acquire(self, waiting_for: str) -> None:
        seen: dict[tuple[str, str], float] = {}
        pause, is_announced = 0.0, False
        while True:
            if is_announced or not pause:
                self._announce()
                is_announced = True
            blocking = self._blocking_holders(seen)
            if is_announced and not blocking:
                return
            if not pause:
                _log.warning("Waiting for %s to finish, or for %d s of silence from it.", waiting_for, LEASE_SECONDS)
            # The later name steps back, so that two never wait for each other.
            gives_way = any(name < self.name for name in blocking)
            if is_announced and gives_way:
                self._release(self.name)
            is_announced = not gives_way
            pause = min(2 * pause + 0.05, LEASE_SECONDS / _RENEWALS)
            time.sleep(pause * random.uniform(0.5, 1))

    @contextmanager
    def held(self, waiting_for: str) -> Iterator[None]:
        stop = threading.Event()
        renewal = threading.Thread(target=self._renew, args=[stop], daemon=True)
        with locked(_local_lock_file(self.name)):
            try:
                self._acquire(waiting_for)
                renewal.start()
                # What was learnt before may have changed during the wait.
                objects.forget()
                yield
            finally:
                stop.set()
                if renewal.is_alive():
                    renewal.join(1)
                # After an error, other threads may still be trying to write.
                self._renewed = 0
                # The bucket may be out of reach, and a lease that stays behind only costs others a wait.
                with suppress(RemoteError):
                    self._release(self.name, patient=False)
                    if not renewal.is_alive():
                        _local_lock_file(self.name).unlink(missing_ok=True)


def under_lease(folder: str, work: Callable[[Lease], T], *, alone: bool, waiting_for: str) -> T:
    """Do some work while no lease is held `alone`, or with `alone`, none at all. It starts over if its own lapses."""

    def attempt() -> T:
        lease = Lease(folder, alone)
        with lease.held(waiting_for):
            return work(lease)

    for _ in range(_ATTEMPTS - 1):
        with suppress(Lapsed):
            return attempt()
    return attempt()

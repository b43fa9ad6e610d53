"""Locking a store, and the scratch folder that each process in it gets.

On some shared file systems, such as BeeGFS by default, `flock` holds only within one node. So each scratch folder
names its machine and process in a file, which that process touches as a heartbeat.
"""

import itertools
import json
import logging
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from prep.io.locks import locked
from prep.store.disk import unique_name

HEARTBEAT_SECONDS = 10.0
SILENCE_SECONDS = 120.0
"""Builds and maintenance on different nodes wait for each other until one has been silent for this long."""
ABANDONED_SECONDS = 24 * 3600.0
"""A build clears another node's folder only after this long, since a scheduler may have suspended its job."""
_FILE = "owner"
_log = logging.getLogger(__name__)


@contextmanager
def reading_in(store: Path) -> Iterator[None]:
    """Hold off gc and repairs while a store is read. This writes nothing, so the store may be read-only."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(
                locked(store / "lock", shared=True, waiting_for=f"the maintenance in {store}", create=False)
            )
        yield


def scratch_folders(store: Path) -> list[Path]:
    return sorted(store.glob("tmp/prep-" + "[0-9a-f]" * 32))


@contextmanager
def working_in(store: Path, alone: bool = False) -> Iterator[Path]:
    """Enter a store, and get a scratch folder for unfinished files. Those of killed runs are cleared.

    Builds only add to the cache, so they share the store. Whatever takes from it must be `alone`.
    """
    parent = store / "tmp"
    parent.mkdir(parents=True, exist_ok=True)
    other = "the builds" if alone else "the maintenance"
    with locked(store / "lock", shared=not alone, waiting_for=f"{other} in {store}"):
        for attempt in itertools.count():
            with ExitStack() as stack:
                with locked(parent / "lock"):
                    # Of two nodes that each appear and then look, at least one sees the other.
                    folder, now = stack.enter_context(_new_scratch(parent, alone))
                    host = _clear_scratch(store, folder, now, alone)
                if host is None:
                    yield folder
                    return
            if not attempt:
                _log.warning("Waiting for %s on %s to finish, or for %d s of silence.", other, host, SILENCE_SECONDS)
            # For a random time, so that two do not keep meeting.
            time.sleep(HEARTBEAT_SECONDS * os.urandom(1)[0] / 512)


@contextmanager
def _new_scratch(parent: Path, alone: bool) -> Iterator[tuple[Path, float]]:
    """Make a scratch folder, and yield it with the file system's time. No other node sees it before it has an owner."""
    # The user may have a folder called tmp here too, so ours have names that nothing else has.
    folder = parent / f"prep-{unique_name()}"
    unnamed = parent / f"prep-new-{_machine()}-{os.getuid()}"
    unnamed.mkdir(exist_ok=True)
    with ExitStack() as stack:
        try:
            now = _write_owner(unnamed, alone)
            unnamed.rename(folder)
            stack.enter_context(locked(folder / "lock"))
            stack.enter_context(_heartbeat(folder))
            yield folder, now
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _clear_scratch(store: Path, own: Path, now: float, alone: bool) -> str | None:
    """Delete what dead runs left. Returns the host of a live run that this one must wait for, if there is one."""
    blocking_host = None
    timeout = SILENCE_SECONDS if alone else ABANDONED_SECONDS
    for left in set(scratch_folders(store)) - {own}:
        with suppress(OSError), locked(left / "lock", wait=False):
            owner = _possible_owner(left)
            if owner is None or now - owner.last_heartbeat > timeout:
                shutil.rmtree(left)
            elif (alone or owner.is_alone) and now - owner.last_heartbeat <= SILENCE_SECONDS:
                blocking_host = owner.host
    return blocking_host


class _Owner(NamedTuple):
    host: str
    is_alone: bool
    last_heartbeat: float
    """By the file system's clock, since those of nodes may differ."""


def _machine() -> str:
    """An id of this node until it reboots. Neither a host name nor a kernel is unique to one."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return xxhash.xxh3_64_hexdigest(os.fsencode(os.uname().nodename) + (boot.read_bytes() if boot.exists() else b""))


def _write_owner(folder: Path, alone: bool) -> float:
    """Name this process as a folder's owner. Returns the file system's time."""
    record = {"host": os.uname().nodename, "machine": _machine(), "pid": os.getpid(), "alone": alone}
    (folder / _FILE).touch()
    # gc must start on a full disk.
    with suppress(OSError):
        (folder / _FILE).write_text(json.dumps(record))
    return (folder / _FILE).stat().st_mtime


def _possible_owner(folder: Path) -> _Owner | None:
    """Read the owner of a folder whose lock is free. Returns None if its process has surely ended."""
    try:
        # Opening it makes NFS fetch its times afresh.
        with open(folder / _FILE, "rb") as file:
            record, touched = json.load(file), os.fstat(file.fileno()).st_mtime
    except (FileNotFoundError, ValueError):
        return None
    if record["machine"] == _machine() and not _is_another_process(record["pid"]):
        return None
    return _Owner(record["host"], record["alone"], touched)


def _is_another_process(pid: int) -> bool:
    try:
        with suppress(PermissionError):
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return pid != os.getpid()


@contextmanager
def _heartbeat(folder: Path) -> Iterator[None]:
    """Touch the owner file regularly, from a thread."""
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(folder / _FILE)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()

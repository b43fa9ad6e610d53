"""Writing so that a crash leaves either the whole of something or none of it."""

import errno
import itertools
import logging
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prep.io.locks import locked
from prep.io.outputs import checksum
from prep.store import scratch_owners

_log = logging.getLogger(__name__)

_SYNCING_THREADS = 8


def unique_name() -> str:
    return uuid.uuid4().hex


def named_by_checksum(folder: Path) -> list[Path]:
    """The packs in a folder. A store may be a folder that holds other things too, and those are never touched."""
    return sorted(path for path in folder.glob("*.arrow") if re.fullmatch("[0-9a-f]{32}", path.stem))


def size_of(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None


def matches(path: Path, checksums: Collection[str]) -> bool:
    """A file that is gone, or that the disk cannot read, does not."""
    try:
        return checksum(path) in checksums
    except PermissionError:
        raise
    except OSError:
        return False


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: Iterable[Path]) -> None:
    """Wait for several at once, so that the file system can flush them together."""
    with ThreadPoolExecutor(_SYNCING_THREADS) as pool:
        list(pool.map(sync, paths))


def link_or_copy(source: Path, target: Path) -> None:
    """Share the file, or copy it where no hard link can be made."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EXDEV, errno.EMLINK, errno.ENOTSUP, errno.ENOSYS):
            raise
        shutil.copy(source, target)


def shared_with(path: Path) -> int:
    """0 for a file that only its owner may read, and more the more others may."""
    mode = path.stat().st_mode
    return bool(mode & stat.S_IRGRP) + bool(mode & stat.S_IROTH)


def copy_access(old: Path, new: Path) -> None:
    """Give a file the mode and owner of the one that it stands in for, so that the same users can read it."""
    if os.access(old, os.R_OK):
        state = old.stat()
        for owner in (state.st_uid, -1):
            with suppress(OSError):
                os.chown(new, owner, state.st_gid)
                break
        # Some file systems have no modes.
        with suppress(OSError):
            shutil.copymode(old, new)


def make_folder(folder: Path) -> None:
    """Make a folder that all users of a store write to. Where its parent is open to a group, so is it."""
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        if folder.parent.stat().st_mode & stat.S_IWGRP:
            with suppress(OSError):
                shutil.copymode(folder.parent, folder)


def commit(temporary: Path, final: Path) -> None:
    sync(temporary)
    os.replace(temporary, final)


def replace_bytes(path: Path, data: bytes | memoryview, scratch: Path) -> None:
    temporary = scratch / unique_name()
    temporary.write_bytes(data)
    copy_access(path, temporary)
    commit(temporary, path)


@contextmanager
def looking_at(store: Path) -> Iterator[None]:
    """Keep whatever takes from a store away while it is read. This writes nothing, so the store may be read-only."""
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
                silence = scratch_owners.SILENCE_SECONDS
                _log.warning("Waiting for %s on %s to finish, or for %d s of silence.", other, host, silence)
            # For a random time, so that two do not keep meeting.
            time.sleep(scratch_owners.HEARTBEAT_SECONDS * os.urandom(1)[0] / 512)


@contextmanager
def _new_scratch(parent: Path, alone: bool) -> Iterator[tuple[Path, float]]:
    """Yields the folder and the file system's time. No other node sees the folder before it names its owner."""
    # The user may have a folder called tmp here too, so ours have names that nothing else has.
    folder = parent / f"prep-{unique_name()}"
    unnamed = parent / f"prep-new-{scratch_owners.machine()}-{os.getuid()}"
    unnamed.mkdir(exist_ok=True)
    with ExitStack() as stack:
        try:
            now = scratch_owners.write_owner(unnamed, alone)
            unnamed.rename(folder)
            stack.enter_context(locked(folder / "lock"))
            stack.enter_context(scratch_owners.heartbeat(folder))
            yield folder, now
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _clear_scratch(store: Path, own: Path, now: float, alone: bool) -> str | None:
    """Delete what dead runs left. Returns the host of a live run that this one must wait for, if there is one."""
    rival = None
    patience = scratch_owners.SILENCE_SECONDS if alone else scratch_owners.ABANDONED_SECONDS
    for left in set(scratch_folders(store)) - {own}:
        with suppress(OSError), locked(left / "lock", wait=False):
            owner = scratch_owners.possible_owner(left)
            if owner is None or now - owner.last_heartbeat > patience:
                shutil.rmtree(left)
            elif (alone or owner.is_alone) and now - owner.last_heartbeat <= scratch_owners.SILENCE_SECONDS:
                rival = owner.host
    return rival

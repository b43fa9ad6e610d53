"""Writing so that a crash leaves either the whole of something or none of it."""

import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from prep.io.locks import locked
from prep.io.outputs import checksum


def unique_name() -> str:
    return uuid.uuid4().hex


def named_by_checksum(folder: Path) -> list[Path]:
    """The cache's own files. A store may be a folder that holds other things too, and those are never touched."""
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


def commit(temporary: Path, final: Path) -> None:
    sync(temporary)
    os.replace(temporary, final)


def replace_bytes(path: Path, data: bytes | memoryview, scratch: Path) -> None:
    temporary = scratch / unique_name()
    temporary.write_bytes(data)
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


@contextmanager
def working_in(store: Path, alone: bool = False) -> Iterator[Path]:
    """Enter a store, and get a scratch folder for unfinished files. Those of killed runs are cleared.

    Builds only add to the cache, so they share the store. Whatever takes from it must be `alone`.
    """
    parent = store / "tmp"
    parent.mkdir(parents=True, exist_ok=True)
    # The user may have a folder called tmp here too, so ours have names that nothing else has.
    folder = parent / f"prep-{unique_name()}"
    with ExitStack() as stack:
        other = "the builds" if alone else "the maintenance"
        stack.enter_context(locked(store / "lock", shared=not alone, waiting_for=f"{other} in {store}"))
        with locked(parent / "lock"):
            for left in parent.glob("prep-" + "[0-9a-f]" * 32):
                with suppress(OSError), locked(left / "lock", wait=False):
                    shutil.rmtree(left)
            folder.mkdir()
            stack.enter_context(locked(folder / "lock"))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder

"""Writing so that a crash leaves either the whole of something or none of it."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa


def unique_name() -> str:
    return uuid.uuid4().hex


def has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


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


def replace_bytes(path: Path, data: bytes, scratch: Path) -> None:
    temporary = scratch / unique_name()
    temporary.write_bytes(data)
    commit(temporary, path)


def write_table(path: Path, table: pa.Table) -> None:
    """Uncompressed, in the stream format: the only kind that `datasets` maps without copying."""
    with open(path, "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def commit_table(path: Path, table: pa.Table, scratch: Path) -> None:
    temporary = scratch / unique_name()
    write_table(temporary, table)
    commit(temporary, path)


def map_table(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()


@contextmanager
def scratch_folder(store: Path) -> Iterator[Path]:
    """A folder for unfinished files. It is locked while in use, so that those of killed runs can be cleared."""
    parent = store / "tmp"
    parent.mkdir(parents=True, exist_ok=True)
    folder = parent / unique_name()
    with _locked(parent / "lock", fcntl.LOCK_EX):
        for other in parent.iterdir():
            if other.is_dir():
                with suppress(OSError), _locked(other / "lock", fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(other)
        folder.mkdir()
        lock = open(folder / "lock", "wb")  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.close()


@contextmanager
def _locked(path: Path, operation: int) -> Iterator[None]:
    with open(path, "ab") as file:
        fcntl.flock(file, operation)
        yield

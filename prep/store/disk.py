"""Writing so that a crash leaves either the whole of something or none of it."""

import errno
import os
import re
import shutil
import stat
import uuid
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from prep.io.outputs import checksum

_SYNCING_THREADS = 8


def unique_name() -> str:
    return uuid.uuid4().hex


def named_by_checksum(folder: Path) -> list[Path]:
    """List the packs in a folder. A store may be a folder that holds other files too, and those are never touched."""
    return sorted(path for path in folder.glob("*.arrow") if re.fullmatch("[0-9a-f]{32}", path.stem))


def size_of(path: Path) -> int | None:
    """A file's size in bytes, or None if it is gone."""
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None


def matches(path: Path, checksums: Collection[str]) -> bool:
    """Whether a file has one of these checksums. One that is gone, or that the disk cannot read, has none."""
    try:
        return checksum(path) in checksums
    except PermissionError:
        raise
    except OSError:
        return False


def is_intact_pack(path: Path) -> bool:
    """Whether a pack has the checksum that it is named after."""
    return matches(path, [path.stem])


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
    """How widely a file can be read: 0 by its owner alone, and one more each for its group and for others."""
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
    """Put a finished file on disk, and rename it into place."""
    sync(temporary)
    os.replace(temporary, final)


def replace_bytes(path: Path, data: bytes | memoryview, scratch: Path) -> None:
    """Write a file atomically. One that is there keeps its mode and owner."""
    temporary = scratch / unique_name()
    temporary.write_bytes(data)
    copy_access(path, temporary)
    commit(temporary, path)

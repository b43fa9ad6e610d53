"""The folder that an export ends in. It appears whole, and only files that an export wrote are ever replaced."""

import ctypes
import fcntl
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from prep.errors import PrepError
from prep.export.listing import LISTING, Written, files_in, read_listing, write_listing
from prep.remote.unfinished import RECORD
from prep.store.disk import sync
from prep.store.versions import MANIFEST

_FEW_FILES = 16
# What `datasets` and file browsers leave behind, and make again when they need it.
_LITTER = re.compile(r"cache-\w+\.arrow|\.DS_Store|Thumbs\.db")


def is_litter(name: str) -> bool:
    return bool(_LITTER.fullmatch(os.path.basename(name)))


def would_be_lost(path: object, is_listed: bool) -> PrepError:
    state = "has changed since it was exported" if is_listed else "is not part of the export"
    return PrepError(f"{path} {state}, and would be lost. Move or delete it, or choose another folder.")


def read_record(out: Path) -> Mapping[str, Any] | None:
    """What the export in `out` holds, or None if `out` is free. Raises if it is neither."""
    if any((parent / MANIFEST).is_file() and (parent / "splits").is_dir() for parent in out.parents):
        raise PrepError(f"{out} lies inside a version, which never changes. Choose a folder outside it.")
    if not out.exists():
        return None
    if not out.is_dir():
        raise PrepError(f"{out} is a file. An export needs a folder of its own.")
    if Path.cwd().is_relative_to(out) or os.path.ismount(out):
        raise PrepError(f"An export takes the place of its folder, and {out} is in use. Name a new folder inside it.")
    with suppress(FileNotFoundError, ValueError):
        record = json.loads((out / RECORD).read_bytes())
        if isinstance(record, dict) and "request" in record and (out / LISTING).is_file():
            return record
    if any(not is_litter(path.name) for path in out.iterdir()):
        raise PrepError(f"{out} is not empty and is not an export, so it is left alone. Name a new or empty folder.")
    return None


def check_replaceable(out: Path) -> None:
    """Raise if replacing `out` would lose a file that someone added or edited."""
    if read_record(out) is None:
        return
    # Both come in one order, so that millions of names need not be held at once.
    listed = read_listing(out)
    known = next(listed, None)
    for name in files_in(out):
        while known and known[0].split("/") < name.split("/"):
            known = next(listed, None)
        if name in (RECORD, LISTING) or is_litter(name):
            continue
        is_listed = known is not None and known[0] == name
        if not (known and is_listed and known[1].matches(f"{out}/{name}")):
            raise would_be_lost(out / name, is_listed)


def _sync_all(folder: Path, names: Collection[str]) -> None:
    """Each file's own sync waits on the disk, so many files share one of the whole file system where there is that."""
    syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)
    if syncfs is None or len(names) <= _FEW_FILES:
        for name in names:
            sync(folder / name)
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(descriptor)


def draft_folder(out: Path) -> Path:
    """Beside `out`, so that it moves there in one rename. Its parent takes scratch files."""
    return out.with_name(f".{out.name[:60]}.prep-partial") / "draft"


@contextmanager
def drafting(out: Path, shown: Path | None = None) -> Iterator[None]:
    """Hold an empty draft folder. It is locked while in use, so that what a killed export left can be cleared."""
    scratch = draft_folder(out).parent
    scratch.mkdir(parents=True, exist_ok=True)
    lock = os.open(scratch, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            cause = f"Another export is writing {shown or out}. Wait for it, or choose another folder."
            raise PrepError(cause) from None
        try:
            for left in scratch.iterdir():
                shutil.rmtree(left) if left.is_dir() else left.unlink()
            draft_folder(out).mkdir()
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os.close(lock)


class Folder:
    """An export's place on disk. `bucket.Bucket` has the same parts."""

    shards_ahead: int | None = None
    """How many written shards may wait to be sealed."""

    def __init__(self, out: Path) -> None:
        self.out, self.draft = out, draft_folder(out)

    def check_free(self) -> None:
        read_record(self.out)

    def holds(self, request: Mapping[str, Any]) -> bool:
        if (record := read_record(self.out)) is None or record["request"] != request:
            return False
        return all(file.matches(f"{self.out}/{name}") for name, file in read_listing(self.out))

    def drafting(self, request: Mapping[str, Any]) -> AbstractContextManager[None]:
        check_replaceable(self.out)
        return drafting(self.out)

    def seal(self, names: Collection[str]) -> None:
        """Wait until these files of the draft are on disk."""
        _sync_all(self.draft, names)

    def put_in_place(self, record: Mapping[str, Any], sealed: Mapping[str, Written]) -> None:
        out, draft = self.out, self.draft
        write_listing(draft, sealed)
        (draft / RECORD).write_text(json.dumps(record, indent=2) + "\n")
        folders = [folder for folder, _, _ in os.walk(draft)]
        self.seal([*(name for name in files_in(draft) if name not in sealed), *folders])
        # Once more, because writing can take long enough for someone to put a file there.
        check_replaceable(out)
        replaced = draft.with_name("replaced")
        if out.exists():
            out.rename(replaced)
        try:
            draft.rename(out)
        except BaseException:
            if replaced.exists() and not out.exists():
                replaced.rename(out)
            raise
        sync(out.parent)

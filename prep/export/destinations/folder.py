"""The folder that an export ends in. It appears whole, and only files that an export wrote are ever replaced."""

import ctypes
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from prep.core.errors import PrepError
from prep.guard.listing import files_in, foreign_file, list_files, read_listing
from prep.guard.places import check_place, real
from prep.guard.readers import Scanned, check_unread, stores_of
from prep.io.locks import lock
from prep.io.outputs import Written, is_litter
from prep.io.paths import AnyPath
from prep.io.remote.unfinished import RECORD
from prep.store.disk import sync

# Hidden, so that loaders which take every file in a folder for data pass over it.
LISTING = ".prep-export-files"
_FEW_FILES = 16


def would_be_lost(path: object, is_listed: bool) -> PrepError:
    state = "has changed since it was exported" if is_listed else "is not part of the export"
    return PrepError(f"{path} {state}, and would be lost. Move or delete it, or choose another folder.")


def read_record(out: Path) -> Mapping[str, Any] | None:
    """What the export in `out` holds, or None if `out` is free. Raises if it is neither."""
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


def check_replaceable(out: Path, version: Path | None, scanned: Scanned) -> None:
    """Raise if replacing `out` would lose a file that someone added or edited, or that a version was built from."""
    if read_record(out) is None:
        return
    # A copy has newer times than its listing, which keeps those of the export itself.
    first = next((file.modified / 1e9 for _, file in read_listing(out / LISTING)), 0)
    check_unread(out, version, written=min(first, os.path.getmtime(out / RECORD)), scanned=scanned)
    if foreign := foreign_file(out / LISTING, [RECORD]):
        raise would_be_lost(*foreign)


def _sync_all(folder: Path, names: Collection[str]) -> None:
    """Flush files to disk. Each `fsync` waits on the disk, so many files share one `syncfs` where there is that."""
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
    """Return the folder to write in, beside `out` so that one rename moves it. Its parent takes scratch files."""
    return out.with_name(f".{out.name[:60]}.prep-partial") / "draft"


@contextmanager
def drafting(out: Path, shown: AnyPath | None = None) -> Iterator[None]:
    """Hold an empty draft folder. It is locked while in use, so that what a killed export left can be cleared."""
    scratch = draft_folder(out).parent
    scratch.mkdir(parents=True, exist_ok=True)
    held = os.open(scratch, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        try:
            lock(held, wait=False)
        except BlockingIOError:
            cause = f"Another export is writing {shown or out}. Wait for it, or choose another folder."
            raise PrepError(cause) from None
        try:
            for left in scratch.iterdir():
                if left.is_dir():
                    shutil.rmtree(left)
                else:
                    left.unlink()
            draft_folder(out).mkdir()
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os.close(held)


class Folder:
    """An export's place on disk. `object_store.Bucket` has the same parts."""

    shards_ahead: int | None = None
    """How many written shards may wait to be sealed."""
    tag = ""
    """For `Job.tag`. A folder is replaced at once, so it needs none."""

    def __init__(self, given: Path, version: Path | None = None) -> None:
        self.out, self._given, self._version = real(given), given, version
        if not self.out.name:
            raise PrepError(f"{given} is the root folder. An export needs a folder of its own.")
        self.draft = draft_folder(self.out)
        self._scanned: Scanned = set()

    def check_free(self, stores: Collection[Path] = ()) -> None:
        """Raise unless the folder is new, empty or an earlier export, and lies in no store."""
        check_place(self._given, [*stores, *stores_of(self._version)], among_models=False)
        read_record(self.out)

    def holds(self, request: Mapping[str, Any]) -> bool:
        """Whether the folder already has this export, with every file intact."""
        self.check_free()
        if (record := read_record(self.out)) is None or record["request"] != request:
            return False
        return all(file.matches(f"{self.out}/{name}") for name, file in read_listing(self.out / LISTING))

    def drafting(self, request: Mapping[str, Any]) -> AbstractContextManager[None]:
        check_replaceable(self.out, self._version, self._scanned)
        return drafting(self.out)

    def seal(self, names: Collection[str]) -> None:
        """Wait until these files of the draft are on disk."""
        _sync_all(self.draft, names)

    def put_in_place(self, record: Mapping[str, Any], sealed: Mapping[str, Written]) -> None:
        """Write the listing and the record, and rename the draft into place."""
        out, draft = self.out, self.draft
        with open(draft / LISTING, "wb") as listing:
            listing.writelines(list_files(draft, sealed, [LISTING]))
        (draft / RECORD).write_text(json.dumps(record, indent=2) + "\n")
        folders = [folder for folder, _, _ in os.walk(draft)]
        self.seal([*(name for name in files_in(draft) if name not in sealed), *folders])
        # Once more, because writing can take long enough for someone to put a file there, or to build from it.
        check_replaceable(out, self._version, self._scanned)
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

"""The folder that an export ends in. It appears whole, and only files that an export wrote are ever replaced."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prep.errors import PrepError
from prep.store.disk import sync
from prep.store.versions import MANIFEST

# Hidden, so that loaders which take every JSON file in a folder for data pass over them.
RECORD = ".prep-export.json"
_LISTING = ".prep-export-files"
# What `datasets` and file browsers leave behind, and make again when they need it.
_LITTER = re.compile(r"cache-\w+\.arrow|\.DS_Store|Thumbs\.db")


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
        if isinstance(record, dict) and "request" in record and (out / _LISTING).is_file():
            return record
    if any(not _LITTER.fullmatch(path.name) for path in out.iterdir()):
        raise PrepError(f"{out} is not empty and is not an export, so it is left alone. Name a new or empty folder.")
    return None


def is_whole(out: Path) -> bool:
    """Whether every file that the export wrote is there at its size."""
    try:
        return all(os.stat(f"{out}/{name}").st_size == size for name, size in _listed(out))
    except (FileNotFoundError, NotADirectoryError):
        return False


def check_replaceable(out: Path) -> None:
    """Raise if replacing `out` would lose a file that someone added or edited."""
    if read_record(out) is None:
        return
    written = dict(_listed(out))
    for name, size in _files(out):
        if name in (RECORD, _LISTING) or written.get(name) == size or _LITTER.fullmatch(os.path.basename(name)):
            continue
        state = "has changed since it was exported" if name in written else "is not part of the export"
        raise PrepError(f"{out / name} {state}, and would be lost. Move or delete it, or export to another folder.")


def _listed(out: Path) -> Iterator[tuple[str, int]]:
    with open(out / _LISTING, "rb") as listing:
        try:
            for line in listing:
                size, _, name = line.rstrip(b"\n").partition(b" ")
                yield os.fsdecode(name), int(size)
        except ValueError:
            raise PrepError(f"{out / _LISTING} is damaged. Delete the export, or export to another folder.") from None


def _files(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, int]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from _files(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.stat(follow_symlinks=False).st_size


def draft_folder(out: Path) -> Path:
    """Beside `out`, so that it moves there in one rename. Its parent takes scratch files."""
    return out.with_name(f".{out.name[:60]}.prep-partial") / "draft"


@contextmanager
def drafting(out: Path) -> Iterator[None]:
    """Hold an empty draft folder. It is locked while in use, so that what a killed export left can be cleared."""
    scratch = draft_folder(out).parent
    scratch.mkdir(parents=True, exist_ok=True)
    lock = os.open(scratch, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PrepError(f"Another export is writing {out}. Wait for it, or choose another folder.") from None
        try:
            for left in scratch.iterdir():
                shutil.rmtree(left) if left.is_dir() else left.unlink()
            draft_folder(out).mkdir()
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os.close(lock)


def put_in_place(out: Path, record: Mapping[str, Any], synced: set[str]) -> None:
    """Seal the draft and rename it. `synced` names the files in it that are already safe on disk."""
    draft = draft_folder(out)
    listing = draft.with_name(_LISTING)
    with open(listing, "wb") as file:
        file.writelines(b"%d %b\n" % (size, os.fsencode(name)) for name, size in _files(draft))
    listing.rename(draft / _LISTING)
    (draft / RECORD).write_text(json.dumps(record, indent=2) + "\n")
    for folder, _, names in os.walk(draft):
        for path in [*(f"{folder}/{name}" for name in names), folder]:
            if path not in synced:
                sync(Path(path))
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

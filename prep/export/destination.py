"""The folder that an export ends in. It appears whole, and only files that an export wrote are ever replaced."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from prep.errors import PrepError
from prep.store.disk import sync
from prep.store.versions import MANIFEST

# Hidden, so that loaders which take every JSON file in a folder for data pass over them.
RECORD = ".prep-export.json"
LISTING = ".prep-export-files"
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


def is_whole(out: Path) -> bool:
    """Whether every file that the export wrote is there, as it was written."""
    return all(file.is_unchanged(out) for file in _listed(out))


def check_replaceable(out: Path) -> None:
    """Raise if replacing `out` would lose a file that someone added or edited."""
    if read_record(out) is None:
        return
    # Both come in one order, so that millions of names need not be held at once.
    listed = _listed(out)
    known = next(listed, None)
    for name in files_in(out):
        while known and known.name.split("/") < name.split("/"):
            known = next(listed, None)
        if name in (RECORD, LISTING) or is_litter(name):
            continue
        is_listed = known is not None and known.name == name
        if not (known and is_listed and known.is_unchanged(out)):
            raise would_be_lost(out / name, is_listed)


class _Written(NamedTuple):
    size: int
    modified: int
    digest: str
    name: str

    def is_unchanged(self, out: Path) -> bool:
        """Content is only read where the time differs, as it does after an edit or a copy."""
        path = f"{out}/{self.name}"
        try:
            state = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return state.st_size == self.size and (state.st_mtime_ns == self.modified or _digest(path) == self.digest)


def _digest(path: str) -> str:
    hasher = xxhash.xxh3_64()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def _listed(out: Path) -> Iterator[_Written]:
    with open(out / LISTING, "rb") as listing:
        try:
            for line in listing:
                size, modified, digest, name = os.fsdecode(line.rstrip(b"\n")).split(" ", 3)
                yield _Written(int(size), int(modified), digest, name)
        except ValueError:
            raise PrepError(f"{out / LISTING} is damaged. Delete the export, or export to another folder.") from None


def files_in(folder: Path | str, prefix: str = "") -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from files_in(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name


def seal(draft: Path, names: Sequence[str]) -> dict[str, bytes]:
    """Wait until these files are on disk, and return the line that lists each."""
    lines = {}
    for name in names:
        digest, state = _digest(f"{draft}/{name}"), os.stat(f"{draft}/{name}")
        sync(draft / name)
        lines[name] = os.fsencode(f"{state.st_size} {state.st_mtime_ns} {digest} {name}\n")
    return lines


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


def put_in_place(out: Path, record: Mapping[str, Any], sealed: Mapping[str, bytes]) -> None:
    """List the draft's files and rename it. `sealed` has what `seal` gave for those that it has seen."""
    draft = draft_folder(out)
    listing = draft.with_name(LISTING)
    with open(listing, "wb") as file:
        file.writelines(sealed.get(name) or seal(draft, [name])[name] for name in files_in(draft))
    listing.rename(draft / LISTING)
    (draft / RECORD).write_text(json.dumps(record, indent=2) + "\n")
    for path in [LISTING, RECORD, *(folder for folder, _, _ in os.walk(draft))]:
        sync(draft / path)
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


class Folder:
    """An export's place on disk. `bucket.Bucket` has the same parts."""

    shards_ahead: int | None = None
    """How many written shards may wait to be sealed."""
    sealers = 8

    def __init__(self, out: Path) -> None:
        self.out, self.draft = out, draft_folder(out)

    def check_free(self) -> None:
        read_record(self.out)

    def holds(self, request: Mapping[str, Any]) -> bool:
        record = read_record(self.out)
        return record is not None and record["request"] == request and is_whole(self.out)

    def drafting(self, request: Mapping[str, Any]) -> AbstractContextManager[None]:
        check_replaceable(self.out)
        return drafting(self.out)

    def seal(self, names: Sequence[str]) -> dict[str, Any]:
        return seal(self.draft, names)

    def put_in_place(self, record: Mapping[str, Any], sealed: Mapping[str, Any]) -> None:
        put_in_place(self.out, record, sealed)

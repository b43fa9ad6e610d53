"""An export's place in a bucket. Shards are sent as they are finished, so few are ever on this machine's disk.

A bucket has no rename, so the record is the commit: a folder that has one holds a whole export. One that replaces
another is first sent whole to the folder `STAGED`. Only then does the old record go, and the server copies the files
into place. The staged export goes once the new record is written, so one of the two folders always has a record.

Files that only a manifest leads to get a tag in their names. They come before the manifests and the old ones go after,
so a manifest and its files are whole even for a reader who never looks at the record. Where a reader
matches files by name or line, the lists that it opens first are away while the others change, so it never sees a mix.

Notes name each object before it is written, so that the next export can tell what a stopped one left from what is
someone else's.
"""

import fnmatch
import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from prep.core.errors import PrepError
from prep.export.base import Pairing
from prep.export.destinations import folder
from prep.export.destinations.folder import LISTING
from prep.guard.listing import files_in
from prep.guard.places import check_place
from prep.guard.readers import Scanned, check_unread
from prep.io.outputs import Written, is_litter
from prep.io.paths import Url
from prep.io.remote import objects
from prep.io.remote.client import concurrently, request
from prep.io.remote.ranges import cache_path
from prep.io.remote.unfinished import NOTES, OWNER, RECORD, STAGED
from prep.store.disk import unique_name

# A client holds up to 100 MB of each file that it sends.
_LARGE_BYTES, _LARGE_THREADS = 8 << 20, 4
# How many objects are copied or deleted before asking again whether another export has taken over.
_CHANGES_PER_CHECK = 500
_STAGED_RECORD, _STAGED_LISTING = f"{STAGED}/{RECORD}", f"{STAGED}/{LISTING}"
_RECORDS = (RECORD, LISTING, _STAGED_RECORD, _STAGED_LISTING)


def _md5(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _is_note(name: str) -> bool:
    return name.startswith(f"{NOTES}/")


def _is_staged(name: str) -> bool:
    return name.startswith(f"{STAGED}/")


def _depth(name: str) -> int:
    return name.count("/")


class Bucket:
    """An export's place in object storage. It has the interface of `folder.Folder`."""

    shards_ahead: int | None = 2

    def __init__(self, out: Url, version: Path | None = None) -> None:
        self.out, self._version = out, version
        self._scanned: Scanned = set()
        self._local = cache_path("exports", str(out))
        self.draft = folder.draft_folder(self._local)
        self._token = unique_name().encode()
        self._request: Mapping[str, Any] = {}
        self._earlier: Mapping[str, Any] = {}
        self._is_claimed = self._is_staged = False
        self.tag = ""
        self._sent: dict[str, int] = {}
        self._there: Mapping[str, objects.Info] = {}

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(value := json.loads(objects.read(f"{self.out}/{name}")), dict):
                return value
        raise PrepError(f"{self.out}/{name} is damaged. Delete the export, or choose another address.")

    def _write(self, name: str, value: Any, indent: int | None = None) -> None:
        objects.write(f"{self.out}/{name}", (json.dumps(value, indent=indent) + "\n").encode())

    def _list_objects(self) -> dict[str, objects.Info]:
        """List the objects at the address, afresh. Raises if they are no export."""
        objects.forget()
        check_place(self.out)
        if self.out.is_file():
            raise PrepError(f"{self.out} is a file. An export needs a folder of its own.")
        found = {name: info for name, info in objects.all_below(str(self.out)).items() if not is_litter(name)}
        if found and not {RECORD, OWNER} & set(found):
            raise PrepError(f"{self.out} is not empty and is not an export, so it is left alone. Name a new folder.")
        return found

    def check_free(self, stores: Collection[Path] = ()) -> None:
        self._list_objects()

    def holds(self, request: Mapping[str, Any]) -> bool:
        """Whether the bucket already has this export.

        One that was stopped while being copied into place is finished first.
        """
        found = self._list_objects()
        if RECORD not in found and _STAGED_RECORD in found:
            self._replaceable()
            self._own(self._read(_STAGED_RECORD)["request"])
            self._copy_into_place()
            found = self._list_objects()
        if OWNER in found or not {RECORD, LISTING} <= set(found) or self._read(RECORD).get("request") != request:
            return False
        return all(name in found and found[name].tag == tag for name, tag in self._read(LISTING).items())

    def _replaceable(self) -> dict[str, objects.Info]:
        """List the objects that are there. Raises if someone added or edited any, or a version was built from them."""
        found = self._list_objects()
        if RECORD in found:
            check_unread(self.out, self._version, scanned=self._scanned)
        notes = [name for name in found if _is_note(name) and name != OWNER]
        ours = {*_RECORDS, OWNER, *notes}.union(*concurrently(self._read, notes))
        listed = self._read(LISTING) if LISTING in found else {}
        for name, info in found.items():
            if name not in ours and listed.get(name) != info.tag:
                raise folder.would_be_lost(f"{self.out}/{name}", name in listed)
        return found

    @contextmanager
    def drafting(self, request: Mapping[str, Any]) -> Iterator[None]:
        self._request = request
        self._earlier = self._read(RECORD) if RECORD in self._replaceable() else {}
        # The same export is mended where it is.
        self._is_staged = bool(self._earlier) and self._earlier.get("request") != request
        digest = hashlib.sha256(json.dumps(request).encode()).hexdigest()
        self.tag = f"-{digest[:12]}" if self._is_staged else self._earlier.get("tag", "")
        with folder.drafting(self._local, self.out):
            yield

    def _claim(self) -> None:
        """Become the one export that may write here, and clear what a stopped one left."""
        found = self._replaceable()
        if (self._read(RECORD) if RECORD in found else {}) != self._earlier or (
            RECORD not in found and _STAGED_RECORD in found
        ):
            raise self._taken_over()
        is_stray = RECORD not in found and OWNER in found and self._read(OWNER).get("request") != self._request
        self._own(self._request)
        self._delete({_STAGED_RECORD} & set(found))
        if is_stray:
            # Another export was stopped before it was whole. Its manifests must not lead to this one's files.
            self._delete(name for name in found if not _is_note(name))
        else:
            self._there = found
        self._is_claimed = True

    def _own(self, request: Mapping[str, Any]) -> None:
        self._write(OWNER, {"request": request, "token": self._token.decode()})

    def _taken_over(self) -> PrepError:
        return PrepError(f"Another export has taken over {self.out}. Wait for it, then export again.")

    def _check_owner(self) -> None:
        with suppress(FileNotFoundError):
            if self._token in objects.fetch(f"{self.out}/{OWNER}"):
                return
        raise self._taken_over()

    def _change(self, action: Callable[[str], None], names: Iterable[str]) -> None:
        """Apply `action` to objects in batches, and stop if another export has taken over."""
        names = list(names)
        for start in range(0, len(names), _CHANGES_PER_CHECK):
            self._check_owner()
            list(concurrently(action, names[start : start + _CHANGES_PER_CHECK]))

    def _delete(self, names: Iterable[str]) -> None:
        self._change(objects.delete, (f"{self.out}/{name}" for name in names))

    def _copy_staged(self, name: str) -> None:
        source, target = f"{self.out}/{STAGED}/{name}", f"{self.out}/{name}"
        request(target, lambda filesystem: filesystem.cp_file(source, target))

    def _key(self, name: str) -> str:
        """Where a file is sent. Manifests that name their folder lead to its final place, staged or not."""
        is_final = not self._is_staged or (self._request["location"] and self.tag in name)
        return name if is_final else f"{STAGED}/{name}"

    def _send(self, name: str) -> None:
        path, key = self.draft / name, self._key(name)
        # What was sent before a stop need not be sent again.
        if key not in self._there or _md5(path) != self._there[key].tag:
            objects.write(f"{self.out}/{key}", path)
        path.unlink()

    def seal(self, names: Collection[str]) -> None:
        """Move these files of the draft into the bucket."""
        if not self._is_claimed:
            self._claim()
        self._check_owner()
        sizes = {name: os.path.getsize(self.draft / name) for name in names}
        self._write(f"{NOTES}/{unique_name()}", {self._key(name): size for name, size in sizes.items()})
        list(concurrently(self._send, [name for name in names if sizes[name] <= _LARGE_BYTES]))
        list(concurrently(self._send, [name for name in names if sizes[name] > _LARGE_BYTES], _LARGE_THREADS))
        self._sent |= sizes

    def put_in_place(self, record: Mapping[str, Any], sealed: Mapping[str, Written]) -> None:
        """Send the manifests and whatever else describes the shards, and the record last."""
        self.seal(list(files_in(self.draft)))
        record = {**record, "tag": self.tag}
        if not self._is_staged:
            self._write_record(record, self._sent, self._there)
            return
        keys = {self._key(name): size for name, size in self._sent.items()}
        self._delete(name for name in self._there if _is_staged(name) and name not in keys)
        # Once more, because sending can take long enough for someone to put a file there, or to build from it.
        self._check_sizes(keys, self._replaceable())
        self._check_owner()
        self._write(_STAGED_LISTING, self._sent)
        self._write(_STAGED_RECORD, record, indent=2)
        self._copy_into_place()

    def _copy_into_place(self) -> None:
        """Replace the old export with the staged one. It needs only the bucket, so any later export can finish it."""
        found = self._replaceable()
        record, sizes = self._read(_STAGED_RECORD), self._read(_STAGED_LISTING)
        staged = {name: info for name in sizes if (info := found.get(f"{STAGED}/{name}"))}
        changed = {name for name, info in staged.items() if not info.tag or found.get(name) != info}
        self._write(f"{NOTES}/{unique_name()}", {name: sizes[name] for name in staged})
        self._delete([RECORD])
        lists, partners = Pairing(**record.get("pairing", {"lists": ""}))
        current = {name for name in found if not name.startswith(".")}
        stale, listing = current - set(sizes), set(fnmatch.filter({*current, *sizes}, lists))
        if any(fnmatch.filter(changed & current, partner) for partner in partners):
            away = listing & current
        else:
            # Several lists in a folder are read together.
            counts = Counter(map(os.path.dirname, listing & (changed | stale)))
            away = {name for name in listing & current if counts[os.path.dirname(name)] > 1}
        self._delete(sorted(away))

        def turn(name: str) -> tuple[bool, bool, int]:
            return name in listing, record["tag"] not in name, -_depth(name)

        for _, names in groupby(sorted(changed | (away - stale), key=turn), turn):
            self._change(self._copy_staged, names)
        self._write_record(record, sizes, found.keys() - away)

    def _check_sizes(self, sizes: Mapping[str, int], found: Mapping[str, objects.Info]) -> None:
        for name, size in sizes.items():
            if name not in found or found[name].size != size:
                raise PrepError(f"{self.out}/{name} was changed or deleted during the export. Export again.")

    def _write_record(self, record: Mapping[str, Any], sizes: Mapping[str, int], earlier: Collection[str]) -> None:
        """Leave just the files of `sizes` and their record. `earlier` are objects that are known to be an export's."""
        stale = [
            name for name in earlier if not (name in sizes or name in _RECORDS or _is_note(name) or _is_staged(name))
        ]
        # A manifest lies above its files, and goes before them.
        for _, level in groupby(sorted(stale, key=_depth), _depth):
            self._delete(level)
        found = objects.all_below(str(self.out))
        self._check_sizes(sizes, found)
        self._check_owner()
        self._write(LISTING, {name: found[name].tag for name in sizes})
        self._write(RECORD, record, indent=2)
        self._delete({_STAGED_RECORD} & set(found))
        self._delete(name for name in found if _is_staged(name) and name != _STAGED_RECORD)
        self._delete(name for name in found if _is_note(name) and name != OWNER)
        self._delete([OWNER])

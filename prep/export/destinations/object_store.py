"""An export's place in a bucket. Shards are sent as they are finished, so few are ever on this machine's disk.

A bucket has no rename. Until the record is written, a folder of notes marks the export as unfinished. The notes name
each object before it is sent, so that the next export can tell what a stopped one left from what is someone else's.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prep.core.errors import PrepError
from prep.export.destinations import folder
from prep.export.destinations.folder import LISTING
from prep.guard.listing import files_in
from prep.guard.places import check_place
from prep.guard.readers import Scanned, check_unread
from prep.io.outputs import Written, is_litter
from prep.io.paths import Url
from prep.io.remote import objects
from prep.io.remote.client import concurrently
from prep.io.remote.ranges import cache_path
from prep.io.remote.unfinished import NOTES, OWNER, RECORD
from prep.store.disk import unique_name

# A client holds up to 100 MB of each file that it sends.
_LARGE_BYTES, _LARGE_THREADS = 8 << 20, 4


def _md5(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _is_note(name: str) -> bool:
    return name.startswith(f"{NOTES}/")


class Bucket:
    shards_ahead: int | None = 2

    def __init__(self, out: Url, version: Path | None = None) -> None:
        self.out, self._version = out, version
        self._scanned: Scanned = set()
        self._local = cache_path("exports", str(out))
        self.draft = folder.draft_folder(self._local)
        self._token = unique_name().encode()
        self._request: Mapping[str, Any] = {}
        self._is_claimed = False
        self._sent: dict[str, int] = {}
        self._there: Mapping[str, objects.Info] = {}

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(value := json.loads(objects.read(f"{self.out}/{name}")), dict):
                return value
        raise PrepError(f"{self.out}/{name} is damaged. Delete the export, or choose another address.")

    def _write(self, name: str, value: Any, indent: int | None = None) -> None:
        objects.write(f"{self.out}/{name}", (json.dumps(value, indent=indent) + "\n").encode())

    def _look(self) -> dict[str, objects.Info]:
        objects.forget()
        if not objects.find(self.out.parts[0]):
            raise PrepError(f"{self.out.parts[0]}: there is no such bucket.")
        check_place(self.out)
        if self.out.is_file():
            raise PrepError(f"{self.out} is a file. An export needs a folder of its own.")
        found = {name: info for name, info in objects.all_below(str(self.out)).items() if not is_litter(name)}
        if found and not {RECORD, OWNER} & set(found):
            raise PrepError(f"{self.out} is not empty and is not an export, so it is left alone. Name a new folder.")
        return found

    def check_free(self, stores: Collection[Path] = ()) -> None:
        self._look()

    def holds(self, request: Mapping[str, Any]) -> bool:
        found = self._look()
        if OWNER in found or not {RECORD, LISTING} <= set(found) or self._read(RECORD).get("request") != request:
            return False
        return all(name in found and found[name].tag == tag for name, tag in self._read(LISTING).items())

    def _replaceable(self) -> dict[str, objects.Info]:
        """What is there now. Raises if someone added or edited any of it, or a version was built from it."""
        found = self._look()
        if RECORD in found:
            check_unread(self.out, self._version, scanned=self._scanned)
        notes = [name for name in found if _is_note(name) and name != OWNER]
        ours = {RECORD, LISTING, OWNER, *notes}.union(*concurrently(self._read, notes))
        listed = self._read(LISTING) if LISTING in found else {}
        for name, info in found.items():
            if name not in ours and listed.get(name) != info.tag:
                raise folder.would_be_lost(f"{self.out}/{name}", name in listed)
        return found

    @contextmanager
    def drafting(self, request: Mapping[str, Any]) -> Iterator[None]:
        self._replaceable()
        self._request = request
        with folder.drafting(self._local, self.out):
            yield

    def _claim(self) -> None:
        """The old export goes only once there is something to send, and whole, so that two are never mixed."""
        found = self._replaceable()
        # What the same export sent before it was stopped need not be sent again.
        is_resumed = (self._read(OWNER if OWNER in found else RECORD) if found else {}).get("request") == self._request
        self._write(OWNER, {"request": self._request, "token": self._token.decode()})
        self._delete([RECORD] if RECORD in found else [])
        old = {name: found[name] for name in found if name not in (RECORD, LISTING) and not _is_note(name)}
        if is_resumed:
            self._there = old
        else:
            self._delete(list(old))
        self._is_claimed = True

    def _check_owner(self) -> None:
        with suppress(FileNotFoundError):
            if self._token in objects.fetch(f"{self.out}/{OWNER}"):
                return
        raise PrepError(f"Another export has taken over {self.out}. Wait for it, then export again.")

    def _delete(self, names: Sequence[str]) -> None:
        list(concurrently(objects.delete, [f"{self.out}/{name}" for name in names]))

    def _send(self, name: str) -> None:
        path = self.draft / name
        if name not in self._there or _md5(path) != self._there[name].tag:
            objects.write(f"{self.out}/{name}", path)
        path.unlink()

    def seal(self, names: Collection[str]) -> None:
        """Move these files of the draft into the bucket."""
        if not self._is_claimed:
            self._claim()
        self._check_owner()
        sizes = {name: os.path.getsize(self.draft / name) for name in names}
        self._write(f"{NOTES}/{unique_name()}", sizes)
        list(concurrently(self._send, [name for name in names if sizes[name] <= _LARGE_BYTES]))
        list(concurrently(self._send, [name for name in names if sizes[name] > _LARGE_BYTES], _LARGE_THREADS))
        self._sent |= sizes

    def put_in_place(self, record: Mapping[str, Any], sealed: Mapping[str, Written]) -> None:
        """Manifests and whatever else describes the shards are sent after them, and the record last."""
        self.seal(list(files_in(self.draft)))
        sizes = self._sent
        self._check_owner()
        self._delete([name for name in self._there if name not in sizes])
        found = objects.all_below(str(self.out))
        for name, size in sizes.items():
            if name not in found or found[name].size != size:
                raise PrepError(f"{self.out}/{name} was changed or deleted during the export. Export again.")
        self._write(LISTING, {name: found[name].tag for name in sizes})
        self._write(RECORD, record, indent=2)
        self._delete([name for name in found if _is_note(name) and name != OWNER])
        self._delete([OWNER])

"""Media that lies in a bucket. It is all fetched before a decoder starts, so no network error is taken for damage."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from prep.errors import Unreadable
from prep.media.files import IN_MEMORY_BYTES, MediaFile, frame_names, natural_key
from prep.media.members import read_member
from prep.remote import objects
from prep.remote.client import concurrently
from prep.remote.ranges import download


class FetchedFile(MediaFile):
    def __init__(self, path: str, member: str | None = None, scratch: Path | None = None) -> None:
        super().__init__(path, member)
        self._scratch = scratch

    @cached_property
    def is_folder(self) -> bool:
        return objects.stat(self.path).is_folder

    @cached_property
    def data(self) -> bytes | None:
        if self.member is not None:
            return read_member(self.path, self.member)
        if self.is_folder:
            raise Unreadable("undecodable", "it is a folder, not a file")
        return objects.read(self.path) if objects.stat(self.path).size <= IN_MEMORY_BYTES else None

    @cached_property
    def _copy(self) -> Any:
        """Deleted along with this object."""
        copy = tempfile.NamedTemporaryFile(dir=self._scratch)  # noqa: SIM115
        download(self.path, copy)
        return copy

    @property
    def disk_path(self) -> str | None:
        return self._copy.name if self.data is None else None

    @cached_property
    def frames(self) -> list[bytes]:
        urls = [f"{self.path}/{name}" for name in sorted(frame_names(self.path), key=natural_key)]
        return list(concurrently(objects.read, urls))

    def fetch(self) -> Any:
        return self.frames if self.member is None and self.is_folder else self.disk_path

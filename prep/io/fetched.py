"""Media that lies in a bucket. It is all fetched before a decoder starts, so no network error is taken for damage."""

import tempfile
import weakref
from pathlib import Path
from typing import Any

from prep.core.errors import Unreadable
from prep.io.files import IN_MEMORY_BYTES, MediaFile, frame_names, natural_key
from prep.io.locations import Location
from prep.io.members import read_member
from prep.io.remote import objects
from prep.io.remote.client import concurrently
from prep.io.remote.ranges import download


class FetchedFile(MediaFile):
    """A `MediaFile` in a bucket.

    It has no `cached_property`, whose one lock for all instances would let only one download run in Python 3.11.
    """

    def __init__(self, location: Location | str, scratch: Path | None = None) -> None:
        super().__init__(location)
        self._scratch = scratch
        self._content: Any = None

    def fetch(self) -> Any:
        """The bytes, a folder's frames, or for a large object a file that is deleted along with this one."""
        if self._content is None:
            self._content = self._download()
        return self._content

    def _download(self) -> Any:
        if self.member is not None:
            return read_member(self.path, self.member)
        if (info := objects.stat(self.path)).is_folder:
            urls = [f"{self.path}/{name}" for name in sorted(frame_names(self.path), key=natural_key)]
            return list(concurrently(objects.read, urls))
        if info.size <= IN_MEMORY_BYTES:
            return objects.read(self.path)
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as copy:
            # The scratch folder may be cleared first.
            weakref.finalize(self, Path(copy.name).unlink, missing_ok=True)
            download(self.path, copy)
        return Path(copy.name)

    @property
    def is_folder(self) -> bool:
        return isinstance(self.fetch(), list)

    @property
    def data(self) -> bytes | None:
        if self.is_folder:
            raise Unreadable("undecodable", "it is a folder, not a file")
        return None if isinstance(self._content, Path) else self._content

    @property
    def disk_path(self) -> str | None:
        return str(self._content) if isinstance(self.fetch(), Path) else None

    @property
    def frames(self) -> list[bytes]:
        return self.fetch()

"""The one way to read media: a range of bytes from a pack, on this machine or in a bucket."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol

from prep.core.buffers import pooled
from prep.io.paths import Url
from prep.io.remote.objects import read_request

Bytes = bytearray | memoryview
"""Writable, and the caller's own."""


Reference = Mapping[str, Any]
"""A row of a payload column. `references.REFERENCE` has its fields."""

# A pack has a header of about 170 bytes between payloads.
_GAP_BYTES = 512


def byte_ranges(references: Iterable[Reference], most_bytes: float = math.inf) -> list[list[Reference]]:
    """Group payloads that follow each other in a pack, to be read at once. A group ends once it has `most_bytes`."""
    groups: list[list[Reference]] = []
    pack, start, end = None, 0, 0
    for each in sorted(references, key=itemgetter("pack", "offset")):
        if each["pack"] != pack or not 0 <= each["offset"] - end <= _GAP_BYTES or end - start >= most_bytes:
            pack, start = each["pack"], each["offset"]
            groups.append([])
        groups[-1].append(each)
        end = each["offset"] + each["size"]
    return groups


class PackReader(Protocol):
    """Reads ranges of bytes from packs. Its `str` names their folder in messages."""

    def read(self, pack: str, offset: int, size: int) -> Bytes:
        """Read a range, which the caller checks. Raises `FileNotFoundError` if the pack is gone."""
        ...


@dataclass(frozen=True)
class PackFolder:
    """Reads straight from a folder of packs."""

    folder: Path | str | Url

    def __str__(self) -> str:
        return str(self.folder)

    def read(self, pack: str, offset: int, size: int) -> Bytes:
        path = f"{self.folder}/{pack.rpartition('/')[2]}"
        if isinstance(self.folder, Url):
            end = offset + size
            return bytearray(
                read_request(path, lambda files: files.cat_file(path, start=offset, end=end)) if size else 0
            )
        # Not mapped: a mapped row could change after its check, and would kill the process if its pack were cut.
        data, filled, file = pooled(size), 0, os.open(path, os.O_RDONLY)
        try:
            while filled < size and (count := os.preadv(file, [data[filled:]], offset + filled)):
                filled += count
        finally:
            os.close(file)
        return data[:filled]

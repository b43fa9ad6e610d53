"""Listing tars, so that their members can be read in place."""

import io
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from lzma import LZMAError
from pathlib import Path
from typing import NamedTuple

from prep.errors import PrepError
from prep.media.members import byte_range, packed_range

TAR_FILE = re.compile(r"(?i)\.(tar(\.(gz|bz2|xz))?|tgz)$")


class Entry(NamedTuple):
    name: str
    member: str
    data: bytes | None


def tar_entries(path: Path, wants_data: Callable[[str], bool] = lambda _: False) -> Iterator[Entry]:
    """A tar's files in order, with the bytes of those whose name asks for them."""
    try:
        with tarfile.open(path, errors="backslashreplace") as archive:
            file = archive.fileobj
            place = byte_range if isinstance(file, io.BufferedReader) else packed_range
            earlier: dict[str, tarfile.TarInfo] = {}
            for info in archive:
                # `tar` stores a file that has two names once.
                stored = earlier[info.name] = earlier.get(info.linkname, info) if info.islnk() else info
                if stored.isfile() and not info.name.rpartition("/")[2].startswith("."):
                    name, data = info.name.removeprefix("./"), None
                    if wants_data(name):
                        file.seek(stored.offset_data)
                        data = file.read(stored.size)
                    yield Entry(name, place(stored.offset_data, stored.size), data)
            # tarfile stops without a word at a cut or damaged header.
            if place is byte_range:
                file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"it has no end mark after {len(earlier):,} members")
    except (tarfile.TarError, EOFError, zlib.error, LZMAError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise PrepError(f"{path}: the archive is damaged or incomplete: {cause}. Fetch it again.") from None

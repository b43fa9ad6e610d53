"""Listing tars, so that their members can be read in place. Nothing is ever extracted, so a name is only a name."""

import io
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from gzip import BadGzipFile
from lzma import LZMAError
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.io.members import byte_range, packed_range
from prep.io.paths import AnyPath, Url, open_binary
from prep.io.remote import objects
from prep.io.remote.ranges import cache_path
from prep.sources import limits

TAR_FILE = Regex(r"(?i)\.(tar(\.(gz|bz2|xz))?|tgz)$")
_LONGEST_HEADER = 1 << 20
_EXTENDED = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X")
_LISTING = pa.schema([("name", pa.string()), ("member", pa.string()), ("data", pa.large_binary())])


class Entry(NamedTuple):
    """A file in a tar. `member` says how to read it in place, and `data` has its bytes if they were asked for."""

    name: str
    member: str
    data: bytes | None


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """Refuse an oversized header in tarfile's hook for subclasses, since it would read a long name whole."""
        if self.size < 0 or (self.type in _EXTENDED and self.size > _LONGEST_HEADER):
            raise tarfile.StreamError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _read_entries(path: AnyPath, stream: Any, with_data: str | None) -> Iterator[Entry]:
    with tarfile.open(fileobj=stream, errors="backslashreplace", tarinfo=_Header) as archive:
        file: Any = archive.fileobj
        member_at, most_bytes = byte_range if file is stream else packed_range, limits.most_unpacked(path)
        earlier: dict[str, tarfile.TarInfo] = {}
        for info in archive:
            if info.size < 0 or info.issparse():
                raise PrepError(f"{path}: {info.name} is stored sparse, or has no size. Pack it without --sparse.")
            if member_at is packed_range and info.offset_data + info.size > most_bytes:
                raise limits.unpacks_too_far(path)
            # `tar` stores a file that has two names once.
            stored = earlier[info.name] = earlier.get(info.linkname, info) if info.islnk() else info
            if stored.isfile() and not info.name.rpartition("/")[2].startswith("."):
                name, data = info.name.removeprefix("./"), None
                if with_data and re.search(with_data, name):
                    if stored.size > limits.LINE_CHARACTERS:
                        raise PrepError(f"{path}: {name} is over the {limits.LINE_CHARACTERS >> 20} MB a row may be.")
                    file.seek(stored.offset_data)
                    data = file.read(stored.size)
                yield Entry(name, member_at(stored.offset_data, stored.size), data)
        # tarfile stops without a word at a cut or damaged header.
        if member_at is byte_range:
            file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it has no end mark after {len(earlier):,} members")
        # A compressed stream has its checksum at the very end.
        while member_at is packed_range and file.read(1 << 20):
            if file.tell() > most_bytes:
                raise limits.unpacks_too_far(path)


def _entries(path: AnyPath, with_data: str | None) -> Iterator[Entry]:
    try:
        with open_binary(path) as stream:
            yield from _read_entries(path, stream, with_data)
    except (tarfile.TarError, EOFError, zlib.error, LZMAError, BadGzipFile, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise PrepError(f"{path}: the archive is damaged or incomplete: {cause}. Fetch it again.") from None


def _cached_entries(url: AnyPath, with_data: str | None) -> list[Entry]:
    """List a tar in a bucket, once for each ETag. A tar has no index, so listing it reads all its bytes."""
    info = objects.stat(str(url))
    cached = cache_path("archives", str(url), info, with_data)
    with suppress(FileNotFoundError):
        data = cached.read_bytes()
        if info.tag and xxhash.xxh3_128_digest(data[16:]) == data[:16]:
            return [Entry(**entry) for entry in pa.ipc.open_stream(data[16:]).read_all().to_pylist()]
    entries = list(_entries(url, with_data))
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, _LISTING) as writer:
        writer.write_table(pa.Table.from_pylist([entry._asdict() for entry in entries], _LISTING))
    cached.write_bytes(xxhash.xxh3_128_digest(sink.getvalue()) + sink.getvalue())
    return entries


def tar_entries(path: AnyPath, with_data: str | None = None) -> Iterator[Entry]:
    """A tar's files in order, with the bytes of those whose name has the pattern `with_data`."""
    return iter(_cached_entries(path, with_data)) if isinstance(path, Url) else _entries(path, with_data)

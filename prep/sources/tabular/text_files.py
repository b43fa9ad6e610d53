"""Text files, compressed or not, as UTF-8 with plain line ends."""

import io
import lzma
import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.addresses import is_url
from prep.core.decoding import WrongEncoding, decode_chunks
from prep.core.errors import PrepError
from prep.io.paths import AnyPath, Url, open_binary
from prep.io.remote import objects
from prep.sources import limits

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4")
BLOCK_CHARACTERS = 8 << 20
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_ONE_REQUEST_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 18


class Block(NamedTuple):
    """Whole lines, each with its line end."""

    first_line: int
    data: bytes
    breaks: np.ndarray

    def lines(self) -> pa.Array:
        offsets = np.concatenate([[0], self.breaks + 1]).astype(np.int32)
        return pa.StringArray.from_buffers(len(self.breaks), pa.py_buffer(offsets), pa.py_buffer(self.data))

    def lines_with(self, byte: bytes) -> pa.Array:
        found = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord(byte))
        return self.lines().take(np.unique(np.searchsorted(self.breaks, found)))


def plain_name(path: AnyPath) -> str:
    """The file's name without a suffix of compression."""
    return path.stem if path.suffix in COMPRESSED else path.name


def find_file(folder: AnyPath, name: str) -> AnyPath | None:
    """The file of this name, compressed or not."""
    return next((path for suffix in ("", *COMPRESSED) if (path := folder / (name + suffix)).is_file()), None)


def read_small(file: str) -> bytes:
    """A file that holds one row's text."""
    if is_url(file):
        info = objects.stat(file)
        is_file, size = not info.is_folder, info.size
    else:
        state = os.stat(file)
        is_file, size = stat.S_ISREG(state.st_mode), state.st_size
    if not is_file or size > limits.LINE_CHARACTERS:
        raise OSError(None, f"it is no file of up to {limits.LINE_CHARACTERS >> 20} MB")
    if is_url(file):
        return objects.read(file)
    with open(file, "rb", buffering=0) as stream:
        return stream.readall()


def _open(path: AnyPath) -> Any:
    if not isinstance(path, Url):
        return lzma.open(path) if path.suffix == ".xz" else pa.input_stream(str(path))
    is_small = objects.stat(str(path)).size <= _ONE_REQUEST_BYTES
    file = io.BytesIO(objects.read(str(path))) if is_small else open_binary(path)
    return lzma.open(file) if path.suffix == ".xz" else pa.input_stream(file, _CODECS.get(path.suffix))


def _with_plain_line_ends(pieces: Iterable[str]) -> Iterator[str]:
    translator = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(translator.decode, pieces)
    yield translator.decode("", final=True)


def _regroup(pieces: Iterable[str], size: int) -> Iterator[tuple[str, bool, bool]]:
    """Yield blocks of `size` characters and the rest of their last line, in parts that stay in the processor's cache.

    With each part come whether it ends its block, and whether its last line was cut for being too long.
    """
    held: list[str] = []
    count, room = 0, size
    for piece in pieces:
        if count + len(piece) < room and "\n" in piece:
            yield "".join(held), False, False
            held, count, room = [], 0, room - count
        held.append(piece)
        if (count := count + len(piece)) < room:
            continue
        text = "".join(held)
        while len(text) >= room:
            most = text.rfind("\n", 0, room) + 1 + limits.LINE_CHARACTERS + 1
            end = text.find("\n", room, most) + 1
            if not end and len(text) < most:
                break
            yield text[: end or most], True, not end
            text, room = text[end or most :], size
        held, count = [text], len(text)
    if text := "".join(held):
        yield text if text.endswith("\n") else text + "\n", True, False


def read_blocks(
    path: AnyPath, encoding: str | None, size: int = BLOCK_CHARACTERS, any_length: bool = False
) -> Iterator[Block]:
    """With `any_length` a long line is not refused, and the blocks may end inside one."""
    line, text, total = 1, "", 0
    block, breaks = io.BytesIO(), []
    try:
        with _open(path) as stream:
            pieces = _with_plain_line_ends(decode_chunks(iter(partial(stream.read, _CHUNK_BYTES), b""), encoding))
            for text, is_last, is_cut in _regroup(pieces, min(size, limits.LINE_CHARACTERS)):
                if is_cut and not any_length:
                    raise PrepError(
                        f"{path}:{line + text.count(chr(10))}: the line is longer than the "
                        f"{limits.LINE_CHARACTERS:,} characters that one may have. Is this a manifest?"
                    )
                # This fails where bad bytes were.
                data = text.encode()
                total += len(data)
                if total > limits.UNPACKED_BYTES and total > limits.most_unpacked(path):
                    raise limits.unpacks_too_far(path)
                breaks.append(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + block.tell())
                block.write(data)
                line += len(breaks[-1])
                if is_last:
                    yield Block(line - sum(map(len, breaks)), block.getvalue(), np.concatenate(breaks))
                    block, breaks = io.BytesIO(), []
    except WrongEncoding as error:
        raise PrepError(f"{path}:1: {error}. If it is, set `encoding: {error.likely}` on the source.") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeEncodeError):
            line += text.count("\n", 0, error.start)
        raise PrepError(
            f"{path}:{line}: this is not {encoding or 'UTF-8'} text. If the file has another encoding, "
            "give it on the source, as in `encoding: cp1252` or `encoding: utf-16-le`."
        ) from None
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise PrepError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def read_text(path: AnyPath, encoding: str | None) -> str:
    return b"".join(block.data for block in read_blocks(path, encoding)).decode()


def read_whole(path: AnyPath, encoding: str | None) -> str:
    """A document, whose lines mean nothing."""
    parts, size = [], 0
    for block in read_blocks(path, encoding, any_length=True):
        parts.append(block.data)
        if (size := size + len(block.data)) > limits.DOCUMENT_BYTES:
            raise PrepError(
                f"{path}: it is over the {limits.DOCUMENT_BYTES >> 20:,} MB that one JSON document may be. "
                "Save it as JSON Lines, which may have any size."
            )
    return b"".join(parts).decode()


def read_lines(path: AnyPath, encoding: str | None) -> pa.ChunkedArray:
    """Every line, with its line end."""
    return pa.chunked_array([block.lines() for block in read_blocks(path, encoding)], pa.string())


def filled_lines(path: AnyPath, encoding: str | None) -> tuple[np.ndarray, pa.ChunkedArray]:
    """The numbers and the trimmed text of the lines that are not blank."""
    lines = pc.ascii_trim_whitespace(read_lines(path, encoding))
    filled = pc.binary_length(lines).to_numpy() > 0
    return np.flatnonzero(filled) + 1, lines if filled.all() else lines.filter(filled)

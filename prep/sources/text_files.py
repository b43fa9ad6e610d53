"""Text files, compressed or not, as UTF-8 with plain line ends."""

import io
import json
import lzma
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4")
BLOCK_CHARACTERS = 8 << 20


class Block(NamedTuple):
    """Whole lines, each with its line end."""

    first_line: int
    data: bytes

    def lines(self) -> pa.Array:
        ends = np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1
        offsets = np.concatenate([[0], ends]).astype(np.int32)
        return pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(self.data))


def plain_name(path: Path) -> str:
    """The file's name without a suffix of compression."""
    return path.stem if path.suffix in COMPRESSED else path.name


def find_file(folder: Path, name: str) -> Path | None:
    """The file of this name, compressed or not."""
    return next((path for suffix in ("", *COMPRESSED) if (path := folder / (name + suffix)).is_file()), None)


def decode(data: bytes, encoding: str | None) -> str:
    return data.decode(encoding or json.detect_encoding(data))


def _open(path: Path) -> Any:
    return lzma.open(path) if path.suffix == ".xz" else pa.input_stream(str(path))


def read_blocks(path: Path, encoding: str | None, size: int = BLOCK_CHARACTERS) -> Iterator[Block]:
    line, text = 1, ""
    try:
        stream = io.BufferedReader(_open(path))
        encoding = encoding or json.detect_encoding(stream.peek(4))
        # Bad bytes get through as surrogates, so that encoding them fails at a place that gives their line.
        with io.TextIOWrapper(stream, encoding, errors="surrogateescape") as file:
            while text := file.read(size) + file.readline():
                data = (text if text.endswith("\n") else text + "\n").encode()
                yield Block(line, data)
                line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
    except UnicodeError as error:
        if isinstance(error, UnicodeEncodeError):
            line += text.count("\n", 0, error.start)
        raise PrepError(
            f"{path}:{line}: this is not {encoding} text. If the file has another encoding, "
            "give it on the source, as in `encoding: cp1252`."
        ) from None
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise PrepError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def read_text(path: Path, encoding: str | None) -> str:
    return b"".join(block.data for block in read_blocks(path, encoding)).decode()


def read_lines(path: Path, encoding: str | None) -> pa.ChunkedArray:
    """Every line, with its line end."""
    return pa.chunked_array([block.lines() for block in read_blocks(path, encoding)], pa.string())


def filled_lines(path: Path, encoding: str | None) -> tuple[np.ndarray, pa.ChunkedArray]:
    """The numbers and the trimmed text of the lines that are not blank."""
    lines = pc.ascii_trim_whitespace(read_lines(path, encoding))
    filled = pc.binary_length(lines).to_numpy() > 0
    return np.flatnonzero(filled) + 1, lines if filled.all() else lines.filter(filled)

"""Rows as the files that other toolkits read: arrays, JSON lines and tar members."""

import base64
import io
import json
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from prep.export.shards import Shard

# A fixed time makes equal exports equal bytes, and tar warns about 0.
_MEMBER_TIME = 946684800
_TAR_BUFFER_BYTES = 1 << 24
# JSON allows these bare, but `str.splitlines` breaks a line at them.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


def array_bytes(values: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, values, allow_pickle=False)
    return file.getvalue()


def _as_text(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_STRICT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_as_text)


def json_line(value: Any) -> bytes:
    """Encode a value as strict JSON that is one line to any reader. NaN and infinity become null."""
    try:
        text = _STRICT.encode(value)
    except ValueError:
        return json_line(json.loads(json.dumps(value, default=_as_text), parse_constant=lambda _: None))
    for mark in _LINE_BREAKS:
        text = text.replace(mark, f"\\u{ord(mark):04x}")
    return f"{text}\n".encode()


@contextmanager
def tar_writer(shard: Shard, name: str) -> Iterator[Callable[[str, bytes | bytearray], None]]:
    """Yield a function that adds a member to a new tar file."""
    with shard.create(name) as file, tarfile.TarFile(fileobj=file, mode="w", copybufsize=_TAR_BUFFER_BYTES) as archive:

        def add(member: str, data: bytes | bytearray) -> None:
            info = tarfile.TarInfo(member)
            info.size, info.mtime = len(data), _MEMBER_TIME
            archive.addfile(info, io.BytesIO(data))

        yield add

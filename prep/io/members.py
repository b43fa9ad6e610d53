"""Media that lies inside another file. A member is a string, `KIND:WHERE`, that says how to get at it."""

import json
import os
import subprocess
import zlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from importlib import import_module
from lzma import LZMAError
from typing import Any, BinaryIO

from prep.core.addresses import is_url, without_secrets
from prep.core.errors import Unreadable
from prep.io.paths import open_binary
from prep.io.remote import objects

COMMAND_SECONDS = 600


def byte_range(offset: int, size: int) -> str:
    """The member for bytes that are stored as they are, as in a tar."""
    return f"bytes:{offset}:{size}"


def packed_range(offset: int, size: int) -> str:
    """The member for a range of what a compressed tar unpacks to."""
    return f"packed:{offset}:{size}"


def wave_at(offset: int) -> str:
    """The member for the audio that starts at this byte of a Kaldi archive: a WAV file, or any that kaldiio wrote."""
    return f"riff:{offset}"


def table_cell(row: int, column: str, rate: float | None = None) -> str:
    """The member for a cell of a Parquet or Arrow file. Bare samples and frames need their rate."""
    return f"cell:{row}:{rate or ''}:{column}"


def stored_payload(media: str, rate: float, reference: Mapping[str, Any]) -> str:
    """The member for the audio or video that a reference points to in a version's pack."""
    place = [reference[name] for name in ("offset", "size", "encoding", "shape")]
    return f"payload:{json.dumps([media, rate, *place, reference['hash'].hex()])}"


def command_output(command: str, folder: str) -> str:
    """The member for what a shell command writes. Only a source that allows commands may make one."""
    return f"command:{json.dumps([command, folder])}"


def lhotse_cut(cut: dict[str, Any], files: Sequence[str] | None) -> str:
    """The member for a cut that Lhotse renders from these files, or with None from unknown ones."""
    return f"lhotse:{json.dumps({'cut': cut, 'files': files})}"


def is_computed(member: str | None) -> bool:
    """Whether reading the member runs a shell command or Lhotse, which a mere look at a corpus must not do."""
    return (member or "").startswith(("command:", "lhotse:"))


def other_inputs(member: str | None) -> Sequence[str] | None:
    """The files, besides its own, that a member's bytes depend on. None if that cannot be known."""
    kind, _, where = (member or "").partition(":")
    if kind == "lhotse":
        return json.loads(where)["files"]
    return None if kind == "command" else ()


def identity(path: str) -> tuple[object, ...]:
    """A cache key for an open file. It changes when the file does, and in a forked process."""
    if is_url(path):
        return os.getpid(), objects.stat(path)
    state = os.stat(path)
    return os.getpid(), state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns


@lru_cache(maxsize=4)
def _in_bucket(url: str, _: tuple[object, ...]) -> BinaryIO:
    """Keep an object open, so that consecutive members come in one request."""
    return open_binary(url)


def _archive(path: str) -> AbstractContextManager[BinaryIO]:
    return nullcontext(_in_bucket(path, identity(path))) if is_url(path) else open(path, "rb")


def _take(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    data = file.read(size)
    if len(data) < size:
        raise Unreadable("truncated", f"the archive ends {size - len(data)} bytes before this member does")
    return data


def _read_range(path: str, where: str) -> bytes:
    with _archive(path) as file:
        return _take(file, *map(int, where.split(":")))


def _read_wave(path: str, where: str) -> bytes:
    with _archive(path) as file:
        start = int(where)
        head = _take(file, start, 8)
        if head.startswith(b"RIFF"):
            return _take(file, start, 8 + int.from_bytes(head[4:], "little"))
        if head.startswith(b"AUDIO"):
            # kaldiio's soundfile writer: a byte that gives the width of the length, the length, and then the file.
            width = head[5]
            return _take(file, start + 6 + width, int.from_bytes(_take(file, start + 6, width), "little"))
    if head.startswith((b"\0B", b"NPY", b"PKL", b" [")):
        raise Unreadable("unsupported", f"byte {where} of the archive starts features or an array, not an audio file")
    raise Unreadable("undecodable", f"no audio file starts at byte {where} of the archive")


@lru_cache(maxsize=4)
def _unpacked(path: str, _: tuple[object, ...]) -> Any:
    """Keep a compressed tar open, so that consecutive members cost one pass and not one each."""
    import tarfile

    return tarfile.open(fileobj=open_binary(path)).fileobj


def _read_packed(path: str, where: str) -> bytes:
    import tarfile

    try:
        return _take(_unpacked(path, identity(path)), *map(int, where.split(":")))
    except (EOFError, tarfile.TarError, zlib.error, LZMAError) as error:
        _unpacked.cache_clear()
        raise Unreadable("corrupt", f"the archive cannot be unpacked: {error}") from None


def _run_command(_: str, where: str) -> bytes:
    command, folder = json.loads(where)
    # A failure may pass, so it is an OSError, which is never cached. Without pipefail, `false | cat` succeeds.
    try:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"`{command}` ran for over {COMMAND_SECONDS} s") from None
    if done.returncode:
        complaint = without_secrets(done.stderr.decode(errors="replace")).strip()[-200:]
        raise OSError(f"`{command}` exited with {done.returncode}: {complaint}")
    return done.stdout


_READERS = {
    "bytes": _read_range,
    "packed": _read_packed,
    "riff": _read_wave,
    "command": _run_command,
    "cell": lambda path, where: import_module("prep.io.cells").read_cell(path, where),
    "payload": lambda path, where: import_module("prep.media.stored_member").read_payload(path, where),
    "lhotse": lambda _, where: import_module("prep.io.wrapping").render_cut(json.loads(where)["cut"]),
}


def read_member(path: str, member: str) -> bytes:
    """Return the bytes of a member of the file at `path`."""
    kind, _, where = member.partition(":")
    return _READERS[kind](path, where)

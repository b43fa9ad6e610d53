"""Hashes of large files, such as a model's weights, that are read again only when the files change."""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import xxhash

from prep.core.settings import user_cache

# File systems keep times as coarse as 2 s, so a file this fresh could change again and keep its stat signature.
SETTLING_NS = 2_000_000_000
_DIGEST_LENGTH = 16


def content_digest(paths: Sequence[Path]) -> str:
    """Hash these files' bytes, in order. The user's cache remembers the result under their stat signature."""
    started, before = time.time_ns(), _states(paths)
    note = user_cache() / "digests" / xxhash.xxh3_128_hexdigest(ascii(before).encode())
    with suppress(OSError, ValueError):
        if len(known := note.read_text("ascii")) == _DIGEST_LENGTH and known.isalnum():
            return known
    hasher = xxhash.xxh3_64()
    for path in paths:
        with open(path, "rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    if _states(paths) == before and all(started - changed > SETTLING_NS for *_, changed in before):
        # Without a cache that can be written, the files are only read again.
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(hasher.hexdigest(), "ascii")
    return hasher.hexdigest()


def _states(paths: Sequence[Path]) -> list[tuple[str, int, int, int, int]]:
    states = ((os.path.abspath(path), os.stat(path)) for path in paths)
    return [(path, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for path, state in states]

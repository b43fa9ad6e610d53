"""Reading a payload that gc or a repair has moved since the reader took its reference."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from prep.core.errors import PrepError
from prep.store.pack_reader import Bytes, Reference
from prep.store.references import Damaged, read_bytes
from prep.store.repack import Places, payloads_in

if TYPE_CHECKING:
    from prep.store.versions import Version

# By folder, each version as it was when a payload was last missed.
_seen: dict[Path, tuple["Version", Places]] = {}
_MOST_SEEN = 16


def read_moved(version: "Version", reference: Reference) -> Bytes | None:
    """Read a payload by its hash from the version as it is now. Returns None if it has no intact copy."""
    seen = _seen.get(version.path)
    with suppress(PrepError, FileNotFoundError, pa.ArrowInvalid):
        while True:
            if seen and (place := seen[1].of(reference["hash"])):
                with suppress(Damaged):
                    return read_bytes(place, seen[0].reader)
            # version.json changes before any pack goes, so the same one means real damage.
            now = version.reopened()
            if seen and now.info == seen[0].info:
                break
            if len(_seen) >= _MOST_SEEN:
                _seen.clear()
            seen = _seen[version.path] = now, Places([payloads_in(map(now.rows, now.splits))])
    return None

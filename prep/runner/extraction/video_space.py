"""A warning, before any stage runs, that a later stage's raw frames will not fit on the disk.

It is no refusal, since the stages before it may drop rows. `DiskCheck` refuses once the rows are known.
"""

import logging
import os
import shutil
from contextlib import suppress
from typing import Any

import pyarrow as pa

from prep.core import columns
from prep.core.errors import Unreadable
from prep.core.extractors import Extractor
from prep.io.files import MediaFile
from prep.io.locations import Location
from prep.runner.extraction.disk_space import SWITCH
from prep.stages.load_video import LoadVideo
from prep.store.cache import Cache

logger = logging.getLogger(__name__)

_SAMPLED_ROWS = 8


def warn_of_large_video(name: str, loader: Extractor, rows: pa.Table, cache: Cache) -> None:
    """Estimate the raw frames' size from a few rows, and warn if it exceeds the free space."""
    if not isinstance(loader, LoadVideo) or loader.codec != "raw" or not loader.size:
        return
    if not len(rows) or columns.VIDEO_FILE not in rows.column_names or os.getenv(SWITCH) == "0":
        return
    sample = rows.take(list(range(0, len(rows), -(-len(rows) // _SAMPLED_ROWS)))).to_pylist()
    seconds = sum(map(_seconds, sample)) / len(sample) * len(rows)
    needed, disk = seconds * loader.fps * loader.frame_bytes((0, 0)), shutil.disk_usage(cache.packs)
    if disk.total and needed > disk.free:
        logger.warning(
            f"{name} will need about {needed / 1e9:.3g} GB for these rows, and {cache.packs.parent} has "
            f"{disk.free / 1e9:.3g} GB free. Unless earlier stages drop enough rows, the run will stop there. "
            "`load_video: {codec: h264}` stores less, and with `crf: 18` (lossy) far less."
        )


def _seconds(row: dict[str, Any]) -> float:
    """A row's duration, or 0 where neither the manifest nor a plain file's header gives it."""
    if stated := row.get(columns.STATED_DURATION):
        return stated
    if (path := row[columns.VIDEO_FILE]) and not row.get(columns.VIDEO_MEMBER) and os.path.isfile(path):
        from prep.media.containers import open_container

        with suppress(OSError, Unreadable), open_container(MediaFile(Location(path, None))) as container:
            return (container.duration or 0) / 1e6 - (row.get(columns.OFFSET) or 0)
    return 0

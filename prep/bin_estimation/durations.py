"""Durations from file headers, for the rows whose manifest gives none."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from prep.buckets.units import MAX_SECONDS
from prep.core import columns
from prep.core.errors import Unreadable
from prep.core.spans import Span
from prep.core.steps import Outcome, Rejection
from prep.io.files import MediaFile
from prep.io.locations import Location
from prep.io.paths import as_path, exists
from prep.media.audio.stream import AS_STORED, Choice

PROBE_COLUMNS = (columns.AUDIO_FILE, columns.AUDIO_MEMBER, columns.OFFSET)
_THREADS = 4  # They mostly wait for the disk or the network.


def stated_seconds(rows: pa.Table) -> np.ndarray:
    """Return the manifest's durations, with NaN where it gives none or 0."""
    if columns.DURATION not in rows.column_names:
        return np.full(len(rows), np.nan)
    seconds = rows[columns.DURATION].cast(pa.float64()).to_numpy()
    return np.where(seconds > 0, seconds, np.nan)


def header_seconds(
    path: str | None, member: str | None = None, offset: float | None = None, choice: Choice = AS_STORED
) -> float | Unreadable:
    """Read from a recording's header its duration, from `offset` to the end."""
    from prep.media.audio.decode import probe_seconds

    if path is None:
        return Unreadable("no_duration", "the row has neither a duration nor an audio file")
    try:
        if not (exists(path) and as_path(path).is_file()):
            return Unreadable("missing", f"the row has no duration, and there is no file {path}")
        seconds = probe_seconds(MediaFile(Location(path, member)), choice)
        Span(offset or 0).check_within(seconds)
    except Unreadable as error:
        return Unreadable(error.reason, f"{path}: {error}")
    except OSError as error:
        return Unreadable("io_error", f"{path}: {error.strerror or error}")
    return round(seconds - offset, 9) if offset else seconds or Unreadable("empty", f"{path}: it holds no samples")


def complete_durations(rows: pa.Table, wanted: np.ndarray | bool = True, choice: Choice = AS_STORED) -> Outcome:
    """Give each `wanted` row a duration, from its file if need be, or else reject it."""
    seconds = stated_seconds(rows)
    missing = np.flatnonzero(np.isnan(seconds) & wanted)
    places = [
        rows[name].take(missing).to_pylist() if name in rows.column_names else [None] * len(missing)
        for name in PROBE_COLUMNS
    ]
    failures: dict[int, Unreadable] = {}
    with ThreadPoolExecutor(_THREADS) as pool:
        for row, found in zip(missing.tolist(), pool.map(partial(header_seconds, choice=choice), *places), strict=True):
            if isinstance(found, Unreadable):
                failures[row] = found
            else:
                seconds[row] = found
    for row in np.flatnonzero(seconds > MAX_SECONDS).tolist():
        failures[row] = Unreadable("bad_duration", f"{seconds[row]:g} s is longer than any recording")

    masks = {reason: np.zeros(len(rows), bool) for reason in sorted({error.reason for error in failures.values()})}
    for row, error in failures.items():
        masks[error.reason][row] = True
    files = rows[columns.AUDIO_FILE] if columns.AUDIO_FILE in rows.column_names else None
    rejections = [
        Rejection(mask, reason, lambda row: failures[row].detail, True, file=files) for reason, mask in masks.items()
    ]
    return Outcome(columns={columns.DURATION: pa.array(seconds, from_pandas=True)}, rejections=rejections)

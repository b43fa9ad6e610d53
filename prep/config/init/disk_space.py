"""Whether a corpus that `prep init` surveyed would strain the disk once it is decoded."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from prep.core import columns
from prep.core.errors import PrepError, Unreadable
from prep.io.locations import Location
from prep.io.members import is_computed
from prep.sources.discovery.survey import SAMPLE_ROWS, Entry, Survey, spaced_rows
from prep.sources.reading import read_source
from prep.sources.spec import Source

_PROBED_ROWS = 12
_BYTES_PER_SECOND = 32000  # int16 at 16 kHz
# Later stages, exports and checkpoints need room too.
_SHARE_OF_FREE = 0.25
_LOSSLESS_SUFFIXES = (".wav", ".flac", ".sph")


def reason_for_source(survey: Survey, folder: Path) -> str | None:
    """Why a pipeline in `folder` should have `dtype: source`, if its lossy audio takes much of the free space."""
    seconds = sum(_lossy_seconds(entry, rows) for entry, rows in survey.sources)
    free = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
    if not 0 < free * _SHARE_OF_FREE < (decoded := seconds * _BYTES_PER_SECOND):
        return None
    return (
        f"keeps the compressed files' own bytes, since decoded they would take about {decoded / 1e9:.3g} GB "
        f"of the {free / 1e9:.3g} GB free"
    )


def _lossy_seconds(entry: Entry, sample: pa.Table) -> float:
    """An estimate, from a few of the source's first rows and the count of all."""
    if columns.AUDIO_FILE not in sample.column_names:
        return 0
    rows = spaced_rows(sample, _PROBED_ROWS)
    if not (total := sum(map(_seconds_if_lossy, rows))):
        return 0
    count = len(sample)
    if count == SAMPLE_ROWS:
        with suppress(PrepError):
            count = len(read_source(Source.model_validate(entry), [columns.AUDIO_FILE]))
    return total / len(rows) * count


def _seconds_if_lossy(row: dict[str, Any]) -> float:
    path, member = row[columns.AUDIO_FILE], row.get(columns.AUDIO_MEMBER)
    if not path or path.lower().endswith(_LOSSLESS_SUFFIXES) or is_computed(member):
        return 0
    from prep.io.files import MediaFile
    from prep.media.audio.decode import probe_seconds
    from prep.media.containers import open_container
    from prep.media.tracks import audio_track

    with suppress(OSError, Unreadable):
        with open_container(file := MediaFile(Location(path, member))) as container:
            track = audio_track(container)
            is_lossy = track is not None and track.codec_context is not None and track.codec_context.codec.lossy
        if is_lossy:
            return row.get(columns.STATED_DURATION) or probe_seconds(file) - (row.get(columns.OFFSET) or 0)
    return 0

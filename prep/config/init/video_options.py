"""The options of `load_video` in the pipeline that `prep init` writes, from a look at a few frames."""

from collections import Counter
from contextlib import suppress
from typing import Any

import pyarrow as pa

from prep.core import columns
from prep.core.addresses import is_url
from prep.core.errors import PrepError
from prep.io.locations import Location
from prep.io.members import is_computed
from prep.io.remote import objects
from prep.media.face.detection import load_detector
from prep.media.face.framing import shows_whole_faces
from prep.media.video.sampling import Moment, frames_at, unflagged_field_order
from prep.sources.discovery.survey import Survey

_MOST_SOURCES = 4
_FRAMES, _FETCHED_FRAMES = 8, 3
_COMBING_MOMENTS = 3
_LARGEST_FETCH = 64 << 20
# Seconds. To reach a frame, all the packets before it are read.
_LATEST = 120
_FIRST, _APART = 0.5, 15


def video_options(survey: Survey) -> tuple[dict[str, Any], str]:
    """The options, and a comment that gives their reasons."""
    sources = [(entry["path"], _moments(rows)) for entry, rows in _spread(survey.sources, _MOST_SOURCES)]
    crops, comment = _wants_crops(sources, survey)
    options: dict[str, Any] = {"mouth": "auto"} if crops else {}
    options["size"] = [96, 96]
    local = [moment for _, moments in sources for moment in moments if not moment.location.is_remote]
    if order := unflagged_field_order(_spread(local, _COMBING_MOMENTS)):
        options["deinterlace"] = order
        comment += "; it is interlaced, though its files do not say so"
    return options, comment


def _wants_crops(sources: list[tuple[object, list[Moment]]], survey: Survey) -> tuple[bool, str]:
    """Whether to crop, and a comment that says why. What the user must decide goes into the survey's warnings."""
    try:
        detector = load_detector(None)
    except PrepError as error:
        survey.warnings.append(
            "The video was not checked for whole faces, so the pipeline keeps whole frames. "
            f"For lip reading on faces, add `mouth: auto` to load_video. {error}"
        )
        return False, "not checked for faces; `mouth: auto` crops them"
    seen = {shows_whole_faces(frames_at(moments), detector): path for path, moments in sources}
    if True in seen and False in seen:
        survey.warnings.append(
            f"{seen[True]} shows whole faces and {seen[False]} does not, so the pipeline keeps whole frames. "
            "`mouth: auto` on load_video crops the faces, and rejects the rows that have none."
        )
        return False, "only some sources show whole faces, which `mouth: auto` would crop"
    if True in seen:
        return True, "whole faces were seen, so it crops to the mouth"
    if False in seen:
        return False, "no whole faces were seen, as in mouth crops; for faces, add `mouth: auto`"
    return False, "no frame could be checked for faces; `mouth: auto` crops them"


def _spread(items: list[Any], count: int) -> list[Any]:
    count = min(count, len(items))
    return [items[place * len(items) // count] for place in range(count)]


def _is_quick_to_fetch(row: dict[str, Any]) -> bool:
    """An object is fetched whole. A folder has no size."""
    with suppress(OSError, PrepError):
        return bool(row.get(columns.VIDEO_MEMBER)) or objects.stat(row[columns.VIDEO_FILE]).size <= _LARGEST_FETCH
    return True


def _moments(sample: pa.Table) -> list[Moment]:
    """In the middle of some segments, or else early in some files. A file that is taken again is taken later."""
    rows = [
        row
        for row in sample.to_pylist()
        if row.get(columns.VIDEO_FILE) and not is_computed(row.get(columns.VIDEO_MEMBER))
    ]
    if not rows:
        return []
    rows = [row for row in rows if (row.get(columns.OFFSET) or 0) <= _LATEST] or rows[:2]
    count = _FRAMES
    if is_url(rows[0][columns.VIDEO_FILE]):
        count = _FETCHED_FRAMES
        rows = list(filter(_is_quick_to_fetch, _spread(rows, count)))
    whole = [row for row in rows if row.get(columns.OFFSET) is None]
    moments, taken = [], Counter[Location]()
    for row in (_spread(rows, count) + whole * count)[:count]:
        location, offset = Location(row[columns.VIDEO_FILE], row.get(columns.VIDEO_MEMBER)), row.get(columns.OFFSET)
        middle = None if offset is None else offset + (row.get(columns.STATED_DURATION) or 0) / 2
        moments.append(Moment(location, _FIRST + _APART * taken[location] if middle is None else middle))
        taken[location] += 1
    return moments

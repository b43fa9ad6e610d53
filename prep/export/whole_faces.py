"""Refusing whole faces where a toolkit expects mouths."""

import os

import numpy as np
import pyarrow as pa

from prep.core import columns
from prep.core.errors import PrepError
from prep.export.shards import Job, Row
from prep.io.locations import Location

_ROWS, _SOURCE_ROWS = 12, 4
_SOURCE_SIDES = ("video.source_height", "video.source_width")
_PLACE = (columns.VIDEO_FILE, columns.VIDEO_MEMBER, columns.OFFSET)
# LRS2's faces are 160 pixels each way, and those of other corpora are larger. Their mouth crops are 88 to 128.
_MIN_FACE_FRAME = 160
# In a frame that was shrunk more than this, a face can be too small to find.
_MAX_SHRINKING = 2
_FIX = (
    "These toolkits read mouth crops. Add `mouth: auto` to load_video and run the pipeline again. "
    "To export the frames as they are, give --set allow_uncropped=true."
)


def check_mouths(job: Job) -> list[str]:
    """Raise `PrepError` unless `load_video` cropped the frames or they came as mouths. Returns notes for the user."""
    if any(
        (stage.get("load_video") or {}).get("mouth") is not None for stage in job.version.info["pipeline"]["stages"]
    ):
        return []
    from prep.media.face.detection import load_detector
    from prep.media.face.framing import StoredFrame, shows_whole_faces
    from prep.media.video.sampling import Moment, frames_at

    rows = _sample(job)
    height, width = _source_size(rows[0])
    uncropped = f"The version's frames are whole frames of up to {width} x {height} pixels"
    try:
        detector = load_detector(None)
    except PrepError as error:
        if min(height, width) >= _MIN_FACE_FRAME:
            raise PrepError(
                f"{uncropped}, which is the size of whole faces. {_FIX} "
                f"Large mouth crops pass without that option once they can be checked. {error}"
            ) from None
        return [f"The frames came at up to {width} x {height} pixels, so they are taken for mouths, unchecked. {error}"]

    videos = ((job.version.read(row[columns.VIDEO]), _source_size(row)) for row in rows)
    has_faces = shows_whole_faces(
        (StoredFrame(video[len(video) // 2], size) for video, size in videos), detector, False
    )
    shrunk = [row for row in rows if _is_shrunk(row)][:_SOURCE_ROWS]
    if shrunk and not has_faces:
        moments = (
            Moment(Location(row[columns.VIDEO_FILE]), (row.get(columns.OFFSET) or 0) + 0.5)
            for row in shrunk
            if not row.get(columns.VIDEO_MEMBER) and os.path.exists(row.get(columns.VIDEO_FILE) or "")
        )
        has_faces = shows_whole_faces(frames_at(moments), detector)
        if has_faces is None and min(height, width) > _MAX_SHRINKING * _MIN_FACE_FRAME:
            raise PrepError(f"{uncropped}, shrunk too far to tell what they show, and their files are not here. {_FIX}")
    if has_faces:
        raise PrepError(f"{uncropped}, and show whole faces. {_FIX}")
    return []


def _sample(job: Job) -> list[Row]:
    """Pick a few rows with sources of all sizes, from the largest down."""
    tables = [job.version.rows(split) for split in job.splits]
    names = [name for name in (columns.VIDEO, *_SOURCE_SIDES, *_PLACE) if name in tables[0].column_names]
    rows = pa.concat_tables([table.select(names) for table in tables])
    order = np.arange(len(rows))
    if _SOURCE_SIDES[0] in names:
        order = np.argsort(-np.minimum(*(rows[side].to_numpy() for side in _SOURCE_SIDES)), kind="stable")
    places = np.linspace(0, len(rows) - 1, min(_ROWS, len(rows))).astype(int)
    return [rows.slice(order[place], 1).to_pylist()[0] for place in places]


def _source_size(row: Row) -> tuple[int, int]:
    """Return the source's height and width, or the stored size in a version that was made from another."""
    height, width = row[columns.VIDEO]["shape"][2:]
    return row.get(_SOURCE_SIDES[0]) or height, row.get(_SOURCE_SIDES[1]) or width


def _is_shrunk(row: Row) -> bool:
    source = _source_size(row)
    return min(source) >= _MIN_FACE_FRAME and max(source) > _MAX_SHRINKING * min(row[columns.VIDEO]["shape"][2:])

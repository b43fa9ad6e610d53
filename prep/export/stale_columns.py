"""A manifest's own columns that describe the source's media, and are untrue of the media that an export writes."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.sources.roles import PER_SECOND, name_key, unit_in
from prep.store.references import reference_columns
from prep.store.versions import Version

# Patterns for a `name_key`, less any word for the media before it.
_MEDIA = "(audio|wav|wave|video|clip|file)"
_COUNT = "(n|num|numberof|total)?{0}s|{0}count".format
_RATE = "(sampl(e|ing)(rate|freq|frequency)|sr|fs)(hz)?"
_DURATION = "(duration|dur)(in)?(s|secs?|seconds|ms|msec|millis|milliseconds)?|length(in)?(s|secs?|seconds|ms)"
_BITS = "bitdepth|bitspersample"
_CODING = f"{_MEDIA}?(codec|bitrate|subtype)|{_MEDIA}(format|encoding|size|bytes)"
_MEASURE = r"^(\d[\d.:,/]* ?(k?hz|m?s|fps|bits?)?|stereo)$"
_SECONDS_APART = 0.05


def stale_columns(version: Version, keeps_samples: bool) -> set[str]:
    """Find the columns that are untrue of the exported media.

    `keeps_samples` says that the files have the version's rate, length and channels.
    """
    stale = set()
    for rows in map(version.rows, version.splits):
        if not {columns.AUDIO, columns.VIDEO} & set(reference_columns(rows.schema)):
            break
        for name in rows.column_names:
            if name == columns.DURATION or columns.is_detail(name):
                continue
            valid = list(_valid_values(version, rows, name, keeps_samples))
            if re.fullmatch(_CODING, name_key(name)) or (valid and not any(_agrees(rows[name], *t) for t in valid)):
                stale.add(name)
    return stale


def _valid_values(
    version: Version, rows: pa.Table, name: str, keeps: bool
) -> Iterator[tuple[float | np.ndarray, float]]:
    """The values that a column of this name could rightly hold, each with a tolerance. NaN where none is right."""
    media = reference_columns(rows.schema)

    def is_named(pattern: str) -> bool:
        return bool(re.fullmatch(f"{_MEDIA}?({pattern})", name_key(name)))

    def size(column: str, axis: int) -> np.ndarray:
        return pc.list_element(pc.struct_field(rows[column], "shape"), axis).to_numpy()

    if is_named(_DURATION) and columns.DURATION in rows.column_names:
        scale = PER_SECOND.get(unit_in(name) or "s", 1)
        yield rows[columns.DURATION].to_numpy() * scale, _SECONDS_APART * scale
    if columns.AUDIO in media:
        for pattern, value in [(_RATE, version.sample_rate), (_COUNT("channel"), 1), (_BITS, 16)]:
            if is_named(pattern):
                yield (value if keeps and value else np.nan), 0
        if is_named(_COUNT("sample")) or is_named(_COUNT("frame")):
            yield (size(columns.AUDIO, 0) if keeps else np.nan), 0
    if columns.VIDEO in media:
        if is_named("fps|framerate") and columns.FPS in rows.column_names:
            yield rows[columns.FPS].to_numpy(), 0.005
        for pattern, axis in [(_COUNT("frame"), 0), ("(frame)?height", 2), ("(frame)?width", 3)]:
            if is_named(pattern):
                yield size(columns.VIDEO, axis), 0


def _agrees(stated: pa.ChunkedArray, expected: float | np.ndarray, tolerance: float) -> bool:
    if pa.types.is_nested(stated.type) or pa.types.is_binary(stated.type):
        return True  # it is no count, but content
    try:
        numbers = stated.cast(pa.float64()).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # `44.1 kHz` describes the media. A translation under `sr`, or the path of a folder of `frames`, does not.
        is_measure = pc.match_substring_regex(stated.cast(pa.string()), _MEASURE, ignore_case=True)
        return not pc.any(is_measure).as_py()
    return bool(np.all(np.isnan(numbers) | (np.abs(numbers - expected) <= tolerance)))

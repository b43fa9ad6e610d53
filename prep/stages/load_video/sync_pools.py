"""Pooling the matches between lips and audio over rows that are likely to share a shift."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.distinct import numbered
from prep.media.lips.evidence import CONFIDENT, LAGS, RATE, agreement, estimate_offsets, offset_changes, scores

POOLS = ("recording", "speaker", "source")
"""From the narrowest. A row takes the first that gives a confident estimate."""

# Seconds. Less than the first proves little alone. More than the second that shows nothing is not left to a wider pool.
_LEAST_SECONDS, _AMPLE_SECONDS = 5.0, 20.0
# Seconds that a recording, speaker and source need for a sample of their own.
_OWN_SAMPLE = (10.0, 30.0, 0.0)
_CHANCE_PEAK = 3.3
_POOLS_AT_ONCE = 8192


class Pooled(NamedTuple):
    """For each row."""

    offset: np.ndarray
    """NaN where no pool is confident."""
    confidence: np.ndarray
    pool: np.ndarray
    """Its place in `POOLS`, or -1."""
    group: np.ndarray
    """A number that the rows of one pool share."""
    is_unrelated: np.ndarray
    """Its pool is ample, and matches no better than chance at any shift."""


def _groups(rows: pa.Table, *names: str) -> np.ndarray:
    codes = np.zeros(len(rows), np.int64)
    for name in (name for name in names if name in rows.column_names):
        numbers, values = numbered(rows[name])
        codes = np.unique(codes * len(values) + numbers, return_inverse=True)[1]
    return codes


def _recordings(rows: pa.Table) -> np.ndarray:
    # Two audio files for one video may be shifted differently.
    return _groups(rows, columns.VIDEO_FILE, columns.VIDEO_MEMBER, columns.AUDIO_FILE, columns.AUDIO_MEMBER)


def shows_several_faces(rows: pa.Table) -> np.ndarray:
    """For each row, whether it or another row of its recording does."""
    codes = _recordings(rows)
    return np.bincount(codes, rows[columns.FACES].to_numpy() > 1)[codes] > 0


def row_starts(rows: pa.Table) -> np.ndarray:
    """Seconds into their files."""
    return rows[columns.OFFSET].fill_null(0).to_numpy() if columns.OFFSET in rows.column_names else np.zeros(len(rows))


def _pools(rows: pa.Table) -> list[np.ndarray | None]:
    """For each of `POOLS`, a number for each row."""
    if columns.TIMED_TEXT in rows.column_names:
        # Each recording has its own file of timed text, so those of a split stand for one source.
        sources = pc.if_else(rows[columns.TIMED_TEXT].fill_null(False), "", rows[columns.SOURCE_FILE].cast(pa.string()))
        rows = rows.drop_columns(columns.SOURCE_FILE).append_column(columns.SOURCE_FILE, sources)
    speakers = _groups(rows, columns.SOURCE_FILE, columns.SPEAKER) if columns.SPEAKER in rows.column_names else None
    return [_recordings(rows), speakers, _groups(rows, columns.SOURCE_FILE, columns.SPLIT)]


def video_seconds(rows: pa.Table) -> np.ndarray:
    return rows[columns.FRAMES].to_numpy() / rows[columns.FPS].to_numpy()


def drawing_order(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """For each row: the seconds of its pool that are drawn before it, and that pool's place in `POOLS`.

    Rows are drawn by their content, so that an edit changes little of a sample. A recording's last row comes first,
    since a shift that grows is largest there.
    """
    order = pc.sort_indices(pc.struct_field(rows[columns.VIDEO], "hash")).to_numpy().astype(np.int64)
    seconds, drawn, levels = video_seconds(rows), np.zeros(len(rows)), np.zeros(len(rows), np.int8)
    pools, starts, lasts = _pools(rows), row_starts(rows), np.zeros(len(rows))
    recordings = np.asarray(pools[0])
    np.maximum.at(lasts, recordings, starts)
    order = order[np.argsort((starts < lasts[recordings])[order], kind="stable")]
    for level, (codes, least) in enumerate(zip(pools, _OWN_SAMPLE, strict=True)):
        if codes is None or not len(order):
            continue
        is_ample = np.bincount(codes[order], seconds[order])[codes[order]] >= least
        members, order = order[is_ample], order[~is_ample]
        members = members[np.argsort(codes[members], kind="stable")]
        before = seconds[members].cumsum() - seconds[members]
        drawn[members], levels[members] = before - before[np.searchsorted(codes[members], codes[members])], level
    return drawn, levels


def pool(rows: pa.Table, matches: np.ndarray, owners: np.ndarray, seconds: np.ndarray) -> Pooled:
    """`owners` has the row of each match, and `seconds` how much of each row was measured."""
    count = len(rows)
    unknown = np.full(count, np.nan)
    pooled = Pooled(unknown, unknown.copy(), np.full(count, -1), np.zeros(count, int), np.zeros(count, bool))
    is_open = np.ones(count, bool)
    for level, codes in enumerate(_pools(rows)):
        if codes is None:
            continue
        measured = np.bincount(codes, seconds * is_open)
        is_used = is_open[owners] & (measured[codes[owners]] >= _LEAST_SECONDS * (POOLS[level] != "source"))
        numbers, places = np.unique(codes[owners[is_used]], return_inverse=True)
        sums = np.zeros((len(numbers), LAGS + 1), np.float32)
        np.add.at(sums, places, matches[is_used])
        offset, confidence, is_flat = np.zeros(len(measured)), np.zeros(len(measured)), np.zeros(len(measured), bool)
        for start in range(0, len(numbers), _POOLS_AT_ONCE):
            part, at = sums[start : start + _POOLS_AT_ONCE], numbers[start : start + _POOLS_AT_ONCE]
            offset[at], confidence[at] = estimate_offsets(part)
            is_flat[at] = (scores(part).max(axis=1) < _CHANCE_PEAK) & (part[:, LAGS] > _AMPLE_SECONDS * RATE / 2)
        is_found, is_ample = is_open & (confidence[codes] >= CONFIDENT), is_open & (measured[codes] >= _AMPLE_SECONDS)
        pooled.offset[is_found], pooled.pool[is_found] = offset[codes[is_found]], level
        pooled.confidence[is_found] = confidence[codes[is_found]]
        pooled.group[is_found] = codes[is_found] * len(POOLS) + level
        pooled.is_unrelated[is_ample & is_flat[codes]] = True
        is_open &= ~(is_found | is_ample)
    return pooled


def row_confidences(pooled: Pooled, matches: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each row, the probability that it has its pool's offset. `owners` is sorted.

    The rows of one recording share its shift. Those of a speaker or source are only likely to.
    """
    is_wide = pooled.pool > 0
    measured, firsts = np.unique(owners, return_index=True)
    sums, measured = np.add.reduceat(matches, firsts)[is_wide[measured]], measured[is_wide[measured]]
    agrees = agreement(sums, pooled.offset, measured, np.unique(pooled.group, return_inverse=True)[1])
    return np.minimum(pooled.confidence, np.where(is_wide, agrees, 1))


def recording_changes(rows: pa.Table, matches: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """`offset_changes` of each row's recording, as (2, rows). A row's matches are in order of time."""
    codes, changes = _recordings(rows), np.zeros((2, len(rows)))
    order = np.lexsort((row_starts(rows)[owners], codes[owners]))
    order = order[np.bincount(codes[owners])[codes[owners[order]]] > 1]
    numbers, places = np.unique(codes[owners[order]], return_inverse=True)
    changes[:, numbers] = offset_changes(matches[order], places)
    return changes[:, codes]

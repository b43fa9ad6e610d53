"""The faces of a row through time: their stored form, and the crop's path along those that were chosen."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from prep.media.face.mouth import longest_gap, smooth_poses


class Track(NamedTuple):
    """One face in one shot. Positions count the row's output frames."""

    shot: range
    positions: np.ndarray
    """Every frame that shows the face, in order."""
    poses: np.ndarray
    """For each position, as from `mouth_pose`; interpolated between detections, and not smoothed."""
    lips: np.ndarray
    """For each position, how the lips move."""


def pack(tracks: Sequence[Track]) -> np.ndarray:
    """A float32 row for each face and frame: the track's number, its shot's start and stop, position, pose and lips."""
    heads = [(number, track.shot.start, track.shot.stop) for number, track in enumerate(tracks)]
    counts = [len(track.positions) for track in tracks]
    rows = np.concatenate([np.column_stack([track.positions, track.poses, track.lips]) for track in tracks])
    return np.column_stack([np.repeat(heads, counts, axis=0), rows]).astype(np.float32)


def unpack(rows: np.ndarray) -> list[Track]:
    """The tracks that `pack` stored."""
    parts = np.split(rows, np.flatnonzero(np.diff(rows[:, 0])) + 1)
    return [
        Track(range(*part[0, 1:3].astype(int)), part[:, 3].astype(int), part[:, 4:8], part[:, 8:]) for part in parts
    ]


def largest(tracks: Sequence[Track]) -> list[Track]:
    """In order of time, the tracks that no larger face overlaps, where a face counts for its size and its time."""
    chosen: list[Track] = []
    for track in sorted(tracks, key=lambda track: -track.poses[:, 2].sum()):
        first, last = track.positions[[0, -1]]
        if all(last < other.positions[0] or other.positions[-1] < first for other in chosen):
            chosen.append(track)
    return sorted(chosen, key=lambda track: track.positions[0])


def longest_absence(chosen: Sequence[Track], frames: int) -> range:
    """The longest run of the row's `frames` that shows none of these tracks."""
    return longest_gap(np.sort(np.concatenate([np.empty(0, int), *(track.positions for track in chosen)])), frames)


def follow(chosen: Sequence[Track], frames: int, fps: float) -> np.ndarray:
    """A smoothed pose for each of the row's `frames`, along tracks that are in order and do not overlap.

    Between two tracks, each one's nearest pose is held up to the cut, or else halfway.
    """
    starts = [
        (one.positions[-1] + other.positions[0]) // 2 + 1 if one.shot == other.shot else other.shot.start
        for one, other in pairwise(chosen)
    ]
    parts = []
    for track, (start, stop) in zip(chosen, pairwise([0, *starts, frames]), strict=True):
        first, last = track.positions[[0, -1]]
        poses = smooth_poses(track.positions - first, track.poses, last + 1 - first, fps)
        parts.append(poses[np.arange(start, stop).clip(first, last) - first])
    return np.concatenate(parts)

"""Where the mouth is in each frame, from sparse and noisy detections."""

import numpy as np

# For each layout of landmarks, by its number of points: one eye, the other eye and the mouth.
_FACE_MESH = ([33, 133], [362, 263], [61, 291, 0, 17])
LAYOUTS = {
    4: ([0], [1], [3]),
    5: ([0], [1], [3, 4]),
    68: (list(range(36, 42)), list(range(42, 48)), list(range(48, 68))),
    468: _FACE_MESH,
    478: _FACE_MESH,
}
# The crop's side, from the distance between the eyes and from the eyes to the mouth.
_PER_EYE_GAP = 1.7
_PER_DROP = 1.5
# Seconds. A face moves faster than it changes in size.
_POSITION_SMOOTHING = 0.16
_SIZE_SMOOTHING = 0.6
# Smoothing moves the crop by at most this share of its side, so that it keeps up with a quick nod.
_LEASH = 0.04
# Between neighbouring detections, a move of this many sides or a size change of this factor is a cut.
_CUT_MOVE = 0.5
_CUT_ZOOM = 1.35


def mouth_square(points: np.ndarray, aspect: float = 1.0) -> np.ndarray:
    """The crop's centre (x, y) and height, for landmarks of (..., points, 2) in pixels of this aspect."""
    first, second, mouth = (points[..., part, :].mean(axis=-2) for part in LAYOUTS[points.shape[-2]])
    eye_gap = np.linalg.norm((first - second) * (aspect, 1), axis=-1)
    drop = np.linalg.norm(((first + second) / 2 - mouth) * (aspect, 1), axis=-1)
    # Turning the head shortens one of the two, and nodding the other.
    side = np.maximum(eye_gap * _PER_EYE_GAP, drop * _PER_DROP)
    return np.concatenate([mouth, side[..., None]], axis=-1)


def longest_gap(seen: np.ndarray, count: int) -> int:
    """The longest run of frames, out of `count`, that lies outside the sorted positions `seen`."""
    return int(np.diff(seen, prepend=-1, append=count).max()) - 1


def smooth_track(seen: np.ndarray, squares: np.ndarray, count: int, fps: float) -> np.ndarray:
    """A square for each of `count` frames, from those at the sorted positions `seen`. Nothing glides over a cut."""
    sides = np.minimum(squares[1:, 2], squares[:-1, 2])
    moves = np.linalg.norm(np.diff(squares[:, :2], axis=0), axis=1)
    zooms = np.abs(np.diff(np.log(squares[:, 2])))
    is_cut = (moves > _CUT_MOVE * sides * np.sqrt(np.diff(seen))) | (zooms > np.log(_CUT_ZOOM))
    cuts = np.flatnonzero(is_cut) + 1
    starts = [0, *((seen[cuts - 1] + seen[cuts]) // 2 + 1).astype(int)]
    track = np.empty((count, 3))
    shots = zip(starts, [*starts[1:], count], np.split(seen, cuts), np.split(squares, cuts), strict=True)
    for start, stop, places, values in shots:
        for axis, seconds in enumerate((_POSITION_SMOOTHING, _POSITION_SMOOTHING, _SIZE_SMOOTHING)):
            filled = np.interp(np.arange(start, stop), places, values[:, axis])
            track[start:stop, axis] = _fit_lines(filled, seconds * fps)
            if axis < 2:
                leash = _LEASH * np.interp(np.arange(start, stop), places, values[:, 2])
                track[start:stop, axis] = track[start:stop, axis].clip(filled - leash, filled + leash)
    return track


def _fit_lines(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian-weighted line through each point's neighbours. A plain average would lag at both ends of a pan."""
    if len(values) < 2:
        return values
    reach = int(3 * sigma) + 1
    steps = np.arange(-reach, reach + 1)
    weights = np.exp(-0.5 * (steps / max(sigma, 0.3)) ** 2)

    def total(series: np.ndarray, power: int) -> np.ndarray:
        return np.correlate(np.pad(series, reach), weights * steps**power, "valid")

    s0, s1, s2 = (total(np.ones(len(values)), power) for power in range(3))
    return (s2 * total(values, 0) - s1 * total(values, 1)) / (s0 * s2 - s1**2)

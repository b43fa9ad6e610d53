"""The pose of the mouth crop in each frame, from sparse and noisy landmarks.

A pose is four numbers: the mouth's x and y, the crop's side, and the face's tilt in radians, clockwise. Lengths are in
square pixels as high as the frame's own.
"""

from typing import NamedTuple

import numpy as np


class Layout(NamedTuple):
    """Points by their index, each with its place x + yj in the mean face."""

    pairs: dict[tuple[int, int], tuple[complex, complex]]
    """Left and right as seen, the eyes first."""
    middle: dict[int, complex]
    mouth: list[int]


# The mean face of LRW in 256 x 256, to which auto_avsr and AV-HuBERT align before they cut 96 x 96 around the mouth.
_CROP_SIDE = 96
_EYES = (102.1 + 94.3j, 156.4 + 93.6j)
_OUTER_CORNERS = (92.5 + 94.4j, 166.7 + 93.6j)
_INNER_CORNERS = (112.8 + 94.9j, 145.5 + 94.5j)
_MOUTH_CORNERS = (107.2 + 157.2j, 152.2 + 157.0j)
_NOSE_BASE = 128.9 + 137.3j
_FACE_MESH = Layout(
    {(33, 263): _OUTER_CORNERS, (133, 362): _INNER_CORNERS, (61, 291): _MOUTH_CORNERS},
    {2: _NOSE_BASE},
    [61, 291, 0, 17],
)
LAYOUTS = {
    4: Layout({(0, 1): _EYES}, {2: 129.0 + 135.9j, 3: 129.3 + 157.8j}, [3]),
    # The nose is left out, since some detectors mark its tip and others its base.
    5: Layout({(0, 1): _EYES, (3, 4): _MOUTH_CORNERS}, {}, [3, 4]),
    68: Layout(
        {(36, 45): _OUTER_CORNERS, (39, 42): _INNER_CORNERS, (48, 54): _MOUTH_CORNERS},
        {28: 128.5 + 106.9j, 33: _NOSE_BASE},
        list(range(48, 68)),
    ),
    468: _FACE_MESH,
    478: _FACE_MESH,
}
# Seconds, for each number of a pose. A face moves faster than it tilts or changes in size.
_SMOOTHING = (0.16, 0.16, 0.6, 0.3)
# Smoothing moves the crop by at most this share of its side, and these radians, so that it keeps up with a quick nod.
_LEASH = 0.04
_TILT_LEASH = 0.07
# Between neighbouring landmarks, a move of this many sides, a size change of this factor or this turn is a cut.
_CUT_MOVE = 0.5
CUT_ZOOM = 1.35
_CUT_TURN = 0.35
# So is a jump of this many sides from one frame to the next, if it is this many times the moves before and after.
_JUMP, _JUMP_STANDS_OUT = 0.08, 4


def mouth_pose(points: np.ndarray) -> np.ndarray:
    """The pose for landmarks of (..., points, 2), by the least-squares similarity transform to the mean face."""
    layout, places = LAYOUTS[points.shape[-2]], points[..., 0] + 1j * points[..., 1]
    mouth = places[..., layout.mouth].mean(axis=-1, keepdims=True)
    left, right = (places[..., list(side)] for side in zip(*layout.pairs, strict=True))
    down = mouth - (left[..., :1] + right[..., :1]) / 2
    # Tools disagree on whose left comes first, and a mirrored video swaps the two.
    is_swapped = ((left - right) * down.conj()).imag < 0
    sides = [np.where(is_swapped, right, left), np.where(is_swapped, left, right)]
    found = np.concatenate([*sides, places[..., list(layout.middle)]], axis=-1)
    found -= found.mean(axis=-1, keepdims=True)
    mean_face = np.array([*np.array([*layout.pairs.values()]).T.ravel(), *layout.middle.values()])
    # Fitted from the face to the mean, and not the other way, a profile keeps the scale of its height.
    with np.errstate(invalid="ignore", divide="ignore"):
        scale = (np.abs(found) ** 2).sum(axis=-1, keepdims=True) / (found.conj() @ mean_face)[..., None]
        return np.concatenate([mouth.real, mouth.imag, np.abs(scale) * _CROP_SIDE, np.angle(scale)], axis=-1)


def longest_gap(seen: np.ndarray, count: int) -> range:
    """The longest run of frames, out of `count`, that lies outside the sorted positions `seen`."""
    edges = np.concatenate([[-1], seen, [count]])
    at = np.diff(edges).argmax()
    return range(edges[at] + 1, edges[at + 1])


def smooth_poses(seen: np.ndarray, poses: np.ndarray, count: int, fps: float) -> np.ndarray:
    """A pose for each of `count` frames, from those at the sorted positions `seen`. Nothing glides over a cut."""
    poses = np.column_stack([poses[:, :3], np.unwrap(poses[:, 3])])
    sides = np.minimum(poses[1:, 2], poses[:-1, 2])
    moves = np.linalg.norm(np.diff(poses[:, :2], axis=0), axis=1)
    is_cut = moves > _CUT_MOVE * sides * np.sqrt(np.diff(seen))
    is_cut |= np.abs(np.diff(np.log(poses[:, 2]))) > np.log(CUT_ZOOM)
    is_cut |= np.abs(np.diff(poses[:, 3])) > _CUT_TURN * np.sqrt(np.diff(seen))
    beside = np.maximum(np.append(0, moves)[:-1], np.append(moves, 0)[1:])
    is_cut |= (np.diff(seen) == 1) & (moves > _JUMP * sides) & (moves > _JUMP_STANDS_OUT * beside)
    cuts = np.flatnonzero(is_cut) + 1
    starts = [0, *((seen[cuts - 1] + seen[cuts]) // 2 + 1).astype(int)]
    smooth = np.empty((count, 4))
    shots = zip(starts, [*starts[1:], count], np.split(seen, cuts), np.split(poses, cuts), strict=True)
    for start, stop, places, values in shots:
        filled = [np.interp(np.arange(start, stop), places, each) for each in values.T]
        leashes = [_LEASH * filled[2], _LEASH * filled[2], filled[2] / 2, np.full(stop - start, _TILT_LEASH)]
        for axis, (each, seconds, leash) in enumerate(zip(filled, _SMOOTHING, leashes, strict=True)):
            smooth[start:stop, axis] = _fit_lines(each, seconds * fps).clip(each - leash, each + leash)
    return smooth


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

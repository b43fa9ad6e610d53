"""Refining a detection by the face's symmetry. The network alone is off by a few pixels and degrees for each person.

Both steps match horizontal edges with their mirror image, since light from one side hardly changes those.
"""

import cmath
import math
from functools import cache

import numpy as np

from prep.media.video.frame import Frame
from prep.media.video.resample import Size
from prep.media.video.warp import Warped, roughly

# Lengths are in pixels of this many to the crop's side.
_PIXELS = 48
_EYE_BAND = (18, 44)
_EYES_ABOVE = 33.5
_EYE_WIDTH = 19
_EYE_GAP = 27
# Eyes match their mirror image only near level, so a doubtful tilt is tried from these radians to either side too.
_REACH = 0.13
_MOUTH_BAND = (16, 34)
# The upper lip has the stronger edges, so their centroid lies this far above the mouth's middle.
_EDGES_ABOVE = 1.1
# A moustache has edges too, so the network keeps a say in the height.
_VERTICAL_SHARE = 0.8
# From this correlation to that, a correction is phased in. A face in profile or behind a hand has less.
_SYMMETRY = (0.4, 0.6)


def refined(frame: Frame, pose: np.ndarray) -> np.ndarray:
    """`pose`, turned to level the eyes, and moved by at most a tenth of its side to the lips."""
    x, y, side, angle = pose.tolist()
    mouth, pixel = complex(x, y), side / _PIXELS
    eyes = mouth - 1j * cmath.rect(_EYES_ABOVE * pixel, angle)

    def level(start: float) -> tuple[float, float]:
        tilt, match = _eye_tilt(_edges(frame, eyes, pixel, start, _EYE_BAND))
        return match, start + tilt

    match, best = level(roughly(angle))
    if match < _SYMMETRY[1] or abs(best - angle) > _REACH / 2:
        match, best = max((match, best), level(angle - _REACH), level(angle + _REACH))
    angle += _trust(match) * (best - angle)
    mouth += _lips_offset(_edges(frame, mouth, pixel, angle, _MOUTH_BAND)) * cmath.rect(pixel, angle)
    return np.array([mouth.real, mouth.imag, side, angle])


def _edges(frame: Frame, centre: complex, pixel: float, angle: float, size: Size) -> np.ndarray:
    band = Warped(frame, centre, pixel * size[1], angle).render(size, False).astype(np.float32)
    return (band[1:] - band[:-1]) * _taper(size[0] - 1, 3)[:, None]


@cache
def _taper(count: int, ramp: int) -> np.ndarray:
    places = np.arange(0.5, count, dtype=np.float32)
    return np.minimum(1, np.minimum(places, places[::-1]) / ramp)


def _eye_tilt(edges: np.ndarray) -> tuple[float, float]:
    """Radians, from how much lower one eye lies than the other, and the eyes' correlation."""
    left, right, size = edges[:, :_EYE_WIDTH], edges[:, : -_EYE_WIDTH - 1 : -1], (32, 32)
    matches = np.fft.irfft2(np.fft.rfft2(right, size) * np.fft.rfft2(left, size).conj())
    by_drop = matches[np.arange(-7, 8)][:, np.arange(-7, 8)].max(axis=1)
    drop, match = _peak(by_drop / (np.linalg.norm(left) * np.linalg.norm(right) + 1))
    return math.atan(drop / _EYE_GAP), match


def _lips_offset(edges: np.ndarray) -> complex:
    """x + yj of the lips' axis and of the height of their edges, from the band's middle."""
    height, width = edges.shape
    edges = edges * _taper(width, 5)
    # A row convolved with itself peaks at twice its axis.
    matches = np.fft.irfft((np.fft.rfft(edges, 2 * width) ** 2).sum(axis=0))[width - 11 : width + 10]
    across, match = _peak(matches / (np.vdot(edges, edges) + 1))
    strength = (np.abs(edges[:, 7:-7]).mean(axis=1) / _taper(height, 3)) ** 2 + 1e-6
    down = float(strength @ np.arange(height) / strength.sum()) - height // 2 + _EDGES_ABOVE
    return _trust(match) * complex(across / 2, _VERTICAL_SHARE * min(4.0, max(-4.0, down)))


def _peak(correlations: np.ndarray) -> tuple[float, float]:
    """Where they peak, counted from the middle one, and how high. A peak at either end counts as none."""
    best = int(correlations.argmax())
    if not 0 < best < len(correlations) - 1:
        return 0.0, 0.0
    before, peak, after = correlations[best - 1 : best + 2].tolist()
    place = best - len(correlations) // 2 + (before - after) / (2 * (before - 2 * peak + after))
    return place, peak


def _trust(correlation: float) -> float:
    return float(np.interp(correlation, _SYMMETRY, (0, 1)))

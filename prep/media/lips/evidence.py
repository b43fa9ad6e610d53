"""What matches say: by how much the audio is shifted, and whether the lips are the speaker's at all.

A match is a row of `LAGS` sums of products, from the audio `REACH` steps early to as many late, and then their
variance under chance. The sum of matches is the match of their rows together.
"""

from typing import NamedTuple

import numpy as np

RATE = 25
"""Steps a second, of the signals that are compared."""
REACH = 38
LAGS = 2 * REACH + 1
CONFIDENT = 0.95
LEAST_OFFSET = 0.12
"""Seconds. Speakers differ by about a frame in how far their lips lead, so a smaller shift cannot be told."""

_STEPS = np.arange(-REACH, REACH + 1)
_PEAK_WIDTH = 7
_USUAL_SPREAD = 1.25  # the most that the scores away from the peak deviate by chance
# How far a speaker's match stands above chance after one second, in deviations: from a poor recording to a studio's.
_STRENGTHS = np.array([0.7, 1.1, 1.6, 2.1])
# Before any evidence: lips that do not match, and audio that is shifted.
_UNRELATED, _SHIFTED = 0.25, 0.05
# What a peak's height is charged for having been fitted.
_FITTED = 1.2
_CONTRADICTS = 2.0  # log odds
_ROWS_AT_ONCE = 8192


class Offsets(NamedTuple):
    seconds: np.ndarray
    """Positive where the audio is late."""
    confidence: np.ndarray
    """The probability that this is right to within two steps."""


def scores(matches: np.ndarray) -> np.ndarray:
    """For each match and lag, how many deviations the sum lies above chance."""
    return matches[:, :LAGS] / np.sqrt(matches[:, LAGS:] + 1e-6)


def _prior(seconds: np.ndarray, elsewhere: np.ndarray | float) -> np.ndarray:
    near = np.exp(-0.5 * np.square(_STEPS - seconds[:, None] * RATE))
    share = np.reshape(elsewhere, (-1, 1))
    return (1 - share) * near / near.sum(axis=1, keepdims=True) + share / LAGS


def estimate_offsets(matches: np.ndarray) -> Offsets:
    heights, rows = scores(matches), np.arange(len(matches))
    peaks = heights[:, 1:-1].argmax(axis=1) + 1
    distances = np.abs(np.arange(LAGS) - peaks[:, None])
    # Repeated clips and regular beats match by chance more than speech does, and then do so at other lags too.
    is_far = distances > _PEAK_WIDTH
    spread = np.sqrt(np.square(heights).sum(axis=1, where=is_far) / is_far.sum(axis=1))
    heights = heights / np.maximum(1, np.minimum(spread, 1 + 2 * (spread - _USUAL_SPREAD)))[:, None]
    before, top, after = (heights[rows, peaks + step] for step in (-1, 0, 1))
    steps = _STEPS[peaks] + (0.5 * (after - before) / np.maximum(2 * top - before - after, 1e-6)).clip(-1, 1)
    odds = np.exp(np.minimum(np.square(heights.clip(0).astype(float)) / 2, 600) - _FITTED)
    odds *= _prior(np.zeros(1), _SHIFTED / (1 - _UNRELATED)) * (1 - _UNRELATED)
    confidence = odds.sum(axis=1, where=distances <= 2) / (odds.sum(axis=1) + _UNRELATED)
    # Rows with different shifts were pooled.
    rival = heights.max(axis=1, where=distances > 3, initial=0)
    return Offsets(steps / RATE, np.where(rival > 0.75 * top, np.minimum(confidence, 0.5), confidence))


def speaking_odds(matches: np.ndarray, offsets: np.ndarray, elsewhere: np.ndarray) -> np.ndarray:
    """For each match, the log of how much likelier it is for the speaker's lips than for another's.

    The audio is expected at `offsets` seconds, and at any other shift with the probability `elsewhere`.
    """
    odds = np.empty(len(matches))
    for start in range(0, len(matches), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        due = np.sqrt(matches[part, LAGS] / RATE)[:, None, None] * _STRENGTHS[:, None]
        logs = (
            due * scores(matches[part])[:, None] - due**2 / 2 + np.log(_prior(offsets[part], elsewhere[part]))[:, None]
        )
        top = logs.max(axis=(1, 2))
        odds[part] = top + np.log(np.exp(logs - top[:, None, None]).sum(axis=2).mean(axis=1))
    return odds


def _lag_odds(matches: np.ndarray) -> np.ndarray:
    return np.square(scores(matches).clip(0)) / 2 + np.log(_prior(np.zeros(1), _SHIFTED), dtype=np.float32)


def best_lag(match: np.ndarray) -> int:
    """In steps. A match that is weak counts as unshifted."""
    return int(_STEPS[_lag_odds(match[None]).argmax()])


def contradicts(matches: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Whether each match on its own speaks clearly for another offset than this, which is its pool's."""
    is_near = np.abs(_STEPS - offsets[:, None] * RATE) <= 1
    due = np.square(scores(matches).max(axis=1, where=is_near, initial=0)) / 2
    return _lag_odds(matches).max(axis=1) > due + _CONTRADICTS


def best_stretch(gains: np.ndarray) -> float:
    """From by how much one face's products exceed another's at each step: its log odds where it does best."""
    total = np.concatenate([[0], gains.cumsum()]) * _STRENGTHS[2] / np.sqrt(RATE)
    return float((total - np.minimum.accumulate(total)).max())

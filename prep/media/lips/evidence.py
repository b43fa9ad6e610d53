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
_UNRELATED, _SHIFTED = 0.15, 0.25
# What a peak's height is charged for having been fitted.
_FITTED = 1.2
# The shares of a pool's rows that may have its offset, and how likely each is before any evidence.
_SHARES, _SHARE_PRIOR = np.array([1, 0.98, 0.9, 0.7, 0.5]), np.array([0.6, 0.15, 0.1, 0.1, 0.05])
_UNREADABLE_LIPS = 0.05  # the share of rows that match at no offset
# Log odds that the two ends of a recording have different offsets: worth measuring more, and sure.
MAY_CHANGE, CHANGES = 2.0, 8.0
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


def best_lag(match: np.ndarray) -> int:
    """In steps. A match that is weak counts as unshifted."""
    return int(_STEPS[(np.square(scores(match[None]).clip(0)) / 2 + np.log(_prior(np.zeros(1), _SHIFTED))).argmax()])


def agreement(matches: np.ndarray, offsets: np.ndarray, owners: np.ndarray, pools: np.ndarray) -> np.ndarray:
    """For each row, the probability that it has its pool's offset: a pool may mix shifted rows with good ones.

    `offsets` and `pools` have an entry for each row. `owners` has the row of each match, and no row twice.
    """
    due, floor = offsets[owners], np.log(_UNREADABLE_LIPS)
    same = speaking_odds(matches, due, np.full(len(due), 1e-6))
    other = speaking_odds(matches, np.zeros(len(due)), np.where(np.abs(due) >= LEAST_OFFSET, 0.3, 1))
    odds = np.zeros((len(pools), 1))
    odds[owners, 0] = (np.logaddexp(same, floor) - np.logaddexp(other, floor)).clip(-30, 30)
    likelihoods = _SHARES + (1 - _SHARES) * np.exp(-odds)
    logs = np.stack([np.bincount(pools, each) for each in np.log(likelihoods).T], axis=1) + np.log(_SHARE_PRIOR)
    weights = np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
    agrees = (weights[pools] * _SHARES / likelihoods).sum(axis=1)
    # Calling a row in sync mends nothing, so that is never done against its own match.
    return np.where((odds[:, 0] < 0) & (np.abs(offsets) < LEAST_OFFSET), 0, agrees)


def offset_changes(matches: np.ndarray, recordings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each recording: the seconds by which the offset grows from its first third to its last, and the log odds.

    `recordings` numbers them from 0 for each match. Matches are in order of recording and time.
    """
    counts = np.bincount(recordings)
    ranks, third = np.arange(len(matches)) - (counts.cumsum() - counts)[recordings], (counts[recordings] + 1) // 3
    sums = np.zeros((2, len(counts), LAGS + 1), np.float32)
    for total, is_in in zip(sums, (ranks < third, ranks >= counts[recordings] - third), strict=True):
        np.add.at(total, recordings[is_in], matches[is_in])
    early, late = (np.square(scores(total).clip(0)) / 2 for total in sums)
    one_offset = (early[:, 1:-1] + np.maximum.reduce([late[:, :-2], late[:, 1:-1], late[:, 2:]])).max(axis=1)
    seconds = (late.argmax(axis=1) - early.argmax(axis=1)) / RATE
    return seconds, (early.max(axis=1) + late.max(axis=1) - one_offset) * (np.abs(seconds) > LEAST_OFFSET)


def best_stretch(gains: np.ndarray) -> float:
    """From by how much one face's products exceed another's at each step: its log odds where it does best."""
    total = np.concatenate([[0], gains.cumsum()]) * _STRENGTHS[2] / np.sqrt(RATE)
    return float((total - np.minimum.accumulate(total)).max())

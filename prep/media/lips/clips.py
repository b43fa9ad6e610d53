"""The match between a row's stored frames and its audio."""

import numpy as np

from prep.media.lips.correlation import audio_signals, correlate, lip_changes, lip_signals, whitened
from prep.media.lips.evidence import LAGS, MAY_CHANGE, RATE, REACH, estimate_offsets, offset_changes, scores
from prep.media.lips.finding import find_views, whole_views
from prep.media.lips.motion import lip_motion

# Seconds. The mouth is looked for anew in each piece, since heads wander and films are cut.
_PIECE = 3.0
_MOST_PIECES = 20
# Deviations above chance at which more pieces would change nothing: with no shift, and with any.
_IN_SYNC, _SETTLED = 4.5, 7.0
_LONGEST_SIDE = 192
_LEAST_FRAMES, _LEAST_PIXELS = 5, 8


def _is_settled(matches: np.ndarray) -> bool:
    total = matches.sum(axis=0, keepdims=True)
    (seconds,), (confidence,) = estimate_offsets(total)
    is_clear = confidence > 0.999 and scores(total).max() > (_IN_SYNC if abs(seconds) < 2 / RATE else _SETTLED)
    return bool(is_clear and offset_changes(matches, np.zeros(len(matches), int))[1][0] < MAY_CHANGE)


def match_clip(
    video: np.ndarray, fps: float, samples: np.ndarray, rate: int, aspect: float = 1.0, scale: float | None = None
) -> np.ndarray:
    """The match of each piece that was measured, in order of time.

    `video` is (frames, channels, height, width). `scale` is that of aligned crops; other frames are searched.
    """
    step = -(-max(video.shape[2:]) // _LONGEST_SIDE)
    # Green stands for grey.
    grey = video[:, video.shape[1] // 2, ::step, ::step]
    pieces = max(1, round(len(grey) / fps / _PIECE))
    if len(grey) < _LEAST_FRAMES * pieces or min(grey.shape[1:]) < _LEAST_PIXELS:
        return np.zeros((1, LAGS + 1), np.float32)
    # The two ends come first. Then steps of the golden ratio spread any number of pieces evenly over the row.
    order = np.argsort(np.append(np.arange(pieces - 1) * 0.618034 % 1, 0), kind="stable")[:_MOST_PIECES]
    matches = np.zeros((pieces, LAGS + 1), np.float32)
    for done, piece in enumerate(order.tolist(), 1):
        first, stop = (len(grey) * each // pieces for each in (piece, piece + 1))
        views = whole_views(grey[first:stop], scale) if scale else find_views(grey[first:stop], fps, aspect)
        before = min(REACH, int(first / fps * RATE))
        near_audio = samples[round((first / fps - before / RATE) * rate) : round((stop / fps + REACH / RATE) * rate)]
        lips = lip_signals(lip_changes(lip_motion(views), fps))
        matches[piece] = correlate(whitened(lips), whitened(audio_signals(near_audio, rate)), before)
        measured = matches[np.sort(order[:done])]
        if 1 < done < len(order) and _is_settled(measured):
            break
    return measured

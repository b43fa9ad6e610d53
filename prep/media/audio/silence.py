"""Where a row's silence ends and starts again, as `librosa.effects.trim` finds it, but sparing quiet speech."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_LEAST_POWER = 1e-10
# Speech rises this far above the quietest tenth of the frames around it. Steady noise does not.
_OVER_NOISE = 10 ** (15 / 10)


def frame_power(samples: np.ndarray, length: int, hop: int) -> np.ndarray:
    """Return each centred frame's mean square. It equals `librosa.feature.rms` squared, bit for bit, but is faster."""
    squares = np.zeros(len(samples) + length // 2 * 2, np.float32)
    np.square(samples, out=squares[length // 2 :][: len(samples)], dtype=np.float32)
    return np.sqrt(sliding_window_view(squares, length)[::hop].mean(axis=1)) ** 2


def non_silent_span(
    samples: np.ndarray, top_db: float, length: int, hop: int, speech_frames: int | None = None
) -> tuple[int, int]:
    """From the first to the last frame that is within `top_db` of the loudest. Even silence is all kept.

    With `speech_frames`, the span also takes in an end where that many frames stand out from the noise.
    """
    power = frame_power(samples, length, hop)
    decibels = 10 * np.log10(np.maximum(_LEAST_POWER, power))
    loud = np.flatnonzero(decibels - decibels.max() > -top_db)
    start, stop = (int(loud[0]) * hop, min(len(samples), (int(loud[-1]) + 1) * hop)) if len(loud) else (0, 0)
    if speech_frames is not None:
        start -= hop * _reach_of_speech(power[: start // hop][::-1], speech_frames)
        stop = min(len(samples), stop + hop * _reach_of_speech(power[stop // hop :], speech_frames))
    # The last frame can be centred just past the end.
    return min(start, stop - 1), stop


def _reach_of_speech(power: np.ndarray, least: int) -> int:
    """How many of these frames it takes to hold all the speech among them."""
    audible = power[power > _LEAST_POWER]
    if len(audible) < least:
        return 0
    speech = np.flatnonzero(power > np.quantile(audible, 0.1) * _OVER_NOISE)
    return int(speech[-1]) + 1 if len(speech) >= least else 0

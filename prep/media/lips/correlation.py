"""How well lip motion matches audio, at each shift between them.

Both become three signals at one rate, which go together when the face is the speaker's. Their
cross-correlation is a match, which `evidence` reads.
"""

from functools import cache

import numpy as np

from prep.media.lips.evidence import LAGS, RATE, REACH

VERSION = 3
"""Part of the cache key of every step that stores a match."""

# Hz: the feet and peaks of nine triangular bands. They are wide, so that the length of the vocal tract matters little.
_BANDS = (100, 200, 350, 550, 800, 1150, 1600, 2300, 3300, 4800, 7500)
_FLOOR = 1e-3  # of a band's loud frames; what is quieter counts as a pause
# Canonical correlation between the changes in the bands' levels and in the lips: `benchmarks/lip_sync.py fit`.
# The first and strongest pair is the mouth opening as all bands grow louder. The others tell kinds of sound apart.
# They were fitted on speech that is in sync, so the natural lead of the lips counts as no shift.
LIP_WEIGHTS = np.array(
    [[1.17, -0.4, 0.24, 0.25, 0.41], [0.74, 1.27, 0.01, -0.22, 0.05], [0.11, 0.44, 0.5, -0.21, -1.18]]
).T
BAND_WEIGHTS = np.array(
    [
        [0.5, -0.24, 0.28, 0.68, 0.01, 0.21, 0.21, 0.43, -0.14],
        [-0.33, 0.2, -0.05, 0.18, 0.88, 0.45, 0.03, -0.8, -0.95],
        [0.44, 0.51, 0.19, -0.25, -0.63, -0.25, 0.23, 0.12, -0.49],
    ]
).T
# In steps of the signals.
_SMOOTHING, _GAIN_SMOOTHING = 0.8, 4.0
_GAIN_FLOOR = 1.0
_STEPS_AT_ONCE = 1024
_MEMORY = 12
_TAPER = np.r_[1, 2 - np.arange(1, _MEMORY) / _MEMORY]
_LEAST_LIKENESS = 0.7
# Of the spectrum that is divided out: its resolution in Hz, and its floor as a share of its mean.
_RESOLUTION, _SPECTRUM_FLOOR = 0.2, 0.6


def smoothed(values: np.ndarray, sigma: float) -> np.ndarray:
    """Each column under a Gaussian window, with zeros beyond the ends."""
    reach = int(3 * sigma) + 1
    window = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    window /= window.sum()
    return np.stack([np.convolve(column, window)[reach:-reach] for column in values.T], axis=1)


def _levelled(values: np.ndarray) -> np.ndarray:
    """With a gain that follows the signal, so that no one jerk or bang outweighs the syllables."""
    power = np.square(values).mean(axis=1, keepdims=True)
    return values / np.sqrt(smoothed(power, _GAIN_SMOOTHING) + _GAIN_FLOOR * power.mean() + 1e-12)


def _unit(signals: np.ndarray) -> np.ndarray:
    signals = signals - signals.mean(axis=0)
    return signals / np.sqrt(np.square(signals).sum(axis=1).mean() + 1e-12)


def lip_changes(motion: np.ndarray, fps: float) -> np.ndarray:
    """`lip_motion` for each step of the signals, in place of each frame."""
    if fps != RATE:
        # A frame stands for the middle of its time.
        times = (np.arange(max(1, round(len(motion) * RATE / fps))) + 0.5) * fps / RATE - 0.5
        places = np.stack([np.interp(times, np.arange(len(motion)), each) for each in motion.cumsum(axis=0).T], axis=1)
        motion = np.diff(places, axis=0, prepend=places[:1])
    return smoothed(motion, _SMOOTHING)


def lip_features(changes: np.ndarray) -> np.ndarray:
    """What `LIP_WEIGHTS` applies to. Each movement is scaled alike, whatever the face and the light."""
    return _levelled(changes / np.sqrt(np.square(changes).mean(axis=0) + 1e-12))


@cache
def _filter_bank(width: int, warp: float) -> tuple[np.ndarray, np.ndarray]:
    pitches = np.log(np.maximum(np.arange(width // 2 + 1) * RATE * warp, 1))
    bank = np.stack([np.interp(pitches, np.log(_BANDS), peak) for peak in np.eye(len(_BANDS))[1:-1]], axis=1)
    return np.sqrt(np.hanning(width + 2)[1:-1]).astype(np.float32), bank.astype(np.float32)


def band_features(samples: np.ndarray, rate: int, warp: float = 1.0) -> np.ndarray:
    """What `BAND_WEIGHTS` applies to: the change in each band's level. `warp` scales the voice's frequencies."""
    width, steps = round(rate / RATE), max(1, round(len(samples) * RATE / rate))
    window, bank = _filter_bank(width, warp)
    # A camera takes a frame at the start of its time, so that is where a window has its middle.
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (width // 2, width)), width)
    starts = (np.arange(steps) * rate / RATE).astype(int)
    parts = np.split(starts, range(_STEPS_AT_ONCE, steps, _STEPS_AT_ONCE))
    energy = np.concatenate([np.square(np.abs(np.fft.rfft(frames[part] * window))) @ bank for part in parts])
    levels = np.log(energy + _FLOOR * np.sort(energy, axis=0)[int(0.95 * steps)] + 1e-9)
    return _levelled(smoothed(np.diff(levels, axis=0, prepend=levels[:1]), _SMOOTHING))


def lip_signals(changes: np.ndarray) -> np.ndarray:
    return _unit(lip_features(changes) @ LIP_WEIGHTS)


def audio_signals(samples: np.ndarray, rate: int) -> np.ndarray:
    return _unit(band_features(samples, rate) @ BAND_WEIGHTS)


def whitened(signals: np.ndarray) -> np.ndarray:
    """With a flatter spectrum, as in generalised cross-correlation.

    Syllables come at a steady pace, so a plain match rings: beside the true peak stand others, a syllable apart.
    """
    spectrum = np.fft.rfft(signals, count := len(signals) + RATE, axis=0)
    power = smoothed(np.square(np.abs(spectrum)).sum(axis=1, keepdims=True), _RESOLUTION * count / RATE)
    flat = spectrum / np.sqrt(power + _SPECTRUM_FLOOR * power.mean() + 1e-12)
    signals_after = np.fft.irfft(flat, count, axis=0)[: len(signals)]
    # Each signal keeps its weight.
    return _unit(signals_after * signals.std(axis=0) / (signals_after.std(axis=0) + 1e-12))


def excerpt(signals: np.ndarray, start: int, count: int) -> np.ndarray:
    """`count` steps from `start`, with zeros beyond the ends."""
    part, padded = signals[max(start, 0) : max(start + count, 0)], np.zeros((count, signals.shape[1]))
    padded[max(-start, 0) :][: len(part)] = part
    return padded


def _covariances(signals: np.ndarray) -> np.ndarray:
    """Between the signals, at each lag within a syllable or two, as shares of their power."""
    later = np.lib.stride_tricks.sliding_window_view(excerpt(signals, 0, len(signals) + _MEMORY - 1), len(signals), 0)
    return later @ signals / (np.square(signals).sum() + 1e-12)


def correlate(lips: np.ndarray, audio: np.ndarray, start: int = 0) -> np.ndarray:
    """The match of lip signals that begin at the audio's step `start`."""
    around = excerpt(audio, start - REACH, len(lips) + 2 * REACH)
    match = np.empty(LAGS + 1, np.float32)
    match[:LAGS] = sum(np.correlate(heard, seen) for heard, seen in zip(around.T, lips.T, strict=True))
    # Bartlett's formula: signals with a like rhythm, or that each say one thing thrice, match more by chance.
    likeness = (_covariances(lips) * _covariances(around)).sum(axis=(1, 2)) @ _TAPER
    match[:LAGS] /= np.sqrt(max(likeness, _LEAST_LIKENESS))
    # Audio that is mostly silent gives as little to compare as a short row.
    power = np.correlate(np.square(around).sum(axis=1), np.square(lips).sum(axis=1))
    match[LAGS] = max(power[REACH], power.mean())
    return match

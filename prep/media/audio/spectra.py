"""Log-mel spectrograms and MFCCs with librosa's numbers, without the seconds that importing it takes."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from prep.core.errors import PrepError
from prep.media.audio.frames import centred_blocks

_LEAST_POWER = 1e-10
# Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
_KNEE_HZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


@dataclass(frozen=True)
class MelBank:
    rate: int
    n_fft: int
    n_mels: int
    fmin: float
    fmax: float
    htk: bool


def _to_mels(hertz: float, htk: bool) -> float:
    if htk:
        return 2595 * math.log10(1 + hertz / 700)
    return hertz * _KNEE_MELS / _KNEE_HZ if hertz < _KNEE_HZ else _KNEE_MELS + math.log(hertz / _KNEE_HZ) / _LOG_STEP


def _to_hertz(mels: np.ndarray, htk: bool) -> np.ndarray:
    if htk:
        return 700 * (10 ** (mels / 2595) - 1)
    return np.where(mels < _KNEE_MELS, mels * _KNEE_HZ / _KNEE_MELS, _KNEE_HZ * np.exp(_LOG_STEP * (mels - _KNEE_MELS)))


@cache
def _filters(bank: MelBank) -> np.ndarray:
    """Triangles of unit area, shaped (bins, mels)."""
    if not bank.fmin < bank.fmax <= bank.rate / 2:
        raise PrepError(f"Mel bands need fmin < fmax <= {bank.rate / 2:g} Hz, which is half the sample rate.")
    mels = np.linspace(_to_mels(bank.fmin, bank.htk), _to_mels(bank.fmax, bank.htk), bank.n_mels + 2)
    corners, bins = _to_hertz(mels, bank.htk), np.fft.rfftfreq(bank.n_fft, 1 / bank.rate)
    triangles = [np.interp(bins, corners[at : at + 3], [0, 1, 0]) for at in range(bank.n_mels)]
    filters = np.stack(triangles, axis=1) * 2 / (corners[2:] - corners[:-2])
    if not filters.any(axis=0).all():
        raise PrepError(
            f"With n_fft {bank.n_fft}, some of {bank.n_mels} mel bands are empty. Lower n_mels or raise n_fft."
        )
    return filters.astype(np.float32)


@cache
def _window(length: int, n_fft: int) -> np.ndarray:
    if length > n_fft:
        raise PrepError(f"win_length is {length}, and cannot be more than n_fft, which is {n_fft}.")
    before = (n_fft - length) // 2
    return np.pad(np.hanning(length + 1)[:-1], (before, n_fft - length - before))


def log_mel(samples: np.ndarray, bank: MelBank, win_length: int, hop: int, top_db: float | None) -> np.ndarray:
    """Power in dB, shaped (frames, mels), with a floor `top_db` under the row's highest value."""
    filters, window = _filters(bank), _window(win_length, bank.n_fft)
    pieces = []
    for block in centred_blocks(samples, bank.n_fft, hop):
        # In doubles, as in librosa: rounding errors of floats would show in the quietest bands.
        spectrum = np.fft.rfft(block * window).astype(np.complex64)
        pieces.append((np.square(spectrum.real) + np.square(spectrum.imag)) @ filters)
    decibels = np.concatenate(pieces)
    np.log10(np.maximum(decibels, _LEAST_POWER, out=decibels), out=decibels)
    decibels *= 10
    return decibels if top_db is None else np.maximum(decibels, decibels.max() - top_db, out=decibels)


@cache
def cosine_basis(n_mels: int, n_mfcc: int) -> np.ndarray:
    """The orthonormal DCT-II that turns log-mels into MFCCs, shaped (mels, coefficients)."""
    basis = np.cos(np.pi / n_mels * np.outer(np.arange(n_mels) + 0.5, np.arange(n_mfcc))) * math.sqrt(2 / n_mels)
    basis[:, 0] /= math.sqrt(2)
    return basis.astype(np.float32)

"""Kaldi's MFCCs, which HuBERT's first units are clustered on."""

from functools import cache

import numpy as np

_WINDOW_MS, _HOP_MS = 25, 10
_BANDS, _COEFFICIENTS, _LOWEST_HZ, _LIFTER, _PRE_EMPHASIS = 23, 13, 20, 22, 0.97
_BLOCK_FRAMES = 128  # stay in the processor's cache


def mfcc_hop(rate: int) -> int:
    return rate * _HOP_MS // 1000


def kaldi_mfcc(samples: np.ndarray, rate: int) -> np.ndarray:
    """13 coefficients, their deltas and their double deltas, as in fairseq's recipe. Shaped (frames, 39).

    kaldi-native-fbank gives the same numbers, but takes seven times as long, which doubles a run of `kmeans_units`.
    """
    window, filters, basis = _tables(rate)
    if len(samples) < len(window):
        return np.zeros((0, 3 * _COEFFICIENTS), np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(samples, len(window))[:: mfcc_hop(rate)]
    pieces, size = [], 2 * (len(filters) - 1)
    padded = np.zeros((_BLOCK_FRAMES, size), np.float32)
    for start in range(0, len(frames), _BLOCK_FRAMES):
        block = frames[start : start + _BLOCK_FRAMES]
        block = block - block.mean(axis=1, keepdims=True)
        # The first sample needs no emphasis, because the window is zero there.
        block[:, 1:] -= _PRE_EMPHASIS * block[:, :-1]
        np.multiply(block, window, out=padded[: len(block), : len(window)])
        # NumPy works in doubles unless it scales, and on one frame at a time if it has to pad.
        spectrum = np.fft.rfft(padded[: len(block)], norm="forward")
        energies = (np.square(spectrum.real) + np.square(spectrum.imag)) @ filters * size**2
        pieces.append(np.log(np.maximum(energies, np.finfo(np.float32).eps)) @ basis)
    coefficients = np.concatenate(pieces)
    deltas = _deltas(coefficients)
    return np.hstack([coefficients, deltas, _deltas(deltas)])


@cache
def _tables(rate: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Povey's window, triangles that are straight on the mel scale, and the liftered cosine transform."""
    length = rate * _WINDOW_MS // 1000
    mels = np.log1p(np.fft.rfftfreq(1 << (length - 1).bit_length(), 1 / rate) / 700)
    corners = np.linspace(np.log1p(_LOWEST_HZ / 700), mels[-1], _BANDS + 2)
    filters = np.stack([np.interp(mels, corners[band : band + 3], [0, 1, 0]) for band in range(_BANDS)], axis=1)
    lifter = 1 + _LIFTER / 2 * np.sin(np.pi * np.arange(_COEFFICIENTS) / _LIFTER)
    dct = np.cos(np.pi / _BANDS * np.outer(np.arange(_BANDS) + 0.5, np.arange(_COEFFICIENTS))) * np.sqrt(2 / _BANDS)
    dct[:, 0] /= np.sqrt(2)
    window, basis = np.hanning(length) ** 0.85, dct.astype(np.float32) * lifter
    return window.astype(np.float32), filters.astype(np.float32), basis.astype(np.float32)


def _deltas(values: np.ndarray) -> np.ndarray:
    """The slope over five frames, with the ends repeated."""
    padded = np.pad(values, ((2, 2), (0, 0)), mode="edge")
    return (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10

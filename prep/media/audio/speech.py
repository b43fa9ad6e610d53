"""Telling speech from hiss, hum and clicks, at any level.

Noise keeps the shape of its spectrum, even where it swells or starts and stops, and a click changes that shape for a
moment only. Speech changes it for a syllable at a time: its formants move, and so does its pitch.
"""

from functools import reduce

import numpy as np

from prep.media.audio.frames import centred_blocks
from prep.media.payloads import to_float32

_FRAME_SECONDS = 0.032  # frames overlap by half
_BAND_EDGES_HZ = np.array([90, 340, 590, 840, 1150, 1500, 1900, 2400, 2900, 3400])
_HARMONICS = slice(3, 40)  # the bins from 90 to 1,250 Hz
_SYLLABLE_FRAMES = 5
_WORD_SECONDS = 1
_FORMANT_DB, _LOUDER_DB, _PITCH_DB, _WORD_DB = 8, 4, 10, 10
# The power of rounding to 16 bits. Nothing under it counts, so a codec's holes in the spectrum are not a shape.
_ROUNDING = 2.0**-30 / 12


def speech_seconds(samples: np.ndarray, rate: int) -> float:
    """The time in which the spectrum has another shape than its usual one, for a syllable or longer."""
    hop = round(_FRAME_SECONDS * rate / 2)
    bands, bins = _powers(samples, rate, hop)
    sounding = np.flatnonzero(bands.max(axis=1) > 2 * _ROUNDING)
    if len(sounding) < _SYLLABLE_FRAMES:
        return 0.0
    bands, bins = (10 * np.log10(power + _ROUNDING) for power in (bands, bins))
    bands, bins = (levels - upper_median(levels[sounding]) for levels in (bands, bins))
    highest, lowest = _lasting(bands, np.minimum).max(axis=1), _lasting(bands, np.maximum).min(axis=1)
    is_speech = (highest - lowest > _FORMANT_DB) & (highest > _LOUDER_DB)
    # A harmonic has moved to where there is usually none.
    swell = np.maximum(bands.max(axis=1, keepdims=True) - _LOUDER_DB, 0)
    is_speech |= _lasting(bins - swell, np.minimum).max(axis=1) > _PITCH_DB
    if (sounding[-1] - sounding[0]) * hop < _WORD_SECONDS * rate:
        # One word has no usual shape to depart from, so it is enough that it rises and falls.
        quietest = _lasting(bands[sounding], np.maximum, 2).min(axis=0)
        is_speech |= (_lasting(bands, np.minimum) - quietest).max(axis=1) > _WORD_DB
    return int(np.count_nonzero(np.convolve(is_speech, np.ones(_SYLLABLE_FRAMES)))) * hop / rate


def _powers(samples: np.ndarray, rate: int, hop: int) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's power in wide bands, and in single bins. White noise has its mean square in all of them."""
    window = np.hanning(2 * hop).astype(np.float32)
    window /= np.sqrt(np.mean(window**2))
    edges = np.unique(np.minimum(_BAND_EDGES_HZ * 2 * hop // rate + 1, hop))
    samples, bands, bins = to_float32(samples), [], []
    for block in centred_blocks(samples - samples.mean(), 2 * hop, hop):
        spectra = np.fft.rfft(block * window, norm="ortho")[:, : edges[-1]]
        power = spectra.real**2 + spectra.imag**2
        bands.append(np.add.reduceat(power, edges[:-1], axis=1) / np.diff(edges))
        bins.append(power[:, _HARMONICS].copy())
    return np.concatenate(bands), np.concatenate(bins)


def _lasting(levels: np.ndarray, extreme: np.ufunc, frames: int = _SYLLABLE_FRAMES) -> np.ndarray:
    """Each column's minimum or maximum over every run of that many frames."""
    return reduce(extreme, (levels[at : len(levels) - frames + 1 + at] for at in range(frames)))


def upper_median(values: np.ndarray) -> np.ndarray:
    """Return the middle value along the first axis. `np.median` imports `numpy.ma`, which is slow to load."""
    return np.partition(values, len(values) // 2, axis=0)[len(values) // 2]

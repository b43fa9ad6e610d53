"""Estimating the signal-to-noise ratio of speech, with no clean reference."""

import math

import numpy as np

from prep.media.audio.frames import centred_blocks

RATE = 16000
LOWEST_DB, HIGHEST_DB = -20.0, 80.0
_FRAME, _HOP = 512, 256
_BAND_BINS = 16  # 500 Hz
_STRETCH = 10 * RATE  # samples that share one noise floor
_QUIET_SHARE = 0.1
_LEAST_FRAMES = 4


def estimate_snr(samples: np.ndarray) -> float:
    """Speech power over noise power in dB, both as means over all of these samples at 16 kHz, pauses included."""
    stretches = np.array_split(samples, max(1, round(len(samples) / _STRETCH)))
    total, noise = np.sum([_energies(stretch) for stretch in stretches], axis=0).tolist()
    if total <= noise:
        return LOWEST_DB
    return min(max(10 * math.log10((total - noise) / noise), LOWEST_DB), HIGHEST_DB) if noise else HIGHEST_DB


def _energies(samples: np.ndarray) -> tuple[float, float]:
    """Return the total energy, and that of the noise."""
    if len(samples) < _FRAME or len(power := _spectra(samples)) < _LEAST_FRAMES:
        return 0.0, 0.0
    count, noise = max(round(_QUIET_SHARE * len(power)), _LEAST_FRAMES // 2), 0.0
    # Each band has its own quiet moments, so speech with no pause still shows the noise.
    for band in np.split(power, power.shape[1] // _BAND_BINS, axis=1):
        # The quietest frames of steady noise are under its mean. So the frames are chosen by their neighbours' level,
        # which shares no samples with them. Logarithms give each bin one vote, however steep the noise's spectrum.
        level = np.pad(np.log(band + 1e-20).mean(axis=1), 2, "reflect")
        quiet = np.argsort(level[:-4] + level[4:], kind="stable")[:count]
        noise += float(band[quiet].sum()) / count
    return float(power.sum()), noise * len(power)


def _spectra(samples: np.ndarray) -> np.ndarray:
    """The power in each frame and bin. Frames that touch digital silence are left out, as padding shows no noise."""
    window, offset, spectra = np.hanning(_FRAME), samples.mean(), []
    for block in centred_blocks(samples, _FRAME, _HOP):
        quarters = block.reshape(len(block), 4, -1)
        is_live = (quarters != quarters[:, :, :1]).any(axis=2).all(axis=1)
        power = np.abs(np.fft.rfft((block[is_live] - offset) * window)[:, :-1]) ** 2
        power[:, 0] /= 2  # The other bins also stand for their negative frequencies.
        spectra.append(power)
    return np.concatenate(spectra)

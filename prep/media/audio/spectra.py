"""Log-mel spectrograms and MFCCs, by librosa. Each is shaped (frames, features)."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from prep.core.errors import PrepError
from prep.media.audio.librosa_import import import_librosa

# The spectrum of a long recording would take several times the memory of its mel bands.
_FRAMES_AT_ONCE = 4096
# HiFi-GAN's constants.
_POWER_OFFSET, _LEAST_MAGNITUDE = 1e-9, 1e-5


@dataclass(frozen=True)
class MelSettings:
    """The fields have librosa's meanings."""

    rate: int
    n_fft: int
    win_length: int
    hop_length: int
    n_mels: int
    fmin: float
    fmax: float
    htk: bool

    def __post_init__(self) -> None:
        if not self.fmin < self.fmax <= self.rate / 2:
            raise PrepError(f"Mel bands need fmin < fmax <= {self.rate / 2:g} Hz, which is half the sample rate.")
        if self.win_length > self.n_fft:
            raise PrepError(f"win_length is {self.win_length}, and cannot be more than n_fft, which is {self.n_fft}.")


@cache
def _filters(mel: MelSettings) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Empty filters")
        filters = import_librosa().filters.mel(
            sr=mel.rate, n_fft=mel.n_fft, n_mels=mel.n_mels, fmin=mel.fmin, fmax=mel.fmax, htk=mel.htk
        )
    if not filters.any(axis=1).all():
        raise PrepError(
            f"With n_fft {mel.n_fft}, some of {mel.n_mels} mel bands are empty. Lower n_mels or raise n_fft."
        )
    return filters


def _mel_bands(padded: np.ndarray, mel: MelSettings, of_magnitude: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply the mel filters to a function of each frame's magnitude spectrum. Frame 0 starts at sample 0."""
    stft, filters, hop = import_librosa().stft, _filters(mel), mel.hop_length
    pieces = [np.zeros((0, mel.n_mels), np.float32)]
    for start in range(0, len(padded) - mel.n_fft + 1, _FRAMES_AT_ONCE * hop):
        block = padded[start : start + (_FRAMES_AT_ONCE - 1) * hop + mel.n_fft]
        spectrum = stft(block, n_fft=mel.n_fft, hop_length=hop, win_length=mel.win_length, center=False)
        pieces.append(of_magnitude(np.abs(spectrum.T)) @ filters.T)
    return np.concatenate(pieces)


def decibel_mel(samples: np.ndarray, mel: MelSettings, top_db: float | None) -> np.ndarray:
    """Mel power in dB on centred frames, with a floor `top_db` under the row's highest value."""
    power = _mel_bands(np.pad(samples, mel.n_fft // 2), mel, np.square)
    return import_librosa().power_to_db(power, top_db=top_db)


def vocoder_mel(samples: np.ndarray, mel: MelSettings) -> np.ndarray:
    """The natural log of mel magnitudes, as HiFi-GAN takes it. Reflected ends give one frame for each whole hop."""
    if mel.hop_length > mel.n_fft:
        raise PrepError(f"hop_length is {mel.hop_length}, and cannot be more than n_fft, which is {mel.n_fft}.")
    padded = np.pad(samples, (mel.n_fft - mel.hop_length) // 2, mode="reflect")
    bands = _mel_bands(padded, mel, lambda magnitude: np.sqrt(magnitude**2 + _POWER_OFFSET))
    return np.log(np.maximum(bands, _LEAST_MAGNITUDE))


def mfcc(decibels: np.ndarray, n_mfcc: int) -> np.ndarray:
    """The cepstral coefficients of what `decibel_mel` gave."""
    return np.ascontiguousarray(import_librosa().feature.mfcc(S=decibels.T, n_mfcc=n_mfcc).T)

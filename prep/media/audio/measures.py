"""What the report knows of a waveform, measured in about a tenth of the time that decoding it takes.

The samples are wrapped around a quarter of a second and summed. One short FFT of that gives the exact spectrum of
the whole row, every 4 Hz. Smoothed, it shows the bandwidth. Its fine grain is particular to the recording, and no
gain, delay, silence or gentle filter changes it, so that is the fingerprint.
"""

import math
from dataclasses import dataclass

import numpy as np

from prep.media.audio.speech import speech_seconds
from prep.media.payloads import full_scale

FINGERPRINT_BYTES = 32
SILENCE_DB = -120.0
QUIET_DB = -50
LEAST_SOUNDING = 0.1
"""A row under either of these may hold no speech, and is searched for some."""

_PERIOD = 4096  # samples for each 16 kHz of rate
_FRAMES_PER_PERIOD = 8
_BANDS = 64
_LOWEST_HZ = 150
# Fading the ends keeps an abrupt cut from spreading over the whole spectrum.
_FADE = np.hanning(129)[:64].astype(np.float32)
_PIECE_PERIODS = 64  # a megabyte of floats at 16 kHz
_ONES = np.ones(_PIECE_PERIODS + 1, np.float32)
_LEAST_FINGERPRINTED = 0.4  # seconds; two shorter clips can be alike by chance
_LOUDEST_FRAMES = 3  # a tenth of a second, so that a click does not set the level
_SOUNDING = 10 ** (-35 / 10)
_OFFSET_POWER = 0.01  # of the loudest frames; a constant offset under it disturbs no measure
# Hiss or hum: the loudest frames have under this many times the median's power. Louder or shorter, it may be a vowel.
_STEADY, _LOUDEST_STEADY_DB, _LEAST_STEADY_FRAMES = 4, -35, 32
# A band's edge: all that lies above it is this much weaker than the bands just under it, or than the strongest.
_CLIFF, _CLIFF_BANDS, _DEPTH = 10 ** (-22 / 10), 6, 10 ** (-68 / 10)


@dataclass(frozen=True)
class Measures:
    level: float
    """The RMS of the loudest tenth of a second, in dB of full scale."""
    sounding: float
    """The share of the row that is within 35 dB of that level."""
    bandwidth: float
    """In Hz."""
    fingerprint: bytes | None
    """None where the spectrum has no grain, as with silence, a click or a pure tone."""
    speech: float | None
    """The seconds of clear speech, which are about half of all speech. Measured only where the levels leave a doubt."""


def measure(samples: np.ndarray, rate: int) -> Measures:
    period = _PERIOD * max(1, round(rate / 16000))
    wrapped, frames = _wrap(samples, period)
    spectrum = np.fft.rfft(wrapped, norm="forward")  # with no scaling, NumPy works in double precision
    offset, ascending = float(spectrum[0].real) * period / len(samples), np.sort(frames)
    if offset**2 > _OFFSET_POWER * ascending[-min(_LOUDEST_FRAMES, len(frames))]:
        # A DC offset is inaudible, and the steps at its ends would drown the spectrum of a quiet row.
        wrapped, frames = _wrap(samples - np.float32(samples.mean(dtype=np.float64)), period)
        spectrum, ascending = np.fft.rfft(wrapped, norm="forward"), np.sort(frames)
    loud = float(ascending[-min(_LOUDEST_FRAMES, len(frames))])
    loudest = full_scale(samples) ** 2
    if loud <= loudest * 10 ** (SILENCE_DB / 10):
        return Measures(SILENCE_DB, 0.0, 0.0, None, 0.0)
    parts = np.square(spectrum.view(wrapped.dtype))
    power = parts[2::2] + parts[3::2]
    is_long_enough = len(samples) >= _LEAST_FINGERPRINTED * rate
    level, is_on = 10 * math.log10(loud / loudest), frames > loud * _SOUNDING
    sounding = np.count_nonzero(is_on) / len(frames)
    may_be_hiss = level < _LOUDEST_STEADY_DB and len(frames) >= _LEAST_STEADY_FRAMES
    is_in_doubt = (
        level < QUIET_DB
        or sounding < LEAST_SOUNDING
        or (may_be_hiss and loud < _STEADY * ascending[len(frames) // 2])
        or (sounding < 0.5 and not (is_on[2:] & is_on[1:-1] & is_on[:-2]).any())  # clicks
    )
    return Measures(
        level=level,
        sounding=sounding,
        bandwidth=_bands_in_use(power) * rate / 2 / _BANDS,
        fingerprint=_fingerprint(power[_LOWEST_HZ * period // rate :]) if is_long_enough else None,
        speech=speech_seconds(samples, rate) if is_in_doubt else None,
    )


def _wrap(samples: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """The sum of all periods, and the mean square of each frame."""
    frame, step, fade = period // _FRAMES_PER_PERIOD, period * _PIECE_PERIODS, len(_FADE)
    sums, frames = [], []
    # The last piece takes in a remainder that is shorter than the fade.
    for start in range(0, max(len(samples) - fade, 1), step):
        is_last = start + step + fade >= len(samples)
        count = len(samples) - start if is_last else step
        piece = np.empty(-(-count // period) * period, np.float32)
        piece[:count], piece[count:] = samples[start : start + count], 0
        if start == 0:
            piece[:fade] *= _FADE
        if is_last and count >= fade:
            piece[count - fade : count] *= _FADE[::-1]
        sums.append(_ONES[: len(piece) // period] @ piece.reshape(-1, period))
        whole = piece.reshape(-1, frame)[: max(count // frame, 1)]
        frames.append(np.vecdot(whole, whole))
    return sum(sums[1:], sums[0]), (np.concatenate(frames) if frames[1:] else frames[0]) / frame


def _bands_in_use(power: np.ndarray) -> int:
    bands = power.reshape(_BANDS, -1).sum(axis=1)
    above = np.maximum.accumulate(bands[::-1])[::-1]
    # Speech itself falls steeply after its first formants, so no edge is sought under a quarter of the range.
    first = _BANDS // 4
    is_empty = above[first:] < np.maximum(above[first - _CLIFF_BANDS : -_CLIFF_BANDS] * _CLIFF, above[1] * _DEPTH)
    edge = int(is_empty.argmax())
    return first + edge if is_empty[edge] else _BANDS


def _fingerprint(power: np.ndarray) -> bytes | None:
    """One bit for each pair of neighbouring frequencies: which is the stronger."""
    bits = power[0 : 16 * FINGERPRINT_BYTES : 2] > power[1 : 16 * FINGERPRINT_BYTES : 2]
    changes = np.count_nonzero(bits[1:] != bits[:-1]) / len(bits)
    return np.packbits(bits).tobytes() if 0.3 < changes < 0.7 else None

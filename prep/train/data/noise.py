"""Noise at a set signal-to-noise ratio. A row's noise depends on its id, and never on its batch."""

import os
from pathlib import Path

import numpy as np
import xxhash

from prep.core import columns
from prep.core.errors import PrepError, Unreadable
from prep.core.spans import Span
from prep.io.files import MediaFile
from prep.media.audio.decode import decode_audio
from prep.media.audio.waveform import Target
from prep.media.payloads import to_float32
from prep.train.augment.settings import MOST_DECIBELS
from prep.train.data.rows import Rows

_BABBLERS = 6


class Noise:
    """Adds noise to evaluation rows. `kind` is `white`, `babble` (other rows of the split) or a recording's path."""

    def __init__(self, kind: str | os.PathLike[str], snr: float, rows: Rows, seed: int = 0) -> None:
        if not abs(snr) <= MOST_DECIBELS:
            raise PrepError(f"The SNR must be from -{MOST_DECIBELS} to {MOST_DECIBELS} dB, not {snr}.")
        if kind == "babble" and len(rows) < 2:
            raise PrepError("Babble is made of a split's other rows, and this split has only one.")
        self._kind, self._snr, self._rows, self._seed = kind, snr, rows, seed
        self._recording = None
        if kind not in ("white", "babble"):
            if not os.path.isfile(kind):
                raise PrepError(f"The noise '{kind}' is not white, babble or a file.")
            self._recording = read_recording(Path(kind), rows.version.sample_rate or 0)

    def add(self, samples: np.ndarray, position: int) -> np.ndarray:
        """Add noise to a row. The SNR is a ratio of mean powers over the whole row, and nothing is clipped."""
        name = self._rows.table[columns.ID][position].as_py()
        random = np.random.default_rng([self._seed, xxhash.xxh3_64_intdigest(name.encode())])
        signal = to_float32(samples)
        noise = self._draw(len(signal), position, random)
        if not noise.any():
            raise PrepError(f"The noise for the row '{name}' is silent, so no gain gives it that SNR.")
        return (signal + noise * _exact_level(signal) / _exact_level(noise) / 10 ** (self._snr / 20)).astype(np.float32)

    def _draw(self, length: int, position: int, random: np.random.Generator) -> np.ndarray:
        if self._recording is not None:
            return looped(self._recording, length, random)
        if self._kind == "white":
            return random.standard_normal(length)
        rows = self._rows
        others = (position + 1 + random.choice(len(rows) - 1, min(_BABBLERS, len(rows) - 1), replace=False)) % len(rows)
        voices = [rows.version.read(rows.table[columns.AUDIO][other].as_py()) for other in others.tolist()]
        return np.sum([looped(voice, length, random) / (_exact_level(voice) or 1) for voice in voices], axis=0)


def _exact_level(samples: np.ndarray) -> float:
    """The root mean square in double precision, so that a score does not depend on how a processor sums."""
    return level(samples.astype(np.float64))


def level(samples: np.ndarray) -> float:
    """The root mean square."""
    return float(np.sqrt(np.square(samples).mean()))


def with_noise(samples: np.ndarray, noise: np.ndarray, snr: float, signal_level: float) -> np.ndarray:
    """Add `noise` at `snr` decibels under `signal_level`."""
    mixed = noise.astype(np.float32)
    mixed *= np.float32(signal_level / (level(mixed) or 1) / 10 ** (snr / 20))
    mixed += samples
    return mixed


def looped(samples: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
    """So many samples from a random place on, starting over at the end."""
    first = samples[random.integers(len(samples)) :][:length]
    rest = length - len(first)
    return np.concatenate([first, np.resize(samples[:rest], rest)]) if rest else first


def read_recording(path: Path, rate: int) -> np.ndarray:
    try:
        result = dict(decode_audio(MediaFile(str(path)), {0: Span()}, Target(rate, "float32")))[0]
        if isinstance(result, Unreadable):
            raise result
    except Unreadable as error:
        raise PrepError(f"Cannot read the noise {path}: {error}.") from None
    return result.samples

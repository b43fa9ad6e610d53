"""How arrays are laid down as bytes in a pack.

An encoding is a NumPy dtype's name, for little-endian values in C order, or one of two for audio that is
read back as float32 in [-1, 1]: `pcm16` (int16 values) and `flac` (the same values, compressed).
"""

import io

import numpy as np

from prep.io.payloads import decode as decode

AUDIO_ENCODINGS = ("pcm16", "flac")
_FULL_SCALE = 32768


def full_scale(samples: np.ndarray) -> int:
    return _FULL_SCALE if samples.dtype == np.int16 else 1


def to_float32(samples: np.ndarray) -> np.ndarray:
    if samples.dtype != np.int16:
        return samples
    scaled = samples.astype(np.float32, order="C")
    scaled *= 1 / _FULL_SCALE
    return scaled


def to_int16(samples: np.ndarray) -> np.ndarray:
    """Round to the nearest step. Values beyond full scale are clipped and never wrap."""
    if samples.dtype == np.int16:
        return samples
    scaled = samples * np.float32(_FULL_SCALE)
    return np.rint(scaled, out=scaled).clip(-_FULL_SCALE, _FULL_SCALE - 1, out=scaled).astype(np.int16)


def encode(values: np.ndarray, encoding: str) -> memoryview:
    """The bytes to store for a C-contiguous array."""
    if encoding != "flac":
        return values.reshape(-1).view(np.uint8).data
    import soundfile

    # The rate in the FLAC header means nothing here: the version records the real one.
    stream = io.BytesIO()
    soundfile.write(stream, values, 16000, format="FLAC", subtype="PCM_16")
    return stream.getbuffer()

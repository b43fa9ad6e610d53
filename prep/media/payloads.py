"""How arrays are laid down as bytes in a pack.

An encoding is a NumPy dtype's name, for little-endian values in C order, or `h264` for frames, or one for
audio, which holds int16 values and is read back as float32 in [-1, 1]: `pcm16`, `flac`, `source` or `opus`.
"""

import io
import math
from collections.abc import Sequence

import numpy as np

from prep.core.errors import PrepError

AUDIO_ENCODINGS = ("pcm16", "flac", "source", "opus")
# Their bytes come with the result, in `Extracted.encoded`.
_ENCODED_BY_STAGES = ("source", "opus", "h264")
_FULL_SCALE = 32768


def full_scale(samples: np.ndarray) -> int:
    return _FULL_SCALE if samples.dtype == np.int16 else 1


def to_float32(samples: np.ndarray, memory: memoryview | None = None) -> np.ndarray:
    """int16 samples are scaled, into `memory` if it is given. Others are returned as they are."""
    if samples.dtype != np.int16:
        return samples
    from _miniaudio import ffi, lib

    scaled = np.ndarray(samples.shape, np.float32, memory)
    # One pass, where NumPy takes two.
    target, source = ffi.from_buffer(scaled), ffi.from_buffer(np.ascontiguousarray(samples))
    lib.ma_pcm_convert(target, lib.ma_format_f32, source, lib.ma_format_s16, samples.size, lib.ma_dither_mode_none)
    return scaled


def to_int16(samples: np.ndarray) -> np.ndarray:
    """Round to the nearest step. Values beyond full scale are clipped and never wrap."""
    if samples.dtype == np.int16:
        return samples
    scaled = samples * np.float32(_FULL_SCALE)
    return np.rint(scaled, out=scaled).clip(-_FULL_SCALE, _FULL_SCALE - 1, out=scaled).astype(np.int16)


def encode(values: np.ndarray, encoding: str) -> memoryview:
    """The bytes to store for a C-contiguous array."""
    if encoding in _ENCODED_BY_STAGES:
        raise PrepError(f"Only the built-in loaders store arrays as `{encoding}`. Give `flac`, `pcm16` or no encoding.")
    if encoding != "flac":
        return values.reshape(-1).view(np.uint8).data
    import soundfile

    # The rate in the FLAC header means nothing here: the version records the real one.
    stream = io.BytesIO()
    soundfile.write(stream, values, 16000, format="FLAC", subtype="PCM_16")
    return stream.getbuffer()


def stored_dtype(encoding: str) -> np.dtype:
    """Return the dtype of the array that `decode` gives."""
    return np.dtype("<i2" if encoding in AUDIO_ENCODINGS else "uint8" if encoding == "h264" else encoding)


def decode(data: bytes | bytearray | memoryview, encoding: str, shape: Sequence[int]) -> np.ndarray:
    """The stored values. A shape shorter or longer in its first axis than what is stored trims or pads with 0."""
    if encoding == "h264":
        from prep.media.video.h264 import decode_frames

        return decode_frames(bytes(data), shape)
    if encoding == "flac":
        import miniaudio

        values = np.frombuffer(miniaudio.flac_read_s16(bytes(data)).samples, np.int16)
    elif encoding == "source":
        from prep.media.audio.source_file import SourceFile

        values = SourceFile.parse(bytes(data)).decode()
    elif encoding == "opus":
        from prep.media.audio.opus import decode_opus

        values = decode_opus(bytes(data))
    else:
        values = np.frombuffer(data, stored_dtype(encoding))
    return fitted(values, math.prod(shape)).reshape(shape)


def fitted(values: np.ndarray, length: int) -> np.ndarray:
    """Cut, or padded with zeros."""
    return values[:length] if len(values) >= length else np.pad(values, (0, length - len(values)))

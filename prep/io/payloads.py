"""Reading the arrays that a version stores. `prep.media.payloads` describes their encodings."""

import json
import math
from collections.abc import Sequence

import numpy as np
import xxhash

from prep.io.wrapping import as_movie, as_wave


def decode(data: bytes | bytearray, encoding: str, shape: Sequence[int]) -> np.ndarray:
    """The stored values. A shape shorter or longer in its first axis than what is stored trims or pads with 0."""
    if encoding == "flac":
        import miniaudio

        values = np.frombuffer(miniaudio.flac_read_s16(bytes(data)).samples, np.int16)
    else:
        values = np.frombuffer(data, "<i2" if encoding == "pcm16" else encoding)
    size = math.prod(shape)
    if size > len(values):
        values = np.concatenate([values, np.zeros(size - len(values), values.dtype)])
    return values[:size].reshape(shape)


def read_payload(path: str, where: str) -> bytes:
    """The member `members.stored_payload`, as a file that the decoders read."""
    media, rate, offset, size, encoding, shape, digest = json.loads(where)
    with open(path, "rb") as file:
        file.seek(offset)
        data = file.read(size)
    if xxhash.xxh3_128_hexdigest(data) != digest:
        # It can be repaired, so it is an OSError, which is never cached.
        raise OSError("this pack is damaged. Run `prep verify` on its version")
    values = decode(data, encoding, shape)
    return as_wave(values, round(rate)) if media == "audio" else as_movie(values, rate)

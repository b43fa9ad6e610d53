"""Mono samples at any rate to an Ogg Opus file, and back with their exact length and no shift."""

import io
import struct
from fractions import Fraction

import numpy as np
import soxr

from prep.media.payloads import fitted, to_float32, to_int16

BITRATE = 32000
_CODING_RATES = (8000, 12000, 16000, 24000, 48000)
# Ogg counts time at this rate, whatever was coded.
_GRANULE_RATE = 48000
# OpusHead's pre-skip and input rate, and where they lie in it. It starts the file's first page, after 28 bytes.
_HEAD, _HEAD_AT, _FIRST_PACKET_AT = struct.Struct("<HI"), 10, 28
# `lowdelay` is CELT alone, which at this bit rate is as close to the samples as `audio`, and encodes twice as fast.
# Unconstrained, tones and noise could take twice the bit rate.
_OPTIONS = {"application": "lowdelay", "vbr": "constrained", "compression_level": "5"}


def coding_rate(rate: int) -> int:
    """The lowest of Opus's own rates that holds audio of this one."""
    return next((own for own in _CODING_RATES if own >= rate), _CODING_RATES[-1])


def encode_opus(samples: np.ndarray, rate: int, bitrate: int = BITRATE) -> bytes:
    """Encode to Ogg Opus, with `rate` as the header's input rate. Equal samples give equal bytes."""
    import av

    coded, values = coding_rate(rate), to_float32(samples)
    if coded != rate:
        values = fitted(soxr.resample(values, rate, coded), -(-len(values) * coded // rate))
    file = io.BytesIO()
    with av.open(file, "w", "ogg", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libopus", coded, dict(_OPTIONS), layout="mono", format="flt", bit_rate=bitrate)
        assert isinstance(stream, av.AudioStream)
        encoder = stream.codec_context
        encoder.time_base = Fraction(1, coded)
        encoder.flags |= av.codec.context.Flags.bitexact
        encoder.open()
        head = bytearray(encoder.extradata or b"")
        _HEAD.pack_into(head, _HEAD_AT, _HEAD.unpack_from(head, _HEAD_AT)[0], rate)
        encoder.extradata = bytes(head)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(values, np.float32)[None], "flt", "mono")
        frame.sample_rate, frame.time_base, frame.pts = coded, encoder.time_base, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def opus_rate_and_length(data: bytes | bytearray) -> tuple[int, int]:
    """Return the rate and length that `encode_opus` was given. Above 48 kHz the length is rounded up a little."""
    skipped, rate = _HEAD.unpack_from(data, _FIRST_PACKET_AT + _HEAD_AT)
    page = 0
    while True:
        table = page + 27
        end = table + data[table - 1] + sum(data[table : table + data[table - 1]])
        if end >= len(data):
            return rate, (int.from_bytes(data[page + 6 : page + 14], "little") - skipped) * rate // _GRANULE_RATE
        page = end


def decode_opus(data: bytes | bytearray) -> np.ndarray:
    """int16 samples, at the rate that `encode_opus` was given."""
    import soundfile

    rate, length = opus_rate_and_length(data)
    values, coded = soundfile.read(io.BytesIO(data), dtype="float32")
    return to_int16(fitted(values if coded == rate else soxr.resample(values, coded, rate), length))

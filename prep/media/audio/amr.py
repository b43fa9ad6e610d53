"""AMR as phones record it. In a pause they send comfort noise or nothing, which FFmpeg's decoders refuse."""

import av
import numpy as np

from prep.core.errors import Unreadable

# For each codec: a frame's samples, the bytes of each type of speech frame, and those of the other types.
_CODECS = {
    "amr_nb": (160, (13, 14, 16, 18, 20, 21, 27, 32), {8: 6, 9: 7, 10: 6, 11: 6, 15: 1}),
    "amr_wb": (320, (18, 24, 33, 37, 41, 47, 51, 59, 61), {9: 6, 14: 1, 15: 1}),
}
_IS_GOOD, _PADDING = 0x04, 0x83


def is_amr(decoder: av.AudioCodecContext) -> bool:
    return decoder.codec.canonical_name in _CODECS and decoder.layout.nb_channels == 1


def decode_amr(decoder: av.AudioCodecContext, packet: av.Packet) -> list[av.AudioFrame]:
    """Each 20 ms of a pause, or that the network lost, becomes silence."""
    samples, speech, others = _CODECS[decoder.codec.canonical_name]
    data, start, frames = bytes(packet), 0, []
    while start < len(data):
        kind = data[start] >> 3 & 15
        size = speech[kind] if kind < len(speech) else others.get(kind, 0)
        coded, start = data[start : start + size], start + size
        if not any(coded) or coded[0] & _PADDING:
            raise Unreadable("corrupt", "it has bytes that are no AMR frame")
        if len(coded) < size:
            raise Unreadable("truncated", "it ends in the middle of an AMR frame")
        if kind < len(speech) and coded[0] & _IS_GOOD:
            frames += decoder.decode(av.Packet(coded))
        else:
            frames.append(av.AudioFrame.from_ndarray(np.zeros((1, samples), np.float32), "fltp", "mono"))
            frames[-1].sample_rate = samples * 50
    return frames

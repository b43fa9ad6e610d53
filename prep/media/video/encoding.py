"""Writing stored frames as H.264 in MP4, which players, OpenCV and torchvision all read."""

from collections.abc import Iterator
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np
from av.container import OutputContainer

# Players show tiny frames as they are, so those are enlarged to about this many pixels.
_PLAYABLE_SIDE = 288
_PLAYABLE_RATE = 48000
# With nothing to lose, a better search would take twice as long to save 7%.
_LOSSLESS = {"crf": "0", "preset": "ultrafast", "x264-params": "cabac=1"}
# Grey in the range that every reader assumes.
_LIMITED = np.rint(16 + np.arange(256) * 219 / 255).astype(np.uint8)
_NO_COLOUR = 128


def write_video(file: BinaryIO, video: np.ndarray, fps: float, crf: int) -> None:
    """`video` is uint8 of (frames, channels, height, width). A `crf` of 0 loses only the rounding of colours."""
    with av.open(file, "w", format="mp4") as container:
        container.mux(list(_video_packets(container, video, fps, crf)))


def write_playable(file: BinaryIO, video: np.ndarray | None, fps: float, audio: np.ndarray | None, rate: int) -> None:
    with av.open(file, "w", format="mp4") as container:
        packets: list[av.Packet] = []
        track = None if audio is None else container.add_stream("aac", rate=_PLAYABLE_RATE, layout="mono")
        if video is not None:
            # An even factor gives even sides, without which few players open it.
            zoom = 2 * max(1, _PLAYABLE_SIDE // (2 * max(video.shape[2:])))
            is_fit = min(video.shape[2:]) >= _PLAYABLE_SIDE and not any(side % 2 for side in video.shape[2:])
            packets += _video_packets(container, video, fps, 16, 1 if is_fit else zoom)
        if track is not None and audio is not None:
            block = av.AudioFrame.from_ndarray(audio[None], format="fltp", layout="mono")
            block.sample_rate, block.time_base, block.pts = rate, Fraction(1, rate), 0
            packets += [*track.encode(block), *track.encode()]
        container.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * (packet.time_base or 0)))


def _video_packets(
    container: OutputContainer, video: np.ndarray, fps: float, crf: int, zoom: int = 1
) -> Iterator[av.Packet]:
    options = {"crf": str(crf), "preset": "veryfast"} if crf else _LOSSLESS
    stream = container.add_stream("libx264", rate=Fraction(fps).limit_denominator(1001), options=dict(options))
    encoder = stream.codec_context
    encoder.height, encoder.width = (side * zoom for side in video.shape[2:])
    encoder.pix_fmt = "yuv444p" if encoder.height % 2 or encoder.width % 2 else "yuv420p"
    encoder.thread_count = 1
    scaler = av.video.reformatter.VideoReformatter()
    for number, pixels in enumerate(video):
        frame = scaler.reformat(_frame(pixels), encoder.width, encoder.height, encoder.pix_fmt, threads=1)
        frame.pts = number
        yield from stream.encode(frame)
    yield from stream.encode()


def _frame(pixels: np.ndarray) -> av.VideoFrame:
    if len(pixels) == 3:
        return av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels.transpose(1, 2, 0)), "rgb24")
    height, width = pixels.shape[1:]
    is_even = height % 2 == width % 2 == 0
    planes = np.full((height * 3 // 2, width) if is_even else (3, height, width), _NO_COLOUR, np.uint8)
    planes.reshape(-1, width)[:height] = _LIMITED.take(pixels[0])
    if is_even:
        return av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
    return av.VideoFrame.from_ndarray(planes, "yuv444p")  # PyAV can only copy this layout

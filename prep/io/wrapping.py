"""Samples and frames that come as arrays, wrapped without loss in files that the decoders read."""

import io
import struct
from fractions import Fraction
from typing import Any

import numpy as np

from prep.core.errors import Unreadable

_PCM, _FLOAT = 1, 3


def as_wave(samples: np.ndarray, rate: int) -> bytes:
    """A WAV file of 16-bit integers or 32-bit floats. Samples are (time,) or (time, channel).

    Equal samples give equal bytes, whereas libsndfile puts the time of day in a float file's header.
    """
    whole = samples.dtype.kind in "iu"
    if whole and samples.dtype != np.int16 and samples.size and not -(2**15) <= samples.min() <= samples.max() < 2**15:
        raise Unreadable(
            "undecodable", "its samples are whole numbers that do not fit 16 bits, so their scale is unknown"
        )
    samples = samples.astype("<i2" if whole else "<f4", copy=False)
    channels = samples.shape[1] if samples.ndim > 1 else 1
    step = channels * samples.itemsize
    layout = struct.pack("<HHIIHH", _PCM if whole else _FLOAT, channels, rate, rate * step, step, 8 * samples.itemsize)
    head = struct.pack("<4sI8sI16s4sI", b"RIFF", 36 + samples.nbytes, b"WAVEfmt ", 16, layout, b"data", samples.nbytes)
    return head + samples.tobytes()


def as_movie(frames: np.ndarray, fps: float) -> bytes:
    """Wrap uint8 frames in a raw video: (time, height, width), or (time, channel, height, width) with 1 or 3."""
    import av

    if frames.ndim == 3:
        frames = frames[:, None]
    if frames.ndim != 4 or frames.shape[1] not in (1, 3) or frames.dtype.kind == "f" or not frames.size:
        raise Unreadable("undecodable", f"an array of {frames.dtype} shaped {frames.shape} is not 8-bit frames")
    layout = "gray" if frames.shape[1] == 1 else "rgb24"
    file = io.BytesIO()
    with av.open(file, "w", "nut", options={"fflags": "+bitexact"}) as container:
        stream: Any = container.add_stream("rawvideo", Fraction(fps).limit_denominator(1001))
        stream.pix_fmt, stream.height, stream.width = layout, frames.shape[2], frames.shape[3]
        for frame in frames.astype(np.uint8):
            pixels = frame[0] if layout == "gray" else frame.transpose(1, 2, 0)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)))
        container.mux(stream.encode())
    return file.getvalue()


def render_cut(description: dict[str, Any]) -> bytes:
    """A cut that mixes, pads or transforms recordings, as Lhotse itself loads it."""
    from lhotse.cut.set import deserialize_cut

    try:
        cut = deserialize_cut(description)
        samples = cut.load_audio()
    except MemoryError:
        raise
    except Exception as error:
        # Lhotse raises the same errors for a passing fault as for bad bytes, so none may be cached.
        raise OSError(f"Lhotse cannot load the cut: {str(error).strip().splitlines()[:1] or error!r}") from None
    return as_wave(samples.T, cut.sampling_rate)

"""Audio files in the containers and codecs that only FFmpeg writes."""

import av
import numpy as np


def encode(path, samples, rate, codec, container=None, options=None, codec_options=None):
    """`samples` is (frames,) or (frames, channels), as floats."""
    planes = np.ascontiguousarray(np.atleast_2d(samples.T), np.float32)
    layout = "mono" if len(planes) == 1 else "stereo"
    with av.open(str(path), "w", format=container, options=options or {}) as file:
        track = file.add_stream(codec, rate=rate, layout=layout, options=codec_options or {})
        frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux(track.encode(frame) + track.encode())
    return path


def decode(path):
    """All samples as (frames, channels) floats, and their rate."""
    with av.open(str(path)) as file:
        to_float = av.AudioResampler("fltp")
        frames = [frame for raw in file.decode(audio=0) for frame in to_float.resample(raw)]
    return np.concatenate([frame.to_ndarray().T for frame in frames]), frames[0].sample_rate

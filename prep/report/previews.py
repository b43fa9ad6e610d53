"""One row's media, small enough to go inside a page: audio to play, its spectrogram, and a strip of frames."""

import io

import numpy as np
import simplejpeg
from numpy.lib.stride_tricks import sliding_window_view

HIGHEST_RATE = 16000
_COLUMNS, _BINS = 480, 96
_RANGE_DB = 80
_QUIET_PEAK, _MAX_GAIN_DB = 0.125, 60
_QUIETEST_TOP_DB = -45  # so that silence looks dark, and not like noise turned up
_RAMP = ((12, 14, 30), (44, 34, 104), (130, 48, 128), (220, 90, 92), (250, 170, 80), (253, 246, 190))
_STRIP_FRAMES, _STRIP_SIDE = 10, 96
_MAX_IMAGE_BYTES = 18_000


def playable(samples: np.ndarray, rate: int, compact: bool = False) -> bytes:
    """Encode audio for any browser: µ-law WAV, which takes no time, or if `compact` MP3, a fifth of the size."""
    import soundfile

    if rate > HIGHEST_RATE or (compact and rate != HIGHEST_RATE):
        import soxr

        samples, rate = np.clip(soxr.resample(samples, rate, HIGHEST_RATE, "LQ"), -1, 1), HIGHEST_RATE
    file = io.BytesIO()
    if compact:
        soundfile.write(file, samples, rate, format="MP3", bitrate_mode="CONSTANT", compression_level=0.9)
    else:
        soundfile.write(file, samples, rate, format="WAV", subtype="ULAW")
    return file.getvalue()


def headroom_db(samples: np.ndarray) -> int:
    """The gain that brings a quiet clip's peak to half of full scale. 0 for a clip that needs none, or is all zeros."""
    peak = float(np.abs(samples).max(initial=0))
    return min(int(20 * np.log10(0.5 / peak)), _MAX_GAIN_DB) if 0 < peak < _QUIET_PEAK else 0


def spectrogram(samples: np.ndarray) -> bytes:
    """Draw a spectrogram as a JPEG, linear up to half the sample rate so that an empty upper band shows."""
    size = 4 * _BINS
    padded = np.pad(samples, size // 2)
    frames = sliding_window_view(padded, size)[np.linspace(0, len(samples), _COLUMNS).astype(int)]
    power = np.square(np.abs(np.fft.rfft(frames * (np.hanning(size) * 4).astype(np.float32), norm="forward")[:, 1:]))
    decibels = 10 * np.log10(power[:, 0::2] + power[:, 1::2] + 1e-20)
    shades = np.clip(1 + (decibels.T[::-1] - max(decibels.max(), _QUIETEST_TOP_DB)) / _RANGE_DB, 0, 1)
    stops = np.linspace(0, 255, len(_RAMP))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in zip(*_RAMP, strict=True)], axis=1)
    return _jpeg(palette.astype(np.uint8).take((shades * 255).astype(np.uint8), axis=0))


def strip(video: np.ndarray) -> bytes:
    """A JPEG of evenly spaced frames, side by side."""
    step = -(-max(video.shape[2:]) // _STRIP_SIDE)
    chosen = ((np.arange(_STRIP_FRAMES) + 0.5) * len(video) / _STRIP_FRAMES).astype(int)
    pixels = np.concatenate(video[chosen, :, ::step, ::step], axis=2).transpose(1, 2, 0)
    return _jpeg(np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))))


def _jpeg(pixels: np.ndarray) -> bytes:
    """Encode an image, at a lower quality if it is grainy, so that a page's size has a bound."""
    for quality in (75, 50, 25, 10, 3):
        if len(data := simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420")) <= _MAX_IMAGE_BYTES:
            break
    return data

"""A row's frames over its waveform, on one time axis."""

import math

import numpy as np
from PIL import Image, ImageDraw

from prep.report.charts import axis_step

_WIDTH = 1200
_MARGIN = 12
_TILE_HEIGHT = 96
_WAVE_HEIGHT = 96
_AXIS_HEIGHT = 30
_LEADER = 14
_TICKS = 12
# A longer row is wrapped onto more lines, up to a page.
_LINE_SECONDS = 3.2
_MAX_LINES = 6
_INK, _WAVE, _FAINT = (40, 40, 40), (31, 95, 160), (205, 205, 205)


def draw_row(video: np.ndarray | None, fps: float, audio: np.ndarray | None, rate: int) -> Image.Image:
    seconds = max(0 if video is None else len(video) / fps, 0 if audio is None else len(audio) / rate)
    lines = min(_MAX_LINES, math.ceil(seconds / _LINE_SECONDS))
    wave_top = 0 if video is None else _TILE_HEIGHT + _LEADER
    axis_top = wave_top + (0 if audio is None else _WAVE_HEIGHT)
    height = axis_top + _AXIS_HEIGHT
    page = Image.new("RGB", (_WIDTH + 2 * _MARGIN, lines * height + _MARGIN), "white")
    peak = 1.0 if audio is None else max(float(np.abs(audio).max()), 1e-4)
    for number in range(lines):
        start, length = seconds * number / lines, seconds / lines
        line = Image.new("RGB", (_WIDTH, height), "white")
        if video is not None:
            _draw_frames(line, video, fps, start, length, axis_top)
        if audio is not None:
            _draw_wave(
                line, audio[round(start * rate) : round((start + length) * rate)] / peak, length * rate, wave_top
            )
        _draw_axis(line, start, length, axis_top)
        page.paste(line, (_MARGIN, _MARGIN + number * height))
    return page


def _draw_frames(line: Image.Image, video: np.ndarray, fps: float, start: float, length: float, bottom: int) -> None:
    """Draw as many frames as fit, each with a line down to its time."""
    height, width = video.shape[2:]
    scale = min(_TILE_HEIGHT / height, 3 * _TILE_HEIGHT / width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    count = max(1, min(_WIDTH // (size[0] + 2), round(length * fps)))
    for place in range(count):
        middle = (place + 0.5) / count
        number = int((start + middle * length) * fps)
        if number < len(video):
            pixels = np.broadcast_to(video[number].transpose(1, 2, 0), (height, width, 3))
            tile = Image.fromarray(np.ascontiguousarray(pixels)).resize(size, Image.Resampling.BILINEAR)
            line.paste(tile, (round(middle * _WIDTH - size[0] / 2), 0))
            moment = ((number + 0.5) / fps - start) / length * _WIDTH
            path = [(middle * _WIDTH, size[1]), (moment, _TILE_HEIGHT + _LEADER), (moment, bottom)]
            ImageDraw.Draw(line).line(path, _FAINT)


def _draw_wave(line: Image.Image, samples: np.ndarray, room: float, top: int) -> None:
    starts = (np.arange(_WIDTH) * room / _WIDTH).astype(int)
    starts = starts[starts < len(samples)]
    if not len(starts):
        return
    half, pen = _WAVE_HEIGHT / 2, ImageDraw.Draw(line)
    highs, lows = (top + half - (half - 2) * extreme.reduceat(samples, starts) for extreme in (np.maximum, np.minimum))
    for x, (high, low) in enumerate(zip(highs.tolist(), lows.tolist(), strict=True)):
        pen.line([(x, high), (x, low)], _WAVE)


def _draw_axis(line: Image.Image, start: float, length: float, top: int) -> None:
    step = axis_step(length, _TICKS)
    pen = ImageDraw.Draw(line)
    pen.line([(0, top), (_WIDTH, top)], _INK)
    for tick in range(math.ceil(start / step), math.ceil((start + length * 0.97) / step)):
        x = (tick * step - start) / length * _WIDTH
        pen.line([(x, top), (x, top + 14)], _INK)
        pen.text((x + 3, top + 3), f"{tick * step:g} s", _INK, font_size=12)

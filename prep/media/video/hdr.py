"""Tone-mapping HLG and PQ video to SDR, with the transfer functions of ITU-R BT.2100 and the levels of BT.2408.

FFmpeg's scaler can convert these too, but takes seconds to set itself up, and a moving crop needs that often.
HLG's system gamma acts on luminance, as BT.2100 defines it, and not on each channel, as zscale's shortcut does.
"""

from functools import cache

import numpy as np

# FFmpeg's numbers for the transfer functions, for any colour property that is not stated, and for Dolby's matrix.
PQ, HLG, UNSPECIFIED, IPT_C2 = 16, 18, 2, 15
# In cd/m2: what becomes SDR's white, and the peak of HLG's reference display.
_WHITE, _PEAK = 203, 1000
# Light up to this share of white is kept as it is, and the rest is rolled off.
_KNEE = 0.7
_SDR_GAMMA = 2.4
_HLG_GAMMA = 1.2
_STEPS = (1 << 14) - 1
# Pixels that are mapped at a time, so that they stay in the CPU's cache.
_BLOCK = 1 << 14

_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BLACK = np.array([[16 << 8], [128 << 8], [128 << 8]], np.float32)
_TO_RGB = np.array([[1, 0, 1.4746], [1, -0.16455, -0.57135], [1, 1.8814, 0]]) / (219 << 8, 224 << 8, 224 << 8)
_FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_FROM_P3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
# To BT.709, by FFmpeg's number for the primaries.
_TO_BT709 = {1: np.eye(3).tolist(), 12: _FROM_P3}


@cache
def _light(transfer: int) -> np.ndarray:
    """The linear light of each signal step, as a share of the peak. HLG's is that of the scene."""
    signal = np.linspace(0, 1, _STEPS + 1)
    if transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)
    root = signal ** (32 / 2523)
    light = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return (light * 10000 / _PEAK).astype(np.float32)


@cache
def _sdr_levels() -> np.ndarray:
    """The 8-bit level for each step of the square root of light, which keeps the steps fine near black."""
    peak = _PEAK / _WHITE
    light = np.linspace(0, 1, _STEPS + 1) ** 2 * peak
    over = np.maximum(light - _KNEE, 0)
    rolled = np.minimum(light, _KNEE) + over / (1 + over * (1 / (1 - _KNEE) - 1 / (peak - _KNEE)))
    return np.rint(255 * rolled ** (1 / _SDR_GAMMA)).astype(np.uint8)


def tone_map(planes: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """uint8 RGB of (height, width, 3), from 16-bit BT.2020 YCbCr of (3, height, width) in the limited range."""
    to_steps = (_TO_RGB * _STEPS).astype(np.float32)
    to_bt709 = np.array(_TO_BT709.get(primaries, _FROM_BT2020), np.float32)
    pixels = planes.reshape(3, -1)
    mapped = np.empty(pixels.shape, np.uint8)
    for start in range(0, pixels.shape[1], _BLOCK):
        block = slice(start, start + _BLOCK)
        light = _light(transfer).take((to_steps @ (pixels[:, block] - _BLACK) + 0.5).astype(np.intp), mode="clip")
        if transfer == HLG:
            light *= (_LUMA @ light) ** (_HLG_GAMMA - 1)
        roots = np.sqrt(np.maximum(to_bt709 @ light, 0))
        mapped[:, block] = _sdr_levels().take((roots * _STEPS + 0.5).astype(np.intp), mode="clip")
    return mapped.reshape(planes.shape).transpose(1, 2, 0)

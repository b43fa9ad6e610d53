"""Turning lengths into values that may serve as caps."""

from typing import Literal

import numpy as np

Unit = Literal["tokens", "seconds"]
Quantization = Literal["none", "pow2", "pow2sum"]

MAX_SECONDS = 1e7
"""A duration above this, some four months, is a mistake."""

_POWERS = [1 << exponent for exponent in range(5, 53)]


def audio_tokens(seconds: np.ndarray, token_seconds: float) -> np.ndarray:
    """Convert seconds to tokens as NeMo does, in plain floats: at 0.08 s a token, 0.56 s is 8 tokens, not 7."""
    return np.ceil(np.asarray(seconds, dtype=np.float64) / token_seconds).astype(np.int64)


def round_up(values: np.ndarray, decimals: int) -> np.ndarray:
    """Round up to so many decimals, such that no result compares below its value."""
    scale = 10**decimals
    nearest = np.rint(values * scale)
    return (nearest + (nearest / scale < values)) / scale


def first_fit(caps: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The position of the first cap that holds each length. Many small whole numbers go faster through a table."""
    if lengths.dtype.kind == "i" and (top := lengths.max(initial=0)) < len(lengths):
        return np.searchsorted(caps, np.arange(top + 1))[lengths]
    return np.searchsorted(caps, lengths)


def _allowed_caps(quantization: Quantization) -> np.ndarray:
    sums = [high + low for high in _POWERS for low in _POWERS if low < high] if quantization == "pow2sum" else []
    return np.sort(_POWERS + sums)


def quantize_up(tokens: np.ndarray, quantization: Quantization) -> np.ndarray:
    """Round up to the next allowed cap."""
    if quantization == "none":
        return tokens
    allowed = _allowed_caps(quantization)
    return allowed[first_fit(allowed, tokens)]


def quantize_nearest(tokens: np.ndarray, quantization: Quantization) -> np.ndarray:
    """Round to the nearest allowed cap as NeMo does, with ties down. A cap can end up below its rows."""
    if quantization == "none":
        return tokens
    allowed = _allowed_caps(quantization)
    return allowed[np.searchsorted((allowed[:-1] + allowed[1:]) / 2, tokens)]

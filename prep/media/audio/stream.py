"""What every audio decoder gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from prep.core.errors import Unreadable

# Enough for most utterances in one piece, and little memory for a recording of hours.
BLOCK_FRAMES = 1 << 20

Blocks = Iterator[np.ndarray]
"""Arrays of (frames, channels): int16 where the source has at most 16 bits, else float32."""
Coding = Literal["integer", "float", "lossy"]


class Raw(NamedTuple):
    """What a file with no header holds."""

    format: str
    """FFmpeg's name for it, such as `s16le`."""
    rate: int
    channels: int


class Choice(NamedTuple):
    """Decoding options that the file cannot supply: which track to read, and the format of headerless audio."""

    track: int | str | None = None
    """A number among the audio tracks, a language, or None for the default."""
    raw: Raw | None = None
    language_code: Callable[[str], str | None] = str.lower
    """Gives one spelling for de, deu, ger and de-AT."""
    by_ffmpeg: bool = False
    """The other decoders are known to refuse the file."""


AS_STORED = Choice()


class Understated(Exception):
    """There is more audio than the header says, as when files were joined end to end."""


@dataclass(frozen=True)
class AudioStream:
    rate: int
    channels: int
    codec: str
    coding: Coding
    frames: int | None
    """The length that the header gives, if it can be trusted."""
    read_all: Callable[[], Blocks]
    """Decode from the start, once. Raises `Unreadable` at the end if audio is missing."""
    read_range: Callable[[int, int], Blocks] | None = None
    """Decode from one frame up to another, where seeking gives exactly the samples that `read_all` would."""


def check_length(decoded: int, stated: int, rate: int, tolerance: float = 0.0) -> None:
    if stated - decoded > tolerance * rate:
        detail = f"its header says {stated / rate:.3f} s, and only {decoded / rate:.3f} s can be decoded"
        raise Unreadable("truncated", detail)

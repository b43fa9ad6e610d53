"""Keeping decoded audio at the time that its timestamps give, by adding silence or dropping samples."""

import math

from av.container import InputContainer

from prep.core.errors import Unreadable
from prep.media.timeline import time_zero
from prep.media.tracks import video_track

# Browsers timestamp audio by the wall clock, so a shorter step between two frames is only jitter.
SHORTEST_PAUSE = 0.1
# Seconds that audio may stray from its timestamps: at its start, and later, where rounding and jitter add up.
_START_TOLERANCE = 0.002
_DRIFT_TOLERANCE = 0.02
# A program stream timestamps only some frames, and FFmpeg's guess for the others can be two frames out.
_LOOSE_TOLERANCES = {"mpeg": 0.15, "avi": math.inf}
# Timestamps that go further back or ahead than this belong to another recording.
_LONGEST_OVERLAP = 0.5
_LONGEST_SILENCE = 600
# FFmpeg's own bound for a dropout in a broadcast.
_LONGEST_DROPOUT = 10
# Containers in which a step in the timestamps is a pause, and not FFmpeg's guess.
_STAMPED = ("matroska", "mov", "ogg", "flv", "nut", "mpegts")


def _check_leap(seconds: float) -> None:
    if seconds > _LONGEST_SILENCE:
        raise Unreadable("corrupt", f"the timestamps of its audio leap ahead by {seconds:.0f} s")


class PauseFiller:
    """Puts back the silence that a call's recording leaves out, so that what follows stays at its time."""

    def __init__(self, is_broadcast: bool) -> None:
        self._longest = _LONGEST_DROPOUT if is_broadcast else math.inf
        self._last_end: float | None = None

    def shift(self, time: float | None, samples: int, rate: int) -> int:
        pause = 0.0 if time is None or self._last_end is None else time - self._last_end
        self._last_end = None if time is None else time + samples / rate
        if not SHORTEST_PAUSE <= pause <= self._longest:
            return 0
        _check_leap(pause)
        return round(pause * rate)


class VideoSync:
    """Keeps a video's audio on the clock of its frames."""

    def __init__(self, container: InputContainer) -> None:
        self._zero = time_zero(container)
        self._seconds = 0.0
        self._is_first = True
        self._tolerance = _LOOSE_TOLERANCES.get(container.format.name, _DRIFT_TOLERANCE)

    def shift(self, time: float | None, samples: int, rate: int) -> int:
        """The samples of silence to put before a frame, or if negative, the samples to drop."""
        late = 0.0 if time is None else time - self._zero - self._seconds
        if abs(late) <= (_START_TOLERANCE if self._is_first else self._tolerance):
            late = 0.0
        _check_leap(late)
        if late < -_LONGEST_OVERLAP and not self._is_first:
            self._zero, late = self._zero + late, 0.0
        shift = round(late * rate)
        self._seconds += (shift + samples) / rate
        self._is_first = False
        return shift


def placement_for(container: InputContainer) -> PauseFiller | VideoSync | None:
    kind = container.format.name
    if video_track(container):
        return VideoSync(container)
    return PauseFiller(kind == "mpegts") if kind.startswith(_STAMPED) else None

"""The part of a recording that a row covers."""

import math
from dataclasses import dataclass

from prep.core.errors import Unreadable

# Manifests round their times, so a segment may end this many seconds past its recording.
END_TOLERANCE = 0.1
# A row is held in memory whole, and a few kilobytes of FLAC can stand for days of silence.
MAX_ROW_SECONDS = 6 * 3600
SPAN_SUFFIX = r"(?:@[0-9][0-9.+#~e-]*)+$"
"""What a segment's id has beyond its recording's, as in `a.wav@2.5+1.25`."""


def to_samples(seconds: float, rate: float) -> int:
    """The one rule for seconds to samples: halves round up, as in Lhotse."""
    return math.floor(round(seconds * rate, 6) + 0.5)


@dataclass(frozen=True)
class Span:
    """A stretch of a recording in seconds, and the channel to take."""

    offset: float = 0.0
    duration: float | None = None
    """None reaches to the end."""
    channel: int | None = None

    @property
    def end(self) -> float:
        return math.inf if self.duration is None else self.offset + self.duration

    def check_not_too_long(self, seconds: float, limit: int = MAX_ROW_SECONDS) -> None:
        """Raise if the span takes more than the limit from a recording of this length."""
        if min(self.end, seconds) - self.offset > limit:
            detail = f"a row may last up to {limit // 3600} hours; cut it up with `offset` and `duration`"
            raise Unreadable("too_large", detail)

    def check_within(self, seconds: float) -> None:
        """Raise unless a recording of this length holds the span."""
        if self.offset and self.offset >= seconds:
            raise Unreadable("past_end", f"the segment starts at {self.offset:g} s; the recording has {seconds:.3f} s")
        if self.duration is not None and round(self.end - seconds, 6) > END_TOLERANCE:
            raise Unreadable("past_end", f"the segment ends at {self.end:g} s; the recording has {seconds:.3f} s")

"""The one clock that a file's audio and video are both placed on."""

from av.container import InputContainer
from av.stream import Discard, Stream

from prep.media.tracks import audio_track, video_track

# Audio that starts this many seconds before the video, or fewer, is encoder delay.
_LONGEST_PRIMING = 0.13


def keep_only(container: InputContainer, stream: Stream) -> None:
    """Spare the reading of all other streams."""
    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all


def start_of(stream: Stream) -> float:
    """The stream's first timestamp, in seconds."""
    return float(ticks * (stream.time_base or 0)) if (ticks := stream.start_time) else 0.0


def time_zero(container: InputContainer) -> float:
    """The timestamp that a manifest's offsets count from: where the earlier of audio and video starts."""
    starts = [start_of(track) for track in (video_track(container), audio_track(container)) if track is not None]
    return starts[0] if starts[0] - starts[-1] <= _LONGEST_PRIMING else starts[-1]

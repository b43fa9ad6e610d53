"""Which of a file's audio and video tracks to read."""

from collections.abc import Callable

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from prep.core.errors import Unreadable

LanguageCode = Callable[[str], str | None]

_COVER_ART = Disposition.attached_pic | Disposition.timed_thumbnails
_ASIDES = Disposition.comment | Disposition.visual_impaired | Disposition.descriptions | Disposition.dependent
# What Matroska writers give as the duration of one frame is under a quarter of a second.
_MOMENTS = ("00:00:00.0", "00:00:00.1", "00:00:00.20")


def _is_default(track: Stream) -> bool:
    return bool(track.disposition & Disposition.default)


def _is_still(track: av.VideoStream) -> bool:
    return track.frames == 1 or track.metadata.get("DURATION", "").startswith(_MOMENTS)


def video_track(container: InputContainer) -> av.VideoStream | None:
    """The default track, or else the first. Cover art is none, and a thumbnail counts only if it is alone."""
    tracks = [track for track in container.streams.video if not track.disposition & _COVER_ART]
    if len(tracks) < 2:
        return next(iter(tracks), None)
    return min(tracks, key=lambda track: (_is_still(track), not _is_default(track), track.codec_context is None))


def audio_track(
    container: InputContainer, wanted: int | str | None = None, language_code: LanguageCode = str.lower
) -> av.AudioStream | None:
    """The track of this number or language, or else the default. Among equals, the first that is no commentary."""
    tracks = list(container.streams.audio)
    if tracks and wanted is not None:
        tracks = _matching(tracks, wanted, language_code)
    if len(tracks) < 2:
        return next(iter(tracks), None)

    def rank(track: av.AudioStream) -> tuple[bool, ...]:
        # A broadcast lists tracks that carry nothing.
        is_unusable = track.codec_context is None or (container.format.name == "mpegts" and not track.sample_rate)
        return not _is_default(track), bool(track.disposition & _ASIDES), is_unusable

    return min(tracks, key=rank)


def _matching(tracks: list[av.AudioStream], wanted: int | str, language_code: LanguageCode) -> list[av.AudioStream]:
    languages = [track.language or "und" for track in tracks]
    if isinstance(wanted, int):
        found = tracks[wanted : wanted + 1]
    elif languages == ["und"]:
        found = tracks
    else:
        found = [track for track in tracks if language_code(track.language or "und") == language_code(wanted)]
    if not found:
        listed = ", ".join(f"{number} ({code})" for number, code in enumerate(languages))
        raise Unreadable("no_track", f"it has no audio track {wanted}, only {listed}")
    return found

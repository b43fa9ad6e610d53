"""Where a row's silence ends and starts again, by `librosa.effects.trim`, but sparing quiet speech."""

import numpy as np

from prep.media.audio.librosa_import import import_librosa

_LEAST_POWER = 1e-10
# Speech rises this far above the quietest tenth of the frames around it. Steady noise does not.
_OVER_NOISE = 10 ** (15 / 10)


def non_silent_span(
    samples: np.ndarray, top_db: float, length: int, hop: int, speech_frames: int | None = None
) -> tuple[int, int]:
    """From the first to the last frame that is within `top_db` of the loudest. Even silence is all kept.

    With `speech_frames`, the span also takes in an end where that many frames stand out from the noise.
    """
    librosa, framing = import_librosa(), {"frame_length": length, "hop_length": hop}
    start, stop = librosa.effects.trim(samples, top_db=top_db, **framing)[1].tolist()
    if speech_frames is not None:
        power = librosa.feature.rms(y=samples, **framing)[0] ** 2
        start -= hop * _reach_of_speech(power[: start // hop][::-1], speech_frames)
        stop = min(len(samples), stop + hop * _reach_of_speech(power[stop // hop :], speech_frames))
    # The last frame can be centred just past the end.
    return min(start, stop - 1), stop


def _reach_of_speech(power: np.ndarray, least: int) -> int:
    """How many of these frames it takes to hold all the speech among them."""
    audible = power[power > _LEAST_POWER]
    if len(audible) < least:
        return 0
    speech = np.flatnonzero(power > np.quantile(audible, 0.1) * _OVER_NOISE)
    return int(speech[-1]) + 1 if len(speech) >= least else 0

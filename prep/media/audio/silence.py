"""Where a row's silence ends and starts again, by the rule of `librosa.effects.trim`, but sparing quiet speech."""

import numpy as np

from prep.media.audio.frames import centred_blocks

_LEAST_POWER = 1e-10
# Speech rises this far above the quietest tenth of the frames around it. Steady noise does not.
_OVER_NOISE = 10 ** (15 / 10)


def sounding_span(
    samples: np.ndarray, top_db: float, length: int, hop: int, speech_frames: int | None = None
) -> tuple[int, int]:
    """From the first to the last frame that is within `top_db` of the loudest. Even silence is all kept.

    With `speech_frames`, the span also takes in an end where that many frames stand out from the noise.
    """
    energies = [np.einsum("ij,ij->i", block, block) for block in centred_blocks(samples, length, hop)]
    power = np.maximum(np.concatenate(energies) / length, _LEAST_POWER)
    first, last = np.flatnonzero(power >= power.max() * 10 ** (-top_db / 10))[[0, -1]].tolist()
    if speech_frames is not None:
        first -= _reach_of_speech(power[:first][::-1], speech_frames)
        last += _reach_of_speech(power[last + 1 :], speech_frames)
    stop = min(len(samples), (last + 1) * hop)
    # The last frame can be centred just past the end.
    return min(first * hop, stop - 1), stop


def _reach_of_speech(power: np.ndarray, least: int) -> int:
    """How many of these frames it takes to hold all the speech among them."""
    audible = power[power > _LEAST_POWER]
    if len(audible) < least:
        return 0
    speech = np.flatnonzero(power > np.quantile(audible, 0.1) * _OVER_NOISE)
    return int(speech[-1]) + 1 if len(speech) >= least else 0

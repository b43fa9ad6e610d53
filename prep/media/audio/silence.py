"""Where sound starts and ends, by the rule of `librosa.effects.trim`."""

import numpy as np

from prep.media.audio.frames import centred_blocks

_LEAST_POWER = 1e-10


def sounding_span(samples: np.ndarray, top_db: float, length: int, hop: int) -> tuple[int, int]:
    """From the first to the last frame that is within `top_db` of the loudest. Even silence is all kept."""
    energies = [np.einsum("ij,ij->i", block, block) for block in centred_blocks(samples, length, hop)]
    power = np.maximum(np.concatenate(energies) / length, _LEAST_POWER)
    sounding = np.flatnonzero(power >= power.max() * 10 ** (-top_db / 10))
    stop = min(len(samples), (int(sounding[-1]) + 1) * hop)
    # The last frame can be centred just past the end.
    return min(int(sounding[0]) * hop, stop - 1), stop

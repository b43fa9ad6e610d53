"""Integrated loudness of one channel by ITU-R BS.1770-4: K-weighting, 400 ms blocks and two gates."""

import math
from functools import cache

import numpy as np

LOWEST_RATE = 8000
_OFFSET = -0.691
_ABSOLUTE_GATE = 10 ** ((-70 - _OFFSET) / 10)
_RELATIVE_GATE = 0.1
_STEP = 32  # samples


def _k_weighting(rate: int) -> tuple[float, np.ndarray, np.ndarray]:
    """The standard's two biquads at any rate, as `first`, `weights` and one of each pair of `poles`.

    The response to an impulse is `first`, and n + 1 samples later the real part of the sum of `weights * poles**n`.
    """
    k = np.tan(np.pi * np.array([1681.974450955533, 38.13547087602444]) / rate)
    q, lift = np.array([0.7071752369554196, 0.5003270373238773]), 10 ** (3.999843853973347 / 20)
    analogue = k * (-1 + 1j * np.sqrt(4 * q * q - 1)) / (2 * q)
    poles = (1 + analogue) / (1 - analogue)
    # Only the shelf is normalised.
    refs = np.array([lift, lift**0.4996667741545416 * k[0] / q[0], k[0] ** 2]) / (1 + k[0] / q[0] + k[0] ** 2)
    zeros = refs @ [(poles - 1) ** 2, poles**2 - 1, (poles + 1) ** 2] * (poles - 1) ** 2
    others = (poles - poles.conj()) * (poles - poles[::-1]) * (poles - poles[::-1].conj())
    return refs.sum(), 2 * zeros / others, poles


@cache
def _step_matrices(rate: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For one step: samples to output, samples to the poles' state, state to output, and how the state decays."""
    first, weights, poles = _k_weighting(rate)
    at = np.arange(_STEP)
    powers = poles ** at[:, None]
    response = np.append(first, (powers @ weights).real)
    direct = np.triu(response[at - at[:, None]])
    to_state, from_state = powers[::-1].copy().view(float), (powers * weights).conj().view(float).T
    return direct.astype(np.float32), to_state.astype(np.float32), from_state.astype(np.float32), poles**_STEP


def _weighted_power(samples: np.ndarray, rate: int) -> np.ndarray:
    """NumPy has no recursive filter, so this takes all steps at once, and then adds what each leaves to the next."""
    direct, to_state, from_state, decay = _step_matrices(rate)
    steps = np.pad(samples.astype(np.float32, copy=False), (0, -len(samples) % _STEP)).reshape(-1, _STEP)
    states, reach = (steps @ to_state).view(np.complex64).T.astype(complex, order="C"), 1
    while np.abs(decay).max() > 1e-12:
        states[:, reach:] += decay[:, None] * states[:, :-reach]
        decay, reach = decay**2, 2 * reach
    weighted = steps @ direct
    weighted[1:] += np.matmul(states.T[:-1].astype(np.complex64, order="C").view(np.float32), from_state, out=steps[1:])
    return np.square(weighted, out=weighted).ravel()[: len(samples)]


def integrated_loudness(samples: np.ndarray, rate: int) -> float | None:
    """In LUFS, or None if nothing is louder than -70. A clip shorter than a block is measured as one block."""
    power = _weighted_power(samples, rate)
    edges = np.arange(len(samples) * 10 // rate + 1) * rate // 10
    if len(edges) < 5:
        blocks = np.array([power.mean(dtype=np.float64)])
    else:
        tenths = np.add.reduceat(power[: edges[-1]], edges[:-1]).astype(np.float64)
        blocks = np.convolve(tenths, np.ones(4), "valid") / (edges[4:] - edges[:-4])
    blocks = blocks[blocks > _ABSOLUTE_GATE]
    if not len(blocks):
        return None
    return _OFFSET + 10 * math.log10(blocks[blocks > _RELATIVE_GATE * blocks.mean()].mean())

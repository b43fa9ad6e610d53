"""Slow, plain versions of the rules, one row at a time, and lengths that look like speech."""

from itertools import combinations, pairwise, product

import numpy as np


def speech_lengths(rows, seed=0):
    random = np.random.default_rng(seed)
    seconds = np.clip(random.lognormal(1.7, 0.6, rows), 0.3, 30).round(3)
    return seconds, np.maximum(1, random.normal(seconds * 3.5, np.sqrt(seconds) * 1.2)).astype(int)


def strict_bin(bins, length, output):
    fitting = [cap for cap, _ in bins if cap >= length]
    return next((at for at, bin in enumerate(bins) if fitting and bin[0] == min(fitting) and bin[1] >= output), -1)


def padding(bins, inputs, outputs, weights=None):
    """Of input and of output, over the rows that have a bin."""
    real, padded = np.zeros(2), np.zeros(2)
    for length, output, weight in zip(inputs, outputs, weights or [1] * len(inputs), strict=True):
        if (at := strict_bin(bins, length, output)) >= 0:
            real += weight * np.array([length, output])
            padded += weight * np.array(bins[at])
    return [1 - part / whole if whole else 0 for part, whole in zip(real, padded, strict=True)]


def _cap_sets(values, most):
    *lower, top = sorted(set(values))
    return [[*caps, top] for count in range(most) for caps in combinations(lower, count)]


def every_plan(inputs, outputs, limit):
    """All sets of at most `limit` bins, with caps that some row reaches, that give every row a bin."""
    for caps in _cap_sets(inputs, limit):
        members = [
            [output for length, output in zip(inputs, outputs, strict=True) if low < length <= high]
            for low, high in pairwise([-1, *caps])
        ]
        for choice in product(*(_cap_sets(values, limit - len(caps) + 1) for values in members)):
            if sum(map(len, choice)) <= limit:
                yield [[cap, output] for cap, output_caps in zip(caps, choice, strict=True) for output in output_caps]


def edge_rule(ascending, parts):
    positions, total, share = [], 0.0, ascending.sum() / parts
    for position, length in enumerate(ascending):
        if total > share:
            positions.append(position)
            total = 0.0
        total += length
    return positions

"""Finding where a hypothesis lies in a text: runs of letters that both have, chained as in genome mapping."""

import math
from typing import NamedTuple

import numpy as np

# Scores are in bits, so that they hold for an alphabet of any size.
_SEED_BITS = 36
_BITS_PER_DOUBLING = 12
# To go back in the text, or far ahead, takes about two sentences that match. A spoken title is not enough.
_LEAP_BITS, _FARTHEST_SKIP, _FARTHEST_RETURN = 400, 4096, 64
_PLACES_PER_SEED = 4
_BANDS = (32, _FARTHEST_SKIP)


class Match(NamedTuple):
    """A run of equal letters: its start in the hypothesis and in the reference, and its length."""

    hyp: int
    ref: int
    length: int


class SeedIndex:
    """A text's short runs of letters, sorted once for all the audio that is sought in it."""

    def __init__(self, letters: np.ndarray, bits: float) -> None:
        self.bits, self.size = bits, math.ceil(_SEED_BITS / bits)
        hashes = _hashes(letters, self.size)
        self.order = np.argsort(hashes, kind="stable")
        self.hashes = hashes[self.order]
        self.keys = self.hashes.searchsorted(self.hashes) * len(hashes) + self.order
        """Ascending: by hash, and then by place."""


def find_matches(hyp: np.ndarray, ref: SeedIndex) -> list[Match]:
    """The best chain of exact matches between letters and a text, in order of `hyp`, with no overlap there."""
    if len(hyp) < ref.size:
        return []
    return _chain(_matches(_hashes(hyp, ref.size), ref), ref.bits)


def _hashes(letters: np.ndarray, size: int) -> np.ndarray:
    hashes = np.zeros(max(len(letters) - size + 1, 0), np.uint64)
    for shift in range(size):
        hashes += letters[shift : shift + len(hashes)]
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _matches(hyp: np.ndarray, ref: SeedIndex) -> list[Match]:
    """Find the runs of seeds that the hypothesis and the text share, in the hypothesis's order."""
    order, ordered, size = ref.order, ref.hashes, ref.size
    low, high = ordered.searchsorted(hyp), ordered.searchsorted(hyp, "right")
    # Of a seed's many places, those are tried that are nearest to where an even pace would put it.
    nearest = ref.keys.searchsorted(low * len(order) + np.arange(len(hyp)) * len(order) // len(hyp))
    low = np.maximum(low, np.minimum(nearest - _PLACES_PER_SEED // 2, high - _PLACES_PER_SEED))
    at, nth = np.nonzero(low[:, None] + np.arange(_PLACES_PER_SEED) < high[:, None])
    if not len(at):
        return []
    shifts = order[low[at] + nth] - at
    by_shift = np.argsort(shifts, kind="stable")
    at, shifts = at[by_shift], shifts[by_shift]
    firsts = np.flatnonzero(np.append(True, (np.diff(shifts) != 0) | (np.diff(at) > size)))
    lasts = np.append(firsts[1:], len(at)) - 1
    found = np.stack([at[firsts], at[firsts] + shifts[firsts], at[lasts] + size - at[firsts]], axis=1)
    return list(map(Match._make, found[np.argsort(found[:, 0], kind="stable")].tolist()))


def _chain(matches: list[Match], bits: float) -> list[Match]:
    """Choose the best chain of matches.

    Each may follow the best so far, or the best on a nearby diagonal, which takes linear time.
    """
    scores: list[float] = []
    links: list[int | None] = []
    leaders: dict[tuple[int, int], int] = {}
    best = 0
    for number, (hyp, ref, length) in enumerate(matches):
        shift, score, link = ref - hyp, length * bits, None
        near = {leaders.get((width, shift // width + side), best) for width in _BANDS for side in (-1, 0, 1)}
        for other in sorted({*near, best}) if number else ():
            before = matches[other]
            overlap = max(0, before.hyp + before.length - hyp)
            if overlap < length:
                total = scores[other] + (length - overlap) * bits
                total -= _BITS_PER_DOUBLING * math.log2(1 + abs(shift - before.ref + before.hyp))
                if not -_FARTHEST_RETURN <= ref + overlap - before.ref - before.length <= _FARTHEST_SKIP:
                    total -= _LEAP_BITS
                if total > score:
                    score, link = total, other
        scores.append(score)
        links.append(link)
        for band in ((width, shift // width) for width in _BANDS):
            if score >= scores[leaders.get(band, number)]:
                leaders[band] = number
        if score > scores[best]:
            best = number

    chain: list[Match] = []
    last = best if matches else None
    while last is not None:
        (hyp, ref, length), last = matches[last], links[last]
        overlap = 0
        if last is not None:
            before = matches[last]
            repeated = before.ref + before.length - ref
            overlap = max(0, before.hyp + before.length - hyp, repeated if repeated <= _FARTHEST_RETURN else 0)
        if overlap < length:
            chain.append(Match(hyp + overlap, ref + overlap, length - overlap))
    return chain[::-1]

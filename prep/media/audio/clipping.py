"""How much of a recording was cut off at its loudest."""

import numpy as np

from prep.media.payloads import full_scale

_FULL = 0.96  # LAME turns its input down a little


class Clipping:
    """Counts the samples on a flat top, at any level. It needs the source's own samples: resampling rounds the tops."""

    _LOWEST_TOP = 0.03  # of full scale; quieter rows have few distinct values
    _STRETCH = 4096

    def __init__(self) -> None:
        self._tops = [(0.0, 0), (0.0, 0)]  # the greatest height so far and its count, upwards and downwards
        self._last: np.ndarray | None = None
        self._values = 0

    def add(self, block: np.ndarray) -> None:
        """`block` is (frames, channels). The count does not depend on where blocks end."""
        if not len(block):
            return
        values, starts = block.reshape(-1), np.arange(0, block.size, self._STRETCH)
        for side, extreme in enumerate((np.maximum, np.minimum)):
            extremes = extreme.reduceat(values, starts)
            first = int(extremes.argmin() if side else extremes.argmax())
            top, last = extremes[first], len(extremes) - 1 - int((extremes[::-1] == extremes[first]).argmax())
            height, (highest, count) = float(top) / full_scale(block) * (-1 if side else 1), self._tops[side]
            if height >= max(highest, self._LOWEST_TOP):
                # Most rows reach their top once, so little is left to look at.
                begin, end = (at * self._STRETCH // block.shape[1] for at in (first, last))
                on_top = block[begin : end + self._STRETCH + 1] == top
                flat = np.count_nonzero(on_top[1:] & on_top[:-1])
                if self._last is not None:
                    flat += np.count_nonzero((block[0] == top) & (self._last == top))
                self._tops[side] = height, int(flat) + (count if height == highest else 0)
        self._last = block[-1].copy()
        self._values += block.size

    def share(self) -> float:
        return sum(count for _, count in self._tops) / max(self._values, 1)


def share_at_full_scale(samples: np.ndarray, peak: float) -> float:
    """Clipping in the floats from a lossy codec, which has made the flat tops uneven."""
    return np.count_nonzero(np.abs(samples) >= _FULL) / len(samples) if peak >= _FULL else 0.0

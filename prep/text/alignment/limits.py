"""What decides where a recording is cut."""

from typing import NamedTuple


class Limits(NamedTuple):
    """The options of `align` that decide the cuts, under the same names."""

    min_seconds: float | None = None
    max_seconds: float = 20
    max_pause: float = 2
    padding: float = 0.2
    max_shift: float = 3
    min_score: float = 0.6

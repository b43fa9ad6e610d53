"""Telling a speaker's name from what a manifest writes where it has none."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PLACEHOLDER = (
    r"(?i)^[\s\pP<>]*(?:n/a|n\.a|na|nan|none|null|nil|unk|undefined|unspecified|unidentified|missing|default|dummy"
    r"|anon|anonymous|not[ _-]available|(?:speaker[ _-]?)?unknown(?:[ _-]?speaker)?|no[ _-]?speaker)?[\s\pP<>]*$"
    r"|^\s*-1(?:\.0)?\s*$"
)


def is_named(speakers: pa.Array) -> np.ndarray:
    """For a column's distinct values, whether each names a speaker. 0 does only where others have numbers too."""
    names = speakers.cast(pa.string())

    def matching(pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(names, pattern).fill_null(False))

    named, is_zero = np.asarray(names.is_valid()) & ~matching(_PLACEHOLDER), matching(r"^\s*0+(?:\.0)?\s*$")
    return named if (named & ~is_zero & matching(r"^\s*\d+(?:\.0)?\s*$")).any() else named & ~is_zero

"""`filter` matches as Python's `re` does, also where it lets Arrow do the work."""

import random
import re

import pyarrow as pa
import pytest

from prep.stages.filter import _matching
from prep.text.patterns import suits_arrow

PIECES = [*"abAK1 _-^$.|*+?(){}[],:é", "(?:", "(?i)", "(?s)", "(?=a)", "[^", "[a-c]", "[[:alpha:]]", "[]a]", "[a-]"]
PIECES += ["{2}", "{,2}", "{1,}", "{0,1}", "{01}", "(a|b)", "(|a)", r"[\d-]", r"[^\W_]", r"[Z-a]", r"[\b]"]
PIECES += [f"\\{letter}" for letter in r"bBdDsSwWAZn1.-[]\<"]


def disagreements(seed, count):
    draw = random.Random(seed)
    texts = ["".join(draw.choices("aabAkK1 _-.[]{},:<\\é٣\n\v\u212a", k=draw.randrange(5))) for _ in range(150)]
    column, taken = pa.chunked_array([texts]), 0
    for _ in range(count):
        pattern = "(?i)" * (draw.random() < 0.2) + "".join(draw.choices(PIECES, k=draw.randint(1, 5)))
        try:
            expected = [bool(re.search(pattern, text)) for text in texts]
        except re.error:
            continue
        taken += suits_arrow(pattern)
        if _matching(column, pattern).tolist() != expected:
            yield pattern
    assert taken > count / 10


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_random_patterns_match_as_in_python():
    assert not list(disagreements(0, 1000))


@pytest.mark.parametrize("pattern", [r"\b[Dd]octor|\d", r"^[a-z' ]+$", r"(?i)\[(?:noise|music)\]", r"(\w+ ){3,}"])
def test_usual_patterns_are_left_to_arrow(pattern):
    assert suits_arrow(pattern)

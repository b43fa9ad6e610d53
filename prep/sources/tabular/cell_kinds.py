"""What a cell's text looks like, for the checks that tell transcripts from names, labels and figures."""

import re
from collections.abc import Callable, Collection
from itertools import filterfalse
from typing import TypeVar

from prep.core.regex import Regex

T = TypeVar("T")

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words.
UNSPACED = Regex("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
SENTENCE = Regex(rf"([^\W\d]+[,']? ){{3}}[^\W\d]|{UNSPACED.pattern}{{5}}")
# Or a time on a clock.
NUMBER = Regex(r"[-+]?[0-9]+([.,:][0-9]+)*")
GENDER = Regex(r"(?i)[mf]|(fe)?male")
EMOTION = Regex(r"(?i)neutral|happy|sad|angry|surprised?|fear(ful)?|disgust(ed)?|calm|excited")


def mostly(test: Callable[[T], object], values: Collection[T]) -> bool:
    """Whether over half of the values pass a test."""
    return 2 * sum(map(bool, map(test, values))) > len(values)


def letters(*texts: str | None) -> str:
    """Join texts without case, spaces and punctuation, to compare their words."""
    return re.sub(r"[\W_]+", "", "".join(filter(None, texts)).casefold())


def count_words(value: str) -> float:
    """About how many words of letters there are."""
    words = value.split()
    unspaced = len(UNSPACED.findall(value)) if len(words) < 3 and not value.isascii() else 0
    return unspaced / 2 or len(words) - sum(not any(map(str.isalpha, word)) for word in filterfalse(str.isalpha, words))

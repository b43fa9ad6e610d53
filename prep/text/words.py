"""Ways to split text into words."""

import re
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from prep.text.extras import import_extra

HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""Chinese characters, as the inside of a regular expression's class."""

MIXED_WORD = rf"[{HAN}]|[^\s{HAN}]+"


def mixed_words(text: str) -> list[str]:
    """Each Chinese character alone, and the words of other scripts whole: 開GPS去 gives 開, GPS, 去."""
    return re.findall(MIXED_WORD, text)


@lru_cache(maxsize=1 << 15)  # fitting and encoding split the same rows, and jieba is slow
def jieba_words(text: str) -> tuple[str, ...]:
    return tuple(word for word in _jieba().cut(text) if not word.isspace())


@cache
def _jieba() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its own use of pkg_resources and of escapes
        segmenter = import_extra("jieba", "jieba", "Splitting Chinese into words").Tokenizer()
    # Its own start-up logs, and trusts a cache file in the shared temporary folder.
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


SPLITTERS: dict[str, Callable[[str], Any]] = {"word": str.split, "mixed": mixed_words, "jieba": jieba_words}

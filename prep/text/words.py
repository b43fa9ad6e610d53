"""Ways to split text into words."""

import re
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import import_extra
from prep.text.batches import utf8_bytes

HAN = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
"""Chinese characters, as the inside of a regular expression's class."""

SPACE_MARK = "▁"
"""What SentencePiece writes in place of a space."""
MIXED_WORD = rf"[{HAN}]|[^\s{HAN}]+"


class Chunks(NamedTuple):
    """A batch of rows, cut so that work on a word need be done only once however often it occurs."""

    distinct: pa.StringArray
    indices: np.ndarray
    """Of all rows end to end."""
    row_starts: np.ndarray
    """Among the indices, and then where the last row ends."""


def cut_at_spaces(batch: pa.StringArray, also_before_chinese: bool = False) -> Chunks:
    """Cut rows into distinct chunks. Each keeps its space until the end, so that cutting only makes new offsets."""
    data, row_starts = utf8_bytes(batch)
    is_start = np.zeros(len(data) + 1, bool)
    np.equal(data, ord(" "), out=is_start[1:])
    if also_before_chinese:  # U+4E00 to U+9FFF
        is_start[:-2] |= ((data[:-1] > 0xE4) & (data[:-1] <= 0xE9)) | ((data[:-1] == 0xE4) & (data[1:] >= 0xB8))
    is_start[row_starts] = True
    starts = np.flatnonzero(is_start).astype(np.int32)
    chunks = pa.StringArray.from_buffers(len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(data)).dictionary_encode()
    return Chunks(
        pc.ascii_rtrim(chunks.dictionary, " "), np.asarray(chunks.indices), np.searchsorted(starts, row_starts)
    )


def mixed_words(text: str) -> list[str]:
    """Split off each Chinese character, and keep the words of other scripts whole: 開GPS去 gives 開, GPS, 去."""
    return re.findall(MIXED_WORD, text)


def jieba_words(text: str) -> list[str]:
    return [word for word in _jieba().cut(text) if not word.isspace()]


@cache
def _jieba() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its own use of pkg_resources and of escapes
        segmenter = import_extra("jieba", "jieba", "Splitting Chinese into words").Tokenizer()
    # Its own start-up logs, and trusts a cache file in the shared temporary folder.
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


SPLITTERS: dict[str, Callable[[str], list[str]]] = {"word": str.split, "mixed": mixed_words, "jieba": jieba_words}

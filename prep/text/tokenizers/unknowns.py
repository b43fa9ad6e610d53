"""How much of a text a vocabulary misses, and why."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.text.batches import Texts, batches, character_counts, joined, list_lengths, strings, utf8_bytes, zero_for_null
from prep.text.case import to_lower, to_upper
from prep.text.tokenizers.base import Tokenizer
from prep.text.tokenizers.characters import Characters
from prep.text.tokenizers.listed import ListedTokenizer


def unknown_counts(labels: pa.ListArray, tokenizer: Tokenizer) -> np.ndarray:
    """Each row's number of unknown tokens."""
    ids = np.asarray(labels.flatten())
    at = np.concatenate([np.zeros(0, int), *(np.flatnonzero(ids == unknown) for unknown in tokenizer.unknown_ids)])
    ends = np.cumsum(list_lengths(labels))
    return np.bincount(np.searchsorted(ends, at, side="right"), minlength=len(labels)).astype(np.int32)


def lost_characters(texts: Texts, tokenizer: Tokenizer) -> list[str]:
    """List the characters that a frozen tokenizer loses with no unknown token, as uncased BERT does accents."""
    if isinstance(tokenizer, ListedTokenizer):
        is_bar = isinstance(tokenizer, Characters) and tokenizer.vocabulary.delimiter == "|"
        return ["|"] if is_bar and has_bars(texts) else []
    found: set[str] = set()
    for batch in batches(texts):
        found.update(character_counts(joined(batch)))
    visible = sorted(char for char in found if unicodedata.category(char)[0] in "LMNPS")
    lost = []
    for char, ids in zip(visible, tokenizer.encode_alone(visible) if visible else [], strict=True):
        if set(ids).isdisjoint(tokenizer.unknown_ids):
            back = _folded(tokenizer.decode(ids)).strip()
            # One quotation mark may well stand for another.
            if not back or (unicodedata.category(char)[0] in "LMN" and _folded(char).strip() not in back):
                lost.append(char)
    return lost


def _folded(text: str) -> str:
    return to_lower(unicodedata.normalize("NFKC", text)).casefold().replace("i\u0307", "i")


def has_bars(texts: Texts) -> bool:
    return any((utf8_bytes(batch)[0] == ord("|")).any() for batch in batches(texts))


def character_occurrences(texts: Texts, characters: Sequence[str]) -> np.ndarray:
    """Count these characters in each row."""
    pattern = "".join(f"\\x{{{ord(char):X}}}" for char in characters)
    return zero_for_null(pc.count_substring_regex(texts, f"[{pattern}]"))


def better_case(texts: pa.StringArray, languages: Sequence[str | None], tokenizer: Tokenizer) -> str | None:
    """`lower` or `upper`, if that change would mend most of these texts' unknown tokens."""

    def unknown(rows: list[str]) -> int:
        return sum(index in tokenizer.unknown_ids for ids in tokenizer.encode_alone(rows) for index in ids)

    rows = strings(texts)
    changes = {"lower": to_lower, "upper": to_upper}
    left = {case: unknown(list(map(change, rows, languages))) for case, change in changes.items()}
    best = min(left, key=left.__getitem__)
    return best if left[best] <= (before := unknown(rows)) / 2 and before else None


def advice_on_case(case: str) -> str:
    return f"The vocabulary is {case} case: put `clean_text: {{case: {case}}}` before tokenize."


def commonest_missing(texts: pa.StringArray, tokenizer: Tokenizer, lost: Sequence[str] = ()) -> list[str]:
    """The tokens or characters of these texts that are unknown or `lost`, commonest first."""
    if isinstance(tokenizer, ListedTokenizer):
        counts, known = tokenizer.tally(texts), set(tokenizer.tokens)
    else:
        counts, known = Counter("".join(strings(texts))), {" ", *"".join(tokenizer.tokens)}
    return [unit for unit, _ in counts.most_common() if unit not in known or unit in lost]

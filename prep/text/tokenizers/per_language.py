"""One tokenizer for each language, in one range of ids, as NeMo's `AggregateTokenizer` numbers them."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError, suggest
from prep.text.batches import Texts, batches, list_lengths, null_mask, zero_for_null
from prep.text.tokenizers.base import DESCRIPTION_FILE, Encoded, Tokenizer, as_lists, json_file

_NO_LANGUAGES = "With one tokenizer per language, every transcript needs a `lang`"


class PerLanguage(Tokenizer):
    """An id is the language's own id plus the vocabulary sizes of the languages before it."""

    kind = "per_language"

    def __init__(self, tokenizers: Mapping[str, Tokenizer]) -> None:
        self.tokenizers = dict(tokenizers)
        sizes = [len(tokenizer.tokens) for tokenizer in tokenizers.values()]
        self.offsets = dict(zip(tokenizers, accumulate(sizes, initial=0), strict=False))

    @cached_property
    def tokens(self) -> Sequence[str]:
        """A token that several languages have is listed once for each."""
        return [token for tokenizer in self.tokenizers.values() for token in tokenizer.tokens]

    @property
    def unknown_ids(self) -> Sequence[int]:
        return [self.offsets[name] + index for name, part in self.tokenizers.items() for index in part.unknown_ids]

    @property
    def pad_id(self) -> int | None:
        pads = (self.offsets[name] + part.pad_id for name, part in self.tokenizers.items() if part.pad_id is not None)
        return next(pads, None)

    def decode(self, ids: Sequence[int]) -> str:
        names, offsets = list(self.offsets), list(self.offsets.values())
        runs = groupby(ids, lambda index: names[bisect_right(offsets, index) - 1])
        texts = (self.tokenizers[name].decode([index - self.offsets[name] for index in run]) for name, run in runs)
        return " ".join(filter(None, texts))

    def files(self) -> dict[str, bytes]:
        files = {DESCRIPTION_FILE: json_file({"type": self.kind, "offsets": self.offsets})}
        for name, tokenizer in self.tokenizers.items():
            files |= {f"{name}/{file}": content for file, content in tokenizer.files().items()}
        return files

    def encode_batches(self, texts: Texts, languages: Texts | None = None) -> Iterator[pa.ListArray]:
        choices = choose_languages(texts, languages, list(self.tokenizers))
        start = 0
        for batch in batches(texts):
            yield as_lists(self._encode_mixed(batch, choices[start : start + len(batch)]), null_mask(batch))
            start += len(batch)

    def count(self, texts: Texts, languages: Texts | None = None) -> np.ndarray:
        choices = choose_languages(texts, languages, list(self.tokenizers))
        counts = np.zeros(len(texts), np.int64)
        for choice, tokenizer in enumerate(self.tokenizers.values()):
            counts[choices == choice] = tokenizer.count(texts.filter(pa.array(choices == choice)))
        return counts

    def _encode(self, batch: pa.StringArray) -> Encoded:
        raise PrepError(f"{_NO_LANGUAGES}.")

    def _encode_mixed(self, batch: pa.StringArray, choices: np.ndarray) -> Encoded:
        lengths = np.zeros(len(batch), np.int64)
        parts = []
        for choice, (name, tokenizer) in enumerate(self.tokenizers.items()):
            encoded = tokenizer.encode(batch.filter(choices == choice))
            lengths[choices == choice] = list_lengths(encoded)
            parts.append(np.asarray(encoded.flatten()) + self.offsets[name])
        owners = np.repeat(choices, lengths)
        ids = np.empty(len(owners), np.int32)
        for choice, part in enumerate(parts):
            ids[owners == choice] = part
        return ids, lengths


def choose_languages(texts: Texts, languages: Texts | None, names: Sequence[str]) -> np.ndarray:
    """Each row's position in `names`. A row with no transcript needs no language."""
    if languages is None:
        raise PrepError(f"{_NO_LANGUAGES}.")
    choices = pc.index_in(languages.cast(pa.string()), pa.array(names, pa.string()))
    strays = languages.filter(pc.and_(choices.is_null(), texts.is_valid()))
    if strays.null_count:
        raise PrepError(f"{_NO_LANGUAGES}, and {strays.null_count:,} have none.")
    if len(strays):
        stray = str(strays[0].as_py())
        raise PrepError(f"There is no tokenizer for the language '{stray}'. {suggest(stray, names)}")
    return zero_for_null(choices)

"""One tokenizer for each language, in one range of ids, as NeMo's `AggregateTokenizer` numbers them."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError, suggest
from prep.text.batches import Texts, list_lengths
from prep.text.languages.choice import matching_codes
from prep.text.tokenizers.base import DESCRIPTION_FILE, Encoded, Tokenizer, encode_in_groups, json_file

_NO_LANGUAGES = "With one tokenizer per language, every transcript needs a `lang`"


class PerLanguage(Tokenizer):
    """A tokenizer for each language.

    An id is the language's own plus the vocabulary sizes of the languages before it.
    """

    kind = "per_language"

    def __init__(self, tokenizers: Mapping[str, Tokenizer]) -> None:
        self.tokenizers = dict(tokenizers)
        sizes = [len(tokenizer.tokens) for tokenizer in tokenizers.values()]
        self.offsets = dict(zip(tokenizers, accumulate(sizes, initial=0), strict=False))

    @cached_property
    def tokens(self) -> Sequence[str]:
        """Each id's token. One that several languages have is listed once for each."""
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
        parts, offsets = list(self.tokenizers.values()), list(self.offsets.values())

        def encode(choice: int, batch: pa.StringArray) -> Encoded:
            encoded = parts[choice].encode(batch)
            return np.asarray(encoded.flatten()) + offsets[choice], list_lengths(encoded)

        yield from encode_in_groups(texts, choices, encode)

    def count(self, texts: Texts, languages: Texts | None = None) -> np.ndarray:
        choices = choose_languages(texts, languages, list(self.tokenizers))
        counts = np.zeros(len(texts), np.int64)
        for choice, tokenizer in enumerate(self.tokenizers.values()):
            counts[choices == choice] = tokenizer.count(texts.filter(pa.array(choices == choice)))
        return counts

    def _encode(self, batch: pa.StringArray) -> Encoded:
        raise PrepError(f"{_NO_LANGUAGES}.")


def choose_languages(texts: Texts, languages: Texts | None, names: Sequence[str]) -> np.ndarray:
    """Each row's position in `names`, however either spells the language. A row with no text needs none."""
    if languages is None:
        raise PrepError(f"{_NO_LANGUAGES}.")
    spelt = languages.cast(pa.string())
    needed = spelt.filter(texts.is_valid())
    if needed.null_count:
        raise PrepError(f"{_NO_LANGUAGES}, and {needed.null_count:,} have none.")
    values, positions = pc.unique(needed), [0]
    for lang in values.to_pylist():
        found = matching_codes(lang, names)
        if len(found) > 1:
            raise PrepError(f"The language '{lang}' could be {' or '.join(found)}. Give it a tokenizer of its own.")
        if not found:
            raise PrepError(f"There is no tokenizer for the language '{lang}'. {suggest(lang, names)}")
        positions.append(names.index(found[0]))
    return np.array(positions, np.int16)[np.asarray(pc.index_in(spelt, values).fill_null(-1)) + 1]

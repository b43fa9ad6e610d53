"""Counting tokens with whatever `--tokenizer` names."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.bin_estimation.options import LengthOptions
from prep.core.errors import PrepError
from prep.text.batches import Texts, zero_for_null

if TYPE_CHECKING:
    from prep.text.tokenizers import Tokenizer

CHAR = "char"
_CHECKED_ROWS, _CHECKED_BATCHES, _MANY_UNKNOWN = 100, 20, 0.05


class TokenCounter:
    """Counts tokens in texts. It loads its tokenizer at the first count, because 1D bins on audio need none."""

    def __init__(self, options: LengthOptions) -> None:
        self._options = options
        self.notes: list[str] = []
        self._checks_left = _CHECKED_BATCHES

    def count(self, texts: Texts, languages: Texts | None) -> np.ndarray:
        """Count the tokens of each text. A null has 0."""
        if self._tokenizer is None:
            return zero_for_null(pc.utf8_length(texts)).astype(np.int64)
        if not self.notes:
            self._note_unknown(self._tokenizer, texts, languages)
        return self._tokenizer.count(texts, languages)

    def _note_unknown(self, tokenizer: "Tokenizer", texts: Texts, languages: Texts | None) -> None:
        """Note a high share of unknown tokens, since a tokenizer made for other text still gives lengths."""
        from prep.text.tokenizers.unknowns import unknown_counts

        if len(texts) == 0 or self._checks_left == 0:
            return
        self._checks_left -= 1
        sample = np.unique(np.linspace(0, len(texts) - 1, _CHECKED_ROWS, dtype=np.int64))
        labels = tokenizer.encode(texts.take(sample), None if languages is None else languages.take(sample))
        share = unknown_counts(labels, tokenizer).sum() / max(1, len(labels.flatten()))
        if share > _MANY_UNKNOWN:
            self.notes.append(
                f"About {share:.0%} of the tokens are unknown to the tokenizer. Texts are counted as they stand, "
                "so check their case and punctuation, or give a pipeline with clean_text as INPUT."
            )

    def count_prompted(self, texts: pa.Array, languages: Texts | None) -> np.ndarray:
        """As `count`, for texts that often repeat and may hold the audio locator tag, which is one token."""
        if self._options.langs:
            return self._count_with_tag(texts, languages)
        coded = pc.dictionary_encode(texts)
        return self._count_with_tag(coded.dictionary, None)[np.asarray(coded.indices)]

    def _count_with_tag(self, texts: pa.Array, languages: Texts | None) -> np.ndarray:
        tag = self._options.audio_locator_tag
        if not pc.any(pc.match_substring(texts, tag)).as_py() or self._knows_tag:
            return self.count(texts, languages)
        # Training adds the tag to the tokenizer as a special token, and the text on each side is then split alone.
        pieces = pc.split_pattern(texts, tag)
        owners = np.asarray(pc.list_parent_indices(pieces))
        counts = self.count(pieces.flatten(), None if languages is None else languages.take(owners))
        return np.bincount(owners, counts + 1).astype(np.int64) - 1

    @cached_property
    def _knows_tag(self) -> bool:
        return self._tokenizer is not None and self._options.audio_locator_tag in self._tokenizer.tokens

    @cached_property
    def _tokenizer(self) -> "Tokenizer | None":
        options = self._options
        if not options.tokenizer:
            raise PrepError(
                "These bins depend on the lengths of texts, so name the tokenizer that training will use: "
                "`-t char`, `-t tokenizer.model` (SentencePiece), or `-t` and a Hugging Face name."
            )
        if set(options.tokenizer) == {CHAR}:
            return None
        if CHAR in options.tokenizer:
            raise PrepError(f"`{CHAR}` cannot be one of several tokenizers. Give that language a vocabulary file.")
        from prep.text.tokenizers import PerLanguage, load_tokenizer

        parts = [load_tokenizer(name, trust_remote_code=options.trust_remote_code) for name in options.tokenizer]
        return PerLanguage(dict(zip(options.langs, parts, strict=True))) if options.langs else parts[0]

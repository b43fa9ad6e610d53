"""SentencePiece's token counts, from one encoding of each distinct word.

A row's count is the sum of its words' counts if no piece or normalisation rule spans a space. For a
unigram model there is one more condition. It adds up scores along the row in 32-bit floats, so where two
ways to split a word nearly tie, the words before it can decide which wins. Each word is therefore encoded
twice, with every score raised and lowered by a margin. If the counts agree, any split of another
length loses by more than that margin, and rounding cannot choose it. Other rows are left to the caller.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sentencepiece import SentencePieceProcessor

from prep.text.batches import Texts, batches

_SPACE = "▁"
_STOCK_NORMALISERS = ("identity", "nfkc", "nfkc_cf", "nmt_nfkc", "nmt_nfkc_cf")

_MARGIN = 2**-7
_MAX_WORD_STEPS = 24
_MAX_ROW_SCORE = 2**12  # below it an addition is off by at most 2**-13, so two splits of a word by less than the margin
_UNKNOWN_PENALTY = 10  # an unknown character scores this much below the worst piece

_MAX_REMEMBERED_WORDS = 1_000_000
_BATCH_BYTES = 1 << 22
_THREADS = 4


class WordCounter:
    """A word's measure is a complex number, so that one sum adds two things: pieces, and a bound on their score."""

    def __init__(self, processors: Sequence[SentencePieceProcessor], worst_score: float) -> None:
        self._processors = processors
        self._unknown = processors[0].unk_id()
        self._worst_score = worst_score
        self._measures: dict[str, complex] = {}

    def count(self, texts: Texts) -> np.ndarray:
        """Each row's number of pieces, or -1 where only encoding the whole row can tell."""
        counts = [np.zeros(0, np.int64)]
        threads = min(pa.cpu_count(), _THREADS)
        with ThreadPoolExecutor(threads) as pool:
            for group in batches(texts, _BATCH_BYTES * threads * 4):
                counts += pool.map(self._count_batch, batches(group, _BATCH_BYTES))
                if len(self._measures) > _MAX_REMEMBERED_WORDS:
                    self._measures.clear()
        return np.concatenate(counts)

    def _count_batch(self, batch: pa.StringArray) -> np.ndarray:
        rows = pc.split_pattern(batch.fill_null("") if batch.null_count else batch, " ")
        words = rows.values.dictionary_encode()
        measures = self._measure_all(words.dictionary.to_pylist()).take(np.asarray(words.indices))
        sums = np.add.reduceat(measures, np.asarray(rows.offsets)[:-1])  # even an empty row has one word, ""
        # 32-bit floats count exactly up to 2**24.
        return np.where((sums.imag < _MAX_ROW_SCORE) & (sums.real < 2**24), sums.real, -1).astype(np.int64)

    def _measure_all(self, words: list[str]) -> np.ndarray:
        new_words = list(filterfalse(self._measures.__contains__, words))
        encodings = [processor.encode(new_words, num_threads=1) for processor in self._processors]
        self._measures.update(zip(new_words, map(self._measure, new_words, encodings[0], encodings[-1]), strict=True))
        return np.fromiter(map(self._measures.__getitem__, words), np.complex64, len(words))

    def _measure(self, word: str, raised: list[int], lowered: list[int]) -> complex:
        steps, worst = len(raised), self._worst_score
        if worst and self._unknown in raised:  # a run of unknown characters is one token, but many additions
            steps, worst = len(self._processors[0].normalize(word)), worst + _UNKNOWN_PENALTY
        sure = len(raised) == len(lowered) and _SPACE not in word and (steps <= _MAX_WORD_STEPS or not worst)
        return complex(len(raised), steps * worst if sure else _MAX_ROW_SCORE)


def word_counter(serialized: bytes) -> WordCounter | None:
    """None unless the model provably treats each word alone."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model: Any = ModelProto.FromString(serialized)
    if not _splits_at_spaces(model):
        return None
    if model.trainer_spec.model_type == model.trainer_spec.BPE:
        return WordCounter([SentencePieceProcessor(model_proto=serialized)], worst_score=0)  # it adds no scores
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM or not _characters_are_pieces(model):
        return None
    worst_score = max(abs(piece.score) for piece in model.pieces) + 1  # the 1 leaves room for a word's losing splits
    if model.trainer_spec.byte_fallback:  # unknown characters then hide behind known ids
        worst_score += _UNKNOWN_PENALTY
    moved = [_with_scores_moved(ModelProto.FromString(serialized), step) for step in (_MARGIN, -_MARGIN)]
    return WordCounter(moved, worst_score)


def _splits_at_spaces(model: Any) -> bool:
    rules = model.normalizer_spec
    return (
        rules.name in _STOCK_NORMALISERS
        and not rules.normalization_rule_tsv
        and rules.add_dummy_prefix
        and rules.remove_extra_whitespaces
        and rules.escape_whitespaces
        and not model.trainer_spec.treat_whitespace_as_suffix
        and any(piece.piece == _SPACE and piece.type == piece.NORMAL for piece in model.pieces)
        and not any(_SPACE in piece.piece[1:] or " " in piece.piece for piece in model.pieces)
    )


def _characters_are_pieces(model: Any) -> bool:
    """If so, the margin applies to every choice: unknown and user-defined tokens, scored apart, have no rival."""
    pieces = {piece.piece for piece in model.pieces if piece.type == piece.NORMAL}
    characters = set("".join(pieces))
    user_defined = [piece.piece for piece in model.pieces if piece.type == piece.USER_DEFINED]
    return characters <= pieces and not any(set(piece) <= characters for piece in user_defined)


def _with_scores_moved(model: Any, step: float) -> SentencePieceProcessor:
    for piece in model.pieces:
        piece.score += step
    return SentencePieceProcessor(model_proto=model.SerializeToString())

"""SentencePiece's token counts, from one encoding of each distinct word.

A row's count is the sum of its words' counts if no piece or normalisation rule spans a space. For a
unigram model there is one more condition. It adds up scores along the row in 32-bit floats, so where two
ways to split a word nearly tie, the words before it can decide which wins. Each word is therefore encoded
twice, with every score raised and lowered by a margin. If the counts agree, any split of another
length loses by more than that margin, and rounding cannot choose it. Other rows are left to the caller.
"""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sentencepiece import SentencePieceProcessor

from prep.text.batches import Texts, batches
from prep.text.tokenizers.base import end_to_end
from prep.text.words import SPACE_MARK, Chunks, cut_at_spaces

_STOCK_NORMALISERS = ("identity", "nfkc", "nfkc_cf", "nmt_nfkc", "nmt_nfkc_cf")

_MARGIN = 2**-7
_MAX_WORD_STEPS = 24
_MAX_ROW_SCORE = 2**12  # below it an addition is off by at most 2**-13, so two splits of a word by less than the margin
_UNKNOWN_PENALTY = 10  # an unknown character scores this much below the worst piece

_MAX_REMEMBERED_BYTES = 1 << 23
_GROUP_BYTES = 1 << 25
_BATCH_BYTES = 1 << 22  # one thread's share of a group
_NEW_WORD_BYTES = 1 << 16


class WordCounter:
    """Counts pieces word by word.

    A word's measure is complex, so that one sum adds its pieces and a bound on their score.
    """

    def __init__(self, processors: Sequence[SentencePieceProcessor], worst_score: float) -> None:
        self._processors = processors
        self._worst_score = worst_score
        self._known = pa.array([], pa.string()), np.zeros(0, np.complex64)

    def count(self, texts: Texts) -> np.ndarray:
        """Each row's number of pieces, or -1 where only encoding the whole row can tell."""
        counts = [np.zeros(0, np.int64)]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            for group in batches(texts, _GROUP_BYTES):
                parts = list(pool.map(cut_at_spaces, batches(group, _BATCH_BYTES)))
                counts += pool.map(_add_up, parts, self._recall([part.distinct for part in parts], pool))
        return np.concatenate(counts)

    def _recall(self, parts: list[pa.StringArray], pool: Executor) -> list[np.ndarray]:
        """The measures of each part's words. Only words not met before are encoded."""
        known, measures = self._known
        merged = pa.concat_arrays([known, *parts]).dictionary_encode()  # numbered as they first appear
        new_words = batches(merged.dictionary.slice(len(known)), _NEW_WORD_BYTES)
        measures = np.concatenate([measures, *pool.map(self._measure, new_words)])
        if merged.dictionary.nbytes < _MAX_REMEMBERED_BYTES:
            self._known = merged.dictionary, measures
        starts = np.cumsum([len(known), *map(len, parts[:-1])])
        return np.split(measures[np.asarray(merged.indices)], starts)[1:]

    def _measure(self, words: pa.StringArray) -> np.ndarray:
        spellings, first = words.to_pylist(), self._processors[0]
        ids, pieces = end_to_end(first.encode(spellings, num_threads=1))
        sure = ~np.asarray(pc.match_substring(words, SPACE_MARK))
        score = pieces * self._worst_score
        if self._worst_score:
            steps = pieces.copy()
            # A run of unknown characters is one token, but many additions.
            for word in set(np.repeat(np.arange(len(words)), pieces)[ids == first.unk_id()].tolist()):
                steps[word] = len(first.normalize(spellings[word]))
                score[word] = steps[word] * (self._worst_score + _UNKNOWN_PENALTY)
            rival_pieces = list(map(len, self._processors[1].encode(spellings, num_threads=1)))
            sure &= (pieces == rival_pieces) & (steps <= _MAX_WORD_STEPS)
        return (pieces + 1j * np.where(sure, score, _MAX_ROW_SCORE)).astype(np.complex64)


def _add_up(words: Chunks, measures: np.ndarray) -> np.ndarray:
    has_words = np.diff(words.row_starts) > 0
    sums = np.zeros(len(has_words), np.complex64)
    sums[has_words] = np.add.reduceat(measures.take(words.indices), words.row_starts[:-1][has_words])
    exact = sums.real < 2**24  # as far as 32-bit floats can count
    return np.where(exact & (sums.imag < _MAX_ROW_SCORE), sums.real, -1).astype(np.int64)


def word_counter(serialized: bytes) -> WordCounter | None:
    """Return a counter for a model that provably treats each word alone, and otherwise None."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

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
        and any(piece.piece == SPACE_MARK and piece.type == piece.NORMAL for piece in model.pieces)
        and not any(SPACE_MARK in piece.piece[1:] or " " in piece.piece for piece in model.pieces)
    )


def _characters_are_pieces(model: Any) -> bool:
    """Whether unknown and user-defined tokens, scored apart, have no rival, so that the margin covers every choice."""
    pieces = {piece.piece for piece in model.pieces if piece.type == piece.NORMAL}
    characters = set("".join(pieces))
    user_defined = [piece.piece for piece in model.pieces if piece.type == piece.USER_DEFINED]
    return characters <= pieces and not any(set(piece) <= characters for piece in user_defined)


def _with_scores_moved(model: Any, step: float) -> SentencePieceProcessor:
    for piece in model.pieces:
        piece.score += step
    return SentencePieceProcessor(model_proto=model.SerializeToString())

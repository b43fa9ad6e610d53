"""The check on transcripts that a speech recogniser made up."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.checks.audio import silent
from prep.checks.base import Corpus, Finding, check
from prep.checks.transcripts import without_tags
from prep.core import columns, spill
from prep.core.model_labels import flags, model_labelled
from prep.text.letters import count_letters
from prep.text.loops import find_loops

_NO_SPEECH = 0.5
_MIN_EQUAL_ROWS, _MIN_LETTERS = 4, 8
_SHOWN_CHARACTERS = 60


@check(
    "warning",
    [columns.TEXT],
    "Transcripts that look made up",
    "A speech recogniser loops, or writes words where nobody speaks. A model that trains on them learns to do so too.",
    sharper_with=[columns.LEVEL],
)
def hallucination(corpus: Corpus) -> Finding:
    loops = find_loops(corpus.rows[columns.TEXT])
    badness = np.zeros(len(corpus), np.float32)
    badness[list(loops)] = [loop.repeated for loop in loops.values()]
    silence = silent.find(corpus) if corpus.has(columns.LEVEL) else None
    filled, no_speech = flags(corpus.rows, columns.FILLED), corpus.numbers(columns.NO_SPEECH)
    is_no_speech = filled & (no_speech > np.maximum(corpus.numbers(columns.HYPOTHESIS_CONFIDENCE), _NO_SPEECH))
    unspoken = _with_words(corpus, is_no_speech | silence.mask if silence else is_no_speech)
    unfinished, equal = filled & flags(corpus.rows, columns.UNFINISHED), _equal_neighbours(corpus)

    def describe(row: int) -> str:
        if loop := loops.get(row):
            return f"it repeats {loop.unit[:_SHOWN_CHARACTERS]!r} {loop.times} times"
        if unspoken[row] and silence and silence.mask[row]:
            return f"it has words, but {silence.describe(row)}"
        if unspoken[row]:
            return f"the model was {no_speech[row]:.0%} sure that nobody speaks, and less sure of its words"
        if unfinished[row]:
            return "the model was still writing at its limit of tokens"
        return f"it is one of {equal[row]} segments in a row with the same words"

    return Finding((badness > 0) | unspoken | unfinished | (equal >= _MIN_EQUAL_ROWS), describe, badness)


def _with_words(corpus: Corpus, mask: np.ndarray) -> np.ndarray:
    """Keep, of the masked rows, those that have words outside tags such as `[silence]`."""
    worded = mask.copy()
    if len(rows := np.flatnonzero(mask)):
        worded[rows] = count_letters(without_tags(spill.taken(corpus.rows[columns.TEXT], rows))).amounts > 0
    return worded


def _equal_neighbours(corpus: Corpus) -> np.ndarray:
    """For each row, the length of its run of model-labelled segments of one file with the same words.

    Whisper is prompted with its last words in a long recording, so a loop goes on from segment to segment.
    """
    media = next((name for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if corpus.has(name)), None)
    counts = model_labelled(corpus.rows) & ~flags(corpus.rows, columns.FILLED)
    if media is None or not counts.any():
        return np.zeros(len(corpus), np.int8)
    counts = _with_words(corpus, counts & (corpus.letters.amounts >= _MIN_LETTERS))
    keys, files, offsets = corpus.letters.keys, corpus.rows[media].cast(pa.string()), corpus.numbers(columns.OFFSET)
    same_file = np.asarray(pc.equal(files[1:], files[:-1]).fill_null(False))
    goes_on = counts[1:] & counts[:-1] & (keys[1:] == keys[:-1]) & same_file & (offsets[1:] > offsets[:-1])
    runs = np.cumsum(np.concatenate([[True], ~goes_on]))
    return np.bincount(runs)[runs]

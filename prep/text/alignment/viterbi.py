"""The best path of a few words through a few seconds of emissions, where words and speech may both be left out.

Beside CTC's states, each edge of a word has one for being out of the text. It takes any speech and passes over any
word, at a cost for each letter. A word therefore stays only if it fits better than leaving it out would.
"""

from typing import NamedTuple

import numpy as np

from prep.text.alignment.alphabet import BLANK
from prep.text.alignment.hypothesis import Hypothesis
from prep.text.alignment.transcript import NO_BREAK, Transcript

# Costs are in nats. First those of each letter that is left out, of the speech or of the text.
UNTRANSCRIBED = 1.5
UNSPOKEN = 1.5
# Then those of leaving the text, or coming back. They also settle on which side of a gap a repeated "the" belongs.
SWITCH = 3.0
NO_PUNCTUATION = 1.0
NO_PAUSE, _FULL_PAUSE = 3.0, 0.4
INSIDE_A_WORD = 40.0
# For each second outside a row's stated times, up to a few, so that a repeated phrase is found nearest to them.
_OUTSIDE, _MAX_OUTSIDE = 0.3, 1.5

_TICKS = 10  # to a nat: integers make the way back exact
_NEVER = 1 << 28


class WordSpan(NamedTuple):
    """A word that was found. Times are in frames."""

    word: int
    start: float
    end: float
    score: float
    follows: bool
    """No speech was left out between the word that was found before it and this one."""


class Block(NamedTuple):
    """The words and the steps of the hypothesis that one search covers."""

    words: np.ndarray
    """Numbers in the transcript, of words that have letters. They need not be consecutive."""
    steps: np.ndarray
    """Numbers among the hypothesis's steps. Where they leap, the path is out of the text."""
    starts_in_text: bool
    ends_in_text: bool


def _ticks(nats: np.ndarray) -> np.ndarray:
    return np.rint(nats * _TICKS).astype(np.int32)


class Viterbi:
    """The search for the best path through one block."""

    def __init__(self, hyp: Hypothesis, text: Transcript, block: Block, stated: tuple[float, float]) -> None:
        """`stated` has the frames between which the text is said to lie."""
        self._block, self._frames = block, hyp.steps[block.steps]
        words, alphabet = block.words, hyp.alphabet
        letters = "".join([text.words[word].letters for word in words.tolist()])
        self._bounds = np.append(0, np.cumsum(text.bounds[words + 1] - text.bounds[words]))

        # A model of subwords may write a word in many ways, so each piece that ends at a letter is a state.
        pieces = np.full((min(alphabet.longest_piece, len(letters)), len(letters) + 1), -1)
        for size, row in enumerate(pieces, 1):
            row[size:] = [alphabet.numbers.get(letters[at : at + size], -1) for at in range(len(letters) - size + 1)]
        used = np.unique(np.append(pieces, (-1, BLANK)))
        self._columns = used.searchsorted(pieces)
        self._nats = hyp.losses(self._frames, used)
        self._losses = _ticks(self._nats)
        self._losses[:, 0] = self._losses[np.flatnonzero(np.diff(block.steps) != 1)] = _NEVER

        edges = np.append(self._frames, self._frames[-1] + 1)
        following = hyp.starts.searchsorted(edges)
        new_letters = hyp.starts.searchsorted(self._frames + 1) - following[:-1]
        self._untranscribed = _ticks(new_letters * UNTRANSCRIBED)
        self._unspoken = _ticks(self._bounds * UNSPOKEN)

        pause = hyp.pauses[following] * hyp.emissions.frame_seconds
        is_inside = ~hyp.starts_word[following]
        if len(hyp.ends):
            is_inside |= (following > 0) & (hyp.ends[following - 1] > edges)
        before, after = np.append(words[0] - 1, words), np.append(words, words[-1] + 1)
        has_break = (text.breaks[before + 1] != NO_BREAK) | (text.breaks[after] != NO_BREAK)
        # It is no fault that the text starts or ends, nor that a number is spoken in another way.
        is_open = np.concatenate([[True], text.is_nonstandard, [True]])
        is_expected = is_open[before + 1] | is_open[before + 2] | is_open[after] | is_open[after + 1]
        usual = SWITCH + NO_PUNCTUATION * ~has_break + NO_PAUSE * (1 - np.minimum(pause / _FULL_PAUSE, 1))[:, None]
        outside = np.abs(edges - edges.clip(*stated)) * hyp.emissions.frame_seconds
        by_time = INSIDE_A_WORD * is_inside + np.minimum(outside * _OUTSIDE, _MAX_OUTSIDE)
        self._switch = _ticks(np.where(is_expected, usual / 5, usual) + by_time[:, None])

    def placed(self) -> tuple[list[WordSpan], bool]:
        """The words on the best path, and whether that stays in the text after the last of them."""
        return self._trace(*self._costs())

    def _costs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The least cost of each state before each step: between tokens, in a token, and out of the text."""
        count, (sizes, places), bounds = len(self._frames), self._columns.shape, self._bounds
        between = np.full((count + 1, places), _NEVER, np.int32)
        tokens = np.full((count + 1, sizes, places), _NEVER, np.int32)
        # Less the cost of all the words before, so that passing over words is a running minimum.
        out = np.full((count + 1, len(bounds)), _NEVER, np.int32)
        (between if self._block.starts_in_text else out)[0, 0] = 0
        leaving, returning = self._switch - self._unspoken, self._switch + self._unspoken
        shifted = np.maximum(np.arange(places) - np.arange(1, sizes + 1)[:, None], 0)
        minimum, untranscribed, columns = np.minimum, self._untranscribed.tolist(), self._columns
        for step, (here, away) in enumerate(zip(between, out, strict=True)):
            at_edges = here.take(bounds)
            minimum.accumulate(minimum(away, at_edges + leaving[step]), out=away)
            here[bounds] = minimum(at_edges, away + returning[step])
            if step == count:
                break
            losses, emitting = self._losses[step], tokens[step + 1]
            minimum(minimum(tokens[step], here.take(shifted)) + losses.take(columns), _NEVER, out=emitting)
            minimum(here + losses[1], emitting[0] if sizes == 1 else emitting.min(axis=0), out=between[step + 1])
            np.add(away, untranscribed[step], out=out[step + 1])
        return between, tokens, out

    def _trace(self, between: np.ndarray, tokens: np.ndarray, out: np.ndarray) -> tuple[list[WordSpan], bool]:
        bounds, frames = self._bounds.tolist(), self._frames.tolist()
        edge_at = {place: edge for edge, place in enumerate(bounds)}
        starts, ends = [0.0] * bounds[-1], [0.0] * bounds[-1]
        emitted: list[list[float]] = [[] for _ in range(bounds[-1])]
        gaps: set[int] = set()
        step, place = len(frames), bounds[-1]
        is_out = not self._block.ends_in_text
        while step or place or is_out:
            if is_out:
                gaps.add(edge := edge_at[place])
                if step and out[step, edge] == out[step - 1, edge] + self._untranscribed[step - 1]:
                    step -= 1
                elif edge and out[step, edge] == out[step, edge - 1]:
                    place = bounds[edge - 1]
                else:
                    is_out = False
                continue
            cost = between[step, place]
            sizes = np.flatnonzero(tokens[step, :, place] == cost)
            if step and cost == between[step - 1, place] + self._losses[step - 1, 1]:
                step -= 1
                if place not in edge_at and self._nats[step, 1]:  # a letter that the word lacks
                    emitted[place - 1].append(self._nats[step, 1])
            elif len(sizes):
                size, end = int(sizes[0]) + 1, frames[step - 1] + 1
                column, is_held = self._columns[size - 1, place], True
                while is_held:
                    step -= 1
                    is_held = tokens[step, size - 1, place] <= between[step, place - size]
                    for letter in range(place - size, place):
                        emitted[letter].append(self._nats[step, column])
                place -= size
                times = np.linspace(frames[step], end, size + 1).tolist() if size > 1 else (frames[step], end)
                starts[place : place + size], ends[place : place + size] = times[:-1], times[1:]
            else:
                is_out = True

        found = []
        for edge, word in enumerate(self._block.words.tolist()):
            first, stop = bounds[edge], bounds[edge + 1]
            if emitted[first]:
                score = np.exp(-np.array([loss for losses in emitted[first:stop] for loss in losses])).mean()
                found.append(WordSpan(word, starts[first], ends[stop - 1], float(score), edge not in gaps))
        return found, len(bounds) - 1 not in gaps

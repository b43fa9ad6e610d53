"""A CTC model's hypothesis: its likeliest letters with their times, and the steps of a search through them."""

import numpy as np

from prep.text.alignment.alphabet import BLANK, Alphabet
from prep.text.alignment.emissions import Emissions
from prep.text.batches import code_points

MAX_LOSS = 10.0
"""The most, in nats, by which a token counts as less likely than its frame's best. Models are overconfident."""
_UNLISTED = 2.0  # the further loss of a token that is not among those kept
# A run of frames whose every letter has this loss is one step.
_QUIET = 7.0
_PAUSE_BETWEEN_WORDS = 0.25
# A model that marks fewer word edges writes a script without spaces.
_MAX_LETTERS_A_WORD = 15


class Hypothesis:
    """A CTC model's greedy hypothesis, as letters with their times in frames."""

    def __init__(self, emissions: Emissions, alphabet: Alphabet) -> None:
        self.emissions, self.alphabet = emissions, alphabet
        best = emissions.ids[:, 0]
        firsts = np.flatnonzero(np.diff(best.astype(np.int32), prepend=-1))
        tokens, ends = best[firsts], np.append(firsts[1:], len(best))
        pieces = alphabet.piece_of_token[tokens]
        lengths = np.array(list(map(len, alphabet.pieces)))[pieces]
        self.letters = "".join([alphabet.pieces[piece] for piece in pieces[lengths > 0].tolist()])
        self.codes = code_points(self.letters)

        token = np.repeat(np.arange(len(tokens)), lengths)
        nth = np.arange(len(token)) - (np.cumsum(lengths) - lengths)[token]
        share = (ends - firsts)[token] / lengths[token]
        self.starts = firsts[token] + nth * share
        self.ends = firsts[token] + (nth + 1) * share
        self.starts_token = np.append(nth == 0, True)
        self.pauses = np.append(self.starts, np.inf) - np.append(-np.inf, self.ends)
        """Before each letter, and after the last."""
        self.starts_word = self.starts_token.copy()
        edges = np.cumsum(alphabet.token_starts_word[tokens])[token]
        if len(edges) and edges[-1] * _MAX_LETTERS_A_WORD > len(edges):
            is_paused = self.pauses[1:-1] * emissions.frame_seconds >= _PAUSE_BETWEEN_WORDS
            self.starts_word[1:-1] = (np.diff(edges) > 0) | is_paused

        is_quiet = np.ones(len(best), bool)
        for ids, log_probs in zip(emissions.ids.T, emissions.log_probs.T, strict=True):
            is_quiet &= (alphabet.piece_of_token[ids] == BLANK) | (emissions.log_probs[:, 0] - log_probs > _QUIET)
        self.steps = np.flatnonzero(~(is_quiet & np.append(False, is_quiet[:-1])))
        """The first frame of each."""

    def letters_between(self, start: float, end: float) -> tuple[int, int]:
        """Return the range of the letters that start between two frames."""
        return int(self.starts.searchsorted(start)), int(self.starts.searchsorted(end))

    def losses(self, frames: np.ndarray, pieces: np.ndarray) -> np.ndarray:
        """(frames, pieces): by how many nats each is less likely than the frame's best. `pieces` is sorted."""
        log_probs = self.emissions.log_probs[frames].astype(np.float32)
        listed, found = log_probs[:, :1] - log_probs, self.alphabet.piece_of_token[self.emissions.ids[frames]]
        columns = pieces.searchsorted(found)
        columns[pieces.take(columns, mode="clip") != found] = len(pieces)
        losses = np.repeat(listed[:, -1:] + _UNLISTED, len(pieces) + 1, axis=1)
        for rank in reversed(range(found.shape[1])):
            losses[np.arange(len(frames)), columns[:, rank]] = listed[:, rank]
        return np.fmin(losses[:, :-1], MAX_LOSS)

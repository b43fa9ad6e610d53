"""Cutting a recording by its texts into segments, and saying why the rest of its speech is left out."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from prep.text.alignment.alphabet import Alphabet
from prep.text.alignment.emissions import Emissions
from prep.text.alignment.hypothesis import Hypothesis
from prep.text.alignment.limits import Limits
from prep.text.alignment.search import Run, find_runs, letter_count
from prep.text.alignment.transcript import Transcript

# The cost of a cut: by what ends there (nothing, a clause, a sentence), and for lack of a pause.
_CUT_COSTS = np.array([8.0, 5.0, 1.0])
_NO_PAUSE_COST, _FULL_PAUSE = 4.0, 0.5
_LOST_WORD_COST = 100.0
# A text belongs to its speech if this share of either is found in the other.
_MIN_SHARE = 0.25
_SHORTEST_BY_DEFAULT = 1.0
_DECIMALS = 3


class Passage(NamedTuple):
    """A text, and the part of the recording in which it is said to lie."""

    text: str
    lang: str | None = None
    offset: float | None = None
    duration: float | None = None
    is_book: bool = False
    """The text serves other recordings too, so most of it is not expected here."""


class TimedWord(NamedTuple):
    word: str
    start: float
    end: float
    score: float


class Segment(NamedTuple):
    """A cut of the recording. Its times count from the recording's start, and those of its words from its own."""

    start: float
    end: float
    text: str | None = None
    words: Sequence[TimedWord] = ()
    score: float | None = None
    reason: str | None = None
    """Why it is left out, if it is."""
    detail: str | None = None


@dataclass
class Alignment:
    """What became of one passage."""

    segments: list[Segment] = field(default_factory=list)
    mismatch: str | None = None
    """Why its text does not belong to the audio, if it does not."""
    unspoken: int = 0
    """The words that were not found. Of a book, only those between the first and the last that were."""


# A whole book serves many recordings.
_alphabet = lru_cache(1)(Alphabet)
_transcript = lru_cache(1)(Transcript)


def cut_recording(emissions: Emissions, passages: Sequence[Passage], limits: Limits) -> list[Alignment]:
    """Align each passage, and cut it. Speech within the passages' spans lies in one of the segments."""
    recording = _Recording(emissions, limits)
    alignments = recording.align(passages)
    for passage, alignment in zip(passages, alignments, strict=True):
        if not alignment.mismatch:
            alignment.segments = sorted([*alignment.segments, *recording.untranscribed(passage)], key=lambda s: s.start)
    return alignments


class _Recording:
    def __init__(self, emissions: Emissions, limits: Limits) -> None:
        self._hyp = Hypothesis(emissions, _alphabet(tuple(emissions.tokens.tolist())))
        self._limits, self._frame, self._seconds = limits, emissions.frame_seconds, emissions.seconds
        self._is_taken = np.zeros(len(self._hyp.letters), bool)
        self._earlier_ends = np.append(-np.inf, self._hyp.ends)
        self._later_starts = np.append(self._hyp.starts, np.inf)

    def _frames(self, passage: Passage, margin: float = 0) -> tuple[float, float]:
        start = passage.offset or 0
        end = self._seconds if passage.offset is None or passage.duration is None else start + passage.duration
        return max(start - margin, 0) / self._frame, min(end + margin, self._seconds) / self._frame

    def align(self, passages: Sequence[Passage]) -> list[Alignment]:
        texts = [_transcript(passage.text, self._hyp.alphabet, passage.lang) for passage in passages]
        stated = list(map(self._frames, passages))
        windows = [self._frames(passage, 0 if passage.is_book else self._limits.max_shift) for passage in passages]

        def search(at: int) -> list[Run]:
            return [] if self._lacks_script(texts[at]) else find_runs(self._hyp, texts[at], windows[at], stated[at])

        found = list(map(search, range(len(passages))))
        # In unclear speech two subtitles may claim the same letters. Both are then held to their own side.
        for a, b in pairwise(sorted((at for at, runs in enumerate(found) if runs), key=stated.__getitem__)):
            if found[a] and stated[a][0] < stated[b][0] and stated[a][1] < stated[b][1]:
                start, end = found[b][0][0].start, found[a][-1][-1].end
                # Where their spans overlap too, a longer stretch is two voices at once.
                if start < end and (
                    stated[a][1] <= stated[b][0] + 1 or (end - start) * self._frame <= self._limits.max_shift
                ):
                    edge = min(max((stated[a][1] + stated[b][0]) / 2, start), end)
                    windows[a], windows[b] = (windows[a][0], edge), (edge, windows[b][1])
                    found[a], found[b] = search(a), search(b)

        mismatches = list(map(self._mismatch, texts, found, stated))
        for run in (run for runs, mismatch in zip(found, mismatches, strict=True) if not mismatch for run in runs):
            self._take(run)
        return [
            Alignment(mismatch=mismatch) if mismatch else self._alignment(text, runs, passage.is_book)
            for passage, text, runs, mismatch in zip(passages, texts, found, mismatches, strict=True)
        ]

    def _alignment(self, text: Transcript, runs: list[Run], is_book: bool) -> Alignment:
        numbers = {word.word for run in runs for word in run}
        segments = [segment for run in runs for segment in self._cut(text, run)]
        expected = max(numbers) - min(numbers) + 1 if is_book else len(text.words)
        return Alignment(segments, unspoken=expected - len(numbers))

    def _lacks_script(self, text: Transcript) -> bool:
        return text.unknown_share > 0.5 and not self._hyp.alphabet.is_latin

    def _take(self, run: Run) -> None:
        """Mark a run's speech as used.

        Its words may reach past the hypothesis's letters, and neighbours' padding must stop short.
        """
        first, stop = self._hyp.letters_between(run[0].start, run[-1].end)
        self._is_taken[first:stop] = True
        self._later_starts[first] = min(self._later_starts[first], run[0].start)
        self._earlier_ends[stop] = max(self._earlier_ends[stop], run[-1].end)

    def _mismatch(self, text: Transcript, runs: list[Run], stated: tuple[float, float]) -> str | None:
        """Say why a text does not belong to its audio, or None if it does."""
        first, stop = self._hyp.letters_between(*stated)
        found = sum(letter_count(text, run) for run in runs)
        if runs and found >= _MIN_SHARE * min(len(text.letters), stop - first or np.inf):
            return None
        if self._lacks_script(text):
            return "the model has no letters for the text's script"
        if stop <= first:
            return "the model hears no speech in it"
        return (
            f"its text does not belong to it, or the model does not know such speech: {found / (stop - first):.0%} of "
            f"the speech is in the text. The model hears '{self._hypothesis_text(first, stop)}'"
        )

    def _hypothesis_text(self, first: int, stop: int, most: int = 60) -> str:
        letters, starts_word = self._hyp.letters, self._hyp.starts_word
        words = "".join(" " * int(starts_word[at]) + letters[at] for at in range(first, min(stop, first + most)))
        return words.strip() + "…" * (stop - first > most)

    def _padded(self, starts: np.ndarray, ends: np.ndarray, before: np.ndarray, after: np.ndarray) -> list[list[float]]:
        """Convert frames to seconds, with padding that reaches at most halfway to the speech on either side."""
        padding = self._limits.padding / self._frame
        starts, ends = (
            starts - np.clip((starts - before) / 2, 0, padding),
            ends + np.clip((after - ends) / 2, 0, padding),
        )
        last = np.floor(self._seconds * 10**_DECIMALS) / 10**_DECIMALS
        return (np.stack([starts, ends]) * self._frame).round(_DECIMALS).clip(0, last).tolist()

    def _cut(self, text: Transcript, run: Run) -> Iterator[Segment]:
        """Cut a run into segments within the limits, at punctuation and pauses where it can."""
        starts, ends = np.array([word.start for word in run]), np.array([word.end for word in run])
        first, stop = self._hyp.letters_between(starts[0], ends[-1])
        before, after = np.append(self._earlier_ends[first], ends[:-1]), np.append(starts[1:], self._later_starts[stop])
        lows, highs = self._padded(starts, ends, before, after)
        pauses = np.append(starts - before, np.inf) * self._frame
        costs = _CUT_COSTS[text.breaks[run[0].word : run[-1].word + 2]]
        costs += _NO_PAUSE_COST * (1 - np.minimum(pauses / _FULL_PAUSE, 1))
        forced = [0, *(1 + np.flatnonzero(pauses[1:-1] > self._limits.max_pause)).tolist(), len(run)]
        shortest = self._limits.min_seconds
        if shortest is None:
            is_whole = len(run) == len(text.words) and highs[-1] - lows[0] < _SHORTEST_BY_DEFAULT
            shortest = 0 if is_whole else min(_SHORTEST_BY_DEFAULT, self._limits.max_seconds / 2)
        for a, b in pairwise(forced):
            for low, high, fits in _best_cuts(lows[a:b], highs[a:b], costs[a:b], shortest, self._limits.max_seconds):
                yield self._segment(text, run[a + low : a + high], lows[a + low], highs[a + high - 1], fits, shortest)

    def _segment(self, text: Transcript, run: Run, start: float, end: float, fits: bool, shortest: float) -> Segment:
        def inside(frame: float) -> float:
            return round(min(max(frame * self._frame, start), end) - start, _DECIMALS)

        words = [TimedWord(text.between(n, n), inside(a), inside(b), round(score, 3)) for n, a, b, score, _ in run]
        score = round(sum(word.score for word in run) / len(run), 3)
        segment = Segment(start, end, text.between(run[0].word, run[-1].word), words, score)
        if not fits:
            is_short = end - start < shortest
            limit = f"min_seconds ({shortest:g})" if is_short else f"max_seconds ({self._limits.max_seconds:g})"
            detail = f"'{segment.text}' lasts {end - start:.2f} s, and no cut brings it within {limit}"
            return segment._replace(reason="too_short" if is_short else "too_long", detail=detail)
        if score < self._limits.min_score:
            detail = f"'{segment.text}' scores {score:g}, which is under min_score ({self._limits.min_score:g})"
            return segment._replace(reason="low_alignment_score", detail=detail)
        return segment

    def untranscribed(self, passage: Passage) -> Iterator[Segment]:
        """The speech in a passage's span that no segment has so far."""
        hyp = self._hyp
        first, stop = hyp.letters_between(*self._frames(passage))
        left = first + np.flatnonzero(~self._is_taken[first:stop])
        self._is_taken[first:stop] = True
        if not len(left):
            return
        is_apart = (np.diff(left) > 1) | (hyp.pauses[left[1:]] * self._frame > self._limits.max_pause)
        firsts, lasts = left[np.append(True, is_apart)], left[np.append(is_apart, True)]
        neighbours = self._earlier_ends[firsts], self._later_starts[lasts + 1]
        starts, ends = np.maximum(hyp.starts[firsts], neighbours[0]), np.minimum(hyp.ends[lasts], neighbours[1])
        spans = self._padded(starts, ends, *neighbours)
        for a, b, start, end in zip(firsts.tolist(), lasts.tolist(), *spans, strict=True):
            if end > start:
                words = self._hypothesis_text(a, b + 1)
                detail = f"the text lacks what is said here, or has too little of it. The model hears '{words}'"
                yield Segment(start, end, reason="untranscribed", detail=detail)


def _best_cuts(
    starts: list[float], ends: list[float], costs: np.ndarray, shortest: float, longest: float
) -> list[tuple[int, int, bool]]:
    """Choose the ranges of words that lose the fewest and cost least to cut before.

    Each says whether it fits the limits.
    """
    totals: list[float] = [0.0]
    sources: list[int | None] = [None]
    opening = costs.tolist()
    # Where a segment that ends at this word may start, cheapest first.
    candidates: deque[int] = deque()
    offered = 0
    for stop, end in enumerate(ends, 1):
        while offered < stop and round(end - starts[offered], _DECIMALS) >= shortest:
            opening[offered] += totals[offered]
            while candidates and opening[candidates[-1]] >= opening[offered]:
                candidates.pop()
            candidates.append(offered)
            offered += 1
        while candidates and round(end - starts[candidates[0]], _DECIMALS) > longest:
            candidates.popleft()
        fits = bool(candidates) and opening[candidates[0]] <= totals[-1] + _LOST_WORD_COST
        totals.append(opening[candidates[0]] if fits else totals[-1] + _LOST_WORD_COST)
        sources.append(candidates[0] if fits else None)

    ranges: list[tuple[int, int, bool]] = []
    stop = len(ends)
    while stop:
        if (source := sources[stop]) is not None:
            ranges.append((source, stop, True))
        else:
            ranges.append((stop - 1, ranges.pop()[1] if ranges and not ranges[-1][2] else stop, False))
        stop = ranges[-1][0]
    return ranges[::-1]

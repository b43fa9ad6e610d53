"""Finding a transcript's words in a hypothesis: exact matches first, and a Viterbi search only between those."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise, takewhile

import numpy as np

from prep.text.alignment.anchors import find_matches
from prep.text.alignment.hypothesis import Hypothesis
from prep.text.alignment.transcript import NO_BREAK, SENTENCE, Transcript
from prep.text.alignment.viterbi import Block, Viterbi, WordSpan

# How far the search goes from a match, which is about 25 s of speech. This bounds its time and memory.
_REACH_WORDS, _REACH_STEPS = 80, 900
# The letters at a match's ends are searched too, since they may match by chance.
_MARGIN = 12
# A shorter run of words than about 14 Latin letters turns up by chance in any speech.
_MIN_BITS = 58
_STRAY_BITS = 36
_MAX_NONSTANDARD_WORDS = 12
_UNCHECKED_SCORE = 0.5
_PAUSE = 0.3

Run = list[WordSpan]
"""Words that follow each other in the text, and in the speech with nothing else between them."""


def find_runs(hyp: Hypothesis, text: Transcript, window: tuple[float, float], stated: tuple[float, float]) -> list[Run]:
    """The runs of words within `window`, in order of time. Both pairs are frames: `stated` is where it should lie."""
    runs: list[Run] = []
    for word in _with_nonstandard_words(hyp, text, list(_Search(hyp, text, window, stated).placed()), window):
        if text.is_nonstandard[word.word]:
            first, stop = hyp.letters_between(word.start, word.end)
            if text.is_another_number(word.word, hyp.letters[first:stop]):
                continue
        if runs and word.follows and word.word == runs[-1][-1].word + 1:
            runs[-1].append(word)
        else:
            runs.append([word])
    fewest = min(_MIN_BITS / text.bits, len(text.letters) / 2)
    trimmed = (_trimmed(text, run, hyp.emissions.frame_seconds) for run in runs)
    return [run for run in trimmed if letter_count(text, run) >= fewest]


def _trimmed(text: Transcript, run: Run, frame_seconds: float) -> Run:
    """Drop a word or two beyond a sentence's end or a pause, at an edge of the run where the text goes on.

    An unspoken paragraph and the speech in its place may both start with "And the".
    """

    def is_stray(words: Run) -> bool:
        return letter_count(text, words) * text.bits < _STRAY_BITS

    def is_break(edge: int, at: int) -> bool:
        is_paused = (run[at].start - run[at - 1].end) * frame_seconds > _PAUSE
        # Words that reach punctuation finish their clause, however the reader pauses.
        return text.breaks[run[at].word] == SENTENCE or (is_paused and edge == NO_BREAK)

    first, stop = 0, len(run)
    if (edge := text.breaks[run[0].word]) != SENTENCE:
        first = next(filter(partial(is_break, edge), takewhile(lambda at: is_stray(run[:at]), range(1, stop))), first)
    if (edge := text.breaks[run[-1].word + 1]) != SENTENCE:
        stop = next(
            filter(partial(is_break, edge), takewhile(lambda at: is_stray(run[at:]), range(stop - 1, first, -1))), stop
        )
    return run[first:stop]


def letter_count(text: Transcript, run: Run) -> int:
    return int(text.bounds[run[-1].word + 1] - text.bounds[run[0].word])


class _Search:
    def __init__(
        self, hyp: Hypothesis, text: Transcript, window: tuple[float, float], stated: tuple[float, float]
    ) -> None:
        self._hyp, self._text, self._window, self._stated = hyp, text, window, stated

    def placed(self) -> Iterator[WordSpan]:
        hyp, text = self._hyp, self._text
        step, last_step = hyp.steps.searchsorted(self._window).tolist()
        is_small = len(text.words) <= 2 * _REACH_WORDS and last_step - step <= 2 * _REACH_STEPS
        word: int | None = None
        for first, stop, shift in () if is_small else self._matched_words():
            starts, ends = text.bounds[first:stop] - shift, text.bounds[first + 1 : stop + 1] - shift
            middle = int(hyp.steps.searchsorted(hyp.starts[text.bounds[first] - shift]))
            found, follows = self._between(word, first, step, middle)
            yield from found
            times = zip(range(first, stop), hyp.starts[starts].tolist(), hyp.ends[ends - 1].tolist(), strict=True)
            for number, start, end in times:
                if text.words[number].letters:
                    yield WordSpan(number, start, end, 1.0, follows)
                    follows = True
            word, step = stop, int(hyp.steps.searchsorted(hyp.ends[ends[-1] - 1]))
        yield from self._between(word, None, step, last_step)[0]

    def _matched_words(self) -> Iterator[tuple[int, int, int]]:
        """Yield ranges of words that the hypothesis has exactly, and how many more letters the text has before them."""
        hyp, text = self._hyp, self._text
        skipped, stop = hyp.letters_between(*self._window)
        for match in find_matches(hyp.codes[skipped:stop], text.seeds):
            shift, margin = match.ref - match.hyp - skipped, min(_MARGIN, 1 + match.length // 6)
            low, high = text.bounds.searchsorted([match.ref + margin, match.ref + match.length - margin + 1])
            edges = low + np.flatnonzero(hyp.starts_word[text.bounds[low:high] - shift])
            if len(edges) and text.bounds[edges[-1]] > text.bounds[edges[0]]:
                yield int(edges[0]), int(edges[-1]), shift

    def _between(self, first: int | None, stop: int | None, step: int, last_step: int) -> tuple[list[WordSpan], bool]:
        """Search from the word after one match to the next match. None stands for an end of the recording."""
        text = self._text
        low, high = first or 0, len(text.words) if stop is None else stop
        words = _within_reach(low, high, _REACH_WORDS, first is not None, stop is not None)
        words = words[(words >= 0) & (words < len(text.words))]
        words = words[text.bounds[words + 1] > text.bounds[words]]
        steps = _within_reach(step, last_step, _REACH_STEPS, first is not None, stop is not None)
        if not len(words) or not len(steps):
            frames = self._hyp.steps
            start, end = self._hyp.letters_between(*frames.take([step, last_step], mode="clip"))
            return [], start == end
        block = Block(words, steps, first is not None, stop is not None)
        return Viterbi(self._hyp, text, block, self._stated).placed()


def _within_reach(low: int, high: int, reach: int, from_low: bool, from_high: bool) -> np.ndarray:
    """Return a short range whole.

    Of a long one, or one that runs backwards, return only what is near the ends asked for.
    """
    if 0 <= high - low <= 2 * reach:
        return np.arange(low, high)
    return np.append(np.arange(low, low + reach * from_low), np.arange(high - reach * from_high, high))


def _with_nonstandard_words(
    hyp: Hypothesis, text: Transcript, placed: list[WordSpan], window: tuple[float, float]
) -> Iterator[WordSpan]:
    """Give numbers, signs and abbreviations that were left out the speech between their neighbours, if it suits."""
    start, end = WordSpan(-1, window[0], window[0], 0, False), WordSpan(len(text.words), window[1], window[1], 0, False)
    for before, after in pairwise([start, *placed, end]):
        missing = range(before.word + 1, after.word)
        filled = []
        if 0 < len(missing) <= _MAX_NONSTANDARD_WORDS and text.is_nonstandard[missing.start : missing.stop].all():
            first, stop = hyp.letters_between(before.end, after.start)
            # Other speech may come before the text or after it, so there it reaches only to a pause.
            pauses = first + np.flatnonzero(hyp.pauses[first:stop] * hyp.emissions.frame_seconds > _PAUSE)
            if before is start and after is not end:
                first = pauses.max(initial=first)
            elif after is end and before is not start:
                stop = pauses[pauses > first].min(initial=stop)
            filled = _fill(hyp, text, missing, int(first), int(stop))
        yield from filled
        if after is not end:
            yield after._replace(follows=True) if filled else after


def _fill(hyp: Hypothesis, text: Transcript, numbers: range, first: int, stop: int) -> list[WordSpan]:
    """Time non-standard words by the hypothesis's letters from `first` to `stop`. Empty if those do not suit them."""
    words = text.words[numbers.start : numbers.stop]
    most = np.cumsum([word.max_spoken_letters for word in words])
    edges = first + np.flatnonzero(hyp.starts_word[first : stop + 1])[1:-1]
    if not 0 < stop - first <= most[-1] or len(edges) < len(words) - 1:
        return []
    score = _UNCHECKED_SCORE
    if least := min(word.similarity for word in words):
        from rapidfuzz.distance import Indel

        similarity = Indel.normalized_similarity("".join(word.letters for word in words), hyp.letters[first:stop])
        if similarity < least:
            return []
        score = max(score, similarity)
    # Several in a row share the speech by their written lengths, at the edges of the hypothesis's words.
    cuts = [first]
    for left, share in zip(range(len(words) - 2, -1, -1), most[:-1] / most[-1], strict=True):
        free = edges[: len(edges) - left][edges[: len(edges) - left] > cuts[-1]]
        cuts.append(int(free[np.abs(free - first - share * (stop - first)).argmin()]))
    spans = zip(numbers, pairwise([*cuts, stop]), strict=True)
    return [WordSpan(word, float(hyp.starts[a]), float(hyp.ends[b - 1]), score, True) for word, (a, b) in spans]

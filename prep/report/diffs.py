"""A transcript beside a hypothesis, as runs of words."""

from collections.abc import Iterator
from itertools import groupby

from prep.checks.base import Corpus
from prep.core import columns
from prep.core.errors import PrepError
from prep.text.error_rates import align_words
from prep.text.words import mixed_words


def diff_runs(reference: str, hypothesis: str, longest: int) -> Iterator[tuple[str, str]]:
    """Yield runs of words that are `equal`, `missing` from the hypothesis, or `added` in it.

    `longest` is in characters.
    """
    sides = (" ".join(mixed_words(side[:longest])) for side in (reference, hypothesis))
    for is_equal, run in groupby(align_words(*sides), lambda word: word.kind == "equal"):
        _, *texts = (" ".join(filter(None, side)) for side in zip(*run, strict=True))
        kinds = ["equal"] if is_equal else ["missing", "added"]
        yield from ((kind, words) for kind, words in zip(kinds, texts, strict=False) if words)


def word_diff(corpus: Corpus, row: int, longest: int) -> Iterator[tuple[str, str]]:
    """Compare a row's transcript with its hypothesis, as `diff_runs` does."""
    return diff_runs(*_as_scored(corpus, row), longest)


def _as_scored(corpus: Corpus, row: int) -> tuple[str, str]:
    """The row's transcript and hypothesis, in the form in which `transcribe` compares them."""
    from prep.stages.common.scoring import comparable, recorded_text_stages, row_languages

    values, stages = corpus.rows.slice(row, 1), recorded_text_stages(corpus.pipeline.get("stages", ()))
    languages = row_languages(values, stages, (corpus.options("transcribe") or {}).get("language"))
    try:
        hypothesis = comparable(values[columns.HYPOTHESIS], languages, stages)
    except PrepError:  # the version may have been built where more extras are installed
        hypothesis = comparable(values[columns.HYPOTHESIS], languages, ())
    return comparable(values[columns.TEXT], languages, ())[0].as_py() or "", hypothesis[0].as_py() or ""

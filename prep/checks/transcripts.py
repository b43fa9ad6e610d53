"""Checks on whether a transcript fits its audio and its tokenizer."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from prep import columns
from prep.checks.base import Corpus, Finding, check
from prep.text.batches import zero_for_null
from prep.text.ctc import frames_needed, frames_within

_DEVIATIONS = 3.5
_MAD_TO_STD = 1.4826
_MOST_SPREAD_UPWARDS = 0.25  # pauses widen the spread, but they only ever make a row slower
_LEAST_GROUP = 8
_LEAST_LACKING = 0.5  # seconds
_PAUSES = 3.0  # seconds; any row, however few its words, may have this much before and after them


class _Clock(NamedTuple):
    """A way to time a row."""

    unit: str
    least_spread: float
    """Of the log rate. A tighter corpus has no need of a tighter limit."""
    least_left_over: float


_WHOLE = _Clock("second", 0.16, _PAUSES)
# Pauses vary more than speech does, so this shows smaller faults. But noise in a pause counts as sound.
_SPOKEN = _Clock("second of sound", 0.24, _PAUSES / 2)


def letters_per_second(corpus: Corpus) -> np.ndarray:
    """NaN for a row with no letters or no duration."""
    amounts, seconds = corpus.letters.amounts, corpus.seconds
    return np.divide(amounts, seconds, out=np.full(len(corpus), np.nan), where=(amounts > 0) & (seconds > 0))


@check(
    "warning",
    [columns.TEXT, columns.DURATION],
    "Unlikely speaking rate",
    "There is far too much or too little text for the audio, so one of them is probably cut or wrong.",
)
def speaking_rate(corpus: Corpus) -> Finding:
    whole = _pace(corpus, corpus.seconds, _WHOLE)
    if not corpus.has(columns.SOUNDING):
        return whole
    sounding = corpus.numbers(columns.SOUNDING) * corpus.numbers(columns.SOURCE_SECONDS)
    spoken = _pace(corpus, np.minimum(sounding, corpus.seconds), _SPOKEN)
    return Finding(
        whole.mask | spoken.mask,
        lambda row: (whole if whole.mask[row] else spoken).describe(row),
        np.maximum(whole.badness, spoken.badness),  # type: ignore[arg-type]
    )


def _pace(corpus: Corpus, seconds: np.ndarray, clock: _Clock) -> Finding:
    """Rows whose log rate is far from their language's median, by more than a pause could explain."""
    amounts = corpus.letters.amounts
    is_timed = (seconds > 0) & (seconds < np.inf) & np.asarray(corpus.rows[columns.TEXT].is_valid())
    languages = corpus.shared(_languages)
    deviations, usual = np.zeros(len(corpus), np.float32), np.full(len(corpus), np.nan, np.float32)
    for language in np.flatnonzero(np.bincount(languages) >= _LEAST_GROUP):
        members = np.flatnonzero((languages == language) & is_timed)
        logs = np.log(np.maximum(amounts[members], 0.5) / seconds[members], dtype=np.float32)
        if len(worded := logs[amounts[members] > 0]) >= _LEAST_GROUP:
            centre = _median(worded)
            spread = max(_MAD_TO_STD * _median(np.abs(worded - centre)), clock.least_spread)
            spreads = np.where(logs > centre, min(spread, _MOST_SPREAD_UPWARDS), spread)
            deviations[members], usual[members] = np.abs(logs - centre) / spreads, np.exp(centre)
    needed = amounts / usual
    left_over = seconds - needed
    is_far = (left_over < -_LEAST_LACKING) | (left_over > np.clip(3 * needed, clock.least_left_over, _PAUSES))

    def describe(row: int) -> str:
        rate = corpus.letters.amount(row) / seconds[row]
        return f"it has {rate:.1f} letters a {clock.unit}, where {usual[row]:.1f} is usual"

    return Finding((deviations > _DEVIATIONS) & is_far, describe, deviations)


def _languages(corpus: Corpus) -> np.ndarray:
    return corpus.groups(columns.LANG)[0] if corpus.has(columns.LANG) else np.zeros(len(corpus), np.int8)


def _median(values: np.ndarray) -> float:
    # np.median imports numpy.ma, which takes longer than all the checks of a small corpus.
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


@check(
    "error",
    [columns.TEXT, columns.DURATION],
    "Too many labels for CTC",
    "CTC needs a frame for each label, and one between equal neighbours. With fewer, the loss is infinite.",
    sharper_with=[columns.LABELS],
)
def ctc_infeasible(corpus: Corpus) -> Finding:
    has_labels = corpus.has(columns.LABELS)
    rows = corpus.rows
    needed = frames_needed(rows[columns.LABELS]) if has_labels else zero_for_null(pc.utf8_length(rows[columns.TEXT]))
    needed = needed.astype(np.int32, copy=False)
    lacking = (needed - frames_within(corpus.seconds, corpus.ctc_frame_rate, corpus.ctc_window)).astype(np.float32)
    return Finding(
        lacking > 0,
        lambda row: (
            f"its {'labels' if has_labels else 'characters'} need {needed[row]} frames, "
            f"and {corpus.seconds[row]:.2f} s gives {needed[row] - lacking[row]:.0f}"
        ),
        lacking,
        f"The model is taken to give {corpus.ctc_frame_rate:g} frames a second.",
    )


@check(
    "warning",
    [columns.LABELS],
    "Tokens outside the vocabulary",
    "The model cannot write these. Replace them with clean_text, or add them with tokenize's `extend`.",
)
def unknown_tokens(corpus: Corpus) -> Finding:
    counts = np.nan_to_num(corpus.numbers(columns.UNKNOWN_TOKENS)).astype(np.int32)
    return Finding(
        counts > 0,
        lambda row: f"{counts[row]} of its {len(corpus.value(columns.LABELS, row))} labels are unknown",
        counts,
    )


@check(
    "error",
    [columns.MISMATCH],
    "Transcripts that do not match the audio",
    "A speech recogniser heard something else. Listen to a few: the transcripts may be swapped or shifted by a line.",
)
def transcript_mismatch(corpus: Corpus) -> Finding:
    mask, cer, wer = corpus.numbers(columns.MISMATCH) == 1, corpus.numbers(columns.CER), corpus.numbers(columns.WER)
    is_most = 2 * np.count_nonzero(mask) > np.count_nonzero(~np.isnan(cer))
    remark = "Most rows differ, so check that the model knows their language." if is_most else ""
    return Finding(mask, lambda row: f"CER {cer[row]:.2f} and WER {wer[row]:.2f} against what was heard", cer, remark)

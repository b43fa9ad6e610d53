"""Checks on whether a transcript fits its audio and its tokenizer."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.checks.audio import spoken_seconds
from prep.checks.base import Corpus, Finding, Fix, check, no_finding
from prep.core import columns, spill
from prep.media.audio.speech import upper_median
from prep.text.batches import batches, matching, strings, zero_for_null
from prep.text.ctc import frames_needed, frames_within
from prep.text.letters import DIGIT_AMOUNT, count_letters
from prep.text.markup import TAG, TAG_START

_DEVIATIONS, _USUAL_DEVIATIONS = 3.5, 2
_MAD_TO_STD = 1.4826
_MAX_SPREAD_UPWARDS = 0.25  # pauses widen the spread, but they only ever make a row slower
_MIN_GROUP = 8
_MIN_LACKING = 0.5  # seconds
_PAUSES = 3.0  # seconds; any row, however few its words, may have this much before and after them
# What is not read as it is written, with the fewest and the most letters that each match may add to a row's amount.
_UNSURE = {
    r"\p{Nd}": (1 - DIGIT_AMOUNT, 4),  # "a million", and "seven hundred and"
    r"[\p{Sc}\p{Sm}%‰&@#°/]": (0, 7),
    r"\b[A-Za-z]\b": (0, 4),  # spelling, letter by letter
}
_NO_OPTION = (
    "No option of this tokenizer adds them. If the text is right, accept these errors, or change to "
    "`tokenize: {type: sentencepiece, byte_fallback: true}`, which spells any character."
)


class _Timing(NamedTuple):
    """The limits for one measure of a row's time: its whole duration, or its speech alone."""

    unit: str
    least_spread: float
    """Of the log rate. A tighter corpus has no need of a tighter limit."""
    least_left_over: float
    easy_rate: float
    """Letters a second that are never too fast, even among rows that are spelt out slowly."""


class _RateOutliers(NamedTuple):
    mask: np.ndarray
    describe: Callable[[int], str]
    deviations: np.ndarray


_WHOLE = _Timing("second", 0.16, _PAUSES, 12)
# Pauses vary more than speech does, so this shows smaller faults. But noise in a pause counts as non-silent.
_SPOKEN = _Timing("second of speech", 0.24, _PAUSES / 2, 20)


def letters_per_second(corpus: Corpus) -> np.ndarray:
    """Return each row's speaking rate, with NaN where it has no letters or no duration."""
    amounts, seconds = corpus.letters.amounts, corpus.seconds
    return np.divide(amounts, seconds, out=np.full(len(corpus), np.nan), where=(amounts > 0) & (seconds > 0))


@check(
    "warning",
    [columns.TEXT, columns.DURATION],
    "Unlikely speaking rate",
    "There is far too much or too little text for the audio, so one of them is probably cut or wrong.",
)
def speaking_rate(corpus: Corpus) -> Finding:
    whole = _rate_outliers(corpus, corpus.seconds, _WHOLE)
    if not corpus.has(columns.SOUNDING):
        return Finding(*whole)
    seconds = spoken_seconds(corpus)
    spoken = _rate_outliers(corpus, seconds, _SPOKEN)
    # Where the speech itself has the usual pace, the rest of the row is pauses.
    is_odd = whole.mask & ~((spoken.deviations < _USUAL_DEVIATIONS) & (seconds < corpus.seconds / 2))
    return Finding(
        is_odd | spoken.mask,
        lambda row: (whole if is_odd[row] else spoken).describe(row),
        np.maximum(whole.deviations, spoken.deviations),
    )


def _rate_outliers(corpus: Corpus, seconds: np.ndarray, timing: _Timing) -> _RateOutliers:
    """Find the rows whose log rate is far from their language's median, by more than a pause could explain."""
    amounts = corpus.letters.amounts
    is_timed = (seconds > 0) & (seconds < np.inf) & np.asarray(corpus.rows[columns.TEXT].is_valid())
    languages = corpus.languages
    deviations, usual = np.zeros(len(corpus), np.float32), np.full(len(corpus), np.nan, np.float32)
    for language in np.flatnonzero(np.bincount(languages) >= _MIN_GROUP):
        members = np.flatnonzero((languages == language) & is_timed)
        logs = np.log(np.maximum(amounts[members], 0.5) / seconds[members], dtype=np.float32)
        if len(worded := logs[amounts[members] > 0]) >= _MIN_GROUP:
            centre = float(upper_median(worded))
            spread = max(_MAD_TO_STD * float(upper_median(np.abs(worded - centre))), timing.least_spread)
            spreads = np.where(logs > centre, min(spread, _MAX_SPREAD_UPWARDS), spread)
            deviations[members], usual[members] = np.abs(logs - centre) / spreads, np.exp(centre)
    needed = amounts / usual
    left_over = seconds - needed
    is_hurried = (left_over < -_MIN_LACKING) & (amounts > timing.easy_rate * seconds)
    is_far = is_hurried | (left_over > np.clip(3 * needed, timing.least_left_over, _PAUSES))
    rows = np.flatnonzero((deviations > _DEVIATIONS) & is_far)
    if len(rows):
        # A row is judged by the reading of its digits, signs and tags that suits its length best.
        counted, expected = np.maximum(amounts[rows], 0.5), usual[rows] * seconds[rows]
        nearest = np.clip(expected, *(np.maximum(counted + more, 0.5) for more in _unsure_amounts(corpus, rows)))
        deviations[rows] *= np.log(nearest / expected) / np.log(counted / expected)

    def describe(row: int) -> str:
        rate = corpus.letters.amount(row) / seconds[row]
        return f"it has {rate:.1f} letters a {timing.unit}, where {usual[row]:.1f} is usual"

    return _RateOutliers((deviations > _DEVIATIONS) & is_far, describe, deviations)


def _unsure_amounts(corpus: Corpus, rows: np.ndarray) -> np.ndarray:
    """The fewest and the most letters by which these rows' speech may exceed their amounts, shaped (2, rows)."""
    texts = spill.taken(corpus.rows[columns.TEXT], rows)
    counts = np.array([np.asarray(pc.count_substring_regex(texts, pattern)) for pattern in _UNSURE])
    fewest, most = np.array(list(_UNSURE.values())).T @ counts
    in_tags, tagged = np.zeros(len(rows), np.int32), np.flatnonzero(matching(texts, TAG_START))
    untagged = count_letters(without_tags(spill.taken(texts, tagged)))
    in_tags[tagged] = corpus.letters.amounts[rows[tagged]] - untagged.amounts
    return np.array([fewest - in_tags, most])


def without_tags(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    parts = (pa.array([TAG.sub("", text) for text in strings(batch)], pa.string()) for batch in batches(texts))
    return spill.collect_column(parts, pa.string())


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
    frames = frames_within(corpus.seconds, corpus.ctc_frame_rate, corpus.ctc_window)
    if not has_labels and len(over := np.flatnonzero(needed > frames)):
        # Cleaning removes a tag, or it becomes one label.
        needed = needed.copy()
        needed[over] = zero_for_null(pc.utf8_length(without_tags(spill.taken(rows[columns.TEXT], over))))
    lacking = (needed - frames).astype(np.float32)
    # Whisper spends several labels on each letter of some scripts, and its decoder needs no frame for any.
    if (corpus.options("tokenize") or {}).get("special_tokens") and (count := np.count_nonzero(lacking > 0)):
        note = f"{count:,} row(s) have too many labels for CTC. They pass, as special tokens are for a decoder."
        return replace(no_finding(corpus), note=note)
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
    "The model cannot write these. Give the tokenizer a way to spell them, or replace them with clean_text.",
)
def unknown_tokens(corpus: Corpus) -> Finding:
    counts = np.nan_to_num(corpus.numbers(columns.UNKNOWN_TOKENS)).astype(np.int32)
    fix = _spelling_fix(corpus, counts > 0) if counts.any() else None
    return Finding(
        counts > 0,
        lambda row: f"{counts[row]} of its {len(corpus.value(columns.LABELS, row))} labels are unknown",
        counts,
        "" if fix else _NO_OPTION,
        fix=fix,
    )


def _spelling_fix(corpus: Corpus, mask: np.ndarray) -> Fix | None:
    """Advise the options of `tokenize` with which these rows would have no unknown tokens, if there are any."""
    options = corpus.options("tokenize") or {}
    if not options.get("languages"):
        changes = (
            _tokenizer_changes(options, corpus.tokenizers.get(""), (mask & corpus.training).any()) if options else {}
        )
    else:
        from prep.text.token_column import as_text, tokenized_column
        from prep.text.tokenizers.per_language import choose_languages

        names = list(options["languages"])
        chosen = choose_languages(
            as_text(corpus.rows, tokenized_column(corpus.pipeline)), corpus.rows[columns.LANG], names
        )
        each = {
            name: _tokenizer_changes(
                options["languages"][name] or {}, corpus.tokenizers.get(name), corpus.training[rows].any()
            )
            for at, name in enumerate(names)
            if (rows := mask & (chosen == at)).any()
        }
        changes = {"languages": {name: each[name] for name in each if each[name]}} if any(each.values()) else {}
    return Fix("tokenize", changes, "the vocabulary grows") if changes else None


def _tokenizer_changes(options: Mapping[str, Any], kind: str | None, in_training: bool) -> dict[str, Any]:
    """The options with which one tokenizer spells its unknown text, if there are any."""
    if kind == "sentencepiece":
        return {} if options.get("vocab") or options.get("byte_fallback") else {"byte_fallback": True}
    # A list of tokens grows only by what training rows hold.
    if kind in (None, "huggingface") or not in_training:
        return {}
    if options.get("vocab") and "corpus" not in options["extend"]:
        return {"extend": [*options["extend"], "corpus"]}
    return {"size": None, "min_count": 1} if options.get("size") or options.get("min_count", 1) > 1 else {}


@check(
    "error",
    [columns.MISMATCH],
    "Transcripts that do not match the audio",
    "The ASR hypothesis is far from them. Listen to a few: the transcripts may be swapped or shifted by a line.",
)
def transcript_mismatch(corpus: Corpus) -> Finding:
    mask, cer, wer = corpus.numbers(columns.MISMATCH) == 1, corpus.numbers(columns.CER), corpus.numbers(columns.WER)
    is_most = 2 * np.count_nonzero(mask) > np.count_nonzero(~np.isnan(cer))
    remark = "Most rows differ, so check that the model knows their language." if is_most else ""
    return Finding(mask, lambda row: f"CER {cer[row]:.2f} and WER {wer[row]:.2f} against the hypothesis", cer, remark)

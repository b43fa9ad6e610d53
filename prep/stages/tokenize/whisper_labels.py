"""What `tokenize` adds to Whisper's labels: each row's own task, timestamps, and the model's limits."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.steps import Outcome, Rejection
from prep.text.batches import list_lengths
from prep.text.tokenizers.base import LABELS_TYPE
from prep.text.tokenizers.hugging_face import HuggingFace
from prep.text.tokenizers.whisper import (
    MAX_TOKENS,
    WINDOW_SECONDS,
    Segment,
    WhisperTokens,
    translated_rows,
    with_final_text,
)

_BATCH_ROWS = 4096


def within_limits(outcome: Outcome, rows: pa.Table, tokenizer: HuggingFace) -> Outcome:
    """Reject the training rows that Whisper cannot take. Special tokens count, even where the labels lack them."""
    lengths = list_lengths(outcome.columns[columns.LABELS])
    is_trained = np.asarray(rows[columns.TRAINING]) & (lengths > 0)
    added = 0 if tokenizer.special_tokens else WhisperTokens.of(tokenizer.pretrained).prefix_length + 2

    def over(values: np.ndarray, most: int, unit: str, reason: str) -> Rejection:
        mask = (values > most) & is_trained
        return Rejection(
            mask, reason, lambda row: f"{values[row]:.8g} {unit}; Whisper takes {most}", values={unit: values}
        )

    rejections = list(outcome.rejections)
    if columns.DURATION in rows.column_names:
        seconds = np.asarray(rows[columns.DURATION].cast(pa.float64())).round(6)
        rejections.append(over(seconds, WINDOW_SECONDS, "seconds", "too_long"))
    return replace(outcome, rejections=[*rejections, over(lengths + added, MAX_TOKENS, "tokens", "too_many_tokens")])


def with_own_tasks(outcome: Outcome, rows: pa.Table, pretrained: Any) -> Outcome:
    """Give the rows that have a `task` its token."""
    tokens, translates = WhisperTokens.of(pretrained), translated_rows(rows, pretrained.task)
    if (translates == (pretrained.task == "translate")).all():
        return outcome
    if not tokens.languages:
        raise PrepError("tokenize: rows have the task translate, and this Whisper knows only English.")
    tasks = np.where(translates, tokens.tasks["translate"], tokens.tasks["transcribe"])

    def chunks() -> Iterator[pa.ListArray]:
        done = 0
        for chunk in outcome.columns[columns.LABELS].chunks:
            ids, starts, has_text = np.array(chunk.values), np.asarray(chunk.offsets), np.asarray(chunk.is_valid())
            ids[starts[:-1][has_text] + tokens.prefix_length - 1] = tasks[done : done + len(chunk)][has_text]
            yield pa.ListArray.from_arrays(starts, ids, LABELS_TYPE, mask=chunk.is_null())
            done += len(chunk)

    return replace(outcome, columns={**outcome.columns, columns.LABELS: spill.collect_column(chunks(), LABELS_TYPE)})


def with_timestamps(outcome: Outcome, rows: pa.Table, column: str, pretrained: Any) -> Outcome:
    """Put timestamps into the labels, except in rows that are past Whisper's limits."""
    tokens, plain = WhisperTokens.of(pretrained), outcome.columns[columns.LABELS]
    seconds, lengths = np.asarray(rows[columns.DURATION].cast(pa.float64())), list_lengths(plain)
    if (unknown := np.isnan(seconds) & (lengths > 0)).any():
        raise PrepError(
            f"tokenize: timestamps need durations, and {unknown.sum():,} rows have none. Put load_audio before it."
        )
    wanted = [name for name in (columns.SEGMENTS, columns.TRIMMED_BEFORE) if name in rows.column_names]
    timing = rows.select([columns.DURATION, *wanted]).append_column(columns.LABELS, plain)
    crowded = 0

    def timed(row: dict[str, Any]) -> list[int] | None:
        nonlocal crowded
        labels = row[columns.LABELS]
        if not labels or len(labels) > MAX_TOKENS or round(row[columns.DURATION], 6) > WINDOW_SECONDS:
            return labels
        segments = with_final_text(_segments(row, column), tokens.text_of(labels))
        made = tokens.timed(labels[: tokens.prefix_length], segments)
        crowded += len(made) > MAX_TOKENS
        return made if segments and len(made) <= MAX_TOKENS else labels

    batches = (pa.array(map(timed, batch.to_pylist()), LABELS_TYPE) for batch in timing.to_batches(_BATCH_ROWS))
    labels = spill.collect_column(batches, LABELS_TYPE)
    notes = [f"{crowded:,} row(s) have no timestamps, which would take them past {MAX_TOKENS} tokens."] * bool(crowded)
    return replace(outcome, columns={**outcome.columns, columns.LABELS: labels}, notes=[*outcome.notes, *notes])


def _segments(row: dict[str, Any], column: str) -> list[Segment]:
    """Those of a joined row, timed within its audio as it is stored. Any other row is one segment."""
    length, trimmed = row[columns.DURATION], row.get(columns.TRIMMED_BEFORE) or 0
    listed = row.get(columns.SEGMENTS)
    if not (listed and isinstance(listed, list) and all(_is_timed(each, column) for each in listed)):
        return [Segment(0, length, "")]

    def stored(time: float) -> float:
        return min(max(time - trimmed, 0), length)

    return [Segment(stored(each["start"]), stored(each["end"]), each[column] or "") for each in listed]


def _is_timed(segment: Any, column: str) -> bool:
    """A manifest may have a `segments` column of its own."""
    has_text = isinstance(segment, dict) and isinstance(segment.get(column, 0), str | None)
    return has_text and all(isinstance(segment.get(edge), int | float) for edge in ("start", "end"))

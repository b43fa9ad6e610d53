"""How the pipeline that `prep init` writes gets rows from long recordings."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.addresses import is_url
from prep.core.errors import PrepError
from prep.io.remote import objects
from prep.sources.discovery.keyed_text import ABOUT_CORPUS
from prep.sources.discovery.media_tree import scan
from prep.sources.discovery.survey import Entry, Survey, past_the_cues, spaced_rows
from prep.sources.media_length import length_of
from prep.sources.records import never_transcribed
from prep.sources.tabular.text_files import read_text

_PROBED_ROWS, _FETCHED_ROWS = 12, 3
# Seconds. Whisper hears 30 at a time, and corpora of utterances reach 35.
_WINDOW, _LONG_UNTRANSCRIBED, _LONG_TRANSCRIBED = 30, 31, 40
_SMALL_OBJECT, _HUGE_OBJECT = 1 << 19, 1 << 28  # bytes: either tells enough by its size
_BYTES_PER_SECOND = 32000
_OF_WHOLE_FILES = {"label", "units"}  # targets that segments would lose
_LEAST_SHARE = 0.1  # of a mixed folder's time, for one kind of recording to be worth a model's run
_LEAST_LETTERS_PER_SECOND = 5  # people read about 12


@dataclass(frozen=True)
class LongRecordings:
    have_text: bool
    """Some do, and so need `align`."""
    lack_text: bool
    """Some do, and so need `segment`."""
    book: Path | None = None
    """The one text that all of them read from."""
    book_lines: tuple[str, ...] = ()
    """A sample of it."""
    is_mixed: bool = False
    """They share a source with recordings of another kind."""


def find_long_recordings(survey: Survey) -> LongRecordings | None:
    """What to do, if most of a source's time is in long rows. It settles the survey's doubts about a book."""
    bare: list[tuple[Entry, float]] = []
    has_chapters = is_mixed = False
    for entry, rows in survey.sources:
        # An evaluation set may be long on purpose, and gives no reason to cut the rest.
        is_evaluation = survey.training_samples and not any(rows is each for each in survey.training_samples)
        if is_evaluation or _OF_WHOLE_FILES.intersection(rows.column_names):
            continue
        if columns.TIMED_TEXT in rows.column_names or never_transcribed(rows).any():
            with_text, without = _long_kinds(past_the_cues(entry, rows))
            has_chapters, is_mixed = has_chapters or bool(with_text), is_mixed or bool(with_text or without)
            bare += [(entry, without)] if without else []
            continue
        seconds = _sampled_seconds(rows)
        has_text = columns.TEXT in rows.column_names and 2 * rows[columns.TEXT].null_count <= len(rows)
        limit = _LONG_TRANSCRIBED if has_text else _LONG_UNTRANSCRIBED
        if _are_long(seconds, limit):
            has_chapters |= has_text
            bare += [] if has_text else [(entry, fmean(seconds) * len(rows))]
    if is_mixed:
        _promise_transcripts([entry for entry, _ in bare], survey)
    if has_chapters or is_mixed:
        return LongRecordings(has_chapters, bool(bare), is_mixed=is_mixed)
    if len({entry["path"] for entry, _ in bare}) == 1 and (found := _with_book(bare, survey)):
        return found
    return LongRecordings(False, True) if bare else None


def _are_long(seconds: list[float], limit: float) -> bool:
    return 2 * sum(each for each in seconds if each > limit) > sum(seconds)


def _long_kinds(rows: pa.Table) -> tuple[float, float]:
    """The seconds in a mixed folder's files with a plain transcript, and with none. 0 where they need no cutting."""
    is_bare, is_cue = never_transcribed(rows), np.zeros(len(rows), bool)
    cue_seconds = 0.0
    if columns.TIMED_TEXT in rows.column_names:
        is_cue = np.asarray(rows[columns.TIMED_TEXT].is_valid())
        if columns.STATED_DURATION in rows.column_names:
            cue_seconds = pc.sum(rows[columns.STATED_DURATION].filter(is_cue), min_count=0).as_py()
    has_text = np.asarray(rows[columns.TEXT].is_valid()) if columns.TEXT in rows.column_names else False
    kinds = [rows.filter(mask) for mask in (has_text & ~is_cue, is_bare)]
    samples = [_sampled_seconds(kind) for kind in kinds]
    totals = [fmean(seconds or [0]) * len(kind) for kind, seconds in zip(kinds, samples, strict=True)]
    least = _LEAST_SHARE * (cue_seconds + sum(totals))
    # Beside subtitles, files are recordings and no corpus's utterances, so even a short one is worth a transcript.
    limits = (_WINDOW, 0) if is_cue.any() else (_LONG_TRANSCRIBED, _LONG_UNTRANSCRIBED)
    with_text, without = (
        total if total >= least and _are_long(seconds, limit) else 0
        for total, seconds, limit in zip(totals, samples, limits, strict=True)
    )
    return with_text, without


def _promise_transcripts(entries: list[Entry], survey: Survey) -> None:
    """Withdraw the warnings that media with no transcript will be rejected, since `transcribe` will run."""
    if entries:
        survey.warnings[:] = [each for each in survey.warnings if each not in survey.gaps.values()]
        survey.without_text = 0
    survey.warnings += [
        f"Some recordings in {entry['path']} have no transcript. `transcribe` gives them model-labelled ones."
        for entry in entries
    ]


def _with_book(sources: list[tuple[Entry, float]], survey: Survey) -> LongRecordings | None:
    """The folder's only text file that is long enough to hold what is said."""
    folder, seconds = sources[0][0]["path"], sum(seconds for _, seconds in sources)
    if not isinstance(folder, Path) or not folder.is_dir():
        return None
    files = [
        folder / (inner + name)
        for inner, names in scan(folder).others.items()
        for name in names
        if name.lower().endswith(".txt") and not ABOUT_CORPUS.search(name)
    ]
    books = [file for file in files if file.is_file() and file.stat().st_size > _LEAST_LETTERS_PER_SECOND * seconds]
    if len(books) != 1:
        if books:
            survey.warnings.append(
                f"If the recordings read {books[0].name} or another text, name it in `align`'s `text`."
            )
        return None
    try:
        lines = list(filter(str.strip, read_text(books[0], None).splitlines()))
    except PrepError as error:
        survey.warnings.append(f"{error} It is left unused.")
        return None
    for entry, _ in sources:
        entry["columns"] = entry.get("columns", {}) | {columns.TEXT: None}
    survey.warnings[:] = [each for each in survey.warnings if not each.startswith(f"{folder}: the media has no")]
    survey.warnings.append(f"The pipeline takes {books[0]} for the text that the recordings read; check it.")
    return LongRecordings(True, False, books[0], tuple(lines[:: len(lines) // 200 + 1]))


def _sampled_seconds(sample: pa.Table) -> list[float]:
    if columns.AUDIO_FILE not in sample.column_names or not len(sample):
        return []
    count = _FETCHED_ROWS if is_url(sample[columns.AUDIO_FILE][0].as_py() or "") else _PROBED_ROWS
    rows = spaced_rows(sample, count)
    seconds = sorted(row.get(columns.STATED_DURATION) or _seconds(row) - (row.get(columns.OFFSET) or 0) for row in rows)
    # One long file among the few that were read may be the only one.
    return seconds[:-1] if len(rows) < len(sample) else seconds


def _seconds(row: dict[str, Any]) -> float:
    """The length of a row's whole file, or 0. A very small or very large object is judged by its size."""
    path, member = row[columns.AUDIO_FILE], row.get(columns.AUDIO_MEMBER)
    with suppress(OSError, PrepError):
        is_object = path and is_url(path) and member is None
        if is_object and not _SMALL_OBJECT < (size := objects.stat(path).size) < _HUGE_OBJECT:
            return size / _BYTES_PER_SECOND
        return length_of(path, member) or 0
    return 0

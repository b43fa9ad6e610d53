"""NeMo's sources that are not audio rows: lines of text, pairs of lines, and conversations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.bin_estimation.collector import Collector
from prep.bin_estimation.durations import header_seconds
from prep.bin_estimation.measuring import AudioTurn, Measured, Measurer
from prep.bin_estimation.prompts import ASSISTANT, SYSTEM, USER, Turn, joined
from prep.buckets.units import MAX_SECONDS
from prep.core.addresses import is_url
from prep.core.errors import PrepError, Unreadable
from prep.io.paths import AnyPath
from prep.sources.records import MALFORMED, SKIPPED, Row
from prep.sources.tabular.json_files import json_rows
from prep.sources.tabular.text_files import read_blocks

_PAIRS_AT_ONCE = 50_000
_OTHER_ROLE_NAMES = {"human": USER, "gpt": ASSISTANT}

Part = tuple[str, str | float]
"""A role, and its text or the seconds of its audio."""


def _each(language: str | None, count: int) -> pa.Array | None:
    return None if language is None else pa.repeat(str(language), count)


def collect_lines(paths: Sequence[AnyPath], language: str | None, measurer: Measurer, collector: Collector) -> None:
    """Measure text files. Each line, with its line end, is an answer with no context."""
    for block in (block for path in paths for block in read_blocks(path, None)):
        lines = block.lines()
        collector.add(measurer.conversations([Turn(ASSISTANT, lines, _each(language, len(lines)))]), is_audio=False)


def collect_json_lines(
    paths: Sequence[AnyPath], field: str, language: str | None, measurer: Measurer, collector: Collector
) -> None:
    """Measure the `field` of each line as an answer with no context. NeMo skips the lines that lack it."""
    for path in paths:
        has_field = False
        for rows in json_rows(path, None):
            answers = []
            for row in rows:
                if isinstance(answer := row.fields.get(field), str):
                    answers.append(answer)
                elif field not in row.fields and not row.problem:
                    collector.reject(SKIPPED, 1)
                else:
                    reason, cause = row.problem or (MALFORMED, f"it has no text under `{field}`")
                    collector.reject(reason, 1, f"{path}:{row.line}: {cause}")
            if answers:
                has_field = True
                turn = Turn(ASSISTANT, pa.array(answers), _each(language, len(answers)))
                collector.add(measurer.conversations([turn]), is_audio=False)
        if not has_field:
            raise PrepError(f"{path}: no line has text under `{field}`. Name the key with the entry's `text_field:`.")


def _stripped_lines(path: AnyPath) -> Iterator[str]:
    for block in read_blocks(path, None):
        yield from pc.utf8_trim_whitespace(block.lines()).to_pylist()


def collect_pairs(
    files: Sequence[tuple[AnyPath, AnyPath]],
    questions_path: AnyPath | None,
    languages: tuple[str | None, str | None],
    measurer: Measurer,
    collector: Collector,
) -> None:
    """Measure parallel texts. A random question and the source line are the user's turn, and the target the answer."""
    questions = None if questions_path is None else pa.array(list(_stripped_lines(questions_path)), pa.string())
    if questions is not None and not len(questions):
        raise PrepError(f"{questions_path} has no questions.")
    random = np.random.default_rng(measurer.options.seed)
    for source, target in files:
        pairs = zip_longest(_stripped_lines(source), _stripped_lines(target))
        while batch := list(islice(pairs, _PAIRS_AT_ONCE)):
            if None in batch[-1]:
                raise PrepError(f"{source} and {target} have different numbers of lines, so they cannot be paired.")
            sources, targets = (pa.array(lines, pa.string()) for lines in zip(*batch, strict=True))
            if questions is not None:
                sources = joined(questions.take(random.integers(len(questions), size=len(batch))), " ", sources)
            source_languages, target_languages = (_each(language, len(batch)) for language in languages)
            turns = [Turn(USER, sources, source_languages), Turn(ASSISTANT, targets, target_languages)]
            collector.add(measurer.conversations(turns), is_audio=False)


def collect_conversations(
    paths: Sequence[AnyPath], tags: dict[str, Any], measurer: Measurer, collector: Collector
) -> None:
    """Measure manifests of type `multimodal_conversation`, in groups that have the same turns."""
    for path in paths:
        for rows in json_rows(path, None):
            by_shape: dict[tuple[Any, ...], list[tuple[int, list[Part], str | None]]] = defaultdict(list)
            for row in rows:
                fields = row.fields | tags
                if fields.get("_skipme"):
                    collector.reject(SKIPPED, 1)
                    continue
                try:
                    parts = _parts(row, fields.get("system_prompt"), path.parent)
                except Unreadable as error:
                    collector.reject(error.reason, 1, f"{path}:{row.line}: {error}")
                    continue
                language = fields.get(measurer.options.lang_field or "lang")
                shape = tuple((role, isinstance(value, str)) for role, value in parts)
                by_shape[shape].append((row.line, parts, language and str(language)))
            if by_shape:
                measured = [_measure_shape(path, group, measurer) for group in by_shape.values()]
                collector.add(Measured.in_order(measured), is_audio=False)


def _measure_shape(
    path: AnyPath, group: list[tuple[int, list[Part], str | None]], measurer: Measurer
) -> tuple[np.ndarray, Measured]:
    lines, dialogs, languages = zip(*group, strict=True)
    codes = pa.array(languages, pa.string())
    turns: list[Turn | AudioTurn] = []
    for parts in zip(*dialogs, strict=True):
        role, values = parts[0][0], [value for _, value in parts]
        is_text = isinstance(values[0], str)
        turns.append(Turn(role, pa.array(values), codes) if is_text else AudioTurn(role, np.array(values), codes))
    try:
        return np.array(lines), measurer.conversations(turns)
    except PrepError as error:
        raise PrepError(f"{path}:{lines[0]}: {error}") from None


def _parts(row: Row, system_prompt: Any, folder: AnyPath) -> list[Part]:
    if row.problem:
        raise Unreadable(*row.problem)
    turns = row.fields.get("conversations")
    if not isinstance(turns, list) or not turns or not all(isinstance(turn, dict) for turn in turns):
        raise Unreadable(MALFORMED, "`conversations` must be a list of turns")
    parts = [_part(turn, folder) for turn in turns]
    return [(SYSTEM, str(system_prompt)), *parts] if system_prompt is not None and parts[0][0] != SYSTEM else parts


def _part(turn: dict[str, Any], folder: AnyPath) -> Part:
    role, kind = (str(word).strip().lower() for word in (turn.get("from") or "", turn.get("type", "text")))
    value = turn.get("value")
    if not role or kind not in ("text", "audio") or not isinstance(value, str):
        raise Unreadable(MALFORMED, "a turn needs `from`, a `type` of text or audio, and a string as its `value`")
    role = _OTHER_ROLE_NAMES.get(role, role)
    if kind == "text":
        return role, value
    try:
        seconds, offset = (float(turn.get(name) or 0) for name in ("duration", "offset"))
    except (TypeError, ValueError, OverflowError):
        seconds = offset = np.nan
    if not (seconds <= MAX_SECONDS and offset >= 0):
        raise Unreadable("bad_duration", "an audio turn's `duration` and `offset` must be numbers of seconds")
    found = seconds if seconds > 0 else header_seconds(value if is_url(value) else str(folder / value), None, offset)
    if isinstance(found, Unreadable):
        raise found
    return role, found

"""Bringing transcripts and hypotheses to the one form in which `transcribe`, `prep eval` and training compare them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.steps import Step
from prep.stages.clean_text import CleanText
from prep.stages.numbers_to_words import NumbersToWords
from prep.text.batches import Texts
from prep.text.cleaning.cleaner import normalize_column

TextStage = CleanText | NumbersToWords
_KINDS: Mapping[str, type[TextStage]] = {"clean_text": CleanText, "numbers_to_words": NumbersToWords}


def text_stages(steps: Iterable[Step]) -> tuple[TextStage, ...]:
    """Those of a pipeline's steps that a hypothesis must pass too."""
    return tuple(step for step in steps if isinstance(step, TextStage))


def recorded_text_stages(stages: Iterable[Mapping[str, Any]]) -> tuple[TextStage, ...]:
    """The same, from the stages that a version records."""
    entries = (entry for stage in stages for entry in stage.items())
    return tuple(_KINDS[name].model_validate(options) for name, options in entries if name in _KINDS)


def row_languages(rows: pa.Table, stages: Sequence[TextStage], default: str | None = None) -> Texts:
    """Each row's language: the one that the pipeline cleans text in, or else its `lang`, or else `default`."""
    cleaning = [stage.language for stage in stages if isinstance(stage, CleanText) and stage.language]
    if cleaning or columns.LANG not in rows.column_names:
        named = [*cleaning, default, *(stage.language for stage in stages)]
        return pa.repeat(pa.scalar(next(filter(None, named), None), pa.string()), len(rows))
    return pc.fill_null(rows[columns.LANG].cast(pa.string()), pa.scalar(default, pa.string()))


def after_stages(texts: Texts, languages: Texts, stages: Sequence[TextStage]) -> Texts:
    for stage in stages:
        texts = stage.run(pa.table({columns.TEXT: texts, columns.LANG: languages})).columns[columns.TEXT]
    return texts


def comparable(texts: Texts, languages: Texts, stages: Sequence[TextStage]) -> pa.ChunkedArray:
    """The texts after the pipeline's own text stages, and then default cleaning."""
    return normalize_column(after_stages(texts, languages, stages), languages)

"""The part of `transcribe` that gives rows with no transcript their hypothesis."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.model_labels import flags, model_labelled
from prep.core.steps import Outcome, Rejection, Stage, Step
from prep.core.timed_columns import OVERLAP
from prep.models.language_pooling import pooled_languages
from prep.stages.common.scoring import TextStage, after_stages, text_stages
from prep.stages.common.tables import column_or_nulls
from prep.text.batches import Texts, is_blank
from prep.text.languages.choice import distinct_languages
from prep.text.languages.codes import is_unstated

_NAMED_LANGUAGES = 5


class PoolLanguages(Stage):
    """Say which rows Whisper must transcribe again, in the language that the rest of their recording is in.

    Clips that have a file to themselves count as one recording.
    """

    is_detected: bool = True
    """False before the model's first pass, in which no row is overruled."""

    def writes(self) -> Sequence[str]:
        return (columns.POOLED_LANG,)

    def run(self, rows: pa.Table) -> Outcome:
        if not self.is_detected or not len(candidates := pc.list_flatten(rows[columns.DETECTED_LANGS])):
            return Outcome({columns.POOLED_LANG: pa.nulls(len(rows), pa.string())})
        lists = rows[columns.DETECTED_LANGS].combine_chunks()
        owners, codes = np.asarray(pc.list_parent_indices(lists)), pc.struct_field(candidates, "code")
        numbers, probabilities = _numbered(codes), np.asarray(pc.struct_field(candidates, "probability"))
        seconds = np.zeros(len(rows))
        seconds[owners] = np.asarray(_column(rows, columns.DURATION, pa.float64()).fill_null(1))[owners]
        best = pooled_languages(owners, numbers, probabilities, _recordings(rows), np.maximum(seconds, 1e-9))
        overruling = best[best != owners.searchsorted(owners[best])]
        places = np.full(len(rows), -1)
        places[owners[overruling]] = overruling
        return Outcome({columns.POOLED_LANG: codes.take(pa.array(places, mask=places < 0))})


def _numbered(values: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.index_in(values, pc.unique(values)))


def _recordings(rows: pa.Table) -> np.ndarray:
    """A number for each row's file, which is 0 for all that share theirs with no other row."""
    names = (columns.AUDIO_FILE, columns.AUDIO_MEMBER)
    files, members = (_numbered(_column(rows, name, pa.string())).astype(np.int64) for name in names)
    _, numbers, counts = np.unique(files * len(rows) + members, return_inverse=True, return_counts=True)
    return np.where(counts[numbers] > 1, numbers + 1, 0)


class FillText(Stage):
    """Fill in missing transcripts. It is a step of its own, so that a new transcript or text stage runs no model."""

    language: str | None = None
    cleaning: tuple[TextStage, ...] = ()
    """The stages that the other transcripts have passed."""

    def reads(self) -> Sequence[str]:
        return (columns.HYPOTHESIS,)

    def writes(self) -> Sequence[str]:
        return (columns.TEXT, columns.LANG, columns.MODEL_LABELLED, columns.CONFIDENCE, columns.FILLED)

    def adapted(self, rows: pa.Table, earlier: Sequence[Step]) -> Self:
        return self.model_copy(update={"cleaning": text_stages(earlier)})

    def run(self, rows: pa.Table) -> Outcome:
        texts, stated = (_column(rows, name, pa.string()) for name in (columns.TEXT, columns.LANG))
        missing = np.asarray(is_blank(texts))
        overlapped = missing & flags(rows, OVERLAP)
        filled = missing & ~overlapped
        unstated = pa.array([lang for lang in distinct_languages(stated) if is_unstated(lang)], pa.string())
        detected = (
            filled & np.asarray(pc.is_in(stated, unstated)) & np.asarray(rows[columns.HYPOTHESIS_LANG].is_valid())
        )
        languages = pc.if_else(detected, rows[columns.HYPOTHESIS_LANG], stated)
        hypotheses = after_stages(rows[columns.HYPOTHESIS], languages, self.cleaning)
        confidence = _column(rows, columns.CONFIDENCE, pa.float64())
        written = {
            columns.TEXT: pc.if_else(filled, hypotheses, texts),
            columns.MODEL_LABELLED: filled | model_labelled(rows),
            columns.CONFIDENCE: pc.if_else(filled, rows[columns.HYPOTHESIS_CONFIDENCE], confidence),
            columns.FILLED: filled,
            **({columns.LANG: languages} if detected.any() else {}),
        }
        two_voices = Rejection(overlapped, OVERLAP, "several people speak at once, and a model writes only one down")
        return Outcome(
            written, [two_voices], notes=list(_notes(filled, languages.filter(detected & (not self.language))))
        )


def _column(rows: pa.Table, name: str, kind: pa.DataType) -> pa.ChunkedArray:
    try:
        return column_or_nulls(rows, name, kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise PrepError(f"transcribe: fill_text writes {kind} to '{name}', which holds something else.") from None


def _notes(filled: np.ndarray, languages: Texts) -> Iterator[str]:
    if filled.any():
        yield f"transcribe filled in {filled.sum():,} of {len(filled):,} transcripts, and marked them `model_labelled`."
    counts = sorted(pc.value_counts(languages).to_pylist(), key=lambda each: -each["counts"])
    if any(each["values"] != "en" for each in counts):
        listed = ", ".join(f"{each['counts']:,} in {each['values']}" for each in counts[:_NAMED_LANGUAGES])
        listed += " and so on" * (len(counts) > _NAMED_LANGUAGES)
        yield (
            f"Of the filled rows that had no `lang`, the model wrote {listed}. "
            "It can misjudge a short row or an accent, so if you know their language, name it with `language`."
        )

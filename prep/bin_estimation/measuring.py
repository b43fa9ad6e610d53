"""Audio rows, texts and conversations as lengths on one axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.bin_estimation.counting import TokenCounter
from prep.bin_estimation.options import LengthOptions
from prep.bin_estimation.prompts import ASSISTANT, SYSTEM, USER, Turn, load_prompt
from prep.buckets.estimate import BucketOptions
from prep.buckets.units import audio_tokens
from prep.core import columns
from prep.core.errors import PrepError
from prep.sources.tabular.tables import as_text
from prep.text.batches import list_lengths

_SYSTEM_FIELD, _TARGET_LANGUAGE = "system_prompt", "target_lang"


@dataclass(frozen=True)
class Measured:
    """The lengths of some examples: in tokens, except for `seconds`."""

    seconds: np.ndarray
    """NaN where there is no audio."""
    inputs: np.ndarray
    outputs: np.ndarray
    ratios: np.ndarray
    """Output tokens per input token. As in NeMo, a conversation's audio turn counts here as one token."""

    @classmethod
    def in_order(cls, parts: Sequence[tuple[np.ndarray, "Measured"]]) -> "Measured":
        """Join parts, each with the positions that its examples had."""
        order = np.argsort(np.concatenate([positions for positions, _ in parts]))
        names = (field.name for field in fields(cls))
        return cls(*(np.concatenate([getattr(part, name) for _, part in parts])[order] for name in names))


class AudioTurn(NamedTuple):
    role: str
    seconds: np.ndarray
    languages: pa.Array | None


class Measurer:
    """Measures the input and output lengths of examples as NeMo's sampler does."""

    def __init__(self, options: LengthOptions, buckets: BucketOptions) -> None:
        self.options, self._token_seconds = options, buckets.token_equivalent_duration
        self._counter = TokenCounter(options)
        self.notes = self._counter.notes
        self._prompt = load_prompt(options.prompt_format or "plain", self._counter, options)
        per_token = options.is_limited("tpt") and not {"min_tpt", "max_tpt"} & {*options.text_limits}
        rates = options.is_limited("tps") or per_token
        self.needs_text = buckets.sub_buckets is not None or buckets.measure_total_length or rates
        """Whether the transcripts of audio rows matter."""

    def text_columns(self) -> list[str]:
        """What measuring transcripts may read of an audio row."""
        return [columns.TEXT, columns.LANG, _TARGET_LANGUAGE, _SYSTEM_FIELD, *self._prompt.context_fields]

    def audio_rows(self, rows: pa.Table) -> Measured:
        """Measure audio rows. The output is the transcript, or with a prompt format the whole prompted sequence."""
        seconds = rows[columns.DURATION].to_numpy()
        inputs, outputs = audio_tokens(seconds, self._token_seconds), np.zeros(len(rows), np.int64)
        if self.needs_text and self.options.prompt_format:
            for positions, turns in self._dialogs(rows, None):
                outputs[positions] = self._prompt.count(self._as_text(turns)).total
        elif self.needs_text and columns.LABELS in rows.column_names and not self.options.tokenizer:
            outputs = list_lengths(rows[columns.LABELS]).astype(np.int64)
        elif self.needs_text:
            outputs = self._counter.count(_first_of(rows, [columns.TEXT]), self._languages(rows))
        return Measured(seconds, inputs, outputs, outputs / np.maximum(inputs, 1))

    def audio_rows_as_conversations(self, rows: pa.Table) -> Measured:
        dialogs = self._dialogs(rows, rows[columns.DURATION].to_numpy())
        return Measured.in_order([(at, self.conversations(turns)) for at, turns in dialogs])

    def conversations(self, turns: Sequence[Turn | AudioTurn]) -> Measured:
        """Measure dialogs that have the same turns. The input is the context, and the output the answer."""
        if self._prompt.audio_only:
            raise PrepError(f"The prompt format {self._prompt.name} is for audio rows, not texts or conversations.")
        counts = self._prompt.count(self._as_text(turns))
        inputs, outputs = counts.context, counts.answer
        audio = [turn for turn in turns if isinstance(turn, AudioTurn)]
        for turn in audio:
            beyond_tag = audio_tokens(turn.seconds, self._token_seconds) - 1
            if turn is turns[-1] and turn.role == ASSISTANT:
                outputs = outputs + beyond_tag
            else:
                inputs = inputs + beyond_tag
        seconds = np.sum([turn.seconds for turn in audio], axis=0) if audio else np.full(len(inputs), np.nan)
        return Measured(seconds, inputs, outputs, counts.answer / np.maximum(counts.context, 1))

    def _as_text(self, turns: Sequence[Turn | AudioTurn]) -> list[Turn]:
        tags = pa.repeat(self.options.audio_locator_tag, len(turns[0][1]))
        return [turn if isinstance(turn, Turn) else Turn(turn.role, tags, turn.languages) for turn in turns]

    def _languages(self, rows: pa.Table) -> pa.Array | None:
        default = self._prompt.slots.get((USER, _TARGET_LANGUAGE))
        return _first_of(rows, [columns.LANG, _TARGET_LANGUAGE], default) if self.options.langs else None

    def _dialogs(
        self, rows: pa.Table, seconds: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, list[Turn | AudioTurn]]]:
        """Audio rows as dialogs, a shape at a time. With `seconds`, the audio is a turn of its own."""
        prompt, as_cut = self._prompt, seconds is None
        empty_system = "" if as_cut and prompt.opens_with_system else None
        system = _first_of(rows, [_SYSTEM_FIELD], prompt.slots.get((SYSTEM, "message"), empty_system))
        if as_cut and SYSTEM not in prompt.roles:
            system = _first_of(rows, [])
        context_fields = prompt.context_fields if as_cut else ["context"]
        context = _first_of(rows, context_fields, prompt.slots.get((USER, prompt.context_slot), "" if as_cut else None))
        answers, languages = _first_of(rows, [columns.TEXT], ""), self._languages(rows)

        shapes = np.asarray(system.is_valid()) * 2 + np.asarray(context.is_valid())
        for shape in np.flatnonzero(np.bincount(shapes)):
            at = np.flatnonzero(shapes == shape)
            codes = None if languages is None else languages.take(at)
            optional = [Turn(SYSTEM, system.take(at), codes), Turn(USER, context.take(at), codes)]
            turns: list[Turn | AudioTurn] = [turn for turn in optional if not turn.texts.null_count]
            turns += [] if seconds is None else [AudioTurn(USER, seconds[at], codes)]
            yield at, [*turns, Turn(ASSISTANT, answers.take(at), codes)]


def _first_of(rows: pa.Table, names: Sequence[str], default: str | None = None) -> pa.Array:
    """Each row's text from the first of these columns that has one."""
    present = [as_text(rows[name].combine_chunks()) for name in names if name in rows.column_names]
    return pc.coalesce(*present, pa.repeat(pa.scalar(default, pa.string()), len(rows)))

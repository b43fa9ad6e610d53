"""The layout of Whisper's labels: start, language and task tokens, the text with or without timestamps, and an end."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError
from prep.text.tokenizers.language_tokens import WHISPER_TASKS, language_codes

WINDOW_SECONDS = 30
MAX_TOKENS = 448
TICKS_PER_SECOND = 50
TASK = "task"
"""The column that gives a row its own task."""
_LAST_TICK = WINDOW_SECONDS * TICKS_PER_SECOND


class Segment(NamedTuple):
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class WhisperTokens:
    """The ids of one Whisper tokenizer's special tokens, which differ between its releases."""

    backend: Any
    """The Rust tokenizer, which threads can share."""
    start: int
    end: int
    previous: int
    no_timestamps: int
    languages: Mapping[str, int]
    """Empty for an English-only model, which takes no task either."""
    tasks: Mapping[str, int]

    @classmethod
    def of(cls, pretrained: Any) -> Self:
        find = pretrained.backend_tokenizer.token_to_id
        start, end, previous, no_timestamps = (
            find(f"<|{name}|>") for name in ("startoftranscript", "endoftext", "startofprev", "notimestamps")
        )
        languages = {code: find(f"<|{code}|>") for code in language_codes(pretrained)}
        tasks = {task: find(f"<|{task}|>") for task in WHISPER_TASKS}
        return cls(pretrained.backend_tokenizer, start, end, previous, no_timestamps, languages, tasks)

    @property
    def prefix_length(self) -> int:
        return 3 if self.languages else 1

    def prefix(self, language: str | None, task: str) -> list[int]:
        return [self.start, self.languages[str(language)], self.tasks[task]] if self.languages else [self.start]

    def encode(self, text: str) -> list[int]:
        return self.backend.encode(text, add_special_tokens=False).ids

    def text_of(self, labels: Sequence[int]) -> str:
        return self.backend.decode([token for token in labels if token < self.end]).strip()

    def untimed(self, prefix: Sequence[int], text: Sequence[int]) -> list[int]:
        return [*prefix, self.no_timestamps, *text, self.end]

    def timed(self, prefix: Sequence[int], segments: Sequence[Segment]) -> list[int]:
        """Build labels with timestamps. Each text follows a space, as the model writes it, and times never go back."""
        labels, tick = list(prefix), 0
        for segment in segments:
            first = min(max(round(segment.start * TICKS_PER_SECOND), tick), _LAST_TICK - 1)
            tick = min(max(round(segment.end * TICKS_PER_SECOND), first + 1), _LAST_TICK)
            labels += [self.no_timestamps + 1 + first, *self.encode(f" {segment.text}"), self.no_timestamps + 1 + tick]
        return [*labels, self.end]

    def has_timestamps(self, labels: Sequence[int]) -> bool:
        return len(labels) > self.prefix_length and labels[self.prefix_length] > self.no_timestamps

    def at_speed(self, labels: Sequence[int], speed: float) -> list[int]:
        """The labels of the same audio, played so many times as fast."""
        zero = self.no_timestamps + 1
        return [each if each < zero else zero + min(round((each - zero) / speed), _LAST_TICK) for each in labels]


def translated_rows(rows: pa.Table, default: str | None) -> np.ndarray:
    """Whether each row's task is `translate`. A `task` column that names neither of Whisper's is about other things."""
    translates = np.full(len(rows), default == "translate")
    if TASK not in rows.column_names or pa.types.is_nested(rows[TASK].type):
        return translates
    tasks = pc.utf8_lower(pc.utf8_trim_whitespace(rows[TASK].cast(pa.string()).fill_null("")))
    named = set(pc.unique(tasks).to_pylist()) - {""}
    if named.isdisjoint(WHISPER_TASKS):
        return translates
    if others := sorted(named.difference(WHISPER_TASKS)):
        raise PrepError(f"A row's `{TASK}` is '{others[0]}', and Whisper's tasks are transcribe and translate.")
    return np.where(pc.equal(tasks, ""), translates, pc.equal(tasks, "translate"))


def with_final_text(segments: Sequence[Segment], text: str) -> list[Segment]:
    """Share a window's text among its segments, whose own may be from before it was cleaned or corrected.

    Two segments become one where an edit leaves in doubt which of them a word belongs to.
    """
    parts = [segment.text.split() for segment in segments]
    old, new = [word for part in parts for word in part], text.split()
    edits = [("equal", 0, len(old), 0, len(new))] if old == new else _edits(old, new)
    shared, first, done = [], 0, 0
    for last, edge in enumerate(accumulate(map(len, parts))):
        places = {
            new_to if edge == old_to else new_from + (edge - old_from) * (kind == "equal")
            for kind, old_from, old_to, new_from, new_to in edits
            if edge in (old_from, old_to) or (old_from < edge < old_to and kind in ("equal", "delete"))
        } | {new_from for _, old_from, _, new_from, _ in edits if edge == old_from}
        places = {len(new)} if last == len(parts) - 1 else places
        if len(places) == 1:
            if (place := places.pop()) > done:
                end = max(segment.end for segment in segments[first : last + 1])
                shared.append(Segment(segments[first].start, end, " ".join(new[done:place])))
            first, done = last + 1, place
    return shared


def _edits(old: Sequence[str], new: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
    before, after = (["".join(filter(str.isalnum, word.casefold())) for word in words] for words in (old, new))
    return difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()

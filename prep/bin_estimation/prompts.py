"""NeMo's prompt formats and Hugging Face chat templates, applied to many dialogs of one shape at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.bin_estimation.counting import CHAR, TokenCounter
from prep.bin_estimation.options import LengthOptions
from prep.core.errors import PrepError, suggest

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"


class Turn(NamedTuple):
    """The same turn of many dialogs."""

    role: str
    texts: pa.Array
    """One for each dialog, and none null."""
    languages: pa.Array | None


class Counts(NamedTuple):
    context: np.ndarray
    answer: np.ndarray
    total: np.ndarray


def joined(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)


class Prompt(ABC):
    """A prompt format, which counts the tokens of dialogs."""

    roles: Sequence[str] = (SYSTEM, USER, ASSISTANT)
    context_fields: Sequence[str] = ("context", "question", "default_context")
    """Where an audio row keeps the text of its user turn, the likeliest first."""
    context_slot = "message"
    slot_names: Sequence[str] = ("message",)
    audio_only = False
    opens_with_system = False
    """Whether an audio row with no system prompt gets an empty one."""

    def __init__(self, name: str, counter: TokenCounter, options: LengthOptions) -> None:
        self.name, self._counter, self._options = name, counter, options
        self.slots: dict[tuple[str, str], str] = {}
        for turn in options.prompt:
            role, slots = turn.get("role"), turn.get("slots")
            if role not in self.roles or not isinstance(slots, dict):
                raise PrepError(f"Each turn of --prompt needs `slots` and a `role` out of {', '.join(self.roles)}.")
            for slot, value in slots.items():
                if slot not in self.slot_names:
                    raise PrepError(f"--prompt: {name} has no slot '{slot}'. {suggest(str(slot), self.slot_names)}")
                self.slots[str(role), slot] = str(value)

    def count(self, turns: Sequence[Turn]) -> Counts:
        """Count the tokens of dialogs. The answer is the last turn, header included, if that is the assistant's."""
        merged = []
        for role, run in groupby(turns, lambda turn: turn.role):
            if role not in self.roles:
                raise PrepError(f"The prompt format {self.name} has no '{role}' turn, only {', '.join(self.roles)}.")
            _, texts, languages = zip(*run, strict=True)
            merged.append(Turn(role, joined(*texts, separator=" "), languages[0]))
        return self._count(merged)

    @abstractmethod
    def _count(self, turns: list[Turn]) -> Counts: ...


@dataclass(frozen=True)
class _Wrapping:
    before: dict[str, str]
    """What stands before a turn's text, by role."""
    after: str = ""
    preamble: str = ""


def _headers(pattern: str, *roles: str) -> dict[str, str]:
    return {role: pattern.format(role) for role in roles}


_WRAPPINGS = {
    "plain": _Wrapping(_headers("", USER, ASSISTANT)),
    "llama3": _Wrapping(
        _headers("<|start_header_id|>{}<|end_header_id|>\n\n", SYSTEM, USER, ASSISTANT),
        "<|eot_id|>",
        "<|begin_of_text|>",
    ),
    "qwen": _Wrapping(_headers("<|im_start|>{}\n", USER, ASSISTANT), "<|im_end|>\n"),
    "nemotron-nano-v3": _Wrapping(_headers("<|im_start|>{}\n", SYSTEM, USER, ASSISTANT, "tool"), "<|im_end|>\n"),
    "nemotron-h": _Wrapping(
        {SYSTEM: "<SPECIAL_10>System\n", USER: "\n<SPECIAL_11>User\n", ASSISTANT: "\n<SPECIAL_11>Assistant\n"}
    ),
}


class _Wrapped(Prompt):
    """Each turn is wrapped in fixed text and tokenised alone."""

    def __init__(self, name: str, counter: TokenCounter, options: LengthOptions) -> None:
        self._wrapping = _WRAPPINGS[name]
        self.roles = list(self._wrapping.before)
        self.opens_with_system = name.startswith("nemotron")
        super().__init__(name, counter, options)

    def _count(self, turns: list[Turn]) -> Counts:
        wrapping = self._wrapping
        parts = [(joined(wrapping.before[role], texts, wrapping.after), languages) for role, texts, languages in turns]
        if wrapping.preamble:
            parts.insert(0, (pa.repeat(wrapping.preamble, len(turns[0].texts)), turns[0].languages))
        counts = [self._counter.count_prompted(*part) for part in parts]
        total = np.sum(counts, axis=0)
        answer = counts[-1] * (turns[-1].role == ASSISTANT)
        return Counts(total - answer, answer, total)


class _Thinking(_Wrapped):
    """Nemotron Nano v3 always has a system turn, and a reasoning block that only the answer may fill."""

    _EMPTY = "<think></think>"

    def _count(self, turns: list[Turn]) -> Counts:
        if turns[0].role != SYSTEM:
            turns = [Turn(SYSTEM, pa.repeat("", len(turns[0].texts)), turns[0].languages), *turns]
        last_user = max((at for at, turn in enumerate(turns) if turn.role == USER), default=0)
        for at, (role, texts, languages) in enumerate(turns):
            if role != ASSISTANT:
                continue
            opens, closes = pc.match_substring(texts, "<think>"), pc.match_substring(texts, "</think>")
            if at == len(turns) - 1:
                texts = pc.if_else(opens, texts, joined(self._EMPTY, pc.utf8_ltrim_whitespace(texts)))
            elif at < last_user:
                spoken = pc.replace_substring_regex(texts, r"(?s)^.*?</think>\s*", "", max_replacements=1)
                texts = pc.if_else(pc.equal(opens, closes), joined(self._EMPTY, spoken), texts)
            turns[at] = Turn(role, pc.utf8_trim_whitespace(texts), languages)
        return super()._count(turns)


class _Canary(Prompt):
    """Every slot but the decoder context is one special token, whatever its value."""

    roles: Sequence[str] = (USER, ASSISTANT)
    context_fields: Sequence[str] = ()
    context_slot = "decodercontext"
    slot_names: Sequence[str] = ("source_lang", "target_lang", "task", "taskname", "pnc")
    audio_only = True
    _SPECIAL_TOKENS = 5

    def _count(self, turns: list[Turn]) -> Counts:
        context = self._SPECIAL_TOKENS + self._counter.count_prompted(turns[0].texts, turns[0].languages)
        answer = self._counter.count(turns[1].texts, turns[1].languages)
        return Counts(context, answer, context + answer + 1)  # <|endoftext|> counts in the total alone.


class _Canary2(_Canary):
    context_fields = ("decodercontext",)
    slot_names = ("decodercontext", "emotion", "source_lang", "target_lang", "pnc", "itn", "timestamp", "diarize")
    _SPECIAL_TOKENS = 9


class _ChatTemplate(Prompt):
    """The template that comes with a Hugging Face tokenizer. Transformers runs it in Jinja's sandbox."""

    roles = (SYSTEM, USER, ASSISTANT, "tool")

    def _count(self, turns: list[Turn]) -> Counts:
        columns = [[{"role": role, "content": text} for text in texts.to_pylist()] for role, texts, _ in turns]
        dialogs = [list(dialog) for dialog in zip(*columns, strict=True)]
        total = context = self._count_rendered(dialogs)
        if turns[-1].role == ASSISTANT:
            context = self._count_rendered([dialog[:-1] for dialog in dialogs]) if len(turns) > 1 else total * 0
        return Counts(context, np.maximum(total - context, 0), total)

    def _count_rendered(self, dialogs: list[list[dict[str, str]]]) -> np.ndarray:
        tokenizer = self._templated
        from jinja2 import TemplateError

        try:
            rendered = tokenizer.apply_chat_template(dialogs, tokenize=False)
        except (TemplateError, ValueError) as error:
            roles = ", ".join(turn["role"] for turn in dialogs[0])
            raise PrepError(f"The chat template refuses a dialog with the turns {roles}: {error}") from None
        return self._counter.count_prompted(pa.array(rendered, pa.string()), None)

    @cached_property
    def _templated(self) -> Any:
        from prep.text.tokenizers import load_tokenizer
        from prep.text.tokenizers.hugging_face import HuggingFace

        names, trusted = self._options.tokenizer, self._options.trust_remote_code
        if len(names) == 1 and names[0] != CHAR:
            tokenizer = load_tokenizer(names[0], trust_remote_code=trusted)
            if isinstance(tokenizer, HuggingFace) and tokenizer.pretrained.chat_template:
                return tokenizer.pretrained
        raise PrepError(f"--prompt-format {self.name} needs one Hugging Face --tokenizer that has a chat template.")


_FORMATS: dict[str, type[Prompt]] = {
    **dict.fromkeys(_WRAPPINGS, _Wrapped),
    "nemotron-nano-v3": _Thinking,
    "canary": _Canary,
    "canary2": _Canary2,
    "chat-template": _ChatTemplate,
}
_NOT_COUNTED = ("gemma", "llama2", "mistral", "phi2-chat", "phi2-code", "phi2-qa", "qwen3", "t5nmt")


def load_prompt(name: str, counter: TokenCounter, options: LengthOptions) -> Prompt:
    known = name.lower().replace("_", "-")
    known = {"hf": "chat-template"}.get(known, known)
    if known == "nemotron":
        raise PrepError("There are two Nemotron prompt formats. Choose nemotron-nano-v3 or nemotron-h.")
    if known in _NOT_COUNTED:
        raise PrepError(
            f"prep cannot count tokens in NeMo's prompt format '{name}', only in {', '.join(_FORMATS)}. "
            "1D bins on audio rows need no prompt format."
        )
    if known not in _FORMATS:
        raise PrepError(f"There is no prompt format '{name}'. {suggest(name, _FORMATS)}")
    return _FORMATS[known](known, counter, options)

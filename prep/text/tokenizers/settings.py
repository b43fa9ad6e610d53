"""How a pipeline describes one tokenizer, and how that description becomes one."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, Self

import pyarrow as pa
from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.core.settings import Settings, as_list, path_or_hub_name
from prep.text.batches import CODE_POINTS, Texts
from prep.text.case import to_lower, to_upper
from prep.text.markup import TAG
from prep.text.tokenizers.base import Tokenizer
from prep.text.tokenizers.characters import Characters
from prep.text.tokenizers.language_tokens import stated_language
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.loading import FETCH_OPTIONS, listed_tokenizer, load_tokenizer
from prep.text.tokenizers.unknowns import advice_on_case, has_bars
from prep.text.tokenizers.vocabulary import Vocabulary
from prep.text.tokenizers.whole_words import WholeWords
from prep.text.words import SPACE_MARK, SPLITTERS

_MAX_OTHER_CASE = 0.05
_DEFAULT_PIECES = 1024
_RANGE = Regex(r"U\+([0-9A-F]{4,6})(?:\s*(?:-|–|\.\.)\s*(?:U\+)?([0-9A-F]{4,6}))?", re.IGNORECASE)
_LISTED = ("char", *SPLITTERS)
_FITTING = ("size", "min_count", "algorithm", "byte_fallback")
_CHAR_OPTIONS = {"target_lang", "use_auth_token", *FETCH_OPTIONS}
_TYPES_OF_OPTION = {
    "extend": _LISTED,
    "min_count": _LISTED,
    "size": (*_LISTED, "sentencepiece"),
    "tokens": (*_LISTED, "sentencepiece"),
    "algorithm": ("sentencepiece",),
    "byte_fallback": ("sentencepiece",),
    "trailing_delimiter": ("char",),
    "special_tokens": ("huggingface",),
    "timestamps": ("huggingface",),
    "options": ("huggingface",),
    "language_codes": ("huggingface", "char"),
    "trust_remote_code": ("huggingface",),
}


class TokenizerSettings(Settings):
    type: Literal["char", "word", "mixed", "jieba", "sentencepiece", "huggingface"] | None = Field(
        None, description="By default whatever `vocab` holds, or else `char`."
    )
    vocab: str | None = Field(
        None,
        description="A frozen tokenizer's file, folder or Hugging Face name. By default one is fitted.",
    )
    extend: tuple[str, ...] = Field(
        (),
        description="Added to `vocab`: `corpus` for the training rows' new tokens, and ranges such as `U+0900-U+097F`.",
    )
    tokens: tuple[str, ...] = Field((), description="Tokens to add and never split, such as `<noise>`.")
    size: PositiveInt | None = Field(None, description="The most tokens that a fitted vocabulary may have.")
    min_count: PositiveInt = Field(1, description="How often a token must occur to be listed.")
    algorithm: Literal["unigram", "bpe"] = Field("unigram", description="For training SentencePiece.")
    byte_fallback: bool = Field(
        False, description="Give a SentencePiece model 256 more pieces, which spell any character by its bytes."
    )
    trailing_delimiter: bool | None = Field(
        None, description="End each row with the word delimiter, as fairseq's .ltr files do."
    )
    special_tokens: bool | None = Field(
        None,
        description="Whether a Hugging Face tokenizer adds its own, as Whisper's labels need. "
        "By default only where `options` names a language or task.",
    )
    timestamps: bool = Field(
        False, description="Give Whisper's labels timestamps, and reject training rows over 30 s or 448 tokens."
    )
    options: dict[str, Any] = Field(default_factory=dict, description="Passed to `AutoTokenizer.from_pretrained`.")
    language_codes: dict[str, str] = Field(
        default_factory=dict,
        description="The tokenizer's language for a value of `lang` that it lacks, such as `{yue: zh}`.",
    )
    trust_remote_code: bool = Field(False, description="Let a Hugging Face tokenizer run its own code.")

    @field_validator("vocab", mode="before")
    @classmethod
    def _beside_pipeline(cls, vocab: Any, info: ValidationInfo) -> Any:
        return path_or_hub_name(vocab, info)

    @field_validator("extend", "tokens", mode="before")
    @classmethod
    def _short_forms(cls, value: Any, info: ValidationInfo) -> Any:
        if value is True and info.field_name == "extend":
            return ["corpus"]
        return as_list(value) if value or value == "" else []

    @field_validator("extend")
    @classmethod
    def _valid_ranges(cls, extend: tuple[str, ...]) -> tuple[str, ...]:
        for entry in extend:
            if entry != "corpus" and not any(_characters_in(entry)):
                raise ValueError(f"'{entry}' is neither 'corpus' nor a range of characters such as U+0900-U+097F")
        return extend

    @field_validator("tokens")
    @classmethod
    def _no_spaces(cls, tokens: tuple[str, ...]) -> tuple[str, ...]:
        for token in tokens:
            if token.split() != [token] and not TAG.fullmatch(token):
                raise ValueError(f"the token '{token}' is empty or has white space")
        return tokens

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.type == "huggingface" and not self.vocab:
            raise ValueError("type huggingface needs `vocab`: the tokenizer's name, folder or tokenizer.json")
        if self.timestamps and (not self.vocab or self.special_tokens is False):
            raise ValueError(
                "`timestamps` needs Whisper's tokenizer with its special tokens: `vocab: openai/whisper-small`"
            )
        if self.language_codes and not self.vocab:
            raise ValueError("`language_codes` applies to a pretrained tokenizer, which `vocab` names")
        if (self.type or not self.vocab) and (complaint := self._misplaced_option(self.type or "char")):
            raise ValueError(complaint)
        return self

    def changed_options(self) -> list[str]:
        fields = TokenizerSettings.model_fields.items()
        return [name for name, field in fields if getattr(self, name) != field.get_default(call_default_factory=True)]

    def _misplaced_option(self, kind: str) -> str | None:
        for option in self.changed_options():
            if option == "options" and kind == "char" and self.vocab and self.options.keys() <= _CHAR_OPTIONS:
                continue
            if kind not in _TYPES_OF_OPTION.get(option, (kind,)):
                return f"`{option}` applies to type {' or '.join(_TYPES_OF_OPTION[option])}, and this is {kind}"
            fitting = option in _FITTING or (option == "tokens" and kind == "sentencepiece")
            if fitting and not self.fits:
                return f"`{option}` applies to a vocabulary that is fitted, and `vocab` gives a frozen one"
        return None

    @property
    def fits(self) -> bool:
        """Whether it learns from the training rows."""
        return not self.vocab or "corpus" in self.extend

    @property
    def _needs_prefix(self) -> bool:
        return bool(stated_language(self.options) or self.options.get("task") or self.timestamps)

    @cached_property
    def starting_point(self) -> Tokenizer | None:
        """The tokenizer as it is before any text is seen. None for a model that has yet to be trained."""
        if self.vocab:
            tokenizer = load_tokenizer(
                self.vocab,
                self.type,
                trust_remote_code=self.trust_remote_code,
                special_tokens=(self._needs_prefix or None) if self.special_tokens is None else self.special_tokens,
                options=self.options,
            )
            if complaint := self._misplaced_option(tokenizer.kind):
                raise PrepError(f"tokenize: {complaint}.")
        elif self.type == "sentencepiece":
            return None
        else:
            tokenizer = listed_tokenizer(self.type or "char", Vocabulary())
        if isinstance(tokenizer, Characters) and self.trailing_delimiter is not None:
            tokenizer = Characters(tokenizer.vocabulary, self.trailing_delimiter)
        if isinstance(tokenizer, ListedTokenizer):
            ranges = (char for entry in self.extend for char in _characters_in(entry))
            tokenizer = tokenizer.extended([*self.tokens, *ranges])
        if isinstance(tokenizer, WholeWords):
            for token in self.tokens:
                if list(parts := tokenizer.tally(pa.array([token]))) != [token]:
                    raise PrepError(f"tokenize: type {tokenizer.kind} cuts the token '{token}' into {list(parts)}.")
        return tokenizer

    def with_options(self, **options: Any) -> "TokenizerSettings":
        """A copy with these added to `options`. It loads its tokenizer afresh."""
        values: dict[str, Any] = {name: getattr(self, name) for name in TokenizerSettings.model_fields}
        values["options"] = self.options | options
        return TokenizerSettings.model_construct(**values)

    def build(self, training_texts: Texts, all_texts: Texts) -> Tokenizer:
        """The tokenizer fitted on the training rows, with a word delimiter that no split's text holds."""
        tokenizer = self.starting_point
        if not self.vocab and isinstance(tokenizer, Characters) and has_bars(all_texts):
            tokenizer = tokenizer.with_delimiter(SPACE_MARK)
        if tokenizer is None:
            from prep.text.tokenizers.piece_training import train_pieces

            size = self.size or _DEFAULT_PIECES
            return train_pieces(training_texts, size, self.algorithm, self.tokens, self.byte_fallback)
        if not (self.fits and isinstance(tokenizer, ListedTokenizer)):
            return tokenizer
        counts, known = tokenizer.tally(training_texts), tokenizer.vocabulary.ids
        _check_same_case(counts, known)
        new = sorted(token for token, count in counts.items() if count >= self.min_count and token not in known)
        if self.size:
            commonest = sorted(new, key=counts.__getitem__, reverse=True)
            new = sorted(commonest[: max(self.size - len(known), 0)])
        return tokenizer.extended(new)


def _check_same_case(counts: Mapping[str, int], known: Collection[str]) -> None:
    """Refuse text in another case than the vocabulary.

    Each letter would get a second id that no pretrained model knows.
    """
    cased = [token for token in known if token != token.swapcase() and not TAG.fullmatch(token)]
    if not cased or any(token in counts for token in cased):
        return
    for case, change in (("upper", to_upper), ("lower", to_lower)):
        other_case = sum(count for token, count in counts.items() if token not in known and change(token) in known)
        if other_case > _MAX_OTHER_CASE * sum(counts.values()):
            raise PrepError(
                "tokenize: `extend: corpus` would add the vocabulary's own letters again in another case. "
                f"{advice_on_case(case)}"
            )


def _characters_in(entry: str) -> Iterator[str]:
    """Yield the characters of a range such as U+0900-U+097F, but no white space, controls or unassigned ones."""
    if match := _RANGE.fullmatch(entry):
        points = range(int(match[1], 16), min(int(match[2] or match[1], 16) + 1, CODE_POINTS))
        for char in map(chr, points):
            if unicodedata.category(char) not in ("Cc", "Cn", "Cs") and not char.isspace():
                yield char

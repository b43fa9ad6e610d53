"""Hugging Face tokenizers that put a token for the language among the labels: Whisper's, and translation models'."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from prep.core.regex import Regex

LANGUAGE_OPTIONS = ("language", "tgt_lang", "src_lang")
WHISPER_TASKS = ("transcribe", "translate")

_ENGLISH_WHISPER_END = 50256  # the id of <|endoftext|> in GPT-2's vocabulary, which the English-only models keep
_TRANSLATION_TOKEN = Regex(r"([a-z]{3}_[A-Z][a-z]{3})|__([a-z]{2,3}(?:_[A-Z][a-z]{3})?)__")


def is_whisper(pretrained: Any) -> bool:
    return hasattr(pretrained, "set_prefix_tokens") and hasattr(pretrained, "predict_timestamps")


def is_english_whisper(pretrained: Any) -> bool:
    """Whether it is an English-only Whisper's. That lists language tokens, but its model was trained without them."""
    return is_whisper(pretrained) and pretrained.eos_token_id == _ENGLISH_WHISPER_END


def language_codes(pretrained: Any) -> Sequence[str]:
    """The languages that have a token. Transformers accepts others too, and gives them another token's id."""
    if is_whisper(pretrained):
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        tokens = {} if is_english_whisper(pretrained) else pretrained.get_vocab()
        return [code for code in LANGUAGES if f"<|{code}|>" in tokens]
    if not hasattr(pretrained, "set_tgt_lang_special_tokens"):
        return []
    if hasattr(pretrained, "lang_code_to_id"):
        return [code for code, index in pretrained.lang_code_to_id.items() if index != pretrained.unk_token_id]
    found = filter(None, map(_TRANSLATION_TOKEN.fullmatch, pretrained.get_vocab()))
    return sorted(match[1] or match[2] for match in found)


def stated_language(options: Mapping[str, Any]) -> str | None:
    """The labels' language, as `options` gives it. Labels are a translation model's target."""
    return next((str(options[name]) for name in LANGUAGE_OPTIONS if options.get(name) is not None), None)


def set_language(pretrained: Any, code: str) -> None:
    if is_whisper(pretrained):
        pretrained.set_prefix_tokens(language=code)
    else:
        pretrained.src_lang = pretrained.tgt_lang = code


def clear_language(pretrained: Any) -> None:
    """Take the language token out of Whisper's labels."""
    pretrained.language = None
    pretrained.set_prefix_tokens()


@contextmanager
def in_language(pretrained: Any, code: str) -> Iterator[None]:
    """Set the language for a block, and restore it, so that the saved files do not depend on the order of the rows."""
    names = ("language",) if is_whisper(pretrained) else ("src_lang", "tgt_lang")
    before = {name: getattr(pretrained, name) for name in names if hasattr(pretrained, name)}
    set_language(pretrained, code)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(pretrained, name, value)
        if is_whisper(pretrained):
            pretrained.set_prefix_tokens()

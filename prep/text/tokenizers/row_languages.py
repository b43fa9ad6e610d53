"""Fitting a pretrained tokenizer to the languages of the rows: its language tokens, or its vocabulary for one."""

from collections.abc import Sequence
from dataclasses import replace

from prep.core.errors import PrepError
from prep.text.languages.choice import LanguageChoice
from prep.text.languages.sample import LanguageSample
from prep.text.languages.spoken import looks_english, spoken_code
from prep.text.tokenizers.base import Tokenizer
from prep.text.tokenizers.hugging_face import HuggingFace
from prep.text.tokenizers.language_tokens import is_english_whisper, is_whisper, stated_language
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.settings import TokenizerSettings

_GIVE_LANG = "Give the manifest a `lang` column, or the source `tags: {lang: CODE}`"


def has_language_tokens(tokenizer: Tokenizer | None) -> bool:
    return isinstance(tokenizer, HuggingFace) and tokenizer.special_tokens and bool(tokenizer.language_codes)


def depends_on_language(tokenizer: Tokenizer | None) -> bool:
    is_english = isinstance(tokenizer, HuggingFace) and is_english_whisper(tokenizer.pretrained)
    return is_english or has_language_tokens(tokenizer) or bool(_vocabularies(tokenizer)[0])


def check_languages(settings: TokenizerSettings) -> None:
    """Refuse options that name a language that the tokenizer lacks. This needs no rows."""
    tokenizer = settings.starting_point
    codes = _vocabularies(tokenizer)[0] or (tokenizer.language_codes if isinstance(tokenizer, HuggingFace) else ())
    if isinstance(tokenizer, HuggingFace) and is_english_whisper(tokenizer.pretrained):
        codes = ["en"]
    names = filter(None, [stated_language(settings.options), settings.options.get("target_lang")])
    for name in (*names, *settings.language_codes.values()):
        if not codes:
            raise PrepError(f"tokenize: {settings.vocab} is the same for every language, so leave out '{name}'.")
        LanguageChoice(str(settings.vocab), codes).resolve(str(name))


def for_languages(settings: TokenizerSettings, rows: LanguageSample) -> tuple[TokenizerSettings, list[str]]:
    """The settings whose tokenizer suits these rows, and notes."""
    tokenizer = settings.starting_point
    codes, current = _vocabularies(tokenizer)
    if codes:
        code = _one_vocabulary(settings, codes, current, rows)
        return settings if code == current else settings.with_options(target_lang=code), []
    if isinstance(tokenizer, HuggingFace) and is_english_whisper(tokenizer.pretrained):
        if other := rows.not_english(settings.language_codes):
            raise PrepError(
                f"tokenize: {settings.vocab} knows only English, and {other}. "
                "Name a multilingual one, such as `vocab: openai/whisper-small`."
            )
    elif isinstance(tokenizer, HuggingFace) and has_language_tokens(tokenizer):
        return _with_language_tokens(settings, rows)
    return settings, []


def _with_language_tokens(settings: TokenizerSettings, rows: LanguageSample) -> tuple[TokenizerSettings, list[str]]:
    settings = settings.with_options()  # the tokenizer is about to be changed
    tokenizer = settings.starting_point
    assert isinstance(tokenizer, HuggingFace)
    stated, saved = stated_language(settings.options), tokenizer.choice
    renames = {**(saved.renames if saved else {}), **settings.language_codes}
    choice = LanguageChoice(str(settings.vocab), tokenizer.language_codes, stated, renames)
    chosen = choice.for_rows(list(rows))
    whisper = is_whisper(tokenizer.pretrained)
    if not stated:
        # A version's tokenizer, or a fine-tuned Whisper's, says what it was made for.
        choice = replace(choice, default=saved.default if saved else tokenizer.pretrained.language if whisper else None)
        chosen = {lang: code or choice.code(None) for lang, code in chosen.items()}
    if None in chosen.values():
        raise PrepError(
            f"tokenize: the labels of {settings.vocab} hold each row's language, and "
            f"{'some' if len(chosen) > 1 else 'the'} rows have no `lang`. {_GIVE_LANG}, or name it with "
            f"`options: {{{'language' if whisper else 'tgt_lang'}: CODE}}`."
        )
    is_translation = whisper and tokenizer.pretrained.task == "translate"
    if choice.default and not is_translation:
        rows.check_script(choice.default)
    used = sorted({str(code) for code in chosen.values()})
    # With one language, Transformers gives the same ids from the saved folder alone.
    default = used[0] if len(used) == 1 else choice.default
    tokenizer.use_languages(replace(choice, default=default and choice.resolve(default)))
    if stated and len(used) > 1:
        return settings, [f"Each row's labels have its own language ({', '.join(used)}), and not always '{stated}'."]
    return settings, []


def _one_vocabulary(settings: TokenizerSettings, codes: Sequence[str], saved: str | None, rows: LanguageSample) -> str:
    stated = settings.options.get("target_lang")
    if len(codes) == 1 and not stated:
        return codes[0]
    chosen = LanguageChoice(str(settings.vocab), codes, stated, settings.language_codes).for_rows(list(rows))
    # MMS is published with English chosen, which says nothing of the rows.
    is_meant = spoken_code(saved) != "en" or looks_english(rows.unstated_texts())
    used = {code or (saved if is_meant else None) for code in chosen.values()} or {saved}
    if None in used:
        raise PrepError(
            f"tokenize: {settings.vocab} has a vocabulary for each of {len(codes):,} languages, and rows have no "
            f"`lang`. {_GIVE_LANG}, or name it with `options: {{target_lang: CODE}}`."
        )
    if len(used) > 1:
        listed = ", ".join(f"{code}: {{vocab: {settings.vocab}}}" for code in sorted(map(str, used)))
        raise PrepError(
            f"tokenize: {settings.vocab} has a vocabulary for each language, and the rows have {len(used)}. "
            f"Write `tokenize: {{languages: {{{listed}}}}}`."
        )
    return str(used.pop())


def _vocabularies(tokenizer: Tokenizer | None) -> tuple[Sequence[str], str | None]:
    """The languages that have a vocabulary each, as in MMS, and the one in use."""
    if isinstance(tokenizer, ListedTokenizer):
        return tokenizer.vocabulary.languages, tokenizer.vocabulary.language
    if isinstance(tokenizer, HuggingFace) and hasattr(tokenizer.pretrained, "set_target_lang"):
        current = tokenizer.pretrained.target_lang
        return list(tokenizer.pretrained.vocab) if current else (), current
    return (), None

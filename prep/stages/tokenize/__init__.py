"""The stage `tokenize`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.core.steps import Outcome, Rejection, Stage
from prep.text.batches import byte_lengths, is_blank, list_lengths
from prep.text.languages.sample import LanguageSample
from prep.text.tokenizers import PerLanguage, Tokenizer
from prep.text.tokenizers.base import LABELS_TYPE
from prep.text.tokenizers.characters import Characters
from prep.text.tokenizers.hugging_face import HuggingFace
from prep.text.tokenizers.language_tokens import is_whisper
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.per_language import choose_languages
from prep.text.tokenizers.row_languages import check_languages, depends_on_language, for_languages, has_language_tokens
from prep.text.tokenizers.settings import TokenizerSettings
from prep.text.tokenizers.unknowns import (
    advice_on_case,
    better_case,
    character_occurrences,
    commonest_missing,
    lost_characters,
    unknown_counts,
)

_DIAGNOSED_ROWS = 500
_SHOWN_TOKENS = 6


class Tokenize(Stage, TokenizerSettings):
    """Turn `text`, or another column, into `labels`, and save the tokenizer with the version."""

    needs_final_input: ClassVar[bool] = True

    column: str = Field(
        columns.TEXT,
        min_length=1,
        description="What to tokenize, such as `phonemes`. A list gives a token for each item.",
    )
    languages: dict[str, TokenizerSettings | None] = Field(
        default_factory=dict,
        description="One tokenizer for each value of `lang`. Their ids follow one another in this order.",
    )
    max_unknown: Annotated[float, Field(ge=0, le=1)] = Field(
        0.05, description="The share of a split's tokens that may be unknown before the run stops."
    )
    whisper_limits: bool = Field(
        False, description="Reject training rows over 30 s or 448 tokens. By default with `objective: whisper`."
    )

    @model_validator(mode="after")
    def _one_or_per_language(self) -> Self:
        if self.languages and (changed := self.changed_options()):
            raise ValueError(f"with `languages`, `{changed[0]}` belongs under each language")
        for language in self.languages:
            if not re.fullmatch(r"\w[\w-]*", language):  # it names a folder
                raise ValueError(f"the language '{language}' must be letters, digits, hyphens and underscores")
        return self

    def reads(self) -> Sequence[str]:
        return (self.column, *[columns.LANG] * bool(self.languages), *[columns.DURATION] * self.timestamps)

    def reads_if_present(self) -> Sequence[str]:
        wanted = {
            columns.LANG: self.vocab,
            columns.TRIMMED_BEFORE: self.timestamps,
            columns.DURATION: self.whisper_limits,
        }
        return [name for name, is_wanted in wanted.items() if is_wanted]

    def writes(self) -> Sequence[str]:
        return (columns.LABELS, columns.UNKNOWN_TOKENS)

    def check(self, rows: pa.Table) -> None:
        # The rows' languages are checked only in `run`, because a stage before this one may filter or set them.
        for language, settings in self._settings().items():
            _ = settings.starting_point  # loading it shows what is wrong with it
            if settings.fits and not pc.any(rows[columns.TRAINING]).as_py():
                raise _nothing_to_fit(language)
        self._check_pretrained()

    def run(self, rows: pa.Table) -> Outcome:
        outcome = self._of_column(rows)
        if (whisper := self._whisper()) is None:
            return outcome
        from prep.stages.tokenize.whisper_labels import with_own_tasks, with_timestamps, within_limits

        if self.whisper_limits or self.timestamps:
            outcome = within_limits(outcome, rows, whisper)
        if whisper.special_tokens:
            outcome = with_own_tasks(outcome, rows, whisper.pretrained)
        return with_timestamps(outcome, rows, self.column, whisper.pretrained) if self.timestamps else outcome

    def _whisper(self) -> HuggingFace | None:
        """The tokenizer, if it is Whisper's."""
        tokenizer = None if self.languages else self.starting_point
        return tokenizer if isinstance(tokenizer, HuggingFace) and is_whisper(tokenizer.pretrained) else None

    def _of_column(self, rows: pa.Table) -> Outcome:
        if self.column == columns.TEXT:
            return self._tokenized(rows)
        from prep.text.token_column import as_text, is_list

        stage = self._by_item() if is_list(rows[self.column].type) else self
        texts = as_text(rows, self.column)
        others = [name for name in (columns.SPLIT, columns.TRAINING, columns.LANG) if name in rows.column_names]
        outcome = stage._tokenized(rows.select(others).append_column(columns.TEXT, texts))
        # As with transcripts, a split that has none at all is unlabelled, and stays.
        labelled = pc.is_in(rows[columns.SPLIT], pc.unique(rows[columns.SPLIT].filter(texts.is_valid())))
        empty = np.asarray(is_blank(texts)) & np.asarray(labelled) & np.asarray(rows[columns.TRAINING])
        return replace(outcome, rejections=[Rejection(empty, "empty_text", f"its '{self.column}' is empty")])

    def _by_item(self) -> "Tokenize":
        """A copy that takes a list's items whole, unless its options say otherwise."""

        def whole(settings: TokenizerSettings) -> dict[str, Any]:
            is_open = settings.type is None and isinstance(settings.starting_point, Characters)
            values = {name: getattr(settings, name) for name in type(settings).model_fields}
            return values | {"type": "word"} if is_open else values

        each = {name: TokenizerSettings.model_construct(**whole(self._settings()[name])) for name in self.languages}
        values: dict[str, Any] = whole(self) | {"languages": each}
        return Tokenize.model_construct(**values)

    def _tokenized(self, rows: pa.Table) -> Outcome:
        self._check_pretrained()
        texts, training = rows[columns.TEXT], np.asarray(rows[columns.TRAINING])
        chosen = self._rows_by_language(rows)
        built = {}
        notes: list[str] = []
        for language, settings in self._settings().items():
            if depends_on_language(settings.starting_point):
                settings, remarks = for_languages(settings, _language_sample(rows, chosen[language]))
                notes += remarks
            training_texts = spill.filtered(texts, training & chosen[language] & settings.fits)
            if settings.fits and not byte_lengths(training_texts).any():
                raise _nothing_to_fit(language)
            built[language] = settings.build(training_texts, spill.filtered(texts, chosen[language] & settings.fits))
        tokenizer = PerLanguage(built) if self.languages else built[""]

        languages = rows[columns.LANG] if columns.LANG in rows.column_names else None
        labels = spill.collect_column(tokenizer.encode_batches(texts, languages), LABELS_TYPE)
        unknown = np.concatenate(
            [np.zeros(0, np.int32), *(unknown_counts(chunk, tokenizer) for chunk in labels.chunks)]
        )
        lengths = list_lengths(labels)
        for language, part in built.items():
            notes += _growth_note(part)
            own = spill.filtered(texts, chosen[language] & bool(self._settings()[language].vocab))
            if lost := lost_characters(own, part):
                unknown[chosen[language]] += character_occurrences(own, lost)
            if unknown[chosen[language]].any():
                counts = unknown, np.maximum(lengths, unknown)
                notes += self._judge_unknown(rows, *counts, chosen[language], language, part, lost)
        files = {f"tokenizer/{name}": content for name, content in tokenizer.files().items()}
        return Outcome({columns.LABELS: labels, columns.UNKNOWN_TOKENS: unknown}, files=files, notes=notes)

    def _check_pretrained(self) -> None:
        """Refuse languages that a tokenizer lacks, and ids that its model would have no output for."""
        seen = set()
        for language, settings in self._settings().items():
            check_languages(settings)
            if (settings.timestamps or self.whisper_limits) and self._whisper() is None:
                asker = "`timestamps`" if settings.timestamps else "training Whisper"
                raise PrepError(f"tokenize: {asker} needs one Whisper tokenizer, such as openai/whisper-small.")
            tokenizer = settings.starting_point
            is_shared = tokenizer and tokenizer.kind == "huggingface" and not depends_on_language(tokenizer)
            if len(self.languages) > 1 and (has_language_tokens(tokenizer) or (is_shared and settings.vocab in seen)):
                special = ", special_tokens: true" if has_language_tokens(tokenizer) else ""
                raise PrepError(
                    "tokenize: `languages` gives each language its own range of ids, which would run past the "
                    f"vocabulary of {settings.vocab}, the tokenizer for {language}. It serves every language at once: "
                    f"write `tokenize: {{vocab: {settings.vocab}{special}}}`."
                )
            seen.add(settings.vocab)

    def _settings(self) -> dict[str, TokenizerSettings]:
        """Return each tokenizer's settings: by language, or under "" for the only one."""
        return {name: settings or TokenizerSettings() for name, settings in self.languages.items()} or {"": self}

    def _rows_by_language(self, rows: pa.Table) -> dict[str, np.ndarray]:
        if not self.languages:
            return {"": np.ones(rows.num_rows, bool)}
        choices = choose_languages(rows[columns.TEXT], rows[columns.LANG], list(self.languages))
        return {language: choices == choice for choice, language in enumerate(self.languages)}

    def _judge_unknown(
        self,
        rows: pa.Table,
        unknown: np.ndarray,
        lengths: np.ndarray,
        chosen: np.ndarray,
        language: str,
        tokenizer: Tokenizer,
        lost: Sequence[str],
    ) -> Iterator[str]:
        """Yield a note for each split that has unknown tokens, or raise where they are too many."""
        settings, training = self._settings()[language], np.asarray(rows[columns.TRAINING])
        for split in pc.unique(rows[columns.SPLIT].filter(chosen & (unknown > 0))).to_pylist():
            from prep.text.tokenizers.advice import advice_for_unknown, advice_on_spelling, advice_to_accept

            in_split = chosen & np.asarray(pc.equal(rows[columns.SPLIT], split))
            affected = np.flatnonzero(in_split & (unknown > 0))
            share = unknown[in_split].sum() / lengths[in_split].sum()
            sampled = affected[:: -(-len(affected) // _DIAGNOSED_ROWS)].tolist()
            examples = pa.array([rows[columns.TEXT][row].as_py() for row in sampled], pa.string())
            missing = commonest_missing(examples, tokenizer, lost)
            tokens = f"{language} tokens in {split}".lstrip()
            finding = _describe_unknown(tokens, share, len(affected), int(in_split.sum()), missing, lost)
            has_lang = columns.LANG in rows.column_names
            languages = [rows[columns.LANG][row].as_py() if has_lang else None for row in sampled]
            advice = None if settings.fits else advice_on_spelling(tokenizer, missing, examples.to_pylist(), languages)
            in_training, can_fit = training[sampled[0]], training[chosen].any()
            advice = advice or advice_for_unknown(settings, tokenizer, missing, in_training, can_fit)
            if share > self.max_unknown:
                if case := self.column == columns.TEXT and better_case(examples, languages, tokenizer):
                    advice = advice_on_case(case)
                # Held-out text always has tokens that a small training set lacks.
                held_out = settings.fits and not in_training
                if not held_out or (case and share > 0.5):
                    parts = finding, advice, None if case else advice_to_accept(share)
                    raise PrepError(f"tokenize: {' '.join(filter(None, parts))}")
            yield " ".join(filter(None, [finding, advice]))


def _describe_unknown(
    tokens: str, share: float, affected: int, rows: int, missing: Sequence[str], lost: Sequence[str]
) -> str:
    """Say how many of a split's tokens are unknown, in how many of its rows, and which are commonest."""
    fate = "unknown or lost by the tokenizer" if set(lost) & set(missing) else "unknown"
    shown = f" (commonest: {', '.join(map(repr, missing[:_SHOWN_TOKENS]))})" if missing else ""
    return f"{share:.2%} of the {tokens} are {fate}, in {affected:,} of {rows:,} rows{shown}."


def _language_sample(rows: pa.Table, chosen: np.ndarray) -> LanguageSample:
    """Sample the chosen rows that have a transcript, since the others need no language."""
    names = [name for name in (columns.TEXT, columns.LANG) if name in rows.column_names]
    chosen = chosen & np.asarray(rows[columns.TEXT].is_valid())
    return LanguageSample(spill.filtered(rows.select(names), chosen))


def _nothing_to_fit(language: str) -> PrepError:
    return PrepError(
        f"tokenize has no training transcripts{f' in {language}' if language else ''} to fit a vocabulary on. "
        "Give it a frozen one with `vocab`, such as the tokenizer folder of the version that the model was trained on."
    )


def _growth_note(tokenizer: Tokenizer) -> Iterator[str]:
    if isinstance(tokenizer, ListedTokenizer) and 0 < (frozen := tokenizer.vocabulary.frozen) < len(tokenizer.tokens):
        yield (
            f"The vocabulary grew from {frozen:,} to {len(tokenizer.tokens):,} tokens, starting with "
            f"{tokenizer.tokens[frozen]!r}. A pretrained model's output layer must grow to match."
        )

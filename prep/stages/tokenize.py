"""The stage `tokenize`."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from prep import columns
from prep.errors import PrepError
from prep.stage import Outcome, Stage
from prep.text.batches import byte_lengths, list_lengths
from prep.text.tokenizers import PerLanguage, Tokenizer
from prep.text.tokenizers.base import LABELS_TYPE
from prep.text.tokenizers.listed import ListedTokenizer
from prep.text.tokenizers.per_language import choose_languages
from prep.text.tokenizers.settings import TokenizerSettings
from prep.text.tokenizers.unknowns import better_case, commonest_missing, unknown_counts

_DIAGNOSED_ROWS = 500


class Tokenize(Stage, TokenizerSettings):
    """Turn `text` into `labels`, and save the tokenizer with the version."""

    needs_final_input: ClassVar[bool] = True

    languages: dict[str, TokenizerSettings | None] = Field(
        default_factory=dict,
        description="One tokenizer for each value of `lang`. Their ids follow one another in this order.",
    )
    max_unknown: Annotated[float, Field(ge=0, le=1)] = Field(
        0.05, description="The share of a split's tokens that may be unknown before the run stops."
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
        return (columns.TEXT, columns.LANG) if self.languages else (columns.TEXT,)

    def writes(self) -> Sequence[str]:
        return (columns.LABELS, columns.UNKNOWN_TOKENS)

    def check(self, rows: pa.Table) -> None:
        # Languages are checked only in `run`, because a stage before this one may filter or set them.
        for language, settings in self._settings().items():
            _ = settings.starting_point  # loading it shows what is wrong with it
            if settings.fits and not pc.any(rows[columns.TRAINING]).as_py():
                raise _nothing_to_fit(language)

    def run(self, rows: pa.Table) -> Outcome:
        texts, training = rows[columns.TEXT], np.asarray(rows[columns.TRAINING])
        chosen = self._rows_by_language(rows)
        built = {}
        for language, settings in self._settings().items():
            training_texts = _select(texts, training & chosen[language] & settings.fits)
            if settings.fits and not byte_lengths(training_texts).any():
                raise _nothing_to_fit(language)
            built[language] = settings.build(training_texts)
        tokenizer = PerLanguage(built) if self.languages else built[""]

        languages = rows[columns.LANG] if columns.LANG in rows.column_names else None
        labels = pa.chunked_array(tokenizer.encode_batches(texts, languages), LABELS_TYPE)
        unknown = np.concatenate([np.zeros(0, int), *(unknown_counts(chunk, tokenizer) for chunk in labels.chunks)])
        measured = rows.select([columns.TEXT, columns.SPLIT, columns.TRAINING]).append_column(columns.LABELS, labels)
        notes: list[str] = []
        for language, part in built.items():
            notes += _growth_note(part)
            if unknown[chosen[language]].any():
                notes += self._judge_unknown(measured, unknown, chosen[language], language, part)
        files = {f"tokenizer/{name}": content for name, content in tokenizer.files().items()}
        return Outcome(
            {columns.LABELS: labels, columns.UNKNOWN_TOKENS: unknown.astype(np.int32)}, files=files, notes=notes
        )

    def _settings(self) -> dict[str, TokenizerSettings]:
        """By language, or under "" for the only tokenizer."""
        return {name: settings or TokenizerSettings() for name, settings in self.languages.items()} or {"": self}

    def _rows_by_language(self, rows: pa.Table) -> dict[str, np.ndarray]:
        if not self.languages:
            return {"": np.ones(rows.num_rows, bool)}
        choices = choose_languages(rows[columns.TEXT], rows[columns.LANG], list(self.languages))
        return {language: choices == choice for choice, language in enumerate(self.languages)}

    def _judge_unknown(
        self, rows: pa.Table, unknown: np.ndarray, chosen: np.ndarray, language: str, tokenizer: Tokenizer
    ) -> Iterator[str]:
        """A note for each split that has unknown tokens; or an error, where they are too many."""
        settings = self._settings()[language]
        lengths = list_lengths(rows[columns.LABELS])
        for split in pc.unique(rows[columns.SPLIT].filter(chosen & (unknown > 0))).to_pylist():
            in_split = chosen & np.asarray(pc.equal(rows[columns.SPLIT], split))
            affected = np.flatnonzero(in_split & (unknown > 0))
            share = unknown[in_split].sum() / lengths[in_split].sum()
            spread = affected[:: -(-len(affected) // _DIAGNOSED_ROWS)].tolist()
            examples = pa.array([rows[columns.TEXT][row].as_py() for row in spread], pa.string())
            missing = ", ".join(map(repr, commonest_missing(examples, tokenizer)))
            finding = (
                f"{share:.2%} of the {language + ' ' if language else ''}tokens in {split} are unknown, "
                f"in {len(affected):,} of {in_split.sum():,} rows{f' (commonest: {missing})' if missing else ''}."
            )
            if share > self.max_unknown:
                case = better_case(examples, tokenizer)
                # Held-out text always has tokens that a small training set lacks, and no setting mends that.
                held_out = settings.fits and not rows[columns.TRAINING][spread[0]].as_py()
                if not held_out or (case and share > 0.5):
                    raise PrepError(f"tokenize: {finding} {_fix(case, settings, tokenizer)}")
            yield finding


def _select(texts: pa.ChunkedArray, mask: np.ndarray) -> pa.ChunkedArray:
    """Without a copy where the rows lie together, as a split's do."""
    start, count = int(mask.argmax()) if len(mask) else 0, int(mask.sum())
    return texts.slice(start, count) if mask[start : start + count].all() else texts.filter(mask)


def _nothing_to_fit(language: str) -> PrepError:
    return PrepError(
        f"tokenize has no training transcripts{f' in {language}' if language else ''} to fit a vocabulary on. "
        "Give it a frozen one with `vocab`, such as the tokenizer folder of the version that the model was trained on."
    )


def _fix(case: str | None, settings: TokenizerSettings, tokenizer: Tokenizer) -> str:
    if case:
        return f"The vocabulary is {case} case: put `clean_text: {{case: {case}}}` before tokenize."
    if settings.fits:
        mend = "Raise `size` or lower `min_count`"
    elif isinstance(tokenizer, ListedTokenizer):
        mend = "Add them with `extend: corpus`, or remove them with clean_text"
    else:
        mend = "Remove them with clean_text, or choose a tokenizer made for this text"
    return f"{mend}. To accept them, raise `max_unknown`."


def _growth_note(tokenizer: Tokenizer) -> Iterator[str]:
    if isinstance(tokenizer, ListedTokenizer) and 0 < (frozen := tokenizer.vocabulary.frozen) < len(tokenizer.tokens):
        yield (
            f"The vocabulary grew from {frozen:,} to {len(tokenizer.tokens):,} tokens, starting with "
            f"{tokenizer.tokens[frozen]!r}. A pretrained model's output layer must grow to match."
        )

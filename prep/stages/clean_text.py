"""The stage `clean_text`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator

from prep.core import columns
from prep.core.errors import suggest
from prep.core.regex import Regex
from prep.core.settings import as_list
from prep.core.steps import Outcome, Stage
from prep.text.cleaning.cleaner import Cleaner, Form
from prep.text.cleaning.missing_language import rows_wanting_language
from prep.text.languages.codes import language_code
from prep.text.patterns import check_pattern

_LEAST_RECURRING = 3  # times; speech in brackets seldom repeats
_NAMED_SETS = ("punctuation", "none")
_WORD = Regex("[A-Za-z]{2}")  # among characters to strip or keep, it is a name that was meant


class CleanText(Stage):
    """Normalise transcripts: Unicode form, replacements, markup, spelling, case, punctuation, white space."""

    unicode: Form | Literal["none"] = Field("NFC", description="The normal form.")
    replace: dict[str, str] = Field(
        default_factory=dict, description="Regular expressions and what each becomes, applied in order."
    )
    tags: Literal["remove", "keep", "text"] = Field(
        "remove",
        description="Markup such as `<noise>` and `(laughs)` is removed, kept as written, or cleaned like other text.",
    )
    spelling: Literal["standard", "keep"] = Field(
        "standard", description="`standard` keeps the letters of each row's language, and gives each one form."
    )
    case: Literal["lower", "upper", "keep"] = Field("lower", description="The letter case of the result.")
    strip: tuple[str, ...] = Field(
        ("punctuation",), description="`punctuation`, `none`, a string of the characters to strip, or a list of these."
    )
    signs: Literal["keep", "strip"] = Field(
        "keep", description="Whether `punctuation` leaves the signs that are spoken, as in -5, $5, 20% and AT&T."
    )
    keep: str = Field("", description="Characters that `punctuation` leaves alone.")
    apostrophe: str | None = Field(
        None, min_length=1, max_length=1, description="The one form of an apostrophe. By default the language's own."
    )
    language: str | None = Field(None, description="Decides the letters and their case. By default each row's `lang`.")

    @field_validator("language", mode="before")
    @classmethod
    def _known_language(cls, language: Any) -> Any:
        if isinstance(language, str) and language and not language_code(language):
            raise ValueError(f"'{language}' is no language that prep knows. Give its code, such as tr or pt-BR")
        return language

    @field_validator("unicode", mode="before")
    @classmethod
    def _form_in_any_case(cls, form: Any) -> Any:
        return "none" if not form or str(form).lower() == "none" else str(form).upper()

    @field_validator("strip", mode="before")
    @classmethod
    def _short_forms(cls, strip: Any) -> Any:
        if strip is True or strip == "yes":
            return ["punctuation"]
        if not strip or strip in ("no", "off"):
            return []
        return as_list(strip)

    @field_validator("strip")
    @classmethod
    def _no_misspelt_name(cls, strip: tuple[str, ...]) -> tuple[str, ...]:
        for entry in strip:
            if entry not in _NAMED_SETS and _WORD.search(entry):
                raise ValueError(
                    f"'{entry}' is not the name of a set of characters. {suggest(entry, _NAMED_SETS)} "
                    "To strip letters, list them one by one"
                )
        return strip

    @field_validator("keep")
    @classmethod
    def _characters_not_names(cls, keep: str) -> str:
        if _WORD.search(keep):
            raise ValueError("give the characters themselves, as in `keep: '%-'`")
        return keep

    @field_validator("replace")
    @classmethod
    def _valid_expressions(cls, replace: dict[str, str]) -> dict[str, str]:
        for pattern, replacement in replace.items():
            check_pattern(pattern, replacement)
        return replace

    def reads(self) -> Sequence[str]:
        return (columns.TEXT,)

    def writes(self) -> Sequence[str]:
        return (columns.TEXT, columns.WANTS_LANG)

    def run(self, rows: pa.Table) -> Outcome:
        cleaner = Cleaner(
            form=None if self.unicode == "none" else self.unicode,
            replacements=[(re.compile(pattern), replacement) for pattern, replacement in self.replace.items()],
            tags=self.tags,
            case=self.case,
            strip_punctuation="punctuation" in self.strip,
            strip="".join(entry for entry in self.strip if entry not in _NAMED_SETS),
            keep=self.keep,
            keep_signs=self.signs == "keep",
            standard_spelling=self.spelling == "standard",
            apostrophe=self.apostrophe,
        )
        languages = self.language or (rows[columns.LANG] if columns.LANG in rows.column_names else None)
        written = {columns.TEXT: cleaner.clean(rows[columns.TEXT], languages)}
        if not self.language:
            wanted = rows_wanting_language(
                rows[columns.TEXT], _lacks_language(rows), self.case, cleaner.strip_punctuation
            )
            written |= {} if wanted is None else {columns.WANTS_LANG: wanted}
        return Outcome(written, notes=list(_bracket_notes(cleaner)))


def _lacks_language(rows: pa.Table) -> np.ndarray:
    if columns.LANG not in rows.column_names:
        return np.ones(len(rows), bool)
    tags = rows[columns.LANG].cast(pa.string())
    unknown = [tag for tag in pc.unique(tags).to_pylist() if not language_code(tag)]
    return np.asarray(pc.is_in(tags, pa.array(unknown, pa.string()))) if unknown else np.zeros(len(rows), bool)


def _bracket_notes(cleaner: Cleaner) -> Iterator[str]:
    if tags := cleaner.doubtful_tags:
        examples = ", ".join(repr(tag) for tag, _ in tags.most_common(3))
        yield (
            f"clean_text took bracketed words for notes and removed them ({tags.total():,} in all), "
            f"such as {examples}. If they are spoken, set `tags: text`."
        )
    if recurring := [repr(aside) for aside, count in cleaner.kept_asides.most_common(3) if count >= _LEAST_RECURRING]:
        yield (
            f"clean_text took {', '.join(recurring)} for speech. "
            "If round brackets hold only notes, add `replace: {'\\(.*?\\)': ' '}`."
        )

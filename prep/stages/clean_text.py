"""The stage `clean_text`."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import pyarrow as pa
from pydantic import Field, field_validator

from prep import columns
from prep.errors import suggest
from prep.settings import as_list
from prep.stage import Outcome, Stage
from prep.text.batches import with_languages
from prep.text.cleaning import Cleaner, Form
from prep.text.patterns import check_pattern

_NAMED_SETS = ("punctuation", "none")
_WORD = re.compile("[A-Za-z]{2}")  # among characters to strip or keep, it is a name that was meant


class CleanText(Stage):
    """Normalise transcripts: Unicode form, replacements, tags, case, punctuation, white space, in that order."""

    unicode: Form | Literal["none"] = Field("NFC", description="The normal form.")
    replace: dict[str, str] = Field(
        default_factory=dict, description="Regular expressions and what each becomes, applied in order."
    )
    tags: Literal["remove", "keep", "text"] = Field(
        "remove",
        description="`<noise>` and `[laughter]` are removed, kept as written, or cleaned like any other text.",
    )
    case: Literal["lower", "upper", "keep"] = Field("lower", description="The letter case of the result.")
    strip: tuple[str, ...] = Field(
        ("punctuation",), description="`punctuation`, `none`, a string of the characters to strip, or a list of these."
    )
    keep: str = Field("", description="Characters that `punctuation` leaves alone.")
    language: str | None = Field(
        None, description="Decides the case of i in Turkish and Azerbaijani. By default each row's `lang`."
    )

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
        return (columns.TEXT,)

    def run(self, rows: pa.Table) -> Outcome:
        cleaner = Cleaner(
            form=None if self.unicode == "none" else self.unicode,
            replacements=[(re.compile(pattern), replacement) for pattern, replacement in self.replace.items()],
            tags=self.tags,
            case=self.case,
            strip_punctuation="punctuation" in self.strip,
            strip="".join(entry for entry in self.strip if entry not in _NAMED_SETS),
            keep=self.keep,
        )
        cleaned = [cleaner.clean(batch, languages) for batch, languages in with_languages(rows, self.language)]
        return Outcome(columns={columns.TEXT: pa.chunked_array(cleaned, pa.string())})

"""The languages of some rows, with a sample of the transcripts in each."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.text.languages.choice import distinct_languages, renamed
from prep.text.languages.codes import is_unstated
from prep.text.languages.spoken import main_script, scripts_of, spoken_code

_SAMPLED_ROWS = 500


class LanguageSample:
    """The languages of some rows. Iterating gives each value of `lang` once, with None for rows that have none."""

    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows
        self._languages = rows[columns.LANG].cast(pa.string()) if columns.LANG in rows.column_names else None
        self._values = distinct_languages(self._languages) if len(rows) else []

    def __iter__(self) -> Iterator[str | None]:
        return iter(self._values)

    def texts(self, lang: str | None) -> list[str]:
        """Evenly spaced transcripts of the rows with this value."""
        if columns.TEXT not in self._rows.column_names:
            return []
        texts = self._rows[columns.TEXT]
        chosen = texts.is_valid()
        if self._languages is not None:
            chosen = pc.and_(chosen, pc.is_in(self._languages, pa.array([lang], pa.string())))
        rows = np.flatnonzero(chosen)
        return [texts[row].as_py() for row in rows[:: len(rows) // _SAMPLED_ROWS + 1].tolist()]

    def unstated_texts(self) -> list[str]:
        return [text for lang in self if is_unstated(lang) for text in self.texts(lang)]

    def not_english(self, renames: Mapping[str, str], default: str | None = None) -> str | None:
        """A clause that says what shows rows to be in another language, if anything does."""
        for lang in self:
            named = default if is_unstated(lang) else lang
            named = renamed(named, renames) or named
            if spoken_code(named) not in ("en", None):
                return f"rows are in '{named}'"
        script = main_script(self.unstated_texts())
        return f"the transcripts are in {script} script" if script not in ("Latin", None) else None

    def check_script(self, language: str) -> None:
        """Refuse a language for the rows that state none, if it is never written in their script."""
        script = main_script(self.unstated_texts())
        if script not in ("Latin", None) and (known := scripts_of(language)) and script not in known:
            raise PrepError(
                f"The language is given as '{language}', and the transcripts are in {script} script. "
                "Name their language, or give the manifest a `lang` column."
            )

"""From a row's `lang` to a model's own code for that language."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError, some_of
from prep.text.batches import Texts
from prep.text.languages.codes import is_unstated, language_code, name_key, parse_language
from prep.text.languages.spoken import spoken_code

# Codes that a model may have in place of the narrower or wider one.
_ALSO_KNOWN_AS = {"nb": "no", "no": "nb"}
_CHINESE_SCRIPTS = {"CN": "Hans", "SG": "Hans", "TW": "Hant", "HK": "Hant", "MO": "Hant"}


def matching_codes(lang: str, codes: Sequence[str]) -> list[str]:
    """Select the `codes` that name the language of `lang`.

    There are several only where its script and region cannot decide.
    """
    if same := [code for code in codes if code == lang] or [code for code in codes if name_key(code) == name_key(lang)]:
        return same
    if (wanted := parse_language(lang)) is None:
        return []
    spoken = spoken_code(lang) or ""
    found = [code for code in codes if spoken_code(code) == spoken]
    if not found and spoken in _ALSO_KNOWN_AS:
        found = [code for code in codes if spoken_code(code) == _ALSO_KNOWN_AS[spoken]]
    script = wanted.script or (_CHINESE_SCRIPTS.get(wanted.region or "CN") if spoken == "zh" else None)
    for part, value in (("script", script), ("region", wanted.region)):
        # The one that agrees, or else the one that does not say.
        stated = {code: getattr(parse_language(code), part) for code in found}
        found = [code for code in found if stated[code] == value] or [c for c in found if not stated[c]] or found
    return found


def distinct_languages(languages: Texts | None) -> list[str | None]:
    """List each value of `lang` once, in order of appearance. Rows with no such column have the one value None."""
    return [None] if languages is None else pc.unique(languages.cast(pa.string())).to_pylist()


def renamed(lang: str | None, renames: Mapping[str, str]) -> str | None:
    """What the option `language_codes` puts in place of `lang`. A key's script or region must be the row's too."""
    own = parse_language(lang)

    def applies(key: str) -> bool:
        named = parse_language(key)
        return not (own and named) or (named.script in (None, own.script) and named.region in (None, own.region))

    return next((renames[key] for key in matching_codes(lang or "", list(filter(applies, renames)))), None)


@dataclass(frozen=True)
class LanguageChoice:
    """The languages of a model or tokenizer, and what a stage's options say of them."""

    owner: str
    """Its name, for messages."""
    codes: Sequence[str]
    default: str | None = None
    """For rows that state no language."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """The option `language_codes`."""

    def code(self, lang: str | None) -> str | None:
        """The code for rows with this `lang`. None if they state none and there is no default."""
        if lang is None or is_unstated(lang):
            return self.default and self.resolve(self.default)
        if other := renamed(lang, self.renames):
            return self.resolve(other)
        found = self._candidates(lang)
        is_chinese = not found or language_code(lang) == "zh"
        if self.default and is_chinese and spoken_code(lang) == "yue" and spoken_code(self.default) == "zh":
            return self.resolve(self.default)
        if len(found) == 1:
            return found[0]
        if self.default and (chosen := self.resolve(self.default)) in found:
            return chosen
        if found:
            raise PrepError(
                f"{self.owner} has several codes for the rows' language '{lang}': {', '.join(found)}. "
                f"Choose one, as in `language_codes: {{{lang}: {found[0]}}}`."
            )
        chinese = matching_codes("zh", self.codes) if spoken_code(lang) == "yue" else []
        raise PrepError(
            f"{self.owner} does not know the rows' language '{lang}'. Choose one that does, or name a language to "
            f"stand in for it with `language_codes: {{{lang}: {chinese[0] if chinese else 'CODE'}}}`."
            + ("" if chinese else f" {self._listing()}")
        )

    def resolve(self, name: str) -> str:
        """The code for a language that an option names."""
        found = self._candidates(name)
        if len(found) > 1:
            raise PrepError(f"{self.owner} has several codes for '{name}'. Write one of: {', '.join(found)}.")
        if not found:
            raise PrepError(f"{self.owner} does not know the language '{name}'. {self._listing()}")
        return found[0]

    def for_rows(self, languages: Sequence[str | None]) -> dict[str | None, str | None]:
        """The code for each of these values of `lang`. A default that is no row's language is a mistake."""
        default = self.default and self.resolve(self.default)
        chosen = {lang: self.code(lang) for lang in languages}
        if default and chosen and default not in chosen.values():
            first = next(iter(chosen))
            raise PrepError(
                f"The language is given as '{self.default}', and the rows' `lang` is "
                f"{', '.join(map(repr, list(chosen)[:5]))}. Leave it out, so that each row has its own. "
                f"To overrule the rows, write `language_codes: {{{first}: {default}}}`."
            )
        return chosen

    def _candidates(self, lang: str) -> list[str]:
        # A model with no code for Cantonese takes `zh-HK` as the Chinese that the tag says it is.
        is_chinese = language_code(lang) == "zh"
        return matching_codes(lang, self.codes) or (matching_codes("zh-Hant", self.codes) if is_chinese else [])

    def _listing(self) -> str:
        return f"Its codes are: {some_of(sorted(self.codes), 120)}."

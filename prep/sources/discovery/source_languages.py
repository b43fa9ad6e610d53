"""Languages for the sources of a multilingual corpus whose rows state none, from the names in their paths."""

from pathlib import PurePath
from typing import Any

import pyarrow as pa

from prep.core import columns
from prep.text.languages.codes import language_code, parse_language
from prep.text.languages.spoken import looks_english, main_script, scripts_of


def _values(rows: pa.Table, column: str) -> list[Any]:
    return rows[column].drop_null().to_pylist() if column in rows.column_names else []


def _named_language(place: PurePath, texts: list[str]) -> str | None:
    """The innermost name that is a language's, if the text could be in it: `uk` and `french` may also be accents."""
    script, is_english = main_script(texts), looks_english(texts)
    for name in reversed(place.parts):
        language = parse_language(name.partition(".")[0])
        if language and script in scripts_of(language.code) and (language.code == "en" or not is_english):
            return "-".join(filter(None, language))
    return None


def tag_languages(sources: list[tuple[dict[str, Any], pa.Table]], top: str) -> list[str]:
    """Give `tags: {lang: ...}` to the sources below `top` that need it. Returns the warnings."""
    known = {language_code(str(value)) for _, rows in sources for value in set(_values(rows, columns.LANG))} - {None}
    named, unnamed = [], []
    for entry, rows in sources:
        if not _values(rows, columns.LANG):
            place = PurePath(str(entry["path"]).removeprefix(top).lstrip("/"))
            if lang := _named_language(place, _values(rows, columns.TEXT)):
                named.append((entry, place, lang))
            else:
                unnamed.append(str(place))
    if len(known | {language_code(lang) for *_, lang in named}) < 2:
        return []
    warnings = []
    for entry, place, lang in named:
        entry["tags"] = entry.get("tags", {}) | {columns.LANG: lang}
        warnings.append(f"{place} states no language. Going by its path, it has `tags: {{lang: {lang}}}`; check it.")
    return warnings + [
        f"{place} states no language, and other sources do. Add `tags: {{lang: CODE}}` to it, or `per: lang`, "
        "`mix` and `prep eval --by lang` cannot tell its language."
        for place in unnamed
    ]

"""Cells that do not hold what their column's name suggests: objects, lists, counts and paths of transcripts."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.sources.paths import MEDIA
from prep.sources.records import MALFORMED, Problem, Records
from prep.sources.roles import assign_roles, name_key
from prep.sources.tabular.cell_kinds import mostly
from prep.sources.tabular.tables import replaced, trimmed

Content = Literal["transcripts", "paths", "other"]
_SAMPLE = 64
_ID_SAMPLE = 200
# A score, a flag or a sentence.
_NO_LANGUAGE = Regex(r"(?i)-?[0-9]*\.[0-9]+|true|false|(\S+\s+){5}.*")
_PLAIN_FILE = Regex(r"(?i)\w\.(txt|lab|align)$")
_OTHER_FILE = Regex(r"(?i)\w\.(textgrid|srt|vtt|stm|ctm|trn|trs|wrd|phn|eaf|cha|xml|json|csv|tsv|docx?|pdf)$")
_COUNT = Regex(r"[0-9]+(\.0)?")
_WORD_LISTS = ("words", "wrd")
# These as often count words or number the prompts.
_MAY_COUNT = ("words", "sentence")


def text_content(records: Records, name: str, is_chosen: bool) -> Content | None:
    """What a text column holds, by its first values. None if it has no value yet."""
    column = records.fields[name]
    cells = column[:_SAMPLE] if column[:_SAMPLE].null_count == 0 else column.drop_null()[:_SAMPLE]
    if pa.types.is_nested(column.type):
        if not (values := list(filter(None, cells.to_pylist()))):
            return None
        has_timings = not is_chosen and name_key(name) in _WORD_LISTS and not any(map(_is_words, values))
        return "other" if has_timings else "transcripts"
    texts = trimmed(cells).drop_null().to_pylist() or trimmed(column).drop_null()[:_SAMPLE].to_pylist()
    if not texts:
        return None
    if mostly(_PLAIN_FILE.search, texts):
        return "paths"
    if 2 * len(files := list(filter(_OTHER_FILE.search, texts))) > len(texts):
        raise PrepError(
            f"{records.file}: '{name}' holds names of files, such as {files[0]!r:.80}, and not transcripts. If the "
            f"files are plain text, write `columns: {{text_file: {name}}}` on the source. `columns: {{text: null}}` "
            "reads no text, and `columns: {text_file: null}` takes the names for the text."
        )
    if not is_chosen and name_key(name) in _MAY_COUNT:
        return "other" if all(map(_COUNT.fullmatch, texts)) else "transcripts"
    return "transcripts"


def _names_media(values: list[str]) -> bool:
    return mostly(MEDIA.search, values)


def _are_distinct(values: list[str]) -> bool:
    return 2 * len(set(values)) > len(values)


def _may_be_languages(values: list[str]) -> bool:
    return not mostly(_NO_LANGUAGE.fullmatch, values)


def misnamed(records: Records, roles: Mapping[str, str], chosen: Mapping[str, str | None]) -> dict[str, str | None]:
    """Other columns, or none, for the roles whose likeliest column holds something else."""

    def first_values(name: str) -> list[str]:
        column = records.fields[name]
        return [] if pa.types.is_nested(column.type) else trimmed(column[:_ID_SAMPLE]).drop_null().to_pylist()

    better: dict[str, str | None] = {}
    for role, fits in {"audio": _names_media, "id": _are_distinct, "lang": _may_be_languages}.items():
        name = roles.get(role)
        if not name or role in chosen or not (values := first_values(name)) or fits(values):
            continue
        # Audio in an archive, or a file with no ending, has any name.
        if role == "audio" and (records.details or any("/" in value or "." in value for value in values)):
            continue
        rest = [other for other in records.fields if other not in roles.values()]
        while (other := assign_roles(rest, {}).get(role)) and not fits(first_values(other) or values):
            rest.remove(other)
        if other or role == "lang":
            better[role] = other
            taken = f"'{other}' is taken for the {role}" if other else f"it is not taken for the {role}"
            records.notes.append(
                f"The column '{name}' holds values such as {values[0]!r:.40}, so {taken}. "
                f"`columns: {{{role}: {name}}}` takes it all the same."
            )
    return better


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _unwrap(records: Records, name: str, inner: Callable[[Any], Any], noun: str) -> None:
    """Put the text that `inner` finds in place of each object or list. Rows where it finds none are malformed."""
    column = records.fields[name]
    if pa.types.is_nested(column.type):
        values, column = dict(enumerate(column.to_pylist())), pa.nulls(len(records), pa.string())
    elif by_line := records.flattened.get(name):
        values = {row: by_line[line] for row, line in enumerate(records.lines.tolist()) if line in by_line}
    else:
        return
    found = [inner(value) if value else None for value in values.values()]
    for row, value in zip(values, found, strict=True):
        if not isinstance(value, str | None):
            records.problems.setdefault(row, Problem(MALFORMED, f"{name} is {value!r:.80}, which is not one {noun}"))
    texts = [value if isinstance(value, str) else None for value in found]
    records.fields[name] = replaced(column, np.fromiter(values, np.int64), texts)


def _path_in(value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict) and "path" in value:
        return value if _places_audio([key for key in value if value[key] is not None]) else value["path"]
    return value


def _places_audio(keys: list[str]) -> bool:
    """Whether an object's keys give a span or channel, so that its path alone would mean other audio."""
    return bool({"offset", "channel"} & assign_roles(keys, {}).keys())


def unwrap_paths(records: Records, name: str) -> None:
    """Take paths out of objects. `datasets` writes media that it does not embed as {"path": ...}."""
    kind = records.fields[name].type
    if pa.types.is_struct(kind) and "path" in kind.names and not _places_audio(kind.names):
        records.fields[name] = pc.struct_field(records.fields[name], "path")
    _unwrap(records, name, _path_in, "path")


def unwrap_texts(records: Records, name: str) -> None:
    """Take transcripts out of lists. Several strings join only where the column's name says that they are words."""
    joins = name_key(name) in _WORD_LISTS

    def text_in(value: Any) -> Any:
        return " ".join(value) if _is_words(value) and (joins or len(value) == 1) else value

    _unwrap(records, name, text_in, "transcript")

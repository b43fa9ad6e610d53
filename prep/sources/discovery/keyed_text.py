"""A file that holds the transcripts of many media files by their names: a list, a table or a JSON object."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from prep.core.regex import Regex
from prep.io.paths import AnyPath
from prep.sources.discovery.media_tree import TEXT_NAME, TRANSCRIPT_NAME
from prep.sources.discovery.probe import Probe
from prep.sources.formats import table
from prep.sources.paths import SPREADSHEETS
from prep.sources.records import Records
from prep.sources.roles import assign_roles
from prep.sources.spec import Source
from prep.sources.splitting.names import is_training_name, split_in
from prep.sources.tabular.cell_kinds import SENTENCE, count_words, mostly
from prep.sources.tabular.json_files import read_document
from prep.sources.tabular.lists import UnclearColumns, find_layout, read_list, refuse_doubt
from prep.sources.tabular.tables import as_text, concatenate, trimmed
from prep.sources.tabular.text_files import plain_name

ABOUT_CORPUS = Regex(
    r"(?i)read_?me|licen[cs]e|copying|copyright|notice|change_?log|changes|citation|authors|credits|acknowledg|terms|"
    r"attribution|checksum|md5|sha[0-9]|requirements|^(notes?|info|about|version|update|sources?|urls?|log)s?(\.|$)|"
    r"^(speakers?|spk|chapters|books|readers?|meta_?info)|speaker.?info|utt2spk|spk2|"
    r"^(?!.*transcri).*(?<![a-z])(comments?|remarks?|descriptions?|errors?|errata|fail(ed|ures?)|rejected|skipped|"
    r"issues|protocols?)(?![a-z])"
)
LIST_SUFFIXES = (".txt", ".list", ".lst", ".psv", ".data", ".trn", ".trans", ".transcription", ".text", ".scp")
_CLASSES = 50
_CARRIED = ("speaker", "lang")


@dataclass(eq=False)
class KeyedText:
    file: str
    """Its path from the corpus's root."""
    lines: np.ndarray
    rows: pa.Table
    """`key` and `text`, and whatever else is known of each file."""

    @cached_property
    def keys(self) -> list[str | None]:
        return trimmed(self.rows["key"]).to_pylist()

    @cached_property
    def split(self) -> str | None:
        name = split_in(self.file.rpartition("/")[2])
        return name and re.sub(r"[-_.](transcri\w*|te?xt|labels?)$", "", name)

    @property
    def is_for_evaluation(self) -> bool:
        return bool(self.split) and not is_training_name(self.split or "")

    def text(self, position: int) -> str:
        return self.rows["text"][position].as_py() or ""

    def place(self, position: int) -> str:
        return f"{self.file}:{self.lines[position]}"


def is_list_name(name: str) -> bool:
    stem, suffix = os.path.splitext(plain_name(Path(name)).lower())
    if not suffix:
        return bool(re.match("text$|transcri|prompts|sentences", stem))
    return suffix in (*LIST_SUFFIXES, *table.SUFFIXES) and not ABOUT_CORPUS.search(name)


def _are_classes(texts: list[str]) -> bool:
    distinct = set(texts)
    return 0 < 2 * len(distinct) <= len(texts) and len(distinct) <= _CLASSES and max(map(count_words, distinct)) <= 3


def _from_list(path: AnyPath, probe: Probe, source: Source, is_known: Callable[[str], bool]) -> Iterator[Records]:
    layout = find_layout(probe.lines, source, is_known)
    # One word for each file is as often a class or a speaker.
    is_named = TRANSCRIPT_NAME.search(path.stem)
    if not layout or not (layout.naming.has_sentences or is_named):
        return
    refuse_doubt(path, layout)
    for number, records in enumerate(read_list(path, layout, source)):
        if not (is_named or number) and _are_classes(texts := trimmed(records.fields["text"]).drop_null().to_pylist()):
            raise UnclearColumns(
                f"{path}:1: a few phrases, such as {texts[0]!r:.40}, recur as classes do. If they are what is said, "
                "make this file the source."
            )
        records.fields["key"] = records.fields.pop("audio" if "audio" in records.fields else "id")
        yield records


def _from_table(path: AnyPath, source: Source, is_known: Callable[[str], bool]) -> Iterator[Records]:
    """The key is the column that names the most media, whatever it is called."""
    key = ""
    for records in filter(len, table.read(path, source)):
        roles = assign_roles(records.fields, {role: name for role, name in source.columns.items() if name})
        if "text" not in roles or "offset" in roles:
            return
        hits = {
            name: len(set(filter(is_known, trimmed(column[:1000]).drop_null().to_pylist())))
            for name, column in records.fields.items()
            if name != roles["text"]
        }
        if not hits or (key := key or max(hits, key=hits.__getitem__)) not in hits:
            return
        carried = {role: records.fields[roles[role]] for role in ("text", *_CARRIED) if role in roles}
        others = {name: column for name, column in records.fields.items() if name not in (key, *roles.values())}
        records.fields = others | carried | {"key": records.fields[key]}
        yield records


def _from_object(path: AnyPath, source: Source) -> Iterator[Records]:
    document = read_document(path, source.encoding)
    texts = {key: text for key, text in document.items() if isinstance(text, str)}
    fields = {"key": pa.array(texts, pa.string()), "text": pa.array(texts.values(), pa.string())}
    yield Records(path, np.arange(len(texts)) + 1, fields)


def read_keyed(root: AnyPath, file: str, source: Source, is_known: Callable[[str], bool]) -> KeyedText | None:
    """None if the file holds something else. `is_known` says whether a name is that of some media."""
    path = root / file
    probe = Probe(path, source.encoding)
    is_workbook = probe.suffix in SPREADSHEETS
    if any(is_known(key) and isinstance(text, str) for key, text in probe.record.items()):
        has_sentences = mostly(SENTENCE.search, list(map(str, probe.record.values())))
        batches = _from_object(path, source) if has_sentences or TEXT_NAME.search(path.stem) else iter(())
    elif is_workbook or probe.record or probe.has_header:
        batches = _from_table(path, source, is_known)
    else:
        batches = _from_list(path, probe, source, is_known)
    parts = []
    for records in batches:
        records.keep(np.setdiff1d(np.arange(len(records)), list(records.problems)))
        records.fields.pop("id", None)
        records.fields["text"] = as_text(records.fields["text"])
        parts.append(records)
    if not parts:
        return None
    rows = concatenate([pa.table(records.fields) for records in parts])
    return KeyedText(file, np.concatenate([records.lines for records in parts]), rows)

"""Which versions hold certain rows or speakers, for whoever must know that a deletion is complete."""

import json
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from mmap import mmap
from typing import TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.spans import SPAN_SUFFIX
from prep.store.version_info import VersionInfo
from prep.text.names import closest_names, loose_name


class Holder(TypedDict):
    """A split of a version, with the ids of its rows that match."""

    version: str
    split: str
    ids: list[str]


def _among(values: pa.Array | pa.ChunkedArray, wanted: Collection[str]) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_nested(values.type):
        return pa.repeat(False, len(values))
    spellings = [unicodedata.normalize(form, value) for value in wanted for form in ("NFC", "NFD")]
    return pc.is_in(values.cast(pa.string()), pa.array([*wanted, *spellings], pa.string()))


def _matching_ids(rows: pa.Table, wanted: dict[str, Collection[str]]) -> list[str]:
    """A segment counts under its recording's id, and a window under the id and speaker of each row in it."""
    masks = [_among(rows[name], values) for name, values in wanted.items() if name in rows.column_names]
    ids = rows[columns.ID].cast(pa.string())
    masks.append(_among(pc.replace_substring_regex(ids, SPAN_SUFFIX, ""), wanted[columns.ID]))
    found = [each for mask in masks for each in ids.filter(mask).to_pylist()]
    if columns.SEGMENTS in rows.column_names and pa.types.is_list(rows[columns.SEGMENTS].type):
        inner, owners = pc.list_flatten(rows[columns.SEGMENTS]), pc.list_parent_indices(rows[columns.SEGMENTS])
        for name in wanted.keys() & (inner.type.names if pa.types.is_struct(inner.type) else ()):
            found += ids.take(owners.filter(_among(pc.struct_field(inner, name), wanted[name]))).to_pylist()
    return sorted(set(found))


def _without_speaker(rows: pa.Table) -> int:
    """How many rows name no speaker, neither their own nor those of the rows that were joined into them."""
    if columns.SEGMENTS in rows.column_names and pa.types.is_list(rows[columns.SEGMENTS].type):
        inner = rows[columns.SEGMENTS].type.value_type
        if pa.types.is_struct(inner) and columns.SPEAKER in inner.names:
            rows = rows.select([name for name in (columns.SEGMENTS, columns.SPEAKER) if name in rows.column_names])
            rows = rows.filter(rows[columns.SEGMENTS].is_null())
    return rows[columns.SPEAKER].null_count if columns.SPEAKER in rows.column_names else len(rows)


def _speakers_in(rows: pa.Table) -> set[str]:
    found = [rows[columns.SPEAKER]] if columns.SPEAKER in rows.column_names else []
    if columns.SEGMENTS in rows.column_names and pa.types.is_list(rows[columns.SEGMENTS].type):
        inner = pc.list_flatten(rows[columns.SEGMENTS])
        if pa.types.is_struct(inner.type) and columns.SPEAKER in inner.type.names:
            found.append(pc.struct_field(inner, columns.SPEAKER))
    flat = (each.cast(pa.string()) for each in found if not pa.types.is_nested(each.type))
    return {name for each in flat for name in pc.unique(each).drop_null().to_pylist()}


class Search:
    """Looks for rows and speakers in a store's versions, those that gc deletes included.

    An id or a name that none of them has may be mistyped, so finding nothing proves nothing.
    """

    def __init__(self, ids: Collection[str], speakers: Collection[str]) -> None:
        self.held: list[Holder] = []
        self._unseen_ids, self._unseen_speakers = dict.fromkeys(ids), dict.fromkeys(speakers)
        self._ids, self._speakers = ids, set(speakers)
        self._known: set[str] = set()
        self._unnamed: Counter[str] = Counter()
        self._traces: list[str] = []
        self._unsearched: list[str] = []

    def recall(self, tables: Iterable[pa.Table]) -> None:
        """Learn which of the ids and speakers these rows have, and how else they spell the speakers."""
        for rows in tables:
            self._known |= (here := _speakers_in(rows))
            wanted, present = set(map(loose_name, self._speakers)), set(map(loose_name, here))
            self._speakers |= {name for name in here if loose_name(name) in wanted}
            self._unseen_speakers = {name: None for name in self._unseen_speakers if loose_name(name) not in present}
            self._unseen_ids = {
                name: None
                for name in self._unseen_ids
                if not _matching_ids(rows, {columns.ID: [name], columns.RECORDING: [name]})
            }

    def in_rows(self, label: str, split: str, rows: pa.Table) -> None:
        """Search a split of a version that stays."""
        self.recall([rows])
        wanted = {columns.ID: self._ids, columns.RECORDING: self._ids, columns.SPEAKER: self._speakers}
        if found := _matching_ids(rows, wanted):
            self.held.append({"version": label, "split": split, "ids": found})
        if self._speakers:
            self._unnamed[label] += _without_speaker(rows)

    def recall_rejected(self, rejected: bytes | mmap) -> list[str]:
        """Learn which of the ids and speakers a rejected.jsonl names, and return those."""

        def has(start: str, text: str, end: str = "") -> bool:
            return rejected.find(f"{start}{json.dumps(text, ensure_ascii=False)[1:-1]}{end}".encode()) >= 0

        ids = [name for name in self._ids if has('"id": "', name, '"')]
        speakers = [name for name in self._speakers if any(has("speaker is ", it, ",") for it in (repr(name), name))]
        for name in ids:
            self._unseen_ids.pop(name, None)
        for name in speakers:
            self._unseen_speakers.pop(name, None)
        return [*ids, *sorted(speakers)]

    def in_records(self, label: str, info: VersionInfo, rejected: bytes | mmap, advice: str) -> None:
        """Search the settings and rejected.jsonl of a version that stays. They name rows that it does not hold."""
        if named := self.recall_rejected(rejected):
            self._traces.append(f"{label} names {_quoted(named)} in rejected.jsonl and its report. {advice}")
        lists = [stage["filter"].get("none_of") for stage in info["pipeline"]["stages"] if "filter" in stage]
        values = {str(value) for each in lists if isinstance(each, list) for value in each}
        if named := sorted(values.intersection([*self._ids, *self._speakers])):
            self._traces.append(
                f"{label} names {_quoted(named)} in version.json, under `none_of`. `none_of_file` stores no name."
            )

    def skip(self, label: str, cause: object) -> None:
        self._unsearched.append(f"{label} could not be searched, and may hold those rows: {cause}")

    def doubts(self) -> list[str]:
        """Why the rows may be in the store though they were not found."""
        doubts = self._unsearched + [
            f"{count:,} row(s) of {label} have no `speaker`, so they may be this speaker's. "
            "Ask for them with --holding-id."
            for label, count in self._unnamed.items()
            if count
        ]
        near = closest_names(self._unseen_speakers, self._known)
        for kind, names, others in (("id", self._unseen_ids, []), ("speaker", self._unseen_speakers, near)):
            if names:
                doubts.append(
                    f"No version, kept or deleted now, has the {kind} {_quoted(names)}. It is mistyped, "
                    "was never here, or went in an earlier gc." + f" Did you mean {_quoted(others)}?" * bool(others)
                )
        return doubts

    def notes(self) -> list[str]:
        return [*self.doubts(), *(f"Not erased: {trace}" for trace in self._traces)]


def _quoted(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))

"""From any format's records to the table of rows that stages work on."""

from collections.abc import Collection
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.addresses import is_url
from prep.core.decoding import decode
from prep.core.errors import PrepError, suggest
from prep.io.paths import AnyPath
from prep.io.remote import objects
from prep.io.remote.client import concurrently
from prep.sources.inference.doubts import Inferred
from prep.sources.inference.time_columns import ROWS, Media, TimeColumns
from prep.sources.paths import VIDEO_FILE, Located, find_root, locate
from prep.sources.records import MEDIA_DETAILS, MEDIA_PATHS, NO_MEDIA, SKIPPED, Problem, Records
from prep.sources.roles import NEUTRAL_NAMES, TIME_ROLES, USUAL_NAMES, assign_roles, find_column, name_key
from prep.sources.rows.credentials import remove_credentials
from prep.sources.rows.ids import SHORT_PATH, fill_ids
from prep.sources.rows.known_columns import apply_known_corpus, name_classes, without_placeholders
from prep.sources.rows.spans import SpanNotation, holds_channels, read_channel, read_span
from prep.sources.spec import Source
from prep.sources.tabular.cells import Content, misnamed, text_content, unwrap_paths, unwrap_texts
from prep.sources.tabular.column_types import Notation, as_numbers, readable
from prep.sources.tabular.numbers import proven_mark
from prep.sources.tabular.tables import Column, as_text, column_of, positions, replaced, trimmed
from prep.sources.tabular.text_files import read_small
from prep.sources.transcripts import parse_transcript
from prep.sources.unicode_names import Speller, in_nfc

# A manifest may have columns of these names. They give way only to a stage that makes them.
_FREE = (columns.RECORDING, columns.SEGMENTS, columns.REJECTED_VALUES, columns.MODEL_LABELLED, columns.CONFIDENCE)
_OWN_COLUMNS = [value for name, value in vars(columns).items() if name.isupper() and isinstance(value, str)]
_OWN_COLUMNS = [name for name in _OWN_COLUMNS if name not in _FREE]
# How many files of transcripts a version remembers, to tell later whether they changed.
_COMPANIONS = 1000
_SKIP = "_skipme"
_NEED_PATHS = {columns.ID, columns.PROBLEM, *MEDIA_PATHS.values(), *MEDIA_DETAILS["audio"], *MEDIA_DETAILS["video"]}


def in_order(table: pa.Table) -> pa.Table:
    """Our columns, then those that passed through by name, so that the order in a manifest does not count."""
    names = table.column_names
    return table.select([name for name in _OWN_COLUMNS if name in names] + sorted(set(names).difference(_OWN_COLUMNS)))


def lacks_media(row: dict[str, Column]) -> Column | None:
    """A mask of the rows that have neither audio nor video, or None if all rows have one."""
    files = [row[name] for name in (columns.AUDIO_FILE, columns.VIDEO_FILE) if name in row]
    if not files or not all(column.null_count for column in files):
        return None
    return reduce(pc.and_, map(pc.is_null, files))


def _take_audio_from_video(row: dict[str, Column]) -> None:
    """Point rows that have no audio file at their video's audio track. A folder of frames has none."""
    videos = row[columns.VIDEO_PATH]
    none = pa.nulls(len(videos), pa.string())
    if not (audio := row.get(columns.AUDIO_FILE, none)).null_count:
        return
    has_track = pc.fill_null(pc.and_(pc.is_null(audio), pc.match_substring_regex(videos, VIDEO_FILE)), False)
    if pc.any(has_track).as_py():
        for audio_name, video_name in zip(MEDIA_DETAILS["audio"], MEDIA_DETAILS["video"], strict=True):
            if video_name in row:
                row[audio_name] = pc.if_else(has_track, row[video_name], row.get(audio_name, none))


class RowMaker:
    """Turns the records of one manifest into rows. What the first batch shows of the columns holds for all."""

    def __init__(self, source: Source, wanted: Collection[str] | None = None) -> None:
        self.source = source
        self.wanted = wanted
        self.notes: dict[str, None] = {}
        self.companions: dict[str, None] = {}
        self.notations: dict[str, Notation] = {}
        """For the columns that are or may be numbers."""
        self.inferred = Inferred(settled={*source.columns, *source.tags})
        self.times = TimeColumns(source)
        self._overruled: dict[str, str | None] | None = None
        self._decimal_mark: str | None = None
        self._times_decimal_mark: str | None = None
        self._span_notation = SpanNotation()
        self._are_videos: dict[str, bool] = {}
        self._speller = Speller()
        self._roots: dict[AnyPath, AnyPath] = {}
        self._are_channels: dict[str, bool | None] = {}
        self._contents: dict[str, Content | None] = {}
        self._seen: set[str] = set()

    def make(self, records: Records) -> pa.Table:
        """Turn one batch into a table with prep's own columns, and those that pass through."""
        self._seen.update(records.fields)
        if records.find_media and self._wants(columns.AUDIO_FILE, columns.VIDEO_FILE):
            records.find_media(records)
            # It knows the whole batch, of which a limit may have kept only the first rows.
            records.problems = {row: problem for row, problem in records.problems.items() if row < len(records)}
        name_classes(records)
        self._apply_where(records)
        apply_known_corpus(records, self.source)
        remove_credentials(records)
        roles = self._roles(records)
        if any(records.flattened.values()):
            # Paths and texts that were taken out of objects come as they were written.
            remove_credentials(records)
        self.inferred.roles |= roles
        self._mark_skipped(records)
        row: dict[str, Column] = {
            columns.SOURCE_LINE: pa.array(records.lines, pa.int64()),
            **read_span(records, roles, self.source, self.times.divisor, self._span_notation),
        }
        if self._wants(columns.SOURCE_FILE):
            row[columns.SOURCE_FILE] = pa.repeat(str(records.file), len(records))
        for role in (columns.ID, columns.SPEAKER, columns.LANG):
            if role in roles:
                row[role] = trimmed(records.fields[roles[role]])
        if columns.SPEAKER in row:
            row[columns.SPEAKER] = without_placeholders(in_nfc(row[columns.SPEAKER]))
        if "channel" in roles:
            row[columns.AUDIO_CHANNEL] = read_channel(records, roles["channel"])
        if "text" in roles:
            row[columns.TEXT] = pc.utf8_trim_whitespace(as_text(records.fields[roles["text"]]))
        if "text_file" in roles and self._wants(columns.TEXT):
            row[columns.TEXT] = self._read_transcripts(records, roles["text_file"], row.get(columns.TEXT))
        row |= {name: column for name, column in records.details.items() if column.type != pa.null()}
        if self._wants(*_NEED_PATHS):
            self._locate_media(records, roles, row)
        if self._wants(columns.ID):
            row[columns.ID] = fill_ids(row, records)
        row |= self._passed_through(records, roles) | records.problem_columns()
        self.notes |= dict.fromkeys(records.notes)
        if len(self.companions) < _COMPANIONS:
            self.companions |= dict.fromkeys(records.companions)
        keep = (columns.SOURCE_LINE, columns.PROBLEM, columns.PROBLEM_DETAIL)
        return pa.table({name: column for name, column in row.items() if name in keep or self._wants(name)})

    def with_numbers(self, table: pa.Table) -> pa.Table:
        """Convert the text columns that hold only numbers. That shows only once all their rows are there."""
        for position, name in enumerate(table.column_names):
            if name in self.notations and table[name].type == pa.string():
                numbers = as_numbers(pc.if_else(readable(table), table[name], None), self.notations[name])
                table = table if numbers.type == pa.string() else table.set_column(position, name, numbers)
        return table

    def check_columns(self, file: AnyPath) -> None:
        """Raise if the pipeline names a column that no batch had."""
        for name in (*self.source.columns.values(), *self.source.where):
            if name and self._seen and not find_column(name, [*self._seen, *self.source.tags]):
                raise PrepError(f"{file}: there is no column '{name}'. {suggest(name, self._seen)}")

    def _wants(self, *names: str) -> bool:
        return self.wanted is None or any(name in self.wanted for name in names)

    def _apply_where(self, records: Records) -> None:
        for wanted, values in self.source.where.items():
            name = find_column(wanted, records.fields)
            cells = trimmed(records.fields[name] if name else pa.nulls(len(records)))
            listed = values if isinstance(values, list) else [values]
            classes = dict(enumerate(records.class_names.get(name or "", ())))
            listed = [classes.get(value, value) if type(value) is int else value for value in listed]
            # pandas writes 1.0 in a column that has gaps.
            listed = [*listed, *(f"{value:.1f}" for value in listed if type(value) in (int, float) and value % 1 == 0)]
            cells, allowed = in_nfc(cells), in_nfc(as_text(column_of(listed)))
            # A line that could not be parsed may have belonged here, so it is counted here.
            unparsed = [row for row in records.problems if not cells[row].is_valid]
            records.keep(np.union1d(positions(pc.is_in(cells, allowed)), unparsed).astype(np.int64))

    def _roles(self, records: Records) -> dict[str, str]:
        """Choose each role's column: by the source and the format, then by name, unless the data contradicts that."""
        chosen = {**records.roles, **self.source.columns}
        for name, value in {**records.tags, **self.source.tags}.items():
            records.fields[name] = column_of([value]).take(np.zeros(len(records), np.int32))
            if name in USUAL_NAMES and name not in self.source.columns:
                chosen[name] = name
        roles = assign_roles(records.fields, chosen)
        for name in filter(None, map(roles.get, MEDIA_PATHS)):
            unwrap_paths(records, name)
        if self._overruled is None and len(records):
            self._overruled = self._inspect_first_batch(records, roles, chosen)
        if self._overruled:
            chosen |= self._overruled
            roles = assign_roles(records.fields, chosen)
        others = list(records.fields)
        while "channel" not in chosen and (name := roles.get("channel", "")):
            self._are_channels[name] = holds_channels(records, name, self._are_channels.get(name))
            if self._are_channels[name] is not False:
                break
            others.remove(name)
            roles = assign_roles(others, chosen)
        roles = self._with_text(records, roles, others, chosen)
        if "video" not in chosen and "video" not in roles and name_key(roles.get("audio", "")) in NEUTRAL_NAMES:
            roles |= {"video": roles["audio"]} if self._names_videos(records, roles["audio"]) else {}
        return roles

    def _inspect_first_batch(
        self, records: Records, roles: dict[str, str], chosen: dict[str, str | None]
    ) -> dict[str, str | None]:
        """Find the decimal mark and the columns of times. Returns the roles for which the data overrules the names."""
        if records.untyped:
            first = (column[:ROWS] for column in records.fields.values() if column.type == pa.string())
            self._decimal_mark = proven_mark(first)
        overruled = misnamed(records, roles, chosen)
        roles = assign_roles(records.fields, chosen | overruled)
        self.times.decide(records, roles, chosen, lambda: self._first_media(records, roles))
        if records.untyped:
            times = (records.fields[roles[role]][:ROWS] for role in TIME_ROLES if role in roles)
            self._times_decimal_mark = proven_mark(map(trimmed, times))
        return overruled | self.times.roles

    def _names_videos(self, records: Records, name: str) -> bool:
        """Whether a column's paths are all of videos. The first batch with any paths decides for all."""
        if name not in self._are_videos and (paths := trimmed(records.fields[name]).drop_null()):
            parts = (paths[:64], paths)
            self._are_videos[name] = all(pc.all(pc.match_substring_regex(part, VIDEO_FILE)).as_py() for part in parts)
        return self._are_videos.get(name, False)

    def _with_text(
        self, records: Records, roles: dict[str, str], names: list[str], chosen: dict[str, str | None]
    ) -> dict[str, str]:
        """The roles, once it is known what the text column holds. Its first values decide for all batches."""
        while (name := roles.get("text")) and "text_file" not in self.source.columns:
            self._contents[name] = self._contents.get(name) or text_content(records, name, "text" in chosen)
            if self._contents[name] == "paths":
                records.notes.append(
                    f"The transcripts are read from the files that '{name}' names. "
                    "`columns: {text_file: null}` takes the names for the text."
                )
                return assign_roles(names, chosen | {"text": None, "text_file": name})
            if self._contents[name] != "other":
                break
            records.notes.append(
                f"The column '{name}' holds numbers or timings, so it is not taken for the transcript. "
                "Name the column that is with `columns: {text: NAME}`."
            )
            names = [other for other in names if other != name]
            roles = assign_roles(names, chosen)
        if name := roles.get("text"):
            unwrap_texts(records, name)
        return roles

    def _mark_skipped(self, records: Records) -> None:
        if _SKIP in records.fields:
            marks = trimmed(records.fields.pop(_SKIP))
            truthy = pc.invert(pc.match_substring_regex(marks, r"(?i)^(false|0|0\.0|\[\]|\{\})$"))
            for position in positions(truthy).tolist():
                records.problems[position] = Problem(SKIPPED, f"the manifest has {_SKIP}: {marks[position]}")

    def _root(self, records: Records, written: Column) -> AnyPath:
        if root := self.source.root or records.root:
            return root
        folder = records.file.parent
        if records.file not in self._roots:
            self._roots[records.file] = root = find_root(folder, written)
            if root != folder:
                self.notes[f"The paths in {records.file.name} start from {root}, not from its own folder."] = None
        return self._roots[records.file]

    def _locate(
        self, records: Records, written: Column, outside: Column | None = None, are_text: bool = False
    ) -> Located:
        """Resolve a column of paths, and fetch any that lie on the Hub. `outside` are those not embedded."""
        root = self._root(records, written if outside is None else outside)
        located = locate(written, root, self.source.swap_prefix, is_rooted=self.source.root is not None)
        if records.fetch:
            is_all = outside is None or len(outside) == len(written)
            records.fetch((located if is_all else locate(outside, root, self.source.swap_prefix)).files, are_text)
        return located._replace(files=self._speller.paths(located.files))

    def _first_media(self, records: Records, roles: dict[str, str]) -> list[Media]:
        role = "audio" if "audio" in roles else "video"
        none = pa.nulls(min(len(records), ROWS), pa.string())
        file, member = (records.details.get(name, none)[:ROWS].cast(pa.string()) for name in MEDIA_DETAILS[role])
        if role in roles and file.null_count:
            written = records.fields[roles[role]]
            file = pc.coalesce(file, self._locate(records, written[:ROWS]).files)
        return list(zip(file.to_pylist(), member.to_pylist(), strict=True))

    def _read_transcripts(self, records: Records, name: str, inline: Column | None) -> Column:
        files = self._locate(records, records.fields[name], are_text=True).files
        texts = pa.nulls(len(records), pa.string()) if inline is None else inline
        needed = positions(pc.and_(pc.is_valid(files), pc.is_null(trimmed(texts))))
        names = files.take(needed).to_pylist()
        records.companions += names[:_COMPANIONS]
        objects.learn(urls := list(filter(is_url, names)))
        found = list((concurrently if urls else map)(self._read_transcript, names))
        for position, text in zip(needed.tolist(), found, strict=True):
            if isinstance(text, Problem):
                records.problems.setdefault(position, text)
        return replaced(texts, needed, [text if isinstance(text, str) else None for text in found])

    def _read_transcript(self, file: str) -> str | Problem:
        try:
            return parse_transcript(file, decode(read_small(file), self.source.encoding))
        except UnicodeError as error:
            return Problem("bad_transcript", f"{file}: {error}. Give its `encoding:` on the source.")
        except (OSError, ValueError) as error:
            return Problem("missing_transcript", f"{file}: {getattr(error, 'strerror', error)}")

    def _locate_media(self, records: Records, roles: dict[str, str], row: dict[str, Column]) -> None:
        for role, path in MEDIA_PATHS.items():
            file = MEDIA_DETAILS[role][0]
            if role in roles:
                written = records.fields[roles[role]]
                # The name of embedded media says nothing of where files lie.
                outside = written.filter(pc.is_null(row[file])) if file in row else written
                files, row[path], short = self._locate(records, written, outside)
                if short is not None and role == "video" and columns.AUDIO_PATH in row:
                    short = pc.if_else(pc.is_null(row[columns.AUDIO_PATH]), short, None)
                if short is not None:
                    row[SHORT_PATH] = pc.coalesce(row.get(SHORT_PATH, short), short)
                row[file] = pc.coalesce(row[file], files) if file in row else files
        if columns.VIDEO_PATH in row:
            _take_audio_from_video(row)
        if (lacking := lacks_media(row)) is not None and not pc.all(lacking).as_py():
            records.flag(lacking, "no_media", NO_MEDIA)

    def _passed_through(self, records: Records, roles: dict[str, str]) -> dict[str, Column]:
        """The columns that have no role. One with a name of prep's own gets the prefix `source_`."""
        passed: dict[str, Column] = {}
        for name, column in records.fields.items():
            if name in roles.values():
                continue
            label = name
            while label in _OWN_COLUMNS or columns.is_detail(label) or (label != name and label in records.fields):
                label = f"source_{label.replace('.', '_')}"
            if self._wants(label):
                if name not in self.source.tags:
                    self.inferred.others[label] = name
                    column = self._note_numbers(records, name, label)
                passed[label] = as_text(column) if column.type == pa.null() else column
        return passed

    def _note_numbers(self, records: Records, name: str, label: str) -> Column:
        """Note how a column writes numbers, and return it. Typed ones count, as other rows may make them text."""
        column, notation = records.fields[name], records.notations.get(name)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            notation = notation or Notation(".", has_floats=pa.types.is_floating(column.type))
        elif records.untyped:
            column, notation = (
                trimmed(column),
                notation
                or Notation(
                    self.source.decimal, records.decimal or self._times_decimal_mark, proven=self._decimal_mark
                ),
            )
        if notation and not self.notations.get(label, notation._replace(has_floats=False)).has_floats:
            self.notations[label] = notation
        return column

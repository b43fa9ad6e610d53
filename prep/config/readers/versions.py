"""A version, or a split that `prep.load` gave, as the source of another pipeline."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import columns
from prep.core.errors import PrepError
from prep.core.spans import SPAN_SUFFIX
from prep.io.members import other_inputs, stored_payload
from prep.io.paths import AnyPath
from prep.sources.records import MEDIA_DETAILS, MEDIA_PATHS, Records
from prep.sources.roles import USUAL_NAMES
from prep.sources.rows.spans import TO_END
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split
from prep.sources.tabular.tables import as_text
from prep.store.references import reference_columns
from prep.store.versions import PACKS, Version

MEDIA_FILES = (columns.AUDIO_FILE, columns.VIDEO_FILE)
_BATCH_ROWS = 100_000
_RATES = {"audio": columns.SAMPLE_RATE, "video": columns.FPS}
_ROLES = (columns.ID, columns.TEXT, columns.SPEAKER, columns.LANG, columns.OFFSET, columns.DURATION)

FindPack = Callable[[str], Path]


@dataclass(frozen=True)
class VersionReader:
    """Reads a source that is a split of a version."""

    version: Version
    split: str
    """The split that reads it, whose name chooses among the version's unless the source does."""
    written: Collection[str]
    """The columns that the pipeline's stages write."""
    format: ClassVar[str] = "version"

    def read(self, path: AnyPath, source: Source) -> Iterator[Records]:
        version = self.version.reopened()
        version.check_whole()
        wanted = source.split or (self.split if self.split in version.splits else None)
        name = choose_split({name: name for name in version.splits}, wanted, version.label)
        yield from version_records(
            version.rows(name), path, source, lambda pack: version.locate(PACKS) / pack, self.written
        )


def version_records(
    rows: pa.Table, path: AnyPath, source: Source, find_pack: FindPack, written: Collection[str]
) -> Iterator[Records]:
    """Turn a version's rows into records. Loaded media stays in its packs, and needs the column of its rate."""
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = rows.slice(start, _BATCH_ROWS)
        records = Records(path, np.arange(start + 1, start + len(batch) + 1), {}, root=path.parent)
        payloads = reference_columns(batch.schema)
        loaded = [media for media in MEDIA_PATHS if media in payloads]
        left_out = [name for name in payloads if name not in loaded]
        # Loaded media is cut already: with its old offset, it would be cut a second time.
        skipped = {*payloads, *MEDIA_PATHS.values(), *([columns.OFFSET] if loaded else ())}
        records.fields = {
            name: batch[name] for name in batch.column_names if name not in skipped and not columns.is_detail(name)
        }
        recordings = _recordings(batch) if loaded else None
        if recordings is not None:
            records.fields.setdefault(columns.RECORDING, recordings)
        for media in loaded:
            ids = batch[columns.ID] if columns.ID in batch.column_names else _hashes(batch[media])
            records.fields[columns.ID] = ids
            # A hold-out keeps the rows of one media name together.
            records.fields[media] = ids if recordings is None else pc.coalesce(recordings, ids.cast(pa.string()))
            records.details |= zip(MEDIA_DETAILS[media], _stored_media(batch, media, find_pack), strict=True)
            if media not in written:
                records.notes.append(f"The version's {media} is not kept. Add {columns.WRITTEN_BY[media]} to keep it.")
        if loaded:
            left_out += [name for name in MEDIA_PATHS.values() if name in batch.column_names]
        else:
            _point_to_corpus(batch, records, source)
        # Whatever the other columns are called, they had no role when the version was built.
        records.roles = dict.fromkeys(USUAL_NAMES) | {
            role: role for role in (*_ROLES, *MEDIA_PATHS) if role in records.fields
        }
        if left_out:
            records.notes.append(f"Left out the version's column(s) {', '.join(left_out)}.")
        if columns.WEIGHT in batch.column_names and len(pc.unique(rows[columns.WEIGHT])) > 1:
            records.notes.append("The weights of the version's sources are not carried over.")
        yield records


def _recordings(rows: pa.Table) -> pa.ChunkedArray | None:
    """The recording that each segment was cut from, by a name that holds wherever the corpus lies."""
    names = rows.column_names
    if columns.RECORDING in names and not pa.types.is_nested(rows[columns.RECORDING].type):
        # Rows that were cut from segments name those.
        return pc.replace_substring_regex(as_text(rows[columns.RECORDING]), SPAN_SUFFIX, "")
    if columns.OFFSET not in names or rows[columns.OFFSET].null_count == len(rows):
        return None
    # The file with its folder, or else an id that was made from it, less its span.
    patterns = {**dict.fromkeys(MEDIA_FILES, "(?P<name>[^/]*/[^/]*)$"), columns.ID: f"^(?P<name>.*?){SPAN_SUFFIX}"}
    found = [
        pc.struct_field(pc.extract_regex(as_text(rows[name]), pattern), "name")
        for name, pattern in patterns.items()
        if name in names
    ]
    return pc.if_else(pc.is_valid(rows[columns.OFFSET]), pc.coalesce(*found), None) if found else None


def _hashes(references: pa.ChunkedArray) -> pa.Array:
    """Names for rows that have lost their ids."""
    return pa.array([digest and digest.hex() for digest in pc.struct_field(references, "hash").to_pylist()])


def _stored_media(rows: pa.Table, media: str, find_pack: FindPack) -> tuple[pa.Array, pa.Array]:
    """Each row's pack and member."""
    packs = pc.struct_field(rows[media], "pack")
    names = pc.unique(packs).drop_null()
    files = pa.array([str(find_pack(name)) for name in names.to_pylist()], pa.string())
    references: list[Mapping[str, Any] | None] = rows[media].to_pylist()
    members = [
        reference and stored_payload(media, rate, reference)
        for reference, rate in zip(references, rows[_RATES[media]].to_pylist(), strict=True)
    ]
    return files.take(pc.index_in(packs, names)), pa.array(members, pa.string())


def _point_to_corpus(rows: pa.Table, records: Records, source: Source) -> None:
    """Point rows at the corpus's own files, for media that the version never loaded."""
    names = rows.column_names
    records.fields |= {media: rows[name] for media, name in MEDIA_PATHS.items() if name in names}
    details = [*MEDIA_DETAILS["audio"], *MEDIA_DETAILS["video"], columns.AUDIO_CHANNEL]
    records.details |= {name: rows[name] for name in details if name in names}
    if columns.OFFSET in names:
        # Building the version rejected every other segment that has no duration.
        records.details[TO_END] = pc.is_null(
            rows[columns.DURATION] if columns.DURATION in names else pa.nulls(len(rows))
        )
    members = (rows[name] for _, name in MEDIA_DETAILS.values() if name in names and not source.allow_commands)
    if any(other_inputs(member) is None for column in members for member in pc.unique(column).to_pylist()):
        raise PrepError(
            f"{records.file}: its rows run shell commands to get their audio. "
            "If you trust them, set `allow_commands: true` on the source."
        )

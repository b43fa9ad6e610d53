"""What a run notes in the store about its pipeline and the files that it read."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.config.changes import as_written
from prep.config.history import History
from prep.config.pipeline import Pipeline
from prep.config.signatures import (
    MOST_FILES,
    StatSignature,
    code_signatures,
    manifest_files,
    pattern_signature,
    stat_files,
)
from prep.core import columns
from prep.core.errors import PrepError
from prep.core.user_modules import own_sources
from prep.sources.discovery.patterns import matching_paths
from prep.sources.splits import Reading
from prep.store.records import Record, key_of, point_to, read_records
from prep.store.refs import Refs
from prep.store.uses import note_user, versions_named_in

# Enough to tell one corpus from another where no manifest does.
_MEDIA_FILES = 4


class Provenance:
    """Records what a version was built from, so that commands can tell when it is out of date.

    It is made as soon as the manifests are read, so that one which is edited during a long run counts as changed.
    """

    def __init__(self, pipeline: Pipeline, refs: Refs, reading: Reading, rows: pa.Table) -> None:
        self._pipeline, self._refs = pipeline, refs
        if not pipeline.document.is_file:
            return
        history = History(pipeline.document, refs)
        self._folder = history.folder
        self._earlier: list[StatSignature] = (
            history.record.run["files"] if history.record and history.record.run else []
        )
        splits = (split.model_dump() for split in pipeline.settings.splits.values())
        read = chain(_manifests(reading.inputs, rows), _paths_in(list(splits), None), reading.companions)
        self._signatures = stat_files(read, self._folder, self._earlier)
        # A reviewer may add corrections while the run goes on.
        amending = [entry.step.model_dump() for entry in pipeline.entries if entry.step.amends_columns]
        self._signatures += stat_files(_paths_in(amending, None), self._folder, self._earlier)
        self._signatures += _globs(pipeline, reading.inputs, self._folder)
        if any(":" in entry.name for entry in pipeline.entries):
            self._signatures += code_signatures(own_sources(), self._folder)

    def record(self, scratch: Path, preview: bool, version_id: str, is_new: bool) -> None:
        """Add a version to its pipeline's record. The caller holds `refs.changing()`."""
        document = self._pipeline.document
        if not document.is_file:
            self._record_mapping(scratch, preview, version_id, is_new)
            return
        history = History(document, self._refs, version_id if is_new else None)
        history.add(version_id, scratch, not preview, None if preview else self._run())
        for folder in versions_named_in(self._pipeline.resolved()):
            note_user(folder.resolve(), document.path.absolute())

    def _record_mapping(self, scratch: Path, preview: bool, version_id: str, is_new: bool) -> None:
        """Record a pipeline that is a Python mapping. Those of one name and working directory share a record."""
        pointer = point_to(self._pipeline.document.path, self._refs.store.resolve())
        key = key_of(pointer)
        record = next((record for record in read_records(self._refs) if record.key == key), Record(key, pointer))
        if version_id not in record.ids:
            # One that was there already may be a file's, which keeps its claim.
            (record.versions if is_new else record.inherited).append(version_id)
        record.latest = record.latest if preview else version_id
        record.save(self._refs, scratch)

    def _run(self) -> dict[str, Any]:
        """The settings and the files' stat signatures, as `Record.run` holds them."""
        pipeline, document = self._pipeline, self._pipeline.document
        # Only now, since a user's stage may also write to a file that it names.
        named = (
            _paths_in(entry.step.model_dump(), self._folder if ":" in entry.name else None)
            for entry in pipeline.entries
            if not entry.step.amends_columns
        )
        written, effective = (as_written(data, pipeline.entries) for data in (document.unchanged, document.data))
        return {
            "written": written,
            "set": document.overrides if effective != written else [],
            "effective": effective,
            **({"versions": pipeline.named_versions} if pipeline.named_versions else {}),
            "files": self._signatures + stat_files(chain(*named), self._folder, self._earlier),
        }


def _globs(pipeline: Pipeline, inputs: Sequence[Mapping[str, Any]], folder: Path) -> Iterator[StatSignature]:
    """Yield signatures of manifest patterns. One that matches recordings, or searches every folder, costs too much."""
    read = {each["path"] for each in inputs}
    for path in (source.path for split in pipeline.settings.splits.values() for source in split.sources):
        if os.path.isabs(path) and path not in read and "**" not in path and len(read) <= MOST_FILES:
            with suppress(PrepError):
                yield pattern_signature(path, map(str, matching_paths(path)), folder)


def _manifests(inputs: Sequence[Mapping[str, Any]], rows: pa.Table) -> Iterator[str]:
    """Yield the files that the rows were read from, and for a folder a few of its media files."""
    # Tables in memory leave no file, and a version's rows do not change.
    inputs = [read for read in inputs if read["format"] not in ("memory", "version")]
    yield from chain.from_iterable(map(manifest_files, inputs))
    if all(os.path.isfile(read["path"]) and read["format"] != "input_cfg" for read in inputs):
        return
    yield from pc.unique(rows[columns.SOURCE_FILE]).drop_null()[:MOST_FILES].to_pylist()
    for column in {columns.AUDIO_FILE, columns.VIDEO_FILE}.intersection(rows.column_names):
        yield from _paths_in(rows[column][:MOST_FILES].drop_null()[:_MEDIA_FILES].to_pylist(), None)


def _paths_in(value: Any, folder: Path | None, key: str = "") -> Iterator[str]:
    """The files that options name. Given a `folder`, any text may be a path from there."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _paths_in(item, folder, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths_in(item, folder, key)
    elif isinstance(value, Path) or (isinstance(value, str) and (folder or os.path.isabs(value))):
        path = os.path.normpath(os.path.join(folder or "", value))
        # A version's files change only in where its rows lie.
        if not any(versions_named_in(path)):
            yield path
            if key in ("vocab", "model") and os.path.isdir(path):
                yield from sorted(entry.path for entry in islice(os.scandir(path), MOST_FILES))

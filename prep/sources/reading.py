"""Reading one source: finding its files, telling their format and making rows."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from prep.core import columns, spill
from prep.core.errors import PrepError
from prep.io.paths import AnyPath, Url, as_path, relative
from prep.io.remote import objects
from prep.io.remote.unfinished import in_whole_export
from prep.sources.discovery.manifests import find_manifests, refuse_empty
from prep.sources.discovery.patterns import matching_paths
from prep.sources.discovery.probe import Probe
from prep.sources.formats import load_format, recognise
from prep.sources.inference.doubts import Doubt, Inferred
from prep.sources.inference.segments import doubt_spans
from prep.sources.inference.text_column import doubt_text
from prep.sources.paths import MEDIA, SPREADSHEETS, TIMED_SUFFIXES
from prep.sources.records import Records
from prep.sources.rows.maker import RowMaker, in_order
from prep.sources.spec import HUB, Source
from prep.sources.splitting.columns import is_exported
from prep.sources.tabular.tables import concatenate
from prep.sources.unicode_names import on_disk

# In these a column's name or place suggests its role. The other formats fix where the transcripts are.
_FREE_FORMATS = ("table", "audiofolder", "arrow", "hub", "webdataset", "ljspeech", "speechbrain")
# About a million rows: a Parquet file or a table in memory may come as one batch of any size.
_BATCH_SLICES = 16
_NOT_READ = dict.fromkeys([".zip", ".7z"], "Unpack it.") | {".numbers": "Export it as CSV or .xlsx."}


@dataclass
class Manifest:
    """One of the paths that a source names."""

    source: Source
    path: AnyPath
    format: str
    notes: list[str] = field(default_factory=list)
    maker: RowMaker = field(init=False)
    """The one that made the rows last read. It has their notes, roles and number formats."""

    def records(self, limit: int | None = None) -> Iterator[Records]:
        """Yield the format's batches. `limit` is how many rows will be taken, which spares fetching the others."""
        reader = self.source.reader or load_format(self.format)
        options = {"limit": limit} if self.format == "hub" else {}
        try:
            for records in filter(len, reader.read(self.path, self.source, **options)):
                yield from records.batches(_BATCH_SLICES * spill.SLICE_ROWS)
        except OSError as error:
            raise PrepError(f"{error.filename or self.path}: cannot be read: {error.strerror or error}") from None

    def _rows(self, maker: RowMaker, limit: int | None) -> Iterator[pa.Table]:
        for records in self.records(limit) if limit is not None or spill.is_frugal() else _read_ahead(self.records()):
            if limit is not None and len(records) > limit and not self.source.where:
                records.keep(np.arange(limit))
            table = maker.make(records)[:limit]
            yield table
            if limit is not None and (limit := limit - len(table)) <= 0:
                break
        maker.check_columns(self.path)
        self.notes = list(maker.notes)

    def tables(self, wanted: Collection[str] | None = None) -> Iterator[pa.Table]:
        """Yield the rows a batch at a time, in bounded memory for JSON Lines and CSV. Batches may differ in columns."""
        self.maker = maker = RowMaker(self.source, wanted)
        yield from map(maker.with_numbers, self._rows(maker, None))
        self.notes += [doubt.message for doubt in maker.times.doubts]

    def as_written(self, wanted: Collection[str] | None = None, limit: int | None = None) -> pa.Table:
        """All the rows. Where the format has no types, the columns that pass through are still text."""
        self.maker = RowMaker(self.source, wanted)
        batches = spill.Spill()
        for batch in self._rows(self.maker, limit):
            batches.add(batch)
        return join_tables(batches.parts())

    def table(self, wanted: Collection[str] | None = None, limit: int | None = None) -> pa.Table:
        """Read the rows into one table, with numbers in the columns that hold only numbers."""
        rows = self.as_written(wanted, limit)
        return self.maker.with_numbers(rows)

    def doubts(self, rows: pa.Table) -> list[Doubt]:
        """Check the roles against the first rows, as `table` just gave them."""
        return find_doubts([self], rows, is_whole=False, notes=[])


def find_doubts(read: Sequence[Manifest], rows: pa.Table, is_whole: bool, notes: list[str]) -> list[Doubt]:
    """What the rows of a source's manifests say against the roles that their columns were given."""
    inferred = Inferred()
    for manifest in read:
        inferred.update(manifest.maker.inferred)
    inferred.others = {label: name for label, name in inferred.others.items() if label in rows.column_names}
    doubts = [doubt for manifest in read for doubt in manifest.maker.times.doubts]
    # The first rows of a list of words are often one word.
    judges_words = is_whole and any(manifest.format in _FREE_FORMATS for manifest in read)
    if len(rows):
        doubts += filter(None, [doubt_text(rows, inferred, judges_words), doubt_spans(rows, inferred, notes)])
    # The rows of an export were checked when their version was built.
    return [] if doubts and is_exported(rows) else doubts


def _read_ahead(batches: Iterator[Records]) -> Iterator[Records]:
    """Parse the next batch in a thread while the last becomes rows. Arrow releases the GIL."""
    # The context names the folder that large columns spill to.
    fetch = partial(copy_context().run, next, batches, None)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while (batch := coming.result()) is not None:
            coming = thread.submit(fetch)
            yield batch


def manifests(source: Source) -> Iterator[Manifest]:
    """Yield each file or folder that a source names, with its format."""
    if source.reader:
        yield Manifest(source, Path(source.path), source.reader.format)
        return
    if source.path.startswith(HUB):
        yield Manifest(source, Path(source.path.removeprefix(HUB)), "hub")
        return
    objects.forget()
    if (spelled := on_disk(source.path)) != source.path:
        source = source.model_copy(update={"path": spelled})
    if isinstance(place := as_path(source.path), Url) and (whole := in_whole_export(place)) != place:
        source = source.model_copy(update={"path": str(whole)})
    paths = matching_paths(source.path)
    if source.format in (None, "folder") and all(MEDIA.search(path.name) for path in paths):
        yield Manifest(source, as_path(source.path), "folder")
        return
    if _are_timed_text(paths, source):
        yield Manifest(source, as_path(source.path), "timed_text")
        return
    for path in paths:
        try:
            name = source.format or _format_of(path, source)
        except OSError as error:
            raise PrepError(f"{path}: cannot be read: {error.strerror or error}") from None
        is_workbook = path.suffix.lower() in SPREADSHEETS
        if source.sheet and not is_workbook:
            raise PrepError(f"{path} is no workbook, so `sheet: {source.sheet}` chooses nothing.")
        if name == "hub":
            yield Manifest(source.model_copy(update={"path": str(path)}), path, name)
            continue
        holds_several = path.is_dir() or is_workbook or name in ("input_cfg", "gigaspeech")
        if source.split and not (hasattr(load_format(name), "splits") and holds_several):
            raise PrepError(
                f"{path} is one split, so `split: {source.split}` chooses nothing. "
                f"To take the rows that a column marks, write `where: {{split: {source.split}}}`."
            )
        yield Manifest(source, path, name)


def _are_timed_text(paths: list[AnyPath], source: Source) -> bool:
    """Whether a glob's files are timed text. They are read together, so that a folder of media is listed once."""
    if len(paths) < 2 or not all(path.suffix.lower() in (*TIMED_SUFFIXES, ".json") for path in paths):
        return False
    return (source.format or _format_of(paths[0], source)) == "timed_text"


def _format_of(path: AnyPath, source: Source) -> str:
    """Tell a path's format, or raise with what the user can do."""
    if advice := _NOT_READ.get(path.suffix.lower()):
        raise PrepError(f"{path}: prep does not read {path.suffix} files. {advice}")
    if path.suffix.lower() in SPREADSHEETS:
        return "table"
    if source.header:
        return recognise(Probe(path, source.encoding), ["ljspeech"]) or "table"
    name = recognise(Probe(path, source.encoding))
    # Reading the bare media of a corpus that has manifests would lose its transcripts and mix its splits.
    if name in (None, "folder") and (found := find_manifests(path) if path.is_dir() else None):
        listed = ", ".join(dict.fromkeys(relative(part.path, path) for part in found[:6]))
        raise PrepError(
            f"{path}: this folder holds {listed}. Name one of those as the source, or let `prep init` write "
            "the splits. `format: folder` reads the media files alone."
        )
    if name is None:
        refuse_empty(path)
    return name


def join_tables(tables: list[pa.Table]) -> pa.Table:
    empty = {columns.ID: pa.string(), columns.SOURCE_FILE: pa.string(), columns.SOURCE_LINE: pa.int64()}
    return in_order(concatenate(tables)) if tables else pa.schema(empty).empty_table()


def read_source(source: Source | str | AnyPath, wanted: Collection[str] | None = None) -> pa.Table:
    """Read a source's rows into one table, in which ids are not yet unique.

    With `wanted`, only those columns are made, plus the line and any problem.
    """
    return join_tables([manifest.table(wanted) for manifest in manifests(Source.model_validate(source))])

"""The rows of a repository's split, through the readers of its files' formats."""

import glob
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prep.core.errors import PrepError
from prep.io.paths import AnyPath
from prep.sources.discovery.known_corpora import add_known_columns
from prep.sources.discovery.unused_text import UnusedText, listed, may_be_transcripts
from prep.sources.formats import load_format
from prep.sources.hub.card import README, Config
from prep.sources.hub.data_files import METADATA, ZIP_FILE, choose_config, configs_of, data_kind, split_files
from prep.sources.hub.repository import HubRepository, Repository, open_repository
from prep.sources.paths import VIDEO_FILE, media_role, tidy
from prep.sources.records import NO_TEXT_FILE, Records
from prep.sources.roles import assign_roles
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split, split_in
from prep.sources.tabular.tables import Column, trimmed
from prep.sources.tabular.text_files import read_lines
from prep.sources.unicode_names import nfc

_FORMATS = {"parquet": "arrow", "arrow": "arrow", "tar": "webdataset", "json": "table", "csv": "table"}
# Options of `datasets`' readers that change the rows, and that ours lack. With any of them, it parses the file.
_DATASETS_OPTIONS = {
    "csv": "skiprows skipfooter nrows comment header usecols index_col quoting quotechar escapechar doublequote "
    "lineterminator na_values thousands decimal on_bad_lines encoding_errors",
    "json": "field encoding_errors",
    "text": "sample_by encoding_errors",
}
_LEAST_BATCH = 20
_SLICE = r"([^\[\]]+)(?:\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\])?"


class _Reader:
    """Reads the files of one config, each through the format of its kind."""

    def __init__(self, repository: Repository, config: Config, source: Source) -> None:
        self.repository, self.config, self.folder = repository, config, repository.folder
        options = config.options
        header = options.get("column_names") or options.get("names")
        stated = {
            "delimiter": options.get("delimiter") or options.get("sep"),
            "encoding": options.get("encoding"),
            "header": header and tuple(header),
        }
        self.source = source.model_copy(update={key: getattr(source, key) or value for key, value in stated.items()})

    @cached_property
    def _spelled(self) -> dict[str, str]:
        return {nfc(name): name for name in self.repository.files}

    def _find(self, name: str) -> str | None:
        return name if name in self.repository.files else self._spelled.get(nfc(name))

    def _fetch(self, files: Column, are_text: bool) -> None:
        top, paths = f"{self.folder}/", pc.unique(files).drop_null().to_pylist()
        outside = (path for path in paths if not path.startswith(top))
        # A stranger's table must not copy a file of this machine, such as a token, into a version.
        if are_text and not (self.source.root or self.source.swap_prefix) and (path := next(outside, None)):
            raise PrepError(
                f"{self.repository.name} takes a transcript from {path}, outside the repository. "
                "If you mean it to, name the folder with `root:` on the source."
            )
        self.repository.fetch(filter(None, (self._find(path[len(top) :]) for path in paths if path.startswith(top))))

    @staticmethod
    def _media_column(records: Records, source: Source) -> str | None:
        roles = assign_roles(records.fields, {**records.roles, **source.columns})
        if name := roles.get("audio") or roles.get("video"):
            return name
        if name := next((name for name in records.fields if name.endswith("_file_name")), None):
            is_video = pc.any(pc.match_substring_regex(trimmed(records.fields[name][:20]), VIDEO_FILE)).as_py()
            records.roles = {**records.roles, "video" if is_video else "audio": name}
        return name

    def _root(self, records: Records, name: str) -> AnyPath:
        """The nearest folder from which the first paths lead to files, which need not have been fetched."""
        column = self._media_column(records, self.source)
        paths = trimmed(records.fields[column][:20]).drop_null().to_pylist() if column else []
        folder = own = posixpath.dirname(name)
        while not any(self._find(posixpath.normpath(posixpath.join(folder, tidy(path)))) for path in paths):
            if not folder:
                return self.folder / own
            folder = posixpath.dirname(folder)
        return self.folder / folder

    def _file(self, kind: str, name: str, path: AnyPath) -> Iterator[Records]:
        if kind == "text":
            lines = read_lines(path, self.source.encoding)
            yield Records(path, np.arange(len(lines)) + 1, {"text": lines})
            return
        for records in load_format(_FORMATS[kind]).read(path, self.source):
            records.root = self._root(records, name)
            yield records

    def _parsed_by_datasets(self, name: str) -> Iterator[Records]:
        import datasets

        from prep.sources.tabular.embedded import read_columnar

        self.repository.fetch([name])
        files = glob.escape(str(self.folder / name))
        try:
            parsed = datasets.load_dataset(
                str(self.folder), self.config.name, data_files=files, split="train", verification_mode="no_checks"
            )
        except Exception as error:  # it lets those of pandas and Arrow through
            cause = " ".join(str(error.__cause__ or error).split())
            raise PrepError(f"{self.repository.name}: {name} cannot be read as its card says: {cause}") from None
        for file in parsed.cache_files:
            records = read_columnar(Path(file["filename"]), self.source)
            records.file, records.root = self.folder / name, self._root(records, name)
            yield records

    def _unzipped(self, zips: list[str], names: list[str], limit: int | None) -> Iterator[Records]:
        from prep.sources.hub.zips import unpacked

        others = sorted({*names, README}.intersection(self.repository.files).difference(zips))
        inner = unpacked(self.repository, zips, others)
        files = [name for name in inner.files if name != README and not re.search(ZIP_FILE, name)]
        reader = _Reader(inner, self.config, self.source)
        for records in reader._records(files, limit):
            if isinstance(self.repository, HubRepository):
                records.fetch = reader._fetch
            yield records

    def _tables(self, kind: str, names: list[str], limit: int | None) -> Iterator[Records]:
        if any(self.config.options.get(key) is not None for key in _DATASETS_OPTIONS.get(kind, "").split()):
            yield from chain.from_iterable(map(self._parsed_by_datasets, names))
            return
        if limit is None:
            self.repository.fetch(names)
        narrows = self.source.where or self.config.options.get("filters")
        for name in names:
            if limit is None or narrows:
                self.repository.fetch([name])
                yield from self._file(kind, name, self.folder / name)
                continue
            for records in self._file(kind, name, self.repository.first_rows(name, limit)):
                yield records
                if (limit := limit - len(records)) <= 0:
                    return

    def _metadata(self, names: list[str]) -> Iterator[Records]:
        self.repository.fetch(names)
        for name in names:
            yield from self._file("parquet" if name.endswith(".parquet") else "csv", name, self.folder / name)

    def _described(self, metadata: list[str], media: list[str], is_shared: bool) -> Iterator[Records]:
        """The rows of metadata files. Those that splits share have rows for other media too."""
        batches, wanted, seen = list(self._metadata(metadata)), set(map(nfc, media)), set()
        for records in filter(len, batches):
            if column := self._media_column(records, self.source):
                start = str(records.root)[len(str(self.folder)) + 1 :]
                written = trimmed(records.fields[column]).to_pylist()
                paths = [nfc(posixpath.normpath(posixpath.join(start, tidy(path or "")))) for path in written]
                seen.update(paths)
                if is_shared:
                    records.keep(np.flatnonzero([path in wanted for path in paths]))
        if left := sorted(wanted - seen):
            for records in batches:
                records.notes.append(
                    f"Left out {listed(left)}, which no metadata file of {self.repository.name} lists."
                )
        yield from batches

    def _bare_media(self, media: list[str], names: list[str]) -> Records:
        roles = list(map(media_role, media))
        fields: dict[str, Column] = {
            role: pa.array([name if own == role else None for name, own in zip(media, roles, strict=True)], pa.string())
            for role in dict.fromkeys(roles)
        }
        records = Records(self.folder, np.arange(len(media)) + 1, fields, root=self.folder)
        add_known_columns(records, self.folder, pa.array(media), self.source)
        labels = [posixpath.basename(posixpath.dirname(name)) for name in media]
        if len(set(labels)) > 1 and len({name.count("/") for name in media}) == 1:
            fields["label"] = pa.array(labels)
        if not self.source.columns.get("text", True):
            return records
        beside = pa.array([self._find(f"{name.rpartition('.')[0]}.txt") for name in media], pa.string())
        if beside.null_count < len(media):
            fields["text_file"] = beside
            records.flag(beside.is_null(), "missing_transcript", NO_TEXT_FILE)
        elif left := [name for name in names if may_be_transcripts(name) or name.endswith((".jsonl", ".parquet"))]:
            raise UnusedText(
                f"{self.repository.name}: its media has no metadata file, and these may hold its transcripts: "
                f"{listed(left)}. Name such a table as the source, as in hf://datasets/OWNER/NAME/{left[0]}, or "
                "download the repository and run `prep init` on the folder. If the media is meant to be unlabelled, "
                "write `columns: {text: null}` on the source."
            )
        return records

    def _media(self, media: list[str], names: list[str]) -> Iterator[Records]:
        if own := [name for name in names if re.search(METADATA, name)]:
            return self._described(own, media, is_shared=False)
        # `datasets` passes over a metadata file that lies above the splits' folders, and so loses the transcripts.
        folders = {posixpath.dirname(name) + "/" for name in media}
        above = [
            name
            for name in filter(re.compile(METADATA).search, self.repository.files)
            if any(folder.startswith(name.rpartition("metadata.")[0]) for folder in folders)
        ]
        return self._described(above, media, is_shared=True) if above else iter([self._bare_media(media, names)])

    def _filter(self, records: Records) -> None:
        filters = self.config.options["filters"]
        rows = pa.table(records.fields | {"": pa.array(np.arange(len(records)))})
        try:
            records.keep(rows.filter(pq.filters_to_expression(filters))[""].to_numpy())
        except (pa.ArrowException, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise PrepError(f"{self.repository.name}: the `filters` of its card cannot be applied: {cause}") from None

    def _records(self, names: list[str], limit: int | None) -> Iterator[Records]:
        kind, data = data_kind(self.repository, names)
        if kind == "zip":
            return self._unzipped(data, names, limit)
        return self._media(data, names) if kind == "media" else self._tables(kind, data, limit)

    def read(self, names: list[str], limit: int | None) -> Iterator[Records]:
        for records in self._records(names, limit):
            records.class_names |= self.config.class_names
            if self.config.options.get("filters"):
                self._filter(records)
            if (kept := self.config.options.get("columns")) and records.file.suffix == ".parquet":
                records.fields = {name: column for name, column in records.fields.items() if name in kept}
            if isinstance(self.repository, HubRepository):
                records.fetch = records.fetch or self._fetch
                what = " ".join(filter(None, (self.repository.name, self.source.subset, self.source.split)))
                records.notes.append(f"{what} is read at `revision: {self.repository.commit}`.")
            # The media of all the rows of a batch that `where` keeps is fetched.
            yield from records.batches(max(limit, _LEAST_BATCH)) if limit and self.source.where else [records]

    def read_slice(self, names: list[str], start: str | None, stop: str | None) -> Iterator[Records]:
        """Read part of a split, as `train[:100]` or `train[90%:]` does in `datasets`."""
        is_head = stop and stop.isdigit() and int(stop) and (start or "0").isdigit() and not self.source.where
        batches = list(self.read(names, int(stop) if stop and is_head else None))
        total = sum(map(len, batches))
        ends = (end and (round(int(end[:-1]) * total / 100) if end[-1] == "%" else int(end)) for end in (start, stop))
        first, last, _ = slice(*ends).indices(total)
        for records in batches:
            rows = np.arange(max(first, 0), min(last, len(records)))
            first, last = first - len(records), last - len(records)
            records.keep(rows)
            yield records


def _split_named(splits: dict[str, list[str]], wanted: str | None, place: str) -> list[str]:
    """Return a split's files. It is also known by their name, such as `dev-clean`."""
    if wanted and wanted not in splits:
        alike = [names for names in splits.values() if names and split_in(posixpath.basename(names[0])) == wanted]
        if len(alike) == 1:
            return alike[0]
    return choose_split(splits, wanted, place)


def read_split(source: Source, limit: int | None = None) -> Iterator[Records]:
    """Read a source's split, fetching files as they are reached. With a `limit`, only a shard's first rows are."""
    repository = open_repository(source)
    config = choose_config(configs_of(repository), source.subset, repository.name)
    splits, reader = split_files(repository, config), _Reader(repository, config, source)
    if not splits:
        raise PrepError(f"{repository.name} has no data files{f' in {repository.inner}' * bool(repository.inner)}.")
    if not source.split:
        return reader.read(_split_named(splits, None, repository.name), limit)
    parts = []
    for term in splits if source.split == "all" else source.split.replace(" ", "").split("+"):
        name, start, stop = found.groups() if (found := re.fullmatch(_SLICE, term)) else (term, None, None)
        names = _split_named(splits, name, repository.name)
        parts.append(reader.read_slice(names, start, stop) if start or stop else reader.read(names, limit))
    return chain.from_iterable(parts)

"""The versions that one pipeline file names. Other files of its name may keep theirs in the same folder."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from prep.config.changes import Described, as_written, change_since, moved, settings_change, source_paths
from prep.config.document import Document
from prep.config.pipeline import PipelineSettings, read_settings
from prep.config.signatures import all_there, first_change, saved_since
from prep.core.errors import PrepError
from prep.io.outputs import MODELS
from prep.store.records import Record, key_of, point_to, read_records
from prep.store.refs import LATEST, Refs, store_refs
from prep.store.uses import trained_on
from prep.store.versions import Version


class History:
    """What the store says of a file, as read when this was made."""

    def __init__(self, document: Document, refs: Refs, just_built: str | None = None) -> None:
        self.path, self.refs, self._just_built = document.path, refs, just_built
        self.folder = document.folder
        self.written = as_written(document.unchanged)
        # A link from another folder is another pipeline, since paths start from there.
        file = self.folder.resolve() / self.path.name
        self._file = file.resolve() if file.resolve().parent == file.parent else file
        records = read_records(refs)
        self.record = self._own(records)
        self._others = [record for record in records if record is not self.record]

    @classmethod
    def open(cls, path: Path, store: Path | None = None) -> "History":
        return cls.of(*read_settings(path), store)

    @classmethod
    def of(cls, settings: PipelineSettings, document: Document, store: Path | None = None) -> "History":
        return cls(document, Refs(store or settings.output, settings.name))

    def _own(self, records: list[Record]) -> Record | None:
        """Its own record, or else that of a file which is gone, and which read the same from the same manifests."""
        places = [(self._place(record), record) for record in records]
        for place, record in places:
            if place and place.name == self._file.name and place.parent.samefile(self._file.parent):
                return record
        for place, record in places:
            run = None if place else record.run
            if run and all_there(run["files"], self.folder) and not change_since(run, self.written, self.folder):
                return record
        return None

    def _place(self, record: Record) -> Path | None:
        """Where a record's file lies now. None if it is gone, or a folder with other manifests has taken its place."""
        path = record.path(self.refs)
        if path and record.run and record.inodes:
            store, folder = self._inodes(path)
            signatures = [signature for signature in record.run["files"] if not signature["file"][0].startswith("..")]
            is_other_folder = store == record.inodes[0] and folder != record.inodes[1]
            if is_other_folder and (first_change(signatures, path.parent) or not all_there(signatures, path.parent)):
                return None
        return path

    def _inodes(self, file: Path) -> list[int]:
        return [folder.stat().st_ino for folder in (self.refs.store, file.parent)]

    @cached_property
    def _described(self) -> Described:
        return Described(self.written, self.folder)

    def _move(self, version: Version) -> tuple[str, str] | None:
        """Where the project lay when this version was built, and lies now. None if it has other sources."""
        old, new = source_paths(version.info["pipeline"]), set(source_paths(self._described.resolved))
        for move in chain([("", "")], self._possible_moves(version, old, new)):
            # Sources may have been added or removed since. A test set in common is not enough.
            if new and ((now := set(moved(old, move))) <= new or new <= now):
                return move
        return None

    def _possible_moves(self, version: Version, old: list[str], new: set[str]) -> Iterator[tuple[str, str]]:
        store = os.path.abspath(self.refs.store)
        for path in filter(os.path.isabs, sorted(new)):
            root = os.path.commonpath([path, store, self.folder])
            ending = path.removeprefix(root)
            for then in (was.removesuffix(ending) for was in old if was.endswith(ending)):
                # A corpus that is still there is another pipeline's, unless the store was copied along with it.
                twin = Path(then, os.path.relpath(store, root), "versions", self.refs.name, version.id)
                is_gone = not any(map(os.path.exists, (then, f"{root}/{os.path.basename(then)}{ending}")))
                if is_gone or (twin.is_dir() and twin.resolve() != version.path):
                    yield then, root

    @cached_property
    def _unrecorded(self) -> list[Version]:
        """Versions from its sources whose run left no record, because they were pulled or are older than records."""
        taken = {name for record in self._others for name in record.versions if name not in record.inherited}
        taken |= {*(self.record.versions if self.record else ()), *filter(None, [self._just_built])}
        if not set(self.refs.ids()) - taken:
            return []
        return [version for version in self.refs.versions()[0] if version.id not in taken and self._move(version)]

    @property
    def ids(self) -> set[str]:
        """The ids of all the file's versions."""
        return {version.id for version in self._unrecorded} | (self.record.ids if self.record else set())

    @cached_property
    def latest(self) -> str | None:
        """The id of the file's latest version that is no preview."""
        newest = self.refs.latest_id()
        if self.record and self.record.latest and any(newest in record.ids for record in [self.record, *self._others]):
            return self.record.latest
        full = [version for version in self._unrecorded if not self.refs.is_marked(version.id, "preview")]
        full.sort(key=lambda version: version.id == newest)
        alike = [version.id for version in full if not self._change_from(version)]
        if self.record and self.record.latest and newest not in alike:
            return self.record.latest
        return alike[-1] if alike else full[-1].id if full else self._stray(newest)

    def _stray(self, version_id: str | None) -> str | None:
        """The id, if no record lists it and its sources are gone: its corpus may have been moved since."""
        if version_id is None or self.record or any(version_id in record.ids for record in self._others):
            return None
        try:
            sources = source_paths(Version.open(self.refs.folder / version_id).info["pipeline"])
        except PrepError:
            # Whoever opens the version says what is wrong with it.
            return version_id
        return None if any(map(os.path.exists, sources)) else version_id

    def _change_from(self, version: Version) -> str | None:
        return self._described.change_from(version.info["pipeline"], self._move(version))

    @property
    def run(self) -> Mapping[str, Any] | None:
        """What its latest version was built from, if that was recorded."""
        return self.record.run if self.record and self.record.latest == self.latest else None

    def change(self) -> str | None:
        """What was changed since its latest version was built, in a few words."""
        if self.run:
            return change_since(self.run, self.written, self.folder)
        if not self.latest:
            return None
        try:
            version = Version.open(self.refs.folder / self.latest)
        except PrepError:
            # Whoever opens the version says that it is damaged.
            return None
        if version.id not in self.ids:
            return "it had other sources"
        return self._change_from(version) or saved_since(version)

    def overridden(self) -> list[str]:
        """The keys of `--set` that its latest version was built with, unless the file has come to say the same."""
        run = self.run
        return run["set"] if run and settings_change(run["effective"], self.written, self.folder) else []

    def owner_of(self, version_id: str) -> Path | None:
        """Another file that is still there, if the version is that one's and not this one's."""
        if version_id in self.ids:
            return None
        paths = (self._place(record) for record in self._others if version_id in record.versions)
        return next(filter(None, paths), None)

    def find(self, wanted: str) -> Path:
        """The folder for `latest`, a tag, an id, or the start of one."""
        refs, name = self.refs, self.refs.name
        if not refs.ids():
            renamed = " If the file was renamed, give it its old `name:`." if store_refs(refs.store) else ""
            raise PrepError(
                f"The store {refs.store} has no version of '{name}'. Build one with `prep run {self.path}`.{renamed}"
            )
        if wanted != LATEST:
            folder = refs.find(wanted)
            if owner := self.owner_of(folder.name):
                raise PrepError(
                    f"{name}@{wanted} was built by {owner}, and is no version of {self.path}. "
                    f"`prep versions {self.path}` lists those."
                )
            return folder
        if self.latest:
            return refs.named(LATEST, self.latest)
        if self.ids & set(refs.ids()):
            raise PrepError(f"{self.path} has only previews in {refs.store}. Run it without --limit.")
        raise PrepError(
            f"{self.path} has built no version in {refs.store}: those called '{name}' there came from another file "
            f"or other sources. Run `prep run {self.path}`, or name one that `prep versions {refs.store}` lists."
        )

    def model_home(self) -> Path:
        """Where `prep train` puts its model: models/NAME, unless that is another file's."""
        models, name = self.refs.store / MODELS, self.refs.name
        if self.record and self.record.model:
            return models / self.record.model
        there = trained_on(models / name)
        is_taken = any(record.model == name for record in self._others) or (
            there in self.refs.ids() and there not in self.ids
        )
        return models / (f"{name}+{self._updated().key[:6]}" if is_taken else name)

    def _updated(self) -> Record:
        pointer = point_to(self._file, self.refs.store.resolve())
        key = key_of(pointer)
        while any(record.key == key for record in self._others):
            key = key_of([key])
        record = self.record or Record(key, pointer)
        record.file = pointer
        record.inherited = sorted({*record.inherited, *(version.id for version in self._unrecorded)})
        return record

    def add(self, version_id: str, scratch: Path, is_latest: bool, run: dict[str, Any] | None = None) -> None:
        """Record a version as this file's. The caller has held `refs.changing()` since before this object was made."""
        latest, record = self.latest, self._updated()
        record.inodes = self._inodes(self._file) if run else record.inodes
        record.versions = sorted({*record.versions, version_id})
        if is_latest and (run or version_id != record.latest):
            record.latest, record.run = version_id, run
        elif latest != record.latest and latest in record.ids:
            record.latest, record.run = latest, None
        record.save(self.refs, scratch)

    def claim_model(self, scratch: Path) -> None:
        """Keep `model_home` for this file. The caller holds `refs.changing()`, as for `add`."""
        home, record = self.model_home(), self._updated()
        record.model = home.name
        record.save(self.refs, scratch)

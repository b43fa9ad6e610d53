"""Which versions `prep gc` deletes, and which it spares."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from prep.config.changes import source_paths
from prep.config.history import History
from prep.config.locate import trains_in
from prep.config.pipeline import read_settings
from prep.config.recognition import is_pipeline
from prep.core.errors import PrepError
from prep.io.outputs import is_litter
from prep.store.disk import named_by_checksum
from prep.store.records import Record, read_records
from prep.store.refs import Refs, store_refs
from prep.store.uses import augmented_with, models_in, noted_users, trained_on, versions_named_in, with_earlier_runs
from prep.store.versions import MANIFEST, PACKS, Version


def choose_versions(
    store: Path,
    chosen: list[Refs],
    pipeline: Path | None,
    named: Collection[Path],
    keep_last: int | None,
    previews: bool,
    notes: list[str],
) -> list[Path]:
    """The folders to delete. Given a `pipeline`, only its own are chosen. `notes` gets why any is spared."""
    store = store.resolve()
    own = History.open(pipeline, store) if pipeline else None
    files = pipeline_files(store, own)
    unwanted = {folder for refs in chosen for folder in _unwanted(Refs(store, refs.name), files, keep_last, previews)}
    unwanted = {folder for folder in unwanted if own is None or folder.name in own.ids} | set(named)
    foreign = {folder: _foreign_file(folder) for folder in unwanted}
    uses = dict(_uses(store, files, unwanted))
    tags = {folder: _tag_of(Refs(store, folder.parent.name), folder.name) for folder in unwanted}
    versions = [version for refs in store_refs(store) for version in refs.versions()[0]]
    # Until none is added, since a version that is spared may have been built with another's files.
    while True:
        for version in (version for version in versions if version.path not in unwanted):
            for folder in versions_named_in(version.info["pipeline"]):
                uses.setdefault(folder.name, f"{version.label} was built with its files")
        if not (spared := [folder for folder in unwanted if tags[folder] or folder.name in uses or foreign[folder]]):
            return sorted(unwanted)
        for folder in sorted(spared):
            label, use = f"{folder.parent.name}@{folder.name}", uses.get(folder.name) or foreign[folder]
            if folder in named and tags[folder]:
                raise PrepError(f"{label} has the tag '{tags[folder]}'. Remove that first, with prep tag --remove.")
            if folder in named:
                raise PrepError(f"{label} is needed: {use}. Move or delete that first.")
            unwanted.remove(folder)
            notes += [] if tags[folder] else [f"{label} is kept: {use}."]


def _tag_of(refs: Refs, version_id: str) -> str | None:
    return next((tag for tag, tagged in refs.tags().items() if tagged == version_id), None)


def pipeline_files(store: Path, own: History | None) -> list[History]:
    """The files known to use the store, and those beside it, which may have run there without leaving a record."""
    paths = [record.path(refs) for refs in store_refs(store) for record in read_records(refs)]
    paths += [path for pattern in ("*.y*ml", "*/*.y*ml") for path in store.parent.glob(pattern)]
    files = [own] if own else []
    for path in dict.fromkeys(filter(None, paths)):
        with suppress(PrepError, OSError):
            if is_pipeline(path):
                files.append(History.open(path))
    return files


def _unwanted(refs: Refs, files: list[History], keep_last: int | None, previews: bool) -> Iterator[Path]:
    # A version that is only linked from here may be another store's, and have tags there.
    versions = [version for version in refs.versions()[0] if version.path == refs.folder / version.id]
    full = [version for version in versions if not refs.is_marked(version.id, "preview")]
    owners: list[Record | History] = [file for file in files if file.refs.folder.resolve() == refs.folder]
    owners += read_records(refs)
    groups = [owner.ids for owner in owners]
    # Of the rest, those from the same sources count as one pipeline's.
    by_sources = defaultdict(set)
    for version in full:
        if not any(version.id in group for group in groups):
            by_sources[json.dumps(source_paths(version.info["pipeline"]))].add(version.id)
    kept = {refs.latest_id(), *(owner.latest for owner in owners)}
    for group in [*groups, *by_sources.values()]:
        kept.update([version.id for version in full if version.id in group][-(keep_last or 0) :])
    for version in versions:
        if version.id not in kept and (previews or not refs.is_marked(version.id, "preview")):
            yield version.path


def _uses(store: Path, files: list[History], unwanted: Collection[Path]) -> Iterator[tuple[str | None, str]]:
    """Ids, each with a model or pipeline file that rests on it."""
    users = [user for folder in unwanted for user in noted_users(Refs(store, folder.parent.name), folder.name)]
    models = [user for user in users if not user.is_file()]
    for path in dict.fromkeys([*filter(Path.is_file, users), *(file.path for file in files)]):
        with suppress(PrepError):
            settings, document = read_settings(path)
            models += filter(None, [trains_in(settings, path)])
            for folder in versions_named_in(document.data):
                yield folder.name, f"{path} reads its files"
            for version_id in (History.of(settings, document).run or {}).get("versions", {}).values():
                yield version_id, f"{path} reads its rows"
    for model in [*(run for folder in models for run in with_earlier_runs(folder)), *models_in(store)]:
        yield trained_on(model), f"the model in {os.path.normpath(model)} was trained on it"
        for version_id in augmented_with(model):
            yield version_id, f"the model in {os.path.normpath(model)} was augmented with its audio"


def _foreign_file(folder: Path) -> str | None:
    with suppress(PrepError):
        listed = {folder / name for name in (MANIFEST, *Version.open(folder).info["files"])}
        # A change that was interrupted may have left packs that are not listed.
        listed.update(named_by_checksum(folder / PACKS))
        for path in sorted(folder.rglob("*")):
            if not (path.is_dir() or path in listed or is_litter(path.name)):
                return f"it holds {path}, which prep did not write"
    return None

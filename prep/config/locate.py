"""Finding the version, and its model, that a user names as VERSION."""

import logging
import os
import shlex
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from prep.config.recognition import DEFAULT_STORE, IN_PYTHON, holds_versions, pushed_version
from prep.core.errors import PrepError, some_of
from prep.core.settings import local_path, on_this_machine
from prep.io.outputs import MODELS, TRAINING_RECORD
from prep.store.locking import working_in
from prep.store.records import read_records
from prep.store.refs import LATEST, Refs, store_refs
from prep.store.uses import note_user, trained_on
from prep.store.versions import Version

if TYPE_CHECKING:
    from prep.config.history import History
    from prep.config.pipeline import PipelineSettings

Place = str | os.PathLike[str]
log = logging.getLogger(__name__)


class OutOfDate(UserWarning):
    """A name stands for a version that may not be the one that was meant."""


def say(doubt: str) -> None:
    log.warning("Note: %s", "".join(char if char.isprintable() else ascii(char)[1:-1] for char in doubt))


def warn(doubt: str) -> None:
    # From the line that called `prep.load`.
    warnings.warn(doubt, OutOfDate, stacklevel=4)


def refuse(doubt: str) -> None:
    raise PrepError(doubt)


def _history(path: Path, store: Path | None) -> "History":
    # Late, since a version that is named in any other way needs neither pydantic's models nor Arrow.
    from prep.config.history import History

    return History.open(path, store)


def find_refs(where: Path | None, store: Path | None) -> tuple[Path, list[Refs], "History | None"]:
    """The store that a folder, pipeline file or name stands for, the refs that it covers, and the file's history."""
    where = on_this_machine(where or store or DEFAULT_STORE)
    own = _history(where, store) if where.is_file() else None
    home = own.refs.store if own else where
    if any((home / part).is_dir() for part in ("cache/index", "versions")):
        return home, [own.refs] if own else store_refs(home), own
    if named := [refs for refs in store_refs(store or DEFAULT_STORE) if not own and refs.name == str(where)]:
        return named[0].store, named, None
    raise PrepError(f"There is no store at {home}. Name a store or a pipeline file, or build one with `prep run`.")


def pipeline_in(version: Place) -> Path | None:
    """The file in PIPELINE or PIPELINE@ID."""
    path = Path(version).expanduser()
    return next((file for file in (path, path.parent / path.name.partition("@")[0]) if file.is_file()), None)


def history_of(version: Place, store: Place | None) -> "History | None":
    """The history of the pipeline file in a VERSION, if it has one."""
    pipeline = pipeline_in(version)
    return _history(pipeline, None if store is None else Path(store).expanduser()) if pipeline else None


def find_folder(version: Place, store: Place | None = None, on_doubt: Callable[[str], None] | None = None) -> Path:
    """A version's folder, one that it was pushed to, a pipeline file (its latest version), or NAME@ID in a store.

    `on_doubt` is told if the file has changed since its run, or if the name stands for several files.
    """
    path = on_this_machine(Path(version)).expanduser()
    store = None if store is None else on_this_machine(Path(store)).expanduser()
    if pushed := pushed_version(path):
        return pushed.resolve()
    if holds_versions(path):
        raise PrepError(f"{path} is a store. Name a pipeline file, or a version that `prep versions {path}` lists.")
    if path.is_dir():
        return _resolved(path)
    name, at, wanted = (path.name, "", "") if path.is_file() else path.name.partition("@")
    if at and not wanted:
        raise PrepError(f"{path} has nothing after the @. Give an id, a tag or {LATEST}.")
    wanted = wanted or LATEST
    if own := history_of(path, store):
        folder = own.find(wanted)
        if on_doubt and wanted == LATEST:
            if change := describe_change(own):
                on_doubt(change)
            elif on_doubt is not warn and (keys := own.overridden()):
                say(f"The latest version of {own.path} was built with --set {', '.join(keys)}.")
    elif not at and (path.suffix in (".yaml", ".yml") or len(path.parts) > 1):
        raise PrepError(f"There is no version folder or pipeline file at {path}. {_instead(store or DEFAULT_STORE)}")
    else:
        # STORE/NAME@ID names the store in the same breath.
        refs = Refs(path.parent if len(path.parts) > 1 else store or DEFAULT_STORE, name)
        folder = refs.find(wanted)
        if on_doubt and wanted == LATEST and (sharing := _describe_sharing(refs)):
            on_doubt(sharing)
    return _resolved(folder)


def _instead(store: Path) -> str:
    """Advise on a missing pipeline file. Whoever pulled a version has none."""
    if names := [f"{refs.name}@{LATEST}" for refs in store_refs(store) if refs.latest_id()]:
        return f"Name the file, or a version in {store}: {some_of(names, 5)}."
    return "`prep init` writes a pipeline."


def _resolved(folder: Path) -> Path:
    """Resolve links. A version that a store links to is still reached through that store, which has its media."""
    if (real := folder.resolve()) != folder.absolute():
        with suppress(PrepError):
            return Version.open(folder).path
    return real


def _source_moved_on(own: "History") -> str | None:
    """Describe a source that names a version by a file, a tag or `latest`, and now stands for another."""
    for name, version_id in (own.run or {}).get("versions", {}).items():
        # A version outlives its sources.
        with suppress(PrepError):
            if (now := find_folder(name).name) != version_id:
                return f"{name} is now the version {now}"
    return None


def describe_change(own: "History") -> str | None:
    if not (change := own.change() or _source_moved_on(own)):
        return None
    path = shlex.quote(str(own.path))
    return (
        f"{own.path} has changed since it was run ({change}), and its latest version is from before that. "
        f"Run `prep run {path}`, or name that version as {path}@{own.latest}."
    )


def _describe_sharing(refs: Refs) -> str | None:
    files = {}
    records = [record for record in read_records(refs) if record.latest]
    for record in records if len(records) > 1 else ():
        with suppress(PrepError):
            if (path := record.path(refs)) and _history(path, None).refs.name == refs.name:
                files[record.latest] = str(path)
            elif (origin := Path(record.file[1])).name == IN_PYTHON:
                files.setdefault(record.latest, f"a mapping that prep.run got in {origin.parent}")
    if len(ids := refs.ids()) > 1 and set(ids).difference(*(record.ids for record in read_records(refs))):
        from prep.config.retention import pipeline_files

        # Runs that left no record may have been those of the files beside the store.
        near = (
            own
            for own in pipeline_files(refs.store.resolve(), None)
            if own.refs.folder.resolve() == refs.folder.resolve()
        )
        files |= {own.latest: str(own.path) for own in near if own.latest}
    if len(files) < 2:
        return None
    return (
        f"'{refs.name}' is the name of {' and '.join(sorted(files.values()))}, and {refs.name}@{LATEST} is the "
        "version of whichever ran last. Name the file, or an id."
    )


def find_version(version: Place, store: Place | None = None, must_be_current: bool = False) -> Version:
    """Open what `find_folder` finds. With `must_be_current`, what that would only note is an error."""
    return Version.open(find_folder(version, store, refuse if must_be_current else say))


def version_before(version: Version, own: "History | None") -> Version:
    """The newest older version of the same pipeline file that is no preview."""
    if refs := Refs.holding(version.path):
        records = read_records(refs)
        ours = own.ids if own else set().union(*(record.ids for record in records if version.id in record.ids))
        ours = ours or set(refs.ids()).difference(*(record.versions for record in records))
        for other in reversed(refs.versions()[0]):
            is_older = other.info["created"] < version.info["created"]
            if is_older and other.id in ours and not refs.is_marked(other.id, "preview"):
                return other
    raise PrepError(f"No version was made before {version.label}. Name the one to compare it with.")


def _history_as(pipeline: Path, refs: Refs) -> "History":
    """A file's history under a name or in a store that `--set name` or `--output` may have chosen."""
    from prep.config.document import Document
    from prep.config.history import History

    return History(Document(pipeline, {}, ()), refs)


def model_home(store: Path, name: str, pipeline: Path | None = None) -> Path:
    """Where `prep train` puts a pipeline's model, unless `train:` has an `output`."""
    return _history_as(pipeline, Refs(store, name)).model_home() if pipeline else store / MODELS / name


def note_training(pipeline: Path, version: Version, folder: Path) -> None:
    """Note that a model is being trained on a version, so that gc spares it and no other file takes the folder."""
    note_user(version.path, folder)
    if refs := Refs.holding(version.path):
        with working_in(refs.store) as scratch, refs.changing():
            if (own := _history_as(pipeline, refs)).model_home().resolve() == folder.resolve():
                own.claim_model(scratch)


def trains_in(settings: "PipelineSettings", pipeline: Path) -> Path | None:
    """The `output` under a file's `train:`."""
    output = settings.train.get("output")
    return local_path(str(output), pipeline.parent) if output else None


def _default_model(version: Version, pipeline: Path | None) -> Path | None:
    if not (refs := Refs.holding(version.path)):
        return None
    if pipeline:
        return model_home(refs.store, refs.name, pipeline)
    records, models = read_records(refs), refs.store / MODELS
    homes = [models / record.model for record in records if record.model and version.id in record.ids]
    if homes or any(record.model == refs.name and record.path(refs) for record in records):
        return max(homes, key=lambda home: trained_on(home) == version.id, default=None)
    return models / refs.name


def find_model(named: Place, version: Version) -> Path:
    """The folder that `prep train` filled for a version, which was found by the name `named`."""
    folder = None
    if pipeline := pipeline_in(named):
        from prep.config.pipeline import read_settings

        folder = trains_in(read_settings(pipeline)[0], pipeline)
    folder = folder or _default_model(version, pipeline)
    if not folder or not folder.is_dir():
        raise PrepError(f"No model has been trained on {named}. Run `prep train`, or name a model with --model.")
    if (folder / TRAINING_RECORD).is_file() and not any(folder.glob("*.safetensors")):
        saved = max(folder.glob("checkpoint-*/*.safetensors"), key=os.path.getmtime, default=None)
        other = f", or score a checkpoint with --model {saved.parent}" if saved else ""
        raise PrepError(f"The training in {folder} has not finished. Run `prep train` to go on{other}.")
    return folder

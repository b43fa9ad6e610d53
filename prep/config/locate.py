"""From what a user types as VERSION to a version."""

import os
from pathlib import Path

from prep.errors import PrepError
from prep.remote.addresses import bucket_address
from prep.remote.paths import absolute
from prep.settings import on_this_machine
from prep.store.shelf import LATEST, Shelf, shelves
from prep.store.versions import Version

DEFAULT_STORE = Path("build")


def holds_versions(folder: Path) -> bool:
    return any(shelf.ids() for shelf in shelves(folder))


def pipeline_shelf(path: Path, store: Path | None = None) -> Shelf:
    from prep.config.pipeline import read_settings

    settings, _ = read_settings(path)
    return Shelf(store or settings.output, settings.name)


def find_shelves(where: Path | None, store: Path | None, in_bucket: bool = False) -> tuple[Path, list[Shelf]]:
    """The store that a folder, pipeline file or name stands for, and all its shelves or else the pipeline's."""
    where = where or store or DEFAULT_STORE
    where = absolute(where) if in_bucket and bucket_address(str(where)) else on_this_machine(where)
    chosen = [pipeline_shelf(where, store)] if where.is_file() else None
    home = chosen[0].store if chosen else where
    if any((home / part).is_dir() for part in ("cache/packs", "versions")):
        return home, chosen or shelves(home)
    if named := [shelf for shelf in shelves(store or DEFAULT_STORE) if not chosen and shelf.name == str(where)]:
        return named[0].store, named
    raise PrepError(f"There is no store at {home}. Name a store or a pipeline file, or build one with `prep run`.")


def _pipeline_in(path: Path) -> Path | None:
    """The file in PIPELINE or PIPELINE@ID."""
    return next((file for file in (path, path.parent / path.name.partition("@")[0]) if file.is_file()), None)


def find_folder(version: str | os.PathLike[str], store: str | os.PathLike[str] | None = None) -> Path:
    """A version's folder, a pipeline file (its latest version), or NAME@ID in a store."""
    path = on_this_machine(Path(version)).expanduser()
    store = None if store is None else on_this_machine(Path(store)).expanduser()
    if holds_versions(path):
        raise PrepError(f"{path} is a store. Name a pipeline file, or a version that `prep versions {path}` lists.")
    if path.is_dir():
        return path.resolve()
    name, at, wanted = (path.name, "", "") if path.is_file() else path.name.partition("@")
    if at and not wanted:
        raise PrepError(f"{path} has nothing after the @. Give an id, a tag or {LATEST}.")
    if pipeline := _pipeline_in(path):
        shelf = pipeline_shelf(pipeline, store)
    elif not at and (path.suffix in (".yaml", ".yml") or len(path.parts) > 1):
        raise PrepError(f"There is no version folder or pipeline file at {path}. `prep init` writes a pipeline.")
    else:
        # STORE/NAME@ID names the store in the same breath.
        shelf = Shelf(path.parent if len(path.parts) > 1 else store or DEFAULT_STORE, name)
    return shelf.find(wanted or LATEST).resolve()


def find_version(version: str | os.PathLike[str], store: str | os.PathLike[str] | None = None) -> Version:
    return Version.open(find_folder(version, store))


def version_before(version: Version) -> Version:
    """The newest older version of the same name that is no preview."""
    if shelf := Shelf.holding(version.path):
        for other in reversed(shelf.versions()[0]):
            if other.info["created"] < version.info["created"] and not shelf.is_marked(other.id, "preview"):
                return other
    raise PrepError(f"No version was made before {version.name}@{version.id}. Name the one to compare it with.")


def model_home(store: Path, name: str) -> Path:
    """Where `prep train` puts a pipeline's model, unless `train:` has an `output`."""
    return store / "models" / name


def find_model(named: str | os.PathLike[str], version: Version) -> Path:
    """The folder that `prep train` filled for a version, which was found by the name `named`."""
    shelf = Shelf.holding(version.path)
    folder = shelf and model_home(shelf.store, shelf.name)
    if pipeline := _pipeline_in(Path(named).expanduser()):
        from prep.config.pipeline import read_settings

        if output := read_settings(pipeline)[0].train.get("output"):
            folder = pipeline.parent / os.path.expanduser(str(output))
    if not folder or not folder.is_dir():
        raise PrepError(f"No model has been trained on {named}. Run `prep train`, or name a model with --model.")
    if (folder / "training.json").is_file() and not any(folder.glob("*.safetensors")):
        saved = max(folder.glob("checkpoint-*/*.safetensors"), key=os.path.getmtime, default=None)
        other = f", or score a checkpoint with --model {saved.parent}" if saved else ""
        raise PrepError(f"The training in {folder} has not finished. Run `prep train` to go on{other}.")
    return folder

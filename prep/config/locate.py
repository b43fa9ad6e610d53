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


def pipeline_shelf(path: Path, store: Path | None = None) -> Shelf:
    from prep.config.pipeline import read_settings

    settings, _ = read_settings(path)
    return Shelf(store or settings.output, settings.name)


def find_shelves(where: Path | None, store: Path | None, in_bucket: bool = False) -> tuple[Path, list[Shelf]]:
    """The store that a folder or pipeline file stands for, and all its shelves or else the pipeline's."""
    where = where or store or DEFAULT_STORE
    where = absolute(where) if in_bucket and bucket_address(str(where)) else on_this_machine(where)
    chosen = [pipeline_shelf(where, store)] if where.is_file() else None
    home = chosen[0].store if chosen else where
    if not any((home / part).is_dir() for part in ("cache/packs", "versions")):
        raise PrepError(f"There is no store at {home}. Name a store or a pipeline file, or build one with `prep run`.")
    return home, chosen or shelves(home)


def find_folder(version: str | os.PathLike[str], store: str | os.PathLike[str] | None = None) -> Path:
    """A version's folder, a pipeline file (its latest version), or NAME@ID in a store."""
    path = on_this_machine(Path(version)).expanduser()
    store = None if store is None else on_this_machine(Path(store)).expanduser()
    if path.is_dir():
        return path.resolve()
    name, at, wanted = (path.name, "", "") if path.is_file() else path.name.partition("@")
    if at and not wanted:
        raise PrepError(f"{path} has nothing after the @. Give an id, a tag or {LATEST}.")
    if (path.parent / name).is_file():
        shelf = pipeline_shelf(path.parent / name, store)
    elif not at and (path.suffix in (".yaml", ".yml") or len(path.parts) > 1):
        raise PrepError(f"There is no version folder or pipeline file at {path}.")
    else:
        # STORE/NAME@ID names the store in the same breath.
        shelf = Shelf(path.parent if len(path.parts) > 1 else store or DEFAULT_STORE, name)
    return shelf.find(wanted or LATEST).resolve()


def find_version(version: str | os.PathLike[str], store: str | os.PathLike[str] | None = None) -> Version:
    return Version.open(find_folder(version, store))

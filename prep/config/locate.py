"""From what a user types as VERSION to a version."""

import os
from pathlib import Path

from prep.errors import PrepError
from prep.store.versions import LATEST, Shelf, Version

DEFAULT_STORE = Path("build")


def pipeline_shelf(path: Path, store: Path | None = None) -> Shelf:
    from prep.config.pipeline import read_settings

    settings, _ = read_settings(path)
    return Shelf(store or settings.output, settings.name)


def find_version(version: str | os.PathLike[str], store: str | os.PathLike[str] | None = None) -> Version:
    """A version's folder, a pipeline file (its latest version), or NAME@ID in a store."""
    path = Path(version).expanduser()
    store = None if store is None else Path(store).expanduser()
    if path.is_dir():
        return Version.open(path)
    if path.is_file():
        return pipeline_shelf(path, store).find(LATEST)
    name, at, wanted = path.name.partition("@")
    if not at and (path.suffix in (".yaml", ".yml") or len(path.parts) > 1):
        raise PrepError(f"There is no version folder or pipeline file at {path}.")
    if (path.parent / name).is_file():
        return pipeline_shelf(path.parent / name, store).find(wanted)
    # STORE/NAME@ID names the store in the same breath.
    return Shelf(store or (path.parent if len(path.parts) > 1 else DEFAULT_STORE), name).find(wanted or LATEST)

"""Where no output may go: into a version, or a part of a store."""

import os
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import overload

from prep.core.errors import PrepError
from prep.io.outputs import BUCKET_STORE_PARTS, MODELS, STORE_PARTS, is_store, is_training_run, is_version
from prep.io.paths import AnyPath, Url, exists, within
from prep.io.remote.client import Refused
from prep.io.remote.unfinished import RECORD


@overload
def real(path: Path) -> Path: ...
@overload
def real(path: Url) -> Url: ...
def real(path: AnyPath) -> AnyPath:
    """With `~`, `..` and links resolved."""
    return path if isinstance(path, Url) else Path(os.path.realpath(path.expanduser()))


def check_place(path: AnyPath, stores: Collection[AnyPath] = (), among_models: bool = True) -> None:
    """Raise if a path lies in a version or in a part of any store.

    `stores` are those that the command works with. They need not exist yet, and their parts may be links.
    """
    parts: Collection[str]
    spellings: list[AnyPath]
    if isinstance(path, Url):
        parts, spellings = BUCKET_STORE_PARTS, [path]
    else:
        parts = STORE_PARTS if among_models else (*STORE_PARTS, MODELS)
        spellings = [real(path), Path(os.path.abspath(path.expanduser()))]
        if any(map(is_version, spellings[0].parents)):
            raise PrepError(f"{path} lies inside a version, which never changes. Name a place outside it.")
        if is_version(spellings[0]):
            raise PrepError(f"{path} is a version, which never changes, and not an export or another output.")
    places = {place for spelling in spellings for place in (spelling, *spelling.parents) if place.name.lower() in parts}
    for store in {*stores, *(place.parent for place in places if _is_seen_as_store(place.parent))}:
        for part in parts:
            if within(spellings[0], real(store / part)) or any(_is_part(place, store, part) for place in places):
                raise PrepError(
                    f"{path} lies in `{part}` of the store {store}, which prep manages. Name another place."
                )


def _is_seen_as_store(folder: AnyPath) -> bool:
    """Whether a folder is a store. False if a role that is limited to a prefix may not look."""
    with suppress(Refused):
        return is_store(folder)
    return False


def _is_part(place: AnyPath, store: AnyPath, part: str) -> bool:
    """Whether a place is this part of the store, in any letter case, as some file systems have it."""
    return place.parent == store and place.name.lower() == part


def check_store(store: Path) -> None:
    """Raise if a new store would lie inside another output. It may share a folder with the user's files."""
    if is_store(store):
        return
    check_place(store)
    for folder in (real(store), *real(store).parents):
        if exists(folder / RECORD):
            raise PrepError(f"The store {store} would lie in the export {folder}. Name another folder for the store.")


def check_copy(folder: Path) -> None:
    """Raise unless a version may be pushed to this folder, which then opens as that version."""
    if blocking := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise PrepError(f"{blocking} is a file. Name a folder, or a store in a bucket.")
    check_store(folder)
    if is_training_run(folder) or any((folder / name).exists() for name in ("dataset_dict.json", "state.json")):
        raise PrepError(f"{folder} holds a model or a saved dataset. Name another folder.")
    for part in () if is_store(folder) else STORE_PARTS:
        if (folder / part).exists() and (folder / part).is_dir() == part.endswith("lock"):
            raise PrepError(f"{folder / part} is in the way, and prep did not write it. Name another folder.")


def free_name(path: Path) -> Path:
    """The first NAME.oldN that nothing has, to move something aside to."""
    names = (path.with_name(f"{path.name}.old{number}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))

"""Notes of the cache entries that each version's kept rows came through. gc keeps the entries that a note names.

A note is `cache/used/ID/INDEX.CHECKSUM`, and holds 16-byte keys. Losing one costs only work.
"""

import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import xxhash

from prep.store.disk import make_folder, matches, size_of, unique_name
from prep.store.keys import KEY_DTYPE

_USED = "cache/used"


def note_keys(store: Path, version_id: str, used: Iterable[tuple[str, np.ndarray]], scratch: Path) -> None:
    """Save the cache keys that a version used, given by the name of their index. Runs that give one version add up."""
    for index, keys in used:
        data = keys.view(np.uint8).data
        path = store / _USED / version_id / f"{index}.{xxhash.xxh3_128_hexdigest(data)}"
        if size_of(path) != len(data):
            for folder in (store / _USED, path.parent):
                make_folder(folder)
            (temporary := scratch / unique_name()).write_bytes(data)
            temporary.replace(path)


def has_notes(store: Path, version_id: str) -> bool:
    return (store / _USED / version_id).is_dir()


def notes_by_index(store: Path, version_ids: Iterable[str]) -> dict[str, list[Path]]:
    """Find these versions' notes, by index. Versions with the same rows have equal notes, of which one will do."""
    paths = {path.name: path for each in version_ids for path in (store / _USED / each).glob("*.*")}
    found: dict[str, list[Path]] = {}
    for path in paths.values():
        found.setdefault(path.stem, []).append(path)
    return found


def read_keys(notes: Iterable[Path]) -> np.ndarray:
    """Read the keys from those notes that are readable and intact."""
    readable = (path for path in notes if os.access(path, os.R_OK))
    intact = (np.fromfile(path, KEY_DTYPE) for path in readable if matches(path, [path.suffix[1:]]))
    return np.concatenate([np.empty(0, KEY_DTYPE), *intact])


def keep_only_notes_of(store: Path, version_ids: Collection[str]) -> None:
    for folder in (store / _USED).glob("[0-9a-f]" * 16):
        if folder.name not in version_ids:
            shutil.rmtree(folder, ignore_errors=True)

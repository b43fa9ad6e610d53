"""Finding media whose manifest was written on another machine or in another folder."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path

SAMPLES = 20
# How far the search goes from the manifest: folders up, then folders down, and folders in all.
LEVELS_UP = 4
LEVELS_DOWN = 2
MAX_FOLDERS = 300


def _shared_folders(paths: Sequence[str]) -> list[str]:
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(Path(entry) for entry in islice(entries, 2000) if entry.name[0] != "." and entry.is_dir())
    except OSError:
        return []


def _nearby(folder: Path) -> Iterator[Path]:
    yield from (folder, *folder.parents[:LEVELS_UP], Path.cwd())
    level = [folder, folder.parent]
    for _ in range(LEVELS_DOWN):
        level = [child for parent in level[:MAX_FOLDERS] for child in _subfolders(parent)]
        yield from level


def find_swap(missing: Sequence[str], manifest: str) -> tuple[str, Path] | None:
    """The prefix that missing files share, and a folder near the manifest that holds most of them."""
    sample = missing[:: max(1, len(missing) // SAMPLES)]
    if not sample:
        return None
    shared = _shared_folders(sample)
    start = Path(manifest) if os.path.isdir(manifest) else Path(manifest).parent
    folders = list(islice(dict.fromkeys(_nearby(start)), MAX_FOLDERS))
    # The more of a path is found, the less likely it is another file of the same name.
    for kept in range(1, len(shared) + 1):
        prefix = "/".join(shared[:kept])
        rests = [path[len(prefix) + 1 :] for path in sample]
        for folder in folders if prefix else ():
            if not any(os.path.exists(folder / rest) for rest in rests[:3]):
                continue
            if 2 * sum(os.path.exists(folder / rest) for rest in rests) > len(rests):
                return prefix, folder
    return None


def as_root(prefix: str, folder: Path, manifest: str) -> Path | None:
    """The `root:` that does the swap, if the paths were relative to the manifest's folder."""
    start = Path(manifest).parent
    if not Path(prefix).is_relative_to(start):
        return Path(folder, start.relative_to(prefix)) if start.is_relative_to(prefix) else None
    below = Path(prefix).relative_to(start).parts
    if not below:
        return folder
    return folder.parents[len(below) - 1] if folder.parts[-len(below) :] == below else None


def suggest_swap(missing: Sequence[str], manifest: str) -> str | None:
    """A sentence with the setting that finds these missing files, or None if none would help."""
    if found := find_swap(missing, manifest):
        prefix, folder = found
        root = as_root(prefix, folder, manifest)
        setting = f"root: {json.dumps(str(root), ensure_ascii=False)}" if root else swap_setting(prefix, str(folder))
        return f"The files are under {folder}. Add `{setting}` to the source, beside its `path:`."
    shared = "/".join(_shared_folders(missing))
    if not shared or os.path.exists(shared):
        return None
    relative = Path(shared).is_relative_to(Path(manifest).parent)
    setting = "root: FOLDER" if relative else swap_setting(shared, "FOLDER")
    return (
        f"There is no folder {shared}. If the files lie elsewhere, add `{setting}` to the source, beside its `path:`."
    )


def swap_setting(old: str, new: str) -> str:
    return f"swap_prefix: {json.dumps({old: new}, ensure_ascii=False)}"

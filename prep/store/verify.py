"""Checking every byte of a version."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from prep.core.errors import PrepError
from prep.store import versions
from prep.store.disk import matches
from prep.store.versions import AwayFromStore, NewerFormat, Version

_THREADS = 8


@dataclass(frozen=True)
class Verification:
    """How much of a version was checked, and what is damaged."""

    files: int
    bytes: int
    damaged_files: list[str]
    damaged_rows: list[dict[str, str]]
    """Each has `split`, `id` and `column`."""


def verify(folder: Path) -> Verification:
    """Check each file of a version against its checksum, and find the rows that any damage affects."""
    try:
        version = Version.open(folder)
    except (NewerFormat, AwayFromStore):
        raise
    except PrepError:
        if not (folder / versions.SPLITS).is_dir():
            raise
        # The checksums are in it, so nothing else can be judged.
        return Verification(1, 0, [versions.MANIFEST], [])

    files = version.info["files"]
    with ThreadPoolExecutor(_THREADS) as pool:
        matching = pool.map(matches, map(version.locate, files), ([s["xxh3"] for s in each] for each in files.values()))
        damaged = [name for name, is_intact in zip(files, matching, strict=True) if not is_intact]
    if damaged and Version.open(folder).info != version.info:
        # It was compacted or repaired while we read.
        return verify(folder)
    size = sum(states[-1]["bytes"] for states in files.values())
    if not damaged:
        return Verification(len(files) + 1, size, [], [])
    # Late, since an intact version is verified with no Arrow.
    from prep.store.repair import damaged_rows

    return Verification(len(files) + 1, size, damaged, damaged_rows(version, damaged))

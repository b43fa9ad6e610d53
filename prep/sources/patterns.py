"""Globs and shard patterns, turned into the paths that they stand for."""

import glob
import os
import re
from pathlib import Path

from prep.errors import PrepError, suggest
from prep.media.files import natural_key

MAX_SHARDS = 1_000_000
# NeMo spells braces in several ways, because shells and Slurm eat them.
_RANGE = re.compile(r"(?:_OP_|[{(\[<])([0-9]+)\.\.([0-9]+)(?:_CL_|[})\]>])")
_CHOICE = re.compile(r"(?:_OP_|\{)([^{}]*,[^{}]*?)(?:_CL_|\})")


def expand_braces(pattern: str) -> list[str]:
    """`a_{08..10}.tar` is three names and `{a,b}.tar` two."""
    if match := _RANGE.search(pattern):
        numbers = range(int(match[1]), int(match[2]) + 1)
        if not 0 < numbers.stop - numbers.start <= MAX_SHARDS:
            raise PrepError(f"{pattern}: a range must go upwards and name at most {MAX_SHARDS:,} shards.")
        choices = [str(number).zfill(len(match[1])) for number in numbers]
    elif match := _CHOICE.search(pattern):
        choices = match[1].split(",")
    else:
        return [pattern]
    return [
        name
        for choice in choices
        for name in expand_braces(choice.join([pattern[: match.start()], pattern[match.end() :]]))
    ]


def in_natural_order(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: [natural_key(f"{part}.") for part in path.parts])


def matching_paths(pattern: str | Path) -> list[Path]:
    """Every path that an absolute pattern names. Each must exist."""
    path = Path(pattern)
    if os.path.exists(path):
        return [path]
    # Folders that exist are taken as written, whatever signs their names hold.
    folder = next(parent for parent in path.parents if os.path.exists(parent))
    found = []
    for name in expand_braces(str(path.relative_to(folder))):
        matches = [name] if os.path.exists(folder / name) else glob.glob(name, root_dir=folder, recursive=True)
        if not matches:
            raise PrepError(_not_found(folder, name))
        found += in_natural_order([folder / match for match in matches])
    return found


def _not_found(folder: Path, name: str) -> str:
    if glob.has_magic(name):
        return f"{folder / name}: no file matches this pattern."
    hint = suggest(name.partition("/")[0], os.listdir(folder)) if os.access(folder, os.R_OK) and folder.is_dir() else ""
    return f"{folder / name}: no such file or folder." + (f" {hint}" if hint.startswith("Did") else "")

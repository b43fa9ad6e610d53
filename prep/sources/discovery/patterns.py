"""Globs and shard patterns, turned into the paths that they stand for."""

import glob
import os
from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from prep.core.errors import PrepError, suggest
from prep.core.file_names import require_utf8
from prep.core.regex import Regex
from prep.io.files import natural_key
from prep.io.outputs import without_outputs
from prep.io.paths import AnyPath, Url, as_path, below, exists, names_in
from prep.io.remote.client import concurrently

MAX_SHARDS = 1_000_000
# NeMo spells braces in several ways, because shells and Slurm eat them.
_RANGE = Regex(r"(?:_OP_|[{(\[<])([0-9]{1,18})\.\.([0-9]{1,18})(?:_CL_|[})\]>])")
_CHOICE = Regex(r"(?:_OP_|\{)([^{}]*,[^{}]*?)(?:_CL_|\})")


def expand_braces(pattern: str) -> list[str]:
    """Expand ranges and choices: `a_{08..10}.tar` is three names and `{a,b}.tar` two."""
    return _expand(pattern, pattern, MAX_SHARDS)


def _expand(pattern: str, whole: str, most: int) -> list[str]:
    choices: Sequence[object]
    if match := _RANGE.search(pattern):
        choices, width = range(int(match[1]), int(match[2]) + 1), len(match[1])
    elif match := _CHOICE.search(pattern):
        choices, width = match[1].split(","), 0
    else:
        return [pattern]
    if not 0 < len(choices) <= most:
        raise PrepError(f"{whole}: a range must go upwards, and a pattern name at most {MAX_SHARDS:,} shards.")
    parts = [pattern[: match.start()], pattern[match.end() :]]
    filled = (str(choice).zfill(width).join(parts) for choice in choices)
    return [name for partly in filled for name in _expand(partly, whole, most // len(choices))]


def in_natural_order(paths: list[AnyPath]) -> list[AnyPath]:
    return sorted(paths, key=lambda path: [natural_key(f"{part}.") for part in path.parts])


def matching_paths(pattern: str | AnyPath) -> list[AnyPath]:
    """Every path that an absolute pattern names. Each must exist."""
    path = as_path(pattern)
    if exists(path):
        return [path]
    # Folders that exist are taken as written, whatever signs their names hold.
    parents: Sequence[AnyPath] = path.parents
    folder = next(filter(exists, parents))
    names = expand_braces(str(below(path, folder)))
    found = []
    each = concurrently if isinstance(folder, Url) else map
    for name, matches in zip(names, each(partial(_matches, folder), names), strict=True):
        if not matches:
            raise PrepError(_not_found(folder, name))
        found += in_natural_order(_not_outputs(folder, name, matches))
    return found


def _not_outputs(folder: AnyPath, name: str, matches: list[AnyPath]) -> list[AnyPath]:
    """Drop the matches in exports and stores. The folders before the wildcard were named, and may be one."""
    if not glob.has_magic(name) or matches == [folder / name]:
        return matches
    named = "/".join(takewhile(lambda part: not glob.has_magic(part), name.split("/")))
    if not (kept := without_outputs(matches, folder / named)):
        raise PrepError(
            f"{folder / name}: the pattern matches only prep's own outputs, such as {matches[0]}. "
            "To read an export, name its folder without a wildcard."
        )
    for path in kept:
        require_utf8(str(path))
    return kept


def _matches(folder: AnyPath, name: str) -> list[AnyPath]:
    if exists(folder / name):
        return [folder / name]
    if isinstance(folder, Url):
        return list(folder.glob(name, hidden=False))
    return [] if "\0" in name else [folder / match for match in glob.glob(name, root_dir=folder, recursive=True)]


def _not_found(folder: AnyPath, name: str) -> str:
    if glob.has_magic(name):
        return f"{folder / name}: no file matches this pattern."
    if not isinstance(folder, Url) and os.path.exists(name):
        return (
            f"{folder / name}: no such file or folder. Relative paths start at the pipeline file, also in --set. "
            f"Did you mean {os.path.abspath(name)}?"
        )
    is_listable = folder.is_dir() and (isinstance(folder, Url) or os.access(folder, os.R_OK))
    hint = suggest(name.partition("/")[0], names_in(folder)) if is_listable else ""
    return f"{folder / name}: no such file or folder." + (f" {hint}" if hint.startswith("Did") else "")

"""Looking through a folder for the manifests and layouts that it holds."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from prep.errors import PrepError
from prep.remote.client import RemoteError
from prep.sources.dialect import TITLE_LINES, Dialect, find_header
from prep.sources.formats import LAYOUTS, load_format, recognise
from prep.sources.probe import Probe
from prep.sources.roles import assign_roles
from prep.sources.spec import Source
from prep.sources.split_names import split_in

MAX_DEPTH = 4
# A folder with more subfolders than this holds speakers or clips, and only those named for a split are entered.
MAX_SUBFOLDERS = 150
_MAX_LISTINGS = 500
_LISTED = (*LAYOUTS, "table")


class Found(NamedTuple):
    path: Path
    format: str
    split: str | None = None
    """What `split:` must say, for a path that holds several."""


def table_columns(probe: Probe) -> list[str]:
    if probe.record or not probe.lines:
        return list(probe.record)
    position, delimiter = find_header(probe.path, probe.lines[:TITLE_LINES], Source(path=str(probe.path)))
    return Dialect(delimiter).split(probe.lines[position])


def _parts(probe: Probe, name: str) -> list[Found]:
    """One entry for each split that the path holds."""
    splits = getattr(load_format(name), "splits", lambda _: None)(probe)
    if splits is None or (not splits and name != "input_cfg"):
        return [Found(probe.path, name)]
    if isinstance(splits, Mapping) and all(isinstance(part, Path) for part in splits.values()):
        return [Found(part, name) for part in splits.values()]
    if list(splits) == ["train"]:
        return [Found(probe.path, name)]
    return [Found(probe.path, name, split) for split in splits]


def _listing(path: Path) -> list[Found]:
    """A corpus has other tables too, about speakers or licences. A manifest names media."""
    probe = Probe(path)
    try:
        name = recognise(probe, _LISTED)
        if name == "table" and not {"audio", "video"} & assign_roles(table_columns(probe), {}).keys():
            return []
        return _parts(probe, name) if name else []
    except RemoteError:
        raise
    except PrepError:
        return []


def _search(folder: Path, depth: int) -> Iterator[Found]:
    probe = Probe(folder)
    if "version.json" in probe.entries or (depth and (folder / "cache" / "stamps").is_dir()):
        return
    if name := recognise(probe, LAYOUTS):
        yield from _parts(probe, name)
        return
    suffixes = (suffix for name in _LISTED for suffix in getattr(load_format(name), "SUFFIXES", ()))
    listing = re.compile("|".join(map(re.escape, suffixes)), re.IGNORECASE)
    files = [folder / name for name in filter(listing.search, probe.entries)]
    if found := [part for file in files[:_MAX_LISTINGS] if file.is_file() for part in _listing(file)]:
        yield from found
        return
    below = [path for path in probe.subfolders if depth < MAX_DEPTH]
    for path in below if len(below) <= MAX_SUBFOLDERS else filter(lambda path: split_in(path.name), below):
        try:
            yield from _search(path, depth + 1)
        except PermissionError:
            continue


def refuse_version(place: Path) -> NoReturn:
    raise PrepError(
        f"{place}: this is a version that prep built, or a copy of its rows, and not a source. "
        "To make a source of it, run `prep export VERSION FOLDER --format hf --raw`."
    )


def refuse_empty(folder: Path) -> NoReturn:
    if "version.json" in Probe(folder).entries:
        refuse_version(folder)
    raise PrepError(f"{folder}: found no manifest, and no audio or video, in this folder or below it.")


def find_manifests(folder: Path) -> list[Found]:
    """The manifests and layouts in a folder or below it. Bare media files do not count."""
    return list(_search(folder, 0))


def discover(path: Path) -> list[Found]:
    """All that can be read at a path."""
    probe = Probe(path)
    found = find_manifests(path) if probe.is_folder else []
    name = None if found else recognise(probe)
    return _parts(probe, name) if name else found

"""Looking through a folder for the manifests and layouts that it holds."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from prep.core.errors import PrepError
from prep.core.file_names import require_utf8
from prep.core.regex import Regex
from prep.io.csv_dialect import Dialect
from prep.io.outputs import is_output_file, is_output_folder, is_version
from prep.io.paths import AnyPath, exists
from prep.io.remote.client import RemoteError
from prep.sources.discovery.probe import Probe
from prep.sources.formats import layouts, load_format, recognise
from prep.sources.paths import MEDIA_FILE, SPREADSHEETS
from prep.sources.roles import assign_roles
from prep.sources.spec import Source
from prep.sources.splitting.names import split_in
from prep.sources.tabular.dialect import TITLE_LINES, find_header

MAX_DEPTH = 4
# A folder with more subfolders than this holds speakers or clips, and only those named for a split are entered.
MAX_SUBFOLDERS = 150
# A folder whose first files of a manifest's suffix are all something else has one for each row.
_MAX_LISTINGS = 500
_FEW_TEXTS = 4
_LIST_NAME = Regex(r"list|meta|transcript|manifest|label|data|train|test|val|dev|^all")


class Found(NamedTuple):
    path: AnyPath
    format: str
    split: str | None = None
    """What `split:` must say, for a path that holds several."""


def _searched_formats() -> tuple[str, ...]:
    return (*layouts(), "table")


def _first_sheet(probe: Probe) -> dict[str, list[str]]:
    """The first cells of each column in a workbook's first manifest."""
    table = load_format("table")
    sheet = next(iter(table.splits(probe)), None)  # type: ignore[attr-defined]
    records = next(table.read(probe.path, Source(path=str(probe.path), sheet=sheet)), None)
    fields = records.fields.items() if records else ()
    return {name: [str(cell) for cell in column[:TITLE_LINES].to_pylist()] for name, column in fields}


def table_columns(probe: Probe) -> list[str]:
    if probe.suffix in SPREADSHEETS:
        return list(_first_sheet(probe))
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


def is_keyed_table(probe: Probe) -> bool:
    """Whether a table gives transcripts by id, for media that lies around it, and names no file."""
    try:
        lines = probe.lines[:TITLE_LINES]
        if probe.suffix in SPREADSHEETS:
            lines = list(map("\t".join, zip(*_first_sheet(probe).values(), strict=True)))
        if not lines or re.search(rf"{MEDIA_FILE.removesuffix('$')}(?![a-z])", "\n".join(lines)):
            return False
        roles = assign_roles(table_columns(probe), {})
    except PrepError:
        return False
    if "text" not in roles or not roles.keys() & {"id", "audio"} or roles.keys() & {"video", "offset", "text_file"}:
        return False
    cells = filter(None, (cell.strip(' "./') for cell in re.split(r'[\t,;|"]', lines[-1])))
    if any("/" in cell or exists(probe.path.parent / cell) for cell in cells if " " not in cell):
        return False
    return load_format("folder").recognises(Probe(probe.path.parent))


def _is_manifest(probe: Probe, name: str) -> bool:
    """Whether a file that was found names media. A corpus has other tables too, about speakers or licences."""
    if name == "table" and probe.suffix == ".txt" and len(probe.lines) < 2:
        return False
    if name == "table":
        return bool({"audio", "video"} & assign_roles(table_columns(probe), {}).keys()) and not is_keyed_table(probe)
    return getattr(load_format(name), "stands_alone", lambda _: True)(probe)


def _found_in_file(path: AnyPath) -> list[Found]:
    probe = Probe(path)
    try:
        name = recognise(probe, _searched_formats())
        if not name or not _is_manifest(probe, name) or is_output_file(path):
            return []
        parts = _parts(probe, name)
    except RemoteError:
        raise
    except PrepError:
        return []
    require_utf8(str(path))
    return parts


def _candidates(probe: Probe) -> list[str]:
    """The names in a folder that a manifest could have. Most .txt files are one row's transcript, or prose."""
    suffixes = (suffix for name in _searched_formats() for suffix in getattr(load_format(name), "SUFFIXES", ()))
    names = list(filter(re.compile("|".join(map(re.escape, suffixes)), re.IGNORECASE).search, probe.entries))
    if sum(name.endswith((".txt", ".TXT")) for name in names) > _FEW_TEXTS:
        names = [name for name in names if not name.endswith((".txt", ".TXT")) or _LIST_NAME.search(name.lower())]
    return [name for name in names if not name.lower().startswith(("readme", "license", "licence"))]


def _search(folder: AnyPath, depth: int) -> Iterator[Found]:
    probe = Probe(folder)
    if is_output_folder(folder) if depth else is_version(folder):
        return
    if name := recognise(probe, layouts()):
        yield from _parts(probe, name)
        return
    files = [folder / name for name in _candidates(probe)]
    if found := [part for file in files[:_MAX_LISTINGS] if file.is_file() for part in _found_in_file(file)]:
        yield from found
        yield from (part for file in files[_MAX_LISTINGS:] if file.is_file() for part in _found_in_file(file))
        return
    below = [path for path in probe.subfolders if depth < MAX_DEPTH]
    for path in below if len(below) <= MAX_SUBFOLDERS else filter(lambda path: split_in(path.name), below):
        try:
            yield from _search(path, depth + 1)
        except PermissionError:
            continue


def refuse_version(place: AnyPath) -> NoReturn:
    raise PrepError(
        f"{place}: this is a version that prep built, or a part or copy of one. A pipeline can name the version "
        "itself as a source. To make a corpus of it, run `prep export VERSION FOLDER --format hf --raw`."
    )


def refuse_empty(folder: AnyPath) -> NoReturn:
    if is_version(folder):
        refuse_version(folder)
    message = f"{folder}: found no manifest, and no audio or video, in this folder or below it."
    if own := next(filter(is_output_folder, Probe(folder).subfolders if folder.is_dir() else ()), None):
        message += f" {own.name} is prep's own output, which is read only where it is named itself."
    raise PrepError(message)


def find_manifests(folder: AnyPath) -> list[Found]:
    """The manifests and layouts in a folder or below it. Bare media files do not count."""
    return list(_search(folder, 0))


def discover(path: AnyPath) -> list[Found]:
    """All that can be read at a path."""
    probe = Probe(path)
    found = find_manifests(path) if probe.is_folder else []
    name = None if found else recognise(probe)
    return _parts(probe, name) if name else found

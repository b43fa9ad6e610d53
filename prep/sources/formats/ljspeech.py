"""Lists without a header, as LJSpeech and the TTS toolkits have them: `file|text`, `file|speaker|text` and the like."""

import re
from collections.abc import Collection, Iterator

from prep.core.errors import PrepError
from prep.io.csv_dialect import rough_cells
from prep.io.paths import AnyPath
from prep.io.remote.unfinished import RECORD
from prep.sources.discovery.known_corpora import add_known_columns
from prep.sources.discovery.listed_media import MediaFinder
from prep.sources.discovery.probe import Probe
from prep.sources.formats import load_format
from prep.sources.paths import MEDIA
from prep.sources.records import Records
from prep.sources.roles import assign_roles, name_key
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split, is_training_name, split_in
from prep.sources.tabular.dialect import TITLE_LINES
from prep.sources.tabular.list_columns import Naming
from prep.sources.tabular.lists import Layout, find_layout, parted_by_spaces, read_list, refuse_doubt
from prep.sources.tabular.tables import trimmed
from prep.sources.tabular.text_files import find_file

METADATA = "metadata.csv"
SUFFIXES = (".txt", ".list", ".lst", ".psv")


def _layout(probe: Probe, source: Source | None = None) -> Layout | None:
    return find_layout(probe.lines, source or Source(path=str(probe.path)))


def _is_list(probe: Probe, layout: Layout) -> bool:
    is_usual = probe.name.startswith("metadata") or (probe.path.parent / "wavs").is_dir()
    if layout.delimiter == "|":
        cells = (cell.strip('" ') for line in probe.lines[:20] for cell in line.split("|"))
        if is_usual or any(map(MEDIA.search, cells)):
            return True
    # Elsewhere, commas are for tables, which have a header.
    is_table = layout.delimiter in (",", ";") or probe.suffix == ".csv"
    return layout.naming.has_sentences and (not is_table or (is_usual and not layout.has_header))


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        file = find_file(probe.path, METADATA)
        return file is not None and recognises(Probe(file, probe.encoding))
    layout = None if probe.has_header else _layout(probe)
    return layout is not None and _is_list(probe, layout)


def stands_alone(probe: Probe) -> bool:
    """Whether a list that was come upon is a manifest. Others are paired with the media around them."""
    if not (layout := _layout(probe)):
        return False
    cells = [cell.strip('" ') for cell in probe.lines[-1].split(layout.delimiter)]
    files = list(filter(MEDIA.search, cells))
    if layout.delimiter != "|":
        return any("/" in file or "\\" in file for file in files)
    places = (f"{folder}/{cells[0]}.wav" for folder in ("wavs", "wav"))
    return bool(files) or probe.name.startswith("metadata") or any((probe.path.parent / at).exists() for at in places)


def splits(probe: Probe) -> Collection[str]:
    """The splits of an export, or of the lists that divide a metadata.csv."""
    return list(_exported_splits(probe)) or _split_lists(probe)


def _exported_splits(probe: Probe) -> dict[str, AnyPath]:
    """An export has one split at its top, and the others in folders. Only its record names the first."""
    if not probe.is_folder or not (record := find_file(probe.path, RECORD)):
        return {}
    below = {folder.name: file for folder in probe.subfolders if (file := find_file(folder, METADATA))}
    names = list(Probe(record).record.get("rows", ()))
    top = [name for name in names if name not in below]
    return dict.fromkeys(top, probe.path / METADATA) | below if below and len(top) == 1 else {}


def _split_lists(probe: Probe) -> dict[str, AnyPath]:
    """The lists that divide the rows of a folder's metadata.csv."""
    folders = [probe.path, probe.path / "filelists"] if probe.is_folder else []
    files = (
        folder / name for folder in folders for name in Probe(folder).entries if name.endswith((".csv", *SUFFIXES))
    )
    named = {split: file for file in reversed(list(files)) if (split := split_in(file.name))}
    lists = {split: file for split, file in reversed(named.items()) if recognises(Probe(file, probe.encoding))}
    return lists if any(map(is_training_name, lists)) else {}


def _is_table(probe: Probe, source: Source) -> bool:
    """Whether the source's options show that what looked like a list is a table with a header."""
    if source.header:
        cells = [cell.strip('" ') for line in probe.lines[:2] for cell in re.split(r"[\t,;]", line)]
        names_files = "|" not in "".join(cells) and any(map(MEDIA.search, cells))
        return names_files or "audio" not in assign_roles(source.header, source.columns)
    keys = {name_key(cell) for line in probe.lines[:TITLE_LINES] for cell in rough_cells(line)}
    return any(name_key(name) in keys for name in source.columns.values() if name)


def _chosen_layout(path: AnyPath, source: Source) -> Layout | None:
    probe = Probe(path, source.encoding)
    layout = _layout(probe, source)
    if source.header:
        if layout and layout.pattern:
            if len(source.header) == 2 and (layout.delimiter or len(layout.naming.names) == 2):
                return layout
            if not layout.delimiter and len(set(filter(str.isidentifier, source.header))) == len(source.header):
                return parted_by_spaces(tuple(source.header))
        delimiter = source.delimiter or (layout and layout.delimiter) or "|"
        return Layout(Naming(source.header), delimiter, quoting=layout.quoting if layout else source.quoting)
    if probe.lines and not layout:
        raise PrepError(
            f"{path}:1: found no column of file names beside one of text. Name the columns, as in "
            "`header: [audio, speaker, text]`."
        )
    if layout:
        refuse_doubt(path, layout)
    return layout


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    if path.is_dir() and source.split:
        probe = Probe(path, source.encoding)
        path = choose_split(_exported_splits(probe) or _split_lists(probe), source.split, path)
    elif path.is_dir():
        path = find_file(path, METADATA) or path / METADATA
    if not source.format and _is_table(Probe(path, source.encoding), source):
        yield from load_format("table").read(path, source)
        return
    if not (layout := _chosen_layout(path, source)):
        return
    finder = MediaFinder(path, source)
    for records in read_list(path, layout, source):
        fields = records.fields
        if not source.header and layout.delimiter == "|" and len(fields) == 2:
            fields["raw_text"] = fields["text"]
        roles = assign_roles(fields, source.columns)
        if (name := roles.get("audio") or ("video" not in roles and roles.get("id"))) and len(records):
            written = finder.place(records, trimmed(fields[name]), roles.get("audio", "audio"))
            add_known_columns(records, records.root or path.parent, written, source)
        yield records

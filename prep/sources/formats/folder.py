"""Media files in a folder, each with its transcript in a file of the same name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from prep import columns
from prep.errors import PrepError
from prep.sources.paths import MEDIA_FILE, VIDEO_FILE
from prep.sources.patterns import in_natural_order, matching_paths
from prep.sources.probe import Probe
from prep.sources.records import Records, Row
from prep.sources.spec import Source
from prep.sources.split_names import choose_split, is_training_name, split_in

TRANSCRIPT_SUFFIXES = (".txt", ".normalized.txt", ".lab", ".align", ".TXT")


def _media_under(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name for name in sorted(folders) if name[0] != "." and os.path.realpath(f"{parent}/{name}") not in seen
        ]
        yield from (Path(parent, name) for name in names if name[0] != "." and re.search(MEDIA_FILE, name))


def recognises(probe: Probe) -> bool:
    return probe.is_media or (probe.is_folder and next(_media_under(probe.path), None) is not None)


def splits(probe: Probe) -> dict[str, Path]:
    """The subfolders, if any is named for evaluation."""
    named = {name: probe.path / name for name in probe.entries if split_in(name) and (probe.path / name).is_dir()}
    return named if not all(map(is_training_name, named)) else {}


def _rows(files: list[Path], root: Path) -> Iterator[Row]:
    """A video and the one audio file of the same name are one row."""
    by_stem: dict[str, list[str]] = {}
    for file in files:
        name = file.relative_to(root).as_posix()
        by_stem.setdefault(name.rpartition(".")[0], []).append(name)
    number = 0
    for stem, names in by_stem.items():
        media = [{"video" if re.search(VIDEO_FILE, name) else "audio": name} for name in names]
        if len(media) == 2 and len(both := media[0] | media[1]) == 2:
            media = [both]
        text = next((stem + suffix for suffix in TRANSCRIPT_SUFFIXES if os.path.exists(f"{root}/{stem}{suffix}")), None)
        for fields in media:
            number += 1
            yield Row(number, {**fields, "text_file": text}, {columns.SOURCE_FILE: str(root)})


def read(path: Path, source: Source) -> Iterator[Records]:
    if path.is_dir():
        named = splits(Probe(path))
        root = choose_split(named, source.split, path) if named else path
        files = in_natural_order(list(_media_under(root)))
    else:
        root, files = next(parent for parent in path.parents if parent.exists()), matching_paths(path)
    if not files:
        raise PrepError(f"{root}: found no audio or video file in this folder.")
    records = Records.of(root, list(_rows(files, root)), root=root)
    if (transcripts := records.fields["text_file"]).null_count == len(records):
        del records.fields["text_file"]
    elif source.columns.get("text_file", "text_file"):
        records.flag(transcripts.is_null(), "missing_transcript", "there is no .txt of the same name beside it")
    yield records

"""Media files in a folder, each with its transcript in a file of the same name."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from prep.errors import PrepError
from prep.media.files import natural_key
from prep.remote.paths import names_in, relative, walk
from prep.sources.paths import MEDIA_FILE, VIDEO_FILE
from prep.sources.patterns import matching_paths
from prep.sources.probe import Probe
from prep.sources.records import Records, Row
from prep.sources.spec import Source
from prep.sources.split_names import choose_split, is_training_name, split_in

TRANSCRIPT_SUFFIXES = (".txt", ".normalized.txt", ".lab", ".align", ".TXT")
_MEDIA, _VIDEO = re.compile(MEDIA_FILE), re.compile(VIDEO_FILE)


def _media_under(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder that has media, as a prefix of paths from the root, and its files, in natural order."""
    seen = set()
    for parent, folders, names in walk(root):
        seen.add(os.path.realpath(parent))
        fresh = (name for name in folders if name[0] != "." and os.path.realpath(f"{parent}/{name}") not in seen)
        folders[:] = sorted(fresh, key=lambda name: natural_key(f"{name}."))
        if media := [name for name in names if name[0] != "." and _MEDIA.search(name)]:
            yield f"{relative(parent, root)}/".removeprefix("./"), sorted(media, key=natural_key)


def recognises(probe: Probe) -> bool:
    return probe.is_media or (probe.is_folder and next(_media_under(probe.path), None) is not None)


def splits(probe: Probe) -> dict[str, list[str]]:
    """Media below a folder that is named for evaluation is that split's. All the rest is `train`."""
    groups: dict[str, list[str]] = {}
    for prefix, names in _media_under(probe.path):
        named = filter(None, map(split_in, prefix.split("/")))
        split = next((name for name in named if not is_training_name(name)), "train")
        groups.setdefault(split, []).extend(prefix + name for name in names)
    return groups


def _rows(files: Iterable[str], root: Path) -> Iterator[dict[str, str | None]]:
    """A video and the one audio file of the same name are one row."""
    by_stem: dict[str, list[str]] = {}
    for name in files:
        by_stem.setdefault(name.rpartition(".")[0], []).append(name)
    beside = cache(lambda folder: frozenset(names_in(root / folder)))
    for stem, names in by_stem.items():
        media = [{"video" if _VIDEO.search(name) else "audio": name} for name in names]
        if len(media) == 2 and len(both := media[0] | media[1]) == 2:
            media = [both]
        folder, _, leaf = stem.rpartition("/")
        text = next((stem + suffix for suffix in TRANSCRIPT_SUFFIXES if leaf + suffix in beside(folder)), None)
        yield from ({**fields, "text_file": text} for fields in media)


def read(path: Path, source: Source) -> Iterator[Records]:
    if path.is_dir():
        if not (groups := splits(Probe(path))):
            raise PrepError(f"{path}: found no audio or video file in this folder.")
        root, files = path, choose_split(groups, source.split, path)
    else:
        root = next(parent for parent in path.parents if parent.exists())
        files = [relative(file, root) for file in matching_paths(path)]
    records = Records.of(root, [Row(*numbered) for numbered in enumerate(_rows(files, root), 1)], root=root)
    if (transcripts := records.fields["text_file"]).null_count == len(records):
        del records.fields["text_file"]
    elif source.columns.get("text_file", "text_file"):
        records.flag(transcripts.is_null(), "missing_transcript", "there is no .txt of the same name beside it")
    yield records

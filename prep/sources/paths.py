"""From paths as manifests have them to files on this machine, and to names that hold on any machine."""

import os
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from prep.core.addresses import is_url
from prep.core.regex import Regex
from prep.io.paths import AnyPath, Url, exists, relative, within
from prep.io.remote.client import Refused
from prep.sources.tabular.tables import Column, positions, replaced, trimmed
from prep.sources.unicode_names import on_disk

AUDIO_SUFFIXES = (
    *("wav", "flac", "mp3", "ogg", "oga", "opus", "m4a", "aac", "sph", "aif", "aiff", "au", "wma", "amr"),
    *("aifc", "awb", "3ga", "m4b", "mka", "weba", "mp2", "mpga", "spx", "caf", "w64", "rf64", "bwf", "wave", "snd"),
    *("ac3", "eac3", "ec3", "dts", "thd", "mlp", "wv", "tta", "ape", "shn", "gsm", "voc", "sox", "ra", "wv1", "wv2"),
)
VIDEO_SUFFIXES = (
    *("mp4", "mpg", "mpeg", "avi", "mkv", "mov", "webm", "m4v", "flv", "wmv"),
    *("ts", "mts", "m2ts", "vob", "3gp", "ogv", "mxf"),
    *("3g2", "asf", "nut", "f4v", "ismv", "wtv", "dv", "rm", "rmvb", "m2v", "ivf", "y4m", "h264", "hevc"),
)
TIMED_SUFFIXES = (".srt", ".vtt", ".textgrid", ".stm", ".ctm", ".rttm")
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
VIDEO_FILE = rf"(?i)\.({'|'.join(VIDEO_SUFFIXES)})$"
MEDIA_FILE = rf"(?i)\.({'|'.join(AUDIO_SUFFIXES + VIDEO_SUFFIXES)})$"

MEDIA, _VIDEO = Regex(MEDIA_FILE), Regex(VIDEO_FILE)
_ABSOLUTE = r"^(/|[A-Za-z]:/|[a-z][a-z0-9]*://)"
_UNTIDY = r"\\|//|(^|/)\.\.?(/|$)|/$|^[~${]"
# SpeechBrain's stand-ins for the root.
_PLACEHOLDER = Regex(r"^(\{\w+\}|\$\w+)/")


class Located(NamedTuple):
    files: Column
    """Absolute."""
    names: Column
    """Relative to the root, or absolute as written."""
    short: Column | None = None
    """The folder and file of each name that is absolute. None if no name is."""


def media_role(name: str) -> str:
    """Tell `video` from `audio` by a media file's extension."""
    return "video" if _VIDEO.search(name) else "audio"


def tidy(path: str) -> str:
    """Normalise a path as a manifest has it: backslashes, `file://`, `~` and SpeechBrain's placeholders."""
    path = os.path.expanduser(_PLACEHOLDER.sub("", path.replace("\\", "/").removeprefix("file://")))
    return path if "://" in path else posixpath.normpath(path)


def _joined(folder: AnyPath, rest: str) -> str:
    return str(folder / rest) if isinstance(folder, Url) else posixpath.normpath(f"{folder}/{rest}")


def _swap_for(path: str, swaps: Mapping[str, AnyPath]) -> tuple[AnyPath, str] | None:
    """The new folder and the rest of the path, by the longest prefix that fits."""
    for old in sorted(swaps, key=len, reverse=True):
        prefix = tidy(old).rstrip("/") + "/"
        if (path + "/").startswith(prefix):
            return swaps[old], path[len(prefix) :]
    return None


def locate_one(written: str, root: AnyPath, swaps: Mapping[str, AnyPath]) -> tuple[str, str]:
    """One path's file and name."""
    path = tidy(written)
    if swap := _swap_for(path, swaps):
        folder, rest = swap
        path = _joined(folder, rest)
        if not within(folder, root.parent):
            return path, rest
    if path.startswith("/") or is_url(path):
        return path, relative(path, root)
    if re.match(_ABSOLUTE, path):
        return path, path
    file = _joined(root, path)
    swap = _swap_for(file, swaps)
    return f"{swap[0]}/{swap[1]}" if swap else file, path


def _folder_prefixes(
    folder: str, root: AnyPath, swaps: Mapping[str, AnyPath], is_rooted: bool
) -> tuple[str, str, str | None]:
    """What the file, the name and the short name of each path in this folder start with."""
    written = tidy(f"{folder}/*"[1:])
    file, name = locate_one(written, root, swaps)
    if is_rooted or not re.match(_ABSOLUTE, written):
        return file[:-1], name[:-1], None
    return file[:-1], written[:-1], "/".join(written.split("/")[-2:])[:-1].lstrip("/")


def locate(written: Column, root: AnyPath, swaps: Mapping[str, AnyPath], is_rooted: bool = True) -> Located:
    """Resolve a column of paths against the root and `swap_prefix`.

    Unless the source names its root (`is_rooted`), an absolute path keeps its name, since the manifest may lie
    anywhere.
    """
    paths = trimmed(written)
    base = str(root).rstrip("/") + "/"
    if not swaps and not pc.any(pc.match_substring_regex(paths, f"{_ABSOLUTE}|{_UNTIDY}")).as_py():
        return Located(pc.binary_replace_slice(paths, 0, 0, base), paths)

    # Rows share folders, so only each distinct folder goes through Python.
    odd = positions(pc.match_substring_regex(paths, r"\\|/$|(^|/)\.\.?$"))
    paths = replaced(paths, odd, [tidy(path) for path in paths.take(odd).to_pylist()])
    parts = pc.split_pattern(pc.binary_replace_slice(paths, 0, 0, "/"), "/", max_splits=1, reverse=True)
    folders, leaves = pc.list_element(parts, 0), pc.list_element(parts, 1)
    distinct = pc.unique(folders).drop_null()
    places = [_folder_prefixes(folder, root, swaps, is_rooted) for folder in distinct.to_pylist()]
    sides = range(3 if any(place[2] is not None for place in places) else 2)
    index = pc.index_in(folders, distinct)
    prefixes = (pa.array([place[side] for place in places], pa.string()) for side in sides)
    return Located(*(pc.binary_join_element_wise(prefix.take(index), leaves, "") for prefix in prefixes))


def find_root(folder: AnyPath, written: Column) -> AnyPath:
    """The manifest's folder, unless its paths start from higher up, as NeMo's and Lhotse's often do."""
    # Credentials may allow reading a bucket's objects and not looking around in it.
    with suppress(Refused):
        for path in map(tidy, dict.fromkeys(trimmed(written[:20]).drop_null().to_pylist())):
            top, nested, _ = path.partition("/")
            if not nested or re.match(_ABSOLUTE, path) or exists(on_disk(str(folder / top))):
                break
            for candidate in (*folder.parents, Path.cwd()):
                if exists(on_disk(str(candidate / path))):
                    return candidate
    return folder

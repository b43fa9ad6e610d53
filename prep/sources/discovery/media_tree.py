"""The media files below a folder, loose or in tars, and the other files among them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice

from prep.core.file_names import require_utf8
from prep.core.regex import Regex
from prep.io.files import natural_key
from prep.io.members import identity
from prep.io.outputs import is_output_folder, output_files
from prep.io.paths import AnyPath, as_path, folder_prefix, folders_in, names_in, relative, walk
from prep.io.remote.client import Refused
from prep.sources.archives import TAR_FILE, tar_entries
from prep.sources.paths import MEDIA
from prep.sources.splitting.names import split_in

MEDIA_FOLDER = Regex(r"(?i)^(wav|audio|flac|mp3|sph|opus|ogg|video|mp4|clip|recording|sound|mic[0-9])|_(wav|audio)s?$")
TEXT_NAME = Regex(
    r"(?i)transcri|(?<![a-z])(trans|te?xts?|labs?|labels?|prompts?|sentences?|scripts?|captions?|subtitles?|subs|"
    r"annotations?|align(ments?|s)?|content|etc|metadata|line_index)(?![a-z])"
)
# Labels, captions and annotations may be other text. These names promise what was said.
TRANSCRIPT_NAME = Regex(r"(?i)transcri|(?<![a-z])(trans|te?xts?|words|sentences|prompts|content|metadata)(?![a-z])")
_OTHER_TEXT = Regex(
    r"(?i)translat|phonetic|phonem|pinyin|lexicon|licen[cs]e|(description|comment)s?/"
    r"|(?<![a-z])(phon(es?|ics?)|hyps?|hypothes[ie]s|preds?|predict[a-z]*|vad|events?)(?![a-z])"
)
_LEVELS_UP = 3


@dataclass
class MediaTree:
    """The files below a root. Folders are prefixes of paths from the root, such as `` and `a/b/`."""

    root: AnyPath
    media: dict[str, list[str]] = field(default_factory=dict)
    """Each folder's media files, in natural order."""
    others: dict[str, list[str]] = field(default_factory=dict)
    members: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The tar and member of each file that is not loose."""
    unread: set[str] = field(default_factory=set)
    """The names of folders near by whose media is no part of the tree."""

    @cached_property
    def folder_names(self) -> set[str]:
        """Of the folders that media lies in or below."""
        return {name for folder in self.media for name in folder.split("/")} - {""}

    def media_stems(self) -> set[str]:
        """The media files' names, up to their first dot."""
        return {name.partition(".")[0] for names in self.media.values() for name in names}

    def is_other_text(self, path: str) -> bool:
        """Whether a path is named for translations, phones or the like. Calls may lie in a folder `phone` too."""
        return bool(_OTHER_TEXT.search("/".join(name for name in path.split("/") if name not in self.folder_names)))


def listings(root: AnyPath) -> Iterator[tuple[str, list[str]]]:
    """Each visible folder and its visible files, less what prep wrote."""
    seen = set()
    for parent, folders, names in walk(root):
        prefix = folder_prefix(parent, root)
        if prefix and is_output_folder(as_path(parent), [*folders, *names]):
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        fresh = (name for name in folders if name[0] != "." and os.path.realpath(f"{parent}/{name}") not in seen)
        folders[:] = sorted(fresh, key=lambda name: natural_key(f"{name}."))
        own = output_files(as_path(parent), names)
        yield prefix, [name for name in names if name[0] != "." and name not in own]


@lru_cache(maxsize=1 << 12)
def _members(tar: AnyPath, _: tuple[object, ...]) -> dict[str, str]:
    return {entry.name: entry.member for entry in tar_entries(tar) if MEDIA.search(entry.name)}


def media_in_tar(tar: AnyPath) -> dict[str, str]:
    """Map a tar's media files to their members. Listing reads all of a compressed tar, so the result is cached."""
    return _members(tar, identity(str(tar)))


def holds_bare_media(tar: AnyPath) -> bool:
    names = [entry.name for entry in islice(tar_entries(tar), 8)]
    return bool(names) and all(map(MEDIA.search, names))


def has_transcripts_near(folder: AnyPath) -> bool:
    """Whether a file or folder is named for transcripts, in this folder or, if it is for audio, beside it."""
    with suppress(OSError, Refused):
        places = [folder, folder.parent] if MEDIA_FOLDER.search(folder.name) else [folder]
        return any(re.match(r"(?i)transcri|trans\.txt|te?xt(\.txt)?$", name) for at in places for name in names_in(at))
    return False


def _add_tars(tree: MediaTree) -> None:
    """Add the members of tars of bare media, named as they would be once unpacked in place."""
    for prefix, names in tree.others.items():
        for name in sorted(filter(TAR_FILE.search, names), key=natural_key):
            tar, split = tree.root / (prefix + name), split_in(name)
            for inner, member in media_in_tar(tar).items() if holds_bare_media(tar) else ():
                path = f"{prefix}{split}/{inner}" if split and "/" not in inner else prefix + inner
                if path in tree.members:
                    path = f"{prefix}{name}/{inner}"
                tree.members[path] = (str(tar), member)
                folder, slash, leaf = path.rpartition("/")
                tree.media.setdefault(folder + slash, []).append(leaf)


def scan(root: AnyPath) -> MediaTree:
    """List a folder's media. Tars count only where none is loose, since a corpus often lies beside its archives."""
    tree = MediaTree(root)
    for prefix, names in listings(root):
        if media := sorted(filter(MEDIA.search, names), key=natural_key):
            tree.media[prefix] = media
            if not (prefix + "".join(media)).isascii():
                for name in media:
                    require_utf8(f"{root}/{prefix}{name}")
        if len(media) < len(names):
            tree.others[prefix] = sorted(set(names).difference(media))
    if not tree.media:
        _add_tars(tree)
    return tree


def _add_text_in(tree: MediaTree, prefix: str) -> None:
    """The files in one folder, and below those of its folders that are named for text."""
    folder = tree.root / prefix
    with suppress(OSError, Refused):
        below = folders_in(folder)
        names = set(names_in(folder)).difference(path.name for path in below)
        tree.others[prefix] = sorted(name for name in names if name[0] != "." and not MEDIA.search(name))
        for path in below:
            if not TEXT_NAME.search(path.name):
                tree.unread.add(path.name)
            elif not is_output_folder(path):
                tree.others |= {f"{prefix}{path.name}/{inner}": sorted(names) for inner, names in listings(path)}


def of_files(root: AnyPath, files: Iterable[str]) -> MediaTree:
    """The tree of the files that a glob matched."""
    tree = MediaTree(root)
    for file in files:
        folder, slash, name = file.rpartition("/")
        tree.media.setdefault(folder + slash, []).append(name)
    for prefix in sorted({folder[: cut.end()] for folder in tree.media for cut in re.finditer("^|/", folder)}):
        _add_text_in(tree, prefix)
    return tree


def surroundings(tree: MediaTree) -> tuple[MediaTree, str] | None:
    """For a root in a corpus's folder of audio: the tree from the corpus's top, and the way down from there."""
    chain = [tree.root, *tree.root.parents[:_LEVELS_UP]]
    level = next((level for level, folder in enumerate(chain[:-1]) if MEDIA_FOLDER.search(folder.name)), None)
    if level is None:
        return None
    top = chain[level + 1]
    way = f"{relative(tree.root, top)}/"
    wider = MediaTree(top, {way + prefix: names for prefix, names in tree.media.items()}, unread=set(tree.unread))
    for cut in re.finditer("^|/(?=.)", way):
        _add_text_in(wider, way[: cut.end()])
    return wider, way

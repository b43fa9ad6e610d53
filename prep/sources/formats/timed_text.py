"""Subtitles, TextGrids, NIST's files or Whisper's JSON that a source names, with their media near by."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from prep.io.paths import AnyPath, folder_prefix, folders_in, names_in
from prep.sources.discovery.probe import Probe
from prep.sources.paths import MEDIA, TIMED_SUFFIXES
from prep.sources.records import Records
from prep.sources.roles import assign_roles
from prep.sources.spec import Source

if TYPE_CHECKING:
    from prep.sources.discovery.media_tree import MediaTree


def recognises(probe: Probe) -> bool:
    if probe.suffix != ".json":
        return not probe.is_folder and probe.path.suffix.lower() in TIMED_SUFFIXES
    if assign_roles(probe.record, {}).keys() & {"audio", "video"}:
        return False
    from prep.sources.timed.files import parse_file

    return bool(parse_file(probe.path, Source(path=str(probe.path), encoding=probe.encoding)))


def stands_alone(probe: Probe) -> bool:
    """Never: in a folder, the media is the source, and finds these files itself."""
    return False


def _tree(files: list[AnyPath], top: AnyPath, root: AnyPath | None) -> "MediaTree":
    """The files below `top`, and the media beside them, or else that in a folder for media beside theirs."""
    from prep.io.remote.client import Refused
    from prep.sources.discovery.media_tree import MEDIA_FOLDER, MediaTree, scan

    if root:
        tree = scan(root)
    else:
        folders = list(dict.fromkeys(file.parent for file in files))
        media = {folder: sorted(filter(MEDIA.search, names_in(folder))) for folder in folders}
        if not any(media.values()):
            with suppress(OSError, Refused):
                near = (path for place in (top, top.parent) for path in folders_in(place))
                for folder in (path for path in near if MEDIA_FOLDER.search(path.name)):
                    media |= {folder / prefix: names for prefix, names in scan(folder).media.items()}
                media[top.parent] = sorted(filter(MEDIA.search, names_in(top.parent)))
        media = {folder: names for folder, names in media.items() if names}
        tree = MediaTree(top if all(top in (folder, *folder.parents) for folder in media) else top.parent)
        tree.media = {folder_prefix(folder, tree.root): names for folder, names in media.items()}
    tree.others = {}
    for file in files:
        tree.others.setdefault(folder_prefix(file.parent, tree.root), []).append(file.name)
    return tree


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    from prep.sources.discovery.pairing import Pairing, utterances_in
    from prep.sources.discovery.patterns import matching_paths
    from prep.sources.formats import folder
    from prep.sources.timed.files import find_files
    from prep.sources.timed.recordings import TimedCorpus

    if path.is_dir():
        yield from folder.read(path, source.model_copy(update={"timed_text": source.timed_text or True}))
        return
    tree = _tree(matching_paths(path), next(parent for parent in path.parents if parent.exists()), source.root)
    pairing = Pairing(tree, source)
    corpus = TimedCorpus(pairing, find_files(pairing, are_named=True))
    media = (each for prefix, names in tree.media.items() for each in utterances_in(prefix, names).items())
    yield from corpus.read({found: names for found, names in media if corpus.has_cues(found)}, with_orphans=True)

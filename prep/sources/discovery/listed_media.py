"""Finding the media that a list names by id, by file name, or by a path from another machine."""

from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from prep.core.regex import Regex
from prep.io.paths import AnyPath, exists
from prep.sources.discovery.media_tree import TEXT_NAME, MediaTree, scan
from prep.sources.paths import MEDIA, MEDIA_FILE, find_root, locate, tidy
from prep.sources.records import MEDIA_DETAILS, Records
from prep.sources.spec import Source
from prep.sources.splitting.names import split_of_folder
from prep.sources.tabular.tables import Column
from prep.sources.unicode_names import nfc

_FOLDER_OF_LISTS = Regex(r"(?i)^(file_?)?lists?$|^(data|manifests?|splits?|asr_opt)$")
_SAMPLE = 12


def _usual_paths(names: Column) -> Column:
    """Turn ids into paths as LJSpeech has them: wavs/ID.wav."""
    files = pc.if_else(
        pc.match_substring_regex(names, MEDIA_FILE), names, pc.binary_join_element_wise(names, ".wav", "")
    )
    return pc.if_else(pc.match_substring_regex(names, r"[/\\]"), files, pc.binary_join_element_wise("wavs/", files, ""))


def _shared_end(one: list[str], other: list[str]) -> int:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return next((count for count, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))


class MediaFinder:
    """Finds the media of one list, whose records may come in several batches."""

    def __init__(self, path: AnyPath, source: Source) -> None:
        self.folder, self.source = source.root or path.parent, source

    def _found(self, paths: Column) -> list[bool]:
        """Whether each of some paths leads to a file."""
        sample = paths.drop_null()[:: max(1, len(paths) // _SAMPLE)]
        root = self.source.root or find_root(self.folder, sample)
        return list(map(exists, locate(sample, root, self.source.swap_prefix).files.to_pylist()))

    @cached_property
    def _tree(self) -> MediaTree:
        """The media in the list's folder, or above a folder of lists. Above any other folder lie other corpora."""
        tree, name = scan(self.folder) if self.folder.is_dir() else MediaTree(self.folder), self.folder.name
        is_for_lists = not self.source.root and (_FOLDER_OF_LISTS.search(name) or TEXT_NAME.search(name))
        return scan(self.folder.parent) if not tree.media and is_for_lists else tree

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for folder, names in self._tree.media.items():
            for name in names:
                index.setdefault(nfc(name.rpartition(".")[0]), []).append(folder + name)
        return index

    def _look_up(self, written: str) -> str | None:
        """The one file of this name whose folders agree best with those written."""
        *folders, name = tidy(written).split("/")
        found = self._by_stem.get(MEDIA.sub("", nfc(name)), [])
        if folders and folders[-1] in self._tree.folder_names:
            found = [path for path in found if folders[-1] in path.split("/")]
        if len(found) < 2:
            return next(iter(found), None)
        ranked = sorted(
            (_shared_end(folders, path.split("/")[:-1]), path.endswith((name, f"{name}.wav")), path) for path in found
        )
        return ranked[-1][2] if ranked[-1][:2] > ranked[-2][:2] else None

    def place(self, records: Records, written: Column, name: str) -> Column:
        """Set the records' column of media, and return it."""
        guesses = [_usual_paths(written), written][:: -1 if self.source.header else 1]
        hits = []
        for paths in guesses:
            hits.append(sum(found := self._found(paths)))
            if all(found):
                break
        paths = records.fields[name] = guesses[hits.index(max(hits))]
        if all(found) or self.source.swap_prefix or not self._tree.media:
            return paths
        looked_up = [key and self._look_up(key) for key in written.to_pylist()]
        # Where some files lie as written, the others are missing, and a file of their name elsewhere is another.
        is_by_path = pc.any(pc.match_substring_regex(written, r"[/\\]")).as_py()
        if not any(looked_up) or (max(hits) and is_by_path):
            return paths
        records.root = self._tree.root
        paths = records.fields[name] = pc.coalesce(pa.array(looked_up, pa.string()), paths)
        self._add_details(records, looked_up)
        return paths

    def _add_details(self, records: Records, paths: list[str | None]) -> None:
        if members := self._tree.members:
            for side, name in enumerate(MEDIA_DETAILS["audio"]):
                records.details[name] = pa.array([path and members[path][side] for path in paths], pa.string())
        # One list may serve the folders of several splits, as AISHELL-1's does.
        splits = {folder: split_of_folder(folder) for folder in self._tree.media}
        if len(set(splits.values()) - {None}) > 1:
            marks = [path and splits[path[: path.rfind("/") + 1]] for path in paths]
            if len(set(marks) - {None}) > 1:
                records.fields.setdefault("split", pa.array(marks, pa.string()))

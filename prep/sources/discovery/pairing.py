"""Finding each media file's transcript: beside it, in another folder, or on a line of a list.

A text file serves only the media that its folders allow. `txt/anna/1.txt` is not the transcript of `wav/ben/1.wav`,
because `anna` is the name of other media's folder.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from prep.core.decoding import decode
from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.io.outputs import is_output_file
from prep.io.remote.client import RemoteError
from prep.sources.discovery.keyed_text import KeyedText, is_list_name, read_keyed
from prep.sources.discovery.media_tree import MEDIA_FOLDER, TEXT_NAME, TRANSCRIPT_NAME, MediaTree
from prep.sources.paths import MEDIA, media_role
from prep.sources.spec import Source
from prep.sources.splitting.names import split_of_folder
from prep.sources.tabular.cell_kinds import letters
from prep.sources.tabular.text_files import read_small
from prep.sources.transcripts import holds_measurements, holds_phones, parse_transcript
from prep.sources.unicode_names import nfc

TRANSCRIPT_SUFFIXES = (
    *(".txt", ".normalized.txt", ".lab", ".align", ".TXT", ".original.txt", ".transcription.txt", ".trans.txt"),
    *(".wav.txt", ".mp3.txt", ".flac.txt", ".wav.trn", ".text", ".trans", ".json"),
)
_SUFFIX = Regex(f"({'|'.join(map(re.escape, TRANSCRIPT_SUFFIXES))})$")
_SAME_UTTERANCE = Regex(rf"{MEDIA.pattern}|[-_]mic[0-9]$")


class Utterance(NamedTuple):
    """The media files of one name in one folder."""

    folder: str
    stem: str


class Line(NamedTuple):
    table: KeyedText
    position: int


@dataclass
class Pairs:
    """The transcripts that were found for some utterances, in files of their own or on lines of lists."""

    files: dict[Utterance, str] = field(default_factory=dict)
    """Paths from the tree's root."""
    lines: dict[Utterance, Line] = field(default_factory=dict)
    clashes: dict[Utterance, str] = field(default_factory=dict)
    """Why it is unclear which transcript is the utterance's."""
    unreadable: dict[str, PrepError] = field(default_factory=dict)
    """The lists that could not be read, and why."""
    unmatched: dict[str, int] = field(default_factory=dict)
    """For each list of sentences, how many of its lines name no media."""

    measurements: set[str] = field(default_factory=set)
    """The folders whose text files are named like the media, and hold figures."""

    def __bool__(self) -> bool:
        return bool(self.files or self.lines)

    def found_apart(self) -> list[str]:
        """The text files in use that do not lie beside their media under its name."""
        own = (file for (folder, stem), file in self.files.items() if not file.startswith(f"{folder}{stem}."))
        return list(dict.fromkeys([*own, *(line.table.file for line in self.lines.values())]))


def utterances_in(folder: str, names: Iterable[str]) -> dict[Utterance, list[str]]:
    found: dict[Utterance, list[str]] = {}
    for name in names:
        found.setdefault(Utterance(folder, name.rpartition(".")[0]), []).append(name)
    return found


def media_rows(utterance: Utterance, names: list[str]) -> list[dict[str, str]]:
    """The paths of each row by role. A video and the one audio file of the same name are one row."""
    media = [{media_role(name): utterance.folder + name} for name in names]
    return [both] if len(media) == 2 and len(both := media[0] | media[1]) == 2 else media


@lru_cache(maxsize=1 << 16)
def _parts(folder: str) -> frozenset[str]:
    return frozenset(folder.split("/")) - {""}


class _ByFolderName:
    """Utterances by the names of their folders. Thousands of speakers may each have a 001.wav."""

    def __init__(self, utterances: Iterable[Utterance]) -> None:
        self._by_name: dict[str, list[Utterance]] = {}
        for utterance in utterances:
            for name in _parts(utterance.folder):
                self._by_name.setdefault(name, []).append(utterance)

    def within(self, scope: frozenset[str]) -> list[Utterance]:
        fewest = min((self._by_name.get(name, []) for name in scope), key=len)
        return [utterance for utterance in fewest if scope <= _parts(utterance.folder)]


class Pairing:
    """Matches the text files of a tree to its media."""

    def __init__(self, tree: MediaTree, source: Source) -> None:
        self.tree, self.source = tree, source
        self._namesakes: dict[str, _ByFolderName] = {}

    @cached_property
    def _by_stem(self) -> dict[str, list[Utterance]]:
        index: dict[str, list[Utterance]] = {}
        for folder, names in self.tree.media.items():
            for utterance in utterances_in(folder, names):
                index.setdefault(stem := nfc(utterance.stem), []).append(utterance)
                if shorter := _SAME_UTTERANCE.search(stem):
                    index.setdefault(stem[: shorter.start()], []).append(utterance)
        return index

    @cached_property
    def _distinguishing_folders(self) -> set[str]:
        """The names of folders that tell media apart, such as those of splits, speakers and chapters."""
        names = self.tree.folder_names | self.tree.unread
        steps = {(folder[: cut.start()], cut[0]) for folder in self.tree.others for cut in re.finditer("[^/]+", folder)}
        steps = {(parent, name) for parent, name in steps if not (TEXT_NAME.search(name) or MEDIA_FOLDER.search(name))}
        # Where text is sorted by speaker, a speaker who has no audio is one too.
        parents = {parent for parent, name in steps if name in names}
        return names | {name for parent, name in steps if parent in parents}

    def _scope(self, folder: str, stem: str = "") -> frozenset[str]:
        """The folders that media must lie in for this file to serve it. A list may be named after one."""
        names = _parts(folder).union([stem], re.split(r"[-_.]", stem)) if stem else _parts(folder)
        return frozenset(names & self._distinguishing_folders)

    def is_known(self, key: str) -> bool:
        return MEDIA.sub("", re.split(r"[/\\]", nfc(key))[-1]) in self._by_stem

    def _named(self, key: str, scope: frozenset[str]) -> list[Utterance]:
        """The utterances that a key may stand for."""
        if "/" in key or "\\" in key:
            folder, _, key = key.replace("\\", "/").rpartition("/")
            scope |= {name for name in self._scope(folder) if not MEDIA_FOLDER.search(name)}
        if (key := nfc(key)) not in self._by_stem:
            key = MEDIA.sub("", key)
        found = self._by_stem.get(key, [])
        if not scope or len(found) < 4:
            return [utterance for utterance in found if scope <= _parts(utterance.folder)] if scope else found
        if key not in self._namesakes:
            self._namesakes[key] = _ByFolderName(found)
        return self._namesakes[key].within(scope)

    def served_by(self, folder: str, key: str) -> list[Utterance]:
        """What a name stands for in a file of this folder: the media beside it, or else any that is not in doubt."""
        found = self._named(key, self._scope(folder))
        found = [utterance for utterance in found if utterance.folder == folder] or found
        return [] if len(found) > 1 and self._are_ambiguous(found) else found

    def only_match(self, key: str) -> list[Utterance]:
        """What a key stands for among the media outside the splits' folders, unless that is unclear."""
        found = [utterance for utterance in self._named(key, frozenset()) if not split_of_folder(utterance.folder)]
        return [] if len(found) > 1 and self._are_ambiguous(found) else found

    @staticmethod
    def _are_ambiguous(found: list[Utterance]) -> bool:
        """Whether namesakes are different utterances, as in two speakers' folders, unlike wav/ and video/."""
        folders = [_parts(utterance.folder) for utterance in found]
        return not all(map(MEDIA_FOLDER.search, frozenset.union(*folders) - frozenset.intersection(*folders)))

    def text_in(self, file: str) -> str | None:
        try:
            text = decode(read_small(str(self.tree.root / file)), self.source.encoding)
            return None if holds_phones(text) else parse_transcript(str(self.tree.root / file), text)
        except (OSError, ValueError):
            return None

    @cached_property
    def _suffixes(self) -> list[str]:
        """Those that occur. A .lab may hold phones and a .json anything, so the first of each is looked at."""
        every = "".join("/".join(names) + "/" for names in self.tree.others.values())
        return [
            suffix
            for suffix in TRANSCRIPT_SUFFIXES
            if f"{suffix}/" in every and (suffix not in (".lab", ".json") or self._holds_text(suffix))
        ]

    def _holds_text(self, suffix: str) -> bool:
        files = (
            folder + name
            for folder, names in self.tree.others.items()
            for name in names
            if name.endswith(suffix) and nfc(name.removesuffix(suffix)) in self._by_stem
        )
        return any(self.text_in(file) is not None for file in islice(files, 1))

    def _pair_beside(self, wanted: list[Utterance], pairs: Pairs) -> None:
        names, suffixes = cache(lambda folder: frozenset(self.tree.others.get(folder, ()))), self._suffixes
        for utterance in wanted:
            folder, stem = utterance
            for suffix in suffixes:
                if stem + suffix in names(folder):
                    pairs.files[utterance] = folder + stem + suffix
                    break

    def _own_files(self) -> Iterator[tuple[str, str, str]]:
        """The folder, stem and suffix of each text file that is named like some media."""
        for folder, names in self.tree.others.items():
            for found in filter(None, map(_SUFFIX.search, () if self.tree.is_other_text(folder) else names)):
                if found[0] in self._suffixes and nfc(stem := found.string[: found.start()]) in self._by_stem:
                    yield folder, stem, found[0]

    def _pair_in_other_folders(self, wanted: set[Utterance], pairs: Pairs) -> None:
        best: dict[Utterance, tuple[tuple[int, ...], str]] = {}
        are_figures: dict[frozenset[str], bool] = {}
        for folder, stem, suffix in self._own_files():
            if Utterance(folder, stem) in pairs.files:
                continue
            # The first file speaks for those in all speakers' folders.
            if (kind := _parts(folder) - self._distinguishing_folders) not in are_figures:
                are_figures[kind] = holds_measurements(self.text_in(folder + stem + suffix) or "")
            if are_figures[kind]:
                pairs.measurements.add(folder)
                continue
            file, found = folder + stem + suffix, self._named(stem, scope := self._scope(folder))
            if near := [utterance for utterance in found if utterance.folder == folder]:
                found = near
            rank = (len(scope), bool(TRANSCRIPT_NAME.search(folder)), -self._suffixes.index(suffix))
            for utterance in filter(wanted.__contains__, found):
                earlier, other = best.get(utterance, ((), ""))
                if rank > earlier:
                    best[utterance] = (rank, file)
                    pairs.clashes.pop(utterance, None)
                    if len(found) > 1 and self._are_ambiguous(found):
                        pairs.clashes[utterance] = f"{file} fits media of that name in several folders"
                elif rank == earlier and letters(self.text_in(file)) != letters(self.text_in(other)):
                    pairs.clashes[utterance] = f"both {other} and {file} could be its transcript"
        pairs.files |= {utterance: file for utterance, (_, file) in best.items() if utterance not in pairs.clashes}

    def _lists(self, wanted: set[Utterance], pairs: Pairs) -> Iterator[tuple[KeyedText, frozenset[str]]]:
        folders = _ByFolderName({Utterance(utterance.folder, "") for utterance in wanted})
        for folder, names in self.tree.others.items():
            lists = [name for name in names if is_list_name(name) and name.partition(".")[0] not in self._by_stem]
            # Hundreds of files in a folder are each one row's.
            for name in lists if len(lists) < 500 else [name for name in lists if TEXT_NAME.search(name[:-4])]:
                file, scope = folder + name, self._scope(folder, name.partition(".")[0])
                if (
                    self.tree.is_other_text(file)
                    or (scope and not folders.within(scope))
                    or is_output_file(self.tree.root / file)
                ):
                    continue
                try:
                    if table := read_keyed(self.tree.root, file, self.source, self.is_known):
                        yield table, scope
                except RemoteError:
                    raise
                except PrepError as error:
                    pairs.unreadable[file] = error

    def _pair_from_lists(self, wanted: set[Utterance], pairs: Pairs) -> None:
        ranked = [
            ((len(scope), bool(TRANSCRIPT_NAME.search(table.file.rpartition(".")[0] or table.file))), table, scope)
            for table, scope in self._lists(wanted, pairs)
        ]
        ranks: dict[KeyedText, tuple[int, bool]] = {table: rank for rank, table, _ in ranked}
        unmatched = Counter[str]()
        for rank, table, scope in sorted(ranked, key=lambda entry: entry[0], reverse=True):
            for position, key in enumerate(table.keys):
                found = self._named(key, scope) if key else []
                if not found:
                    unmatched[table.file] += 1
                is_ambiguous = len(found) > 1 and self._are_ambiguous(found)
                for utterance in filter(wanted.__contains__, found):
                    line = Line(table, position)
                    earlier = pairs.lines.setdefault(utterance, line)
                    if earlier is line and is_ambiguous:
                        pairs.clashes[utterance] = f"{table.place(position)} fits media of that name in several folders"
                    elif earlier is not line and ranks[earlier.table] == rank:
                        if letters(earlier.table.text(earlier.position)) != letters(table.text(position)):
                            places = f"{earlier.table.place(earlier.position)} and {table.place(position)}"
                            pairs.clashes[utterance] = f"{places} give it different transcripts"
                        elif table.split:
                            pairs.lines[utterance] = earlier if earlier.table.is_for_evaluation else line
        for utterance in pairs.clashes:
            pairs.lines.pop(utterance, None)
        pairs.unmatched = dict(unmatched)

    def pair(self, wanted: list[Utterance]) -> Pairs:
        """Find each utterance's transcript: beside it, else in another folder, else in a list."""
        pairs = Pairs()
        self._pair_beside(wanted, pairs)
        for step in (self._pair_in_other_folders, self._pair_from_lists):
            if len(pairs.files) < len(wanted) and self.tree.others:
                step(set(wanted).difference(pairs.files, pairs.clashes), pairs)
        return pairs

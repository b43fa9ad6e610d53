"""Media files in a folder, with their transcripts beside them, in another folder or in lists."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core.errors import PrepError
from prep.io.paths import AnyPath, absolute, open_binary, relative
from prep.sources.archives import TAR_FILE
from prep.sources.discovery.keyed_text import ABOUT_CORPUS, KeyedText, is_list_name
from prep.sources.discovery.known_corpora import add_known_columns
from prep.sources.discovery.manifests import find_manifests
from prep.sources.discovery.media_tree import (
    TRANSCRIPT_NAME,
    MediaTree,
    holds_bare_media,
    listings,
    of_files,
    scan,
    surroundings,
)
from prep.sources.discovery.pairing import Pairing, Pairs, Utterance, media_rows, utterances_in
from prep.sources.discovery.patterns import matching_paths
from prep.sources.discovery.probe import Probe
from prep.sources.discovery.unused_text import listed, may_be_transcripts, refusal, unused_text
from prep.sources.paths import MEDIA, TIMED_SUFFIXES
from prep.sources.records import MEDIA_DETAILS, NO_LINE, NO_TEXT_FILE, NO_TIMED_TEXT, Records
from prep.sources.spec import Source
from prep.sources.splitting.names import choose_split, is_training_name, split_in, split_of_folder
from prep.sources.tabular.tables import by_name, concatenate
from prep.sources.tabular.text_files import read_text

if TYPE_CHECKING:
    from prep.sources.timed.recordings import TimedCorpus

# Whatever else a table of transcripts calls its columns, the media is whole and goes by its path.
_LISTED_ROLES: dict[str, str | None] = {role: role for role in ("audio", "video", "text", "text_file")}
_LISTED_ROLES |= dict.fromkeys(["id", "offset", "duration", "end", "channel"])
_COMPARED_BYTES = 1 << 16
_NAME_LISTS = (".txt", ".list", ".lst")
# In a folder with more, each text file is one row's.
_FILES_AMONG_LISTS = 200


def recognises(probe: Probe) -> bool:
    if not probe.is_folder:
        return probe.is_media
    tars = []
    for prefix, names in listings(probe.path):
        if any(map(MEDIA.search, names)):
            return True
        tars += [probe.path / (prefix + name) for name in names if TAR_FILE.search(name)]
    return any(map(holds_bare_media, tars))


def _head(path: AnyPath) -> bytes:
    with open_binary(path) as file:
        return file.read(_COMPARED_BYTES)


def _leave_out_copies(tree: MediaTree) -> list[str]:
    """Drop loose files that the splits' folders hold too, as in THCHS-30. Returns the folders that lost files."""
    loose = [folder for folder in tree.media if not split_of_folder(folder)]
    if tree.members or len(loose) in (0, len(tree.media)):
        return []
    sorted_out = {name: folder for folder, names in tree.media.items() if split_of_folder(folder) for name in names}
    narrowed = []
    for folder in loose:
        twins = [name for name in tree.media[folder] if name in sorted_out]
        heads = (
            (_head(tree.root / (folder + name)), _head(tree.root / (sorted_out[name] + name)))
            for name in twins[:: max(1, len(twins) // 3)]
        )
        if twins and all(one and one == other for one, other in heads):
            tree.media[folder] = [name for name in tree.media[folder] if name not in sorted_out]
            narrowed.append(folder)
    tree.media = {folder: names for folder, names in tree.media.items() if names}
    return narrowed


def _leave_out_conversions(tree: MediaTree) -> list[str]:
    """Drop each SA1.WAV.wav beside a SA1.WAV, as a common copy of TIMIT has them. Returns the dropped files."""
    left = []
    for folder, names in tree.media.items():
        if copies := {f"{name}.wav" for name in names if name.endswith(".WAV")}.intersection(names):
            tree.media[folder] = [name for name in names if name not in copies]
            left += [folder + name for name in sorted(copies)]
    return left


def _unknown_media(tree: MediaTree, pairs: Pairs) -> list[str]:
    """Files of an unknown kind that have a .txt beside them, as the media has."""
    found = []
    used = set(pairs.files.values())
    for folder in tree.media if used else ():
        names = tree.others.get(folder, ())
        spare = {name[:-4] for name in names if name.endswith(".txt") and folder + name not in used}
        spare.difference_update(name.rpartition(".")[0] for name in (tree.media[folder] if spare else ()))
        others = (name for name in (names if spare else ()) if name.rpartition(".")[0] in spare)
        found += [folder + name for name in others if not (may_be_transcripts(name) or is_list_name(name))]
    return [file for file in found if not ABOUT_CORPUS.search(file.rpartition("/")[2])]


@dataclass
class _Corpus:
    tree: MediaTree
    source: Source

    @cached_property
    def files(self) -> dict[Utterance, list[str]]:
        found = (utterances_in(folder, names) for folder, names in self.tree.media.items())
        return {utterance: names for part in found for utterance, names in part.items()}

    @cached_property
    def pairing(self) -> Pairing:
        return Pairing(self.tree, self.source)

    @cached_property
    def all_pairs(self) -> Pairs:
        return self.pairing.pair(list(self.files))

    def _listed_for_evaluation(self) -> dict[Utterance, str]:
        """From the folders of transcripts, and from lists such as test.txt, of transcripts or only of names."""
        splits: dict[Utterance, str] = {}
        named = [
            (folder + name, split)
            for folder, names in self.tree.others.items()
            for name in (names if folder.count("/") < 2 and len(names) < _FILES_AMONG_LISTS else ())
            if (split := split_in(name)) and not is_training_name(split) and is_list_name(name)
        ]
        for file, split in named:
            if file.endswith(_NAME_LISTS) and not self.pairing.is_known(file.rpartition(".")[0]):
                with suppress(PrepError):
                    lines = read_text(self.tree.root / file, self.source.encoding).splitlines()
                    keys = (words[0] for words in map(str.split, lines) if words)
                    splits |= dict.fromkeys((found for key in keys for found in self.pairing.only_match(key)), split)
        if not named and not any(map(split_of_folder, self.tree.others)):
            return splits
        pairs = self.all_pairs
        files = pairs.files | {found: line.table.file for found, line in pairs.lines.items()}
        by_folder = cache(split_of_folder)
        splits = {
            found: split for found, file in files.items() if (split := by_folder(file.rpartition("/")[0]))
        } | splits
        return splits | {
            found: line.table.split or "" for found, line in pairs.lines.items() if line.table.is_for_evaluation
        }

    def splits(self) -> dict[str, list[Utterance]]:
        """Group the media by the split that its folder is named for, or else a list. All the rest is `train`."""
        by_folder = {folder: split_of_folder(folder) for folder in self.tree.media}
        by_list = {} if all(by_folder.values()) else self._listed_for_evaluation()
        groups: dict[str, list[Utterance]] = {}
        for utterance in self.files:
            groups.setdefault(by_folder[utterance.folder] or by_list.get(utterance, "train"), []).append(utterance)
        return groups

    def pairs(self, wanted: list[Utterance]) -> Pairs:
        return self.all_pairs if len(wanted) == len(self.files) else self.pairing.pair(wanted)


def splits(probe: Probe, source: Source | None = None) -> list[str]:
    tree = scan(probe.path)
    if source and source.format:
        _leave_out_manifests(tree)
    _leave_out_copies(tree)
    return list(_Corpus(tree, source or Source(path=str(probe.path), encoding=probe.encoding)).splits())


def _media_records(corpus: _Corpus, wanted: list[Utterance]) -> tuple[Records, list[Utterance]]:
    """Make the rows of these utterances, with no text yet. Also returns each row's utterance."""
    tree, utterances = corpus.tree, []
    paths: dict[str, list[str | None]] = {"audio": [], "video": []}
    for utterance in wanted:
        for row in media_rows(utterance, corpus.files[utterance]):
            utterances.append(utterance)
            for role, column in paths.items():
                column.append(row.get(role))
    fields = {role: pa.array(column, pa.string()) for role, column in paths.items() if any(column)}
    records = Records(tree.root, np.arange(len(utterances)) + 1, fields, root=tree.root)
    for role in fields if tree.members else ():
        for side, name in enumerate(MEDIA_DETAILS[role]):
            records.details[name] = pa.array([path and tree.members[path][side] for path in paths[role]], pa.string())
    add_known_columns(records, tree.root, pc.coalesce(*fields.values()), corpus.source)
    return records, utterances


def _add_text(records: Records, utterances: list[Utterance], pairs: Pairs, way_up: str = "") -> None:
    if pairs.files:
        files = (pairs.files.get(utterance) for utterance in utterances)
        records.fields["text_file"] = pa.array([file and way_up + file for file in files], pa.string())
    if pairs.lines:
        starts: dict[KeyedText, int] = dict.fromkeys((line.table for line in pairs.lines.values()), 0)
        starts = dict(zip(starts, np.cumsum([0, *(len(table.rows) for table in starts)]).tolist(), strict=False))
        lines = map(pairs.lines.get, utterances)
        index = pa.array([line and starts[line.table] + line.position for line in lines], pa.int64())
        rows = concatenate([table.rows.drop_columns("key") for table in starts]).take(index)
        records.fields = records.fields | by_name(rows)
        records.roles = _LISTED_ROLES
        used = {table.file for table in starts}
        records.companions += [str(absolute(f"./{way_up}{file}", records.file)) for file in sorted(used)]
        records.notes += [
            f"{count:,} line(s) of {file} name media that is not there."
            for file, count in pairs.unmatched.items()
            if file in used
        ]
    lacking = np.array([utterance not in pairs.files and utterance not in pairs.lines for utterance in utterances])
    cause = NO_LINE if pairs.lines else NO_TEXT_FILE
    records.flag(lacking, "missing_transcript", lambda row: pairs.clashes.get(utterances[row], cause))


def _origin(media: AnyPath, root: AnyPath, files: list[str]) -> str:
    return (
        f"The transcripts of {media} come from {root / files[0]}{' and other files' if files[1:] else ''}. "
        "`columns: {text: null}` on the source reads none."
    )


def _timed_files(tree: MediaTree, pairing: Pairing) -> list[str]:
    timed = (at + name for at, names in tree.others.items() for name in names if name.lower().endswith(TIMED_SUFFIXES))
    return [file for file in timed if pairing.is_known(file.rpartition("/")[2].partition(".")[0])]


def _add_text_from_above(records: Records, utterances: list[Utterance], corpus: _Corpus) -> None:
    """Look above a source that is a corpus's wav/ folder for its text. What lies there never stops it."""
    if not (found := surroundings(corpus.tree)):
        return
    wider, way = found
    utterances = [Utterance(way + folder, stem) for folder, stem in utterances]
    pairs = Pairing(wider, corpus.source).pair(list(dict.fromkeys(utterances)))
    used = pairs.found_apart()
    has_splits = any(line.table.split for line in pairs.lines.values())
    if 2 * (len(pairs.files) + len(pairs.lines)) > len(set(utterances)) and not has_splits:
        _add_text(records, utterances, pairs, "../" * way.count("/"))
        records.notes.append(_origin(corpus.tree.root, wider.root, used))
    elif used := used or _timed_files(wider, corpus.pairing):
        records.notes.append(
            f"{corpus.tree.root} is read without transcripts, though {wider.root} has some in {listed(used)}. "
            "To use them, run `prep init` on that folder."
        )


def _wants_text(source: Source) -> bool:
    return all(source.columns.get(role, role) for role in ("text", "text_file"))


def _leave_out_manifests(tree: MediaTree) -> None:
    """Drop the manifests, since `format: folder` asks for the media without them."""
    places = {relative(found.path, tree.root) for found in find_manifests(tree.root)}
    stems = tree.media_stems() if places else set()
    for folder, names in tree.others.items() if places else ():
        is_inside = any(place == "." or folder.startswith(f"{place}/") for place in places)
        names[:] = [
            name for name in names if name.partition(".")[0] in stems or not (is_inside or folder + name in places)
        ]


def _timed_text(corpus: _Corpus, is_folder: bool) -> "TimedCorpus | None":
    source, endings = corpus.source, (*TIMED_SUFFIXES, ".json")
    if source.timed_text is False or not (source.timed_text or _wants_text(source)):
        return None
    names = (name for names in corpus.tree.others.values() for name in names)
    if not source.timed_text and not any(name.lower().endswith(endings) for name in names):
        return None
    from prep.sources.timed.files import find_files
    from prep.sources.timed.recordings import TimedCorpus

    found = find_files(corpus.pairing)
    if source.timed_text and not found.files:
        asked = f"`timed_text: {str(source.timed_text).lower()}`"
        raise PrepError(f"{corpus.tree.root}: the source has {asked}, but no media has such a file of its name.")
    # A glob chooses some recordings of many.
    found.orphans = found.orphans if is_folder else []
    return TimedCorpus(corpus.pairing, found) if found.files else None


def _scan_folder(path: AnyPath, source: Source) -> tuple[MediaTree, list[str]]:
    """List a folder's files without the copies among them. Also returns notes on what was left out."""
    tree = scan(path)
    if not tree.media:
        raise PrepError(f"{path}: found no audio or video file in this folder.")
    if source.format:
        _leave_out_manifests(tree)
    copies = _leave_out_copies(tree)
    notes = [f"Left out the files in {path / folder} that the splits' folders hold too." for folder in copies]
    if conversions := _leave_out_conversions(tree):
        notes.append(f"Left out {listed(conversions)}, which are named as copies of other files.")
    return tree, notes


def _scan_glob(pattern: AnyPath) -> MediaTree:
    root = next(parent for parent in pattern.parents if parent.exists())
    return of_files(root, [relative(file, root) for file in matching_paths(pattern)])


def _pairing_notes(tree: MediaTree, pairs: Pairs, has_gaps: bool, is_folder: bool) -> Iterator[str]:
    """Say where text was guessed from, which lists could not be read, and which files were not taken for media."""
    if guessed := [file for file in pairs.found_apart() if not TRANSCRIPT_NAME.search(file.rpartition(".")[0] or file)]:
        yield _origin(tree.root, tree.root, guessed)
    if has_gaps:
        yield from map(str, pairs.unreadable.values())
    if is_folder and (unknown := _unknown_media(tree, pairs)):
        yield (
            f"Left out {listed(unknown)}, which have a .txt but no usual ending for media. "
            "A manifest can name such files."
        )


def read(path: AnyPath, source: Source) -> Iterator[Records]:
    """Read a folder or a glob of media: first the recordings that have timed text, and then the whole files."""
    is_folder = path.is_dir()
    tree, left_out = _scan_folder(path, source) if is_folder else (_scan_glob(path), [])
    corpus = _Corpus(tree, source)
    wanted = choose_split(corpus.splits(), source.split, path) if is_folder else list(corpus.files)
    pairs = corpus.pairs(wanted) if _wants_text(source) else Pairs()
    is_listed = len(pairs.lines) == len(wanted) and not source.timed_text
    timed = None if is_listed else _timed_text(corpus, is_folder)
    if timed and (cut := {found: corpus.files[found] for found in timed.take(wanted, pairs)}):
        yield from timed.read(cut)
        if not (wanted := [found for found in wanted if found not in cut]):
            return
    records, utterances = _media_records(corpus, wanted)
    records.notes += timed.notes() if timed else []
    records.notes += left_out
    if _wants_text(source):
        if pairs:
            _add_text(records, utterances, pairs)
            records.notes += _pairing_notes(tree, pairs, bool(records.problems), is_folder)
        elif timed and timed.has_text:
            records.flag(np.ones(len(records), bool), "missing_transcript", NO_TIMED_TEXT)
        elif not timed and not corpus.all_pairs:
            if left := _left_over(corpus, is_folder):
                raise refusal(tree, corpus.all_pairs, left)
            _add_text_from_above(records, utterances, corpus)
    yield records


def _left_over(corpus: _Corpus, is_folder: bool) -> list[str]:
    """The text files that were paired with nothing. For a glob, only those named like its files count."""
    left = unused_text(corpus.tree, corpus.all_pairs)
    if corpus.source.timed_text is False:
        left = [file for file in left if not file.lower().endswith(TIMED_SUFFIXES)]
    return left if is_folder else [file for file in left if corpus.pairing.is_known(file.rpartition(".")[0])]

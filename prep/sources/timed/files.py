"""Finding each recording's timed text, and choosing among several files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from prep.core.errors import PrepError
from prep.core.regex import Regex
from prep.io.paths import AnyPath
from prep.sources.discovery.pairing import Pairing, Utterance
from prep.sources.paths import TIMED_SUFFIXES
from prep.sources.spec import Source
from prep.sources.tabular.cell_kinds import letters
from prep.sources.tabular.text_files import read_whole
from prep.sources.timed import nist, whisper
from prep.sources.timed.cues import Transcript, Unparsable, malformed
from prep.text.languages.codes import language_code

# The likeliest to be a person's work come first.
_ORDER = (".textgrid", ".stm", ".vtt", ".srt", ".json", ".ctm", ".rttm")
SUBTITLES = (".vtt", ".srt")
# Characters: about a minute of speech, which is too much for one row.
_LONG_TEXT = 1000
_TRIED_JSON = 3
# Players take these tracks in the formats of subtitles too.
_NOT_SAID = Regex(r"(?i)(^|\.)(chapters?|thumb(nail)?s?|storyboard|sprites?|descriptions?|metadata|forced)($|\.)")


def parse_file(path: AnyPath, source: Source) -> dict[str, Transcript]:
    """Parse timed text into transcripts by recording, or under "" where a format names none.

    JSON that is not Whisper's gives nothing.
    """
    suffix = path.suffix.lower()
    try:
        text = read_whole(path, source.encoding)
        if suffix in nist.SUFFIXES:
            return nist.parse(text, suffix)
        if suffix == ".json":
            return {"": found} if (found := whisper.parse(text)) else {}
        if suffix == ".textgrid":
            from prep.sources.timed import textgrid

            return {"": textgrid.parse(text, source.tiers)}
        from prep.sources.timed import subtitles

        return {"": subtitles.parse(text)}
    except Unparsable as error:
        return {"": Transcript([malformed(error.line, str(error))])}
    except PrepError as error:
        place = re.match(rf"{re.escape(str(path))}:?(\d*):? ?", str(error))
        line, cause = (int(place[1] or 1), str(error)[place.end() :]) if place else (1, str(error))
        return {} if suffix == ".json" else {"": Transcript([malformed(line, cause)])}


@dataclass
class TimedFile:
    """A file, or the part of it that is about one recording."""

    name: str
    """Its path from the tree's root."""
    pairing: Pairing
    tag: str = ""
    """What stands between the recording's name and the ending, such as `en`."""
    part: Transcript | None = None

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    @property
    def lang(self) -> str | None:
        tags = (tag.removesuffix("-orig") for tag in self.tag.split("."))
        return next((tag for tag in tags if re.fullmatch(r"[a-z]{2,3}([-_]\w+)*", tag) and language_code(tag)), None)

    @cached_property
    def transcript(self) -> Transcript | None:
        return self.part or parse_file(self.pairing.tree.root / self.name, self.pairing.source).get("")

    @property
    def letters(self) -> str:
        return letters(*(cue.text for cue in self.transcript.cues)) if self.transcript else ""


@dataclass
class Found:
    are_named: bool
    """The source names the timed text itself."""
    files: dict[Utterance, list[TimedFile]] = field(default_factory=dict)
    orphans: list[TimedFile] = field(default_factory=list)
    """Those that fit no media, or that of several folders."""


def _owners(pairing: Pairing, folder: str, stem: str) -> tuple[list[Utterance], str]:
    """The media that `talk.en` is named for, and the tag `en`."""
    for cut in (len(stem), *(dot.start() for dot in list(re.finditer(r"\.", stem))[:-3:-1])):
        tag = stem[cut + 1 :]
        # talk.2.srt is not about talk.mp4.
        if not re.search(r"(^|\.)(part)?\d+($|\.)", tag) and (found := pairing.served_by(folder, stem[:cut])):
            return found, tag
    return [], ""


def _names(pairing: Pairing) -> Iterator[tuple[str, str]]:
    wanted = pairing.source.timed_text
    endings = f".{wanted.lower().lstrip('.')}" if isinstance(wanted, str) else (*TIMED_SUFFIXES, ".json")
    for folder, names in pairing.tree.others.items():
        for name in names:
            if name.lower().endswith(endings) and not name.endswith(".info.json"):
                yield folder, name


def _has_whisper_json(pairing: Pairing) -> bool:
    """Whether the media has Whisper's JSON. Clips often have a .json each, so only the first few are opened."""
    twins = (
        pairing.tree.root / (folder + name)
        for folder, name in _names(pairing)
        if name.lower().endswith(".json") and _owners(pairing, folder, name[:-5])[0]
    )
    return any(parse_file(path, pairing.source) for path in islice(twins, _TRIED_JSON))


def find_files(pairing: Pairing, are_named: bool = False) -> Found:
    """Match a tree's timed text to its recordings. `are_named` says that the source names the files themselves."""
    found, tree, has_json = Found(are_named), pairing.tree, are_named or _has_whisper_json(pairing)
    for folder, name in _names(pairing):
        stem, suffix = os.path.splitext(name)
        if suffix.lower() == ".json" and not has_json:
            continue
        owners, tag = _owners(pairing, folder, stem)
        is_beside = any(owner.folder == folder for owner in owners)
        is_other = _NOT_SAID.search(tag) or tree.is_other_text(tag if is_beside else folder + (tag if owners else name))
        if is_other and not are_named and not isinstance(pairing.source.timed_text, str):
            continue
        parts = [(owners, TimedFile(folder + name, pairing, tag))]
        if suffix.lower() in nist.SUFFIXES:
            named = parse_file(tree.root / (folder + name), pairing.source)
            # A file that is named for its recording may call it anything inside.
            parts = [
                (
                    owners if owners and len(named) == 1 else pairing.served_by(folder, key),
                    TimedFile(folder + name, pairing, tag, part),
                )
                for key, part in named.items()
            ]
        for served, file in parts:
            for owner in served:
                found.files.setdefault(owner, []).append(file)
            if not served and (are_named or file.suffix != ".json"):
                found.orphans.append(file)
    return found


def choose(files: list[TimedFile], source: Source) -> list[TimedFile]:
    """The file to read for a recording. Several if they are rivals, such as subtitles in two languages."""
    files = [file for file in files if file.suffix != ".json" or file.transcript]
    spoken = language_code(str(source.tags.get("lang", "")))

    def rank(file: TimedFile) -> tuple[bool, int, int]:
        # yt-dlp marks the language that is spoken with -orig.
        signs = (not file.lang, file.tag.endswith("-orig"), spoken and language_code(file.lang) == spoken, True)
        return file.suffix == ".rttm", [*map(bool, signs)].index(True), _ORDER.index(file.suffix)

    if not (files := sorted(files, key=lambda file: (rank(file), len(file.tag)))):
        return []
    best = files[0]
    peers = [file for file in files[1:] if rank(file)[:2] == rank(best)[:2]]
    if rivals := [
        file
        for file in peers
        if language_code(file.lang) != language_code(best.lang)
        or (file.suffix == best.suffix and bool(file.tag) == bool(best.tag) and file.letters != best.letters)
    ]:
        return [best, *rivals]
    # Whisper writes subtitles too, and only its JSON shows who made them.
    copied = (file for file in files if best.suffix in SUBTITLES and file.suffix == ".json")
    return [next((file for file in copied if file.letters == best.letters), best)]


def replaces(file: TimedFile, plain: str | None) -> bool:
    """Whether timed text is read in place of a plain transcript. A clip stays whole beside its alignment."""
    if plain is None or file.suffix == ".rttm":
        return False
    is_subtitles = file.suffix in (*SUBTITLES, ".json", ".stm")
    if not is_subtitles and len(plain) < _LONG_TEXT:
        return False
    if is_subtitles and letters(plain) == file.letters:
        return True
    return len(plain) >= _LONG_TEXT and file.transcript is not None and not file.transcript.model_labelled

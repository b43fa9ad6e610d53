"""The rows of recordings that have timed text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from prep.core import columns
from prep.core.regex import Regex
from prep.core.timed_columns import OVERLAP, PHONES, WORD_TIMES
from prep.io.locations import Location
from prep.io.paths import absolute
from prep.sources.discovery.media_tree import MediaTree
from prep.sources.discovery.pairing import Pairing, Pairs, Utterance, media_rows
from prep.sources.discovery.unused_text import listed
from prep.sources.media_length import length_of
from prep.sources.records import MEDIA_DETAILS, NOT_SPEECH, PAST_END, UNTRANSCRIBED, Records
from prep.sources.roles import USUAL_NAMES
from prep.sources.timed.cues import Cue, Transcript
from prep.sources.timed.files import SUBTITLES, Found, TimedFile, choose, replaces
from prep.sources.timed.media import find_channels, fit_to_end, number_channels
from prep.sources.timed.utterances import add_speakers, check_cues, group_words, place_damaged, settle_overlaps
from prep.sources.unicode_names import nfc

_BATCH_ROWS = 5000
# A diariser counts the speakers of each recording anew.
_ANONYMOUS = Regex(r"(?i:speaker|spk|voice)[ _-]?(\d{1,2}|[A-Z])|[A-Z]|\d")
_ROLES = {role: role for role in USUAL_NAMES} | {"offset": "offset_s", "duration": "duration_s"}
_WORDS = pa.list_(pa.struct({"word": pa.string(), "start": pa.float64(), "end": pa.float64(), "score": pa.float64()}))


class _Row(NamedTuple):
    cue: Cue
    shared: Mapping[str, Any]
    """What holds for all the cues of its recording."""


def _from_start(cue: Cue, time: float | None) -> float | None:
    return None if time is None else round(min(max(time, cue.start), cue.end) - cue.start, 6)


def _records(tree: MediaTree, rows: Sequence[_Row]) -> Records:
    cues = [row.cue for row in rows]

    def shared(name: str, kind: pa.DataType) -> pa.Array:
        return pa.array([row.shared.get(name) for row in rows], kind)

    def words(cue: Cue) -> list[tuple[Any, ...]] | None:
        return [(w.word, _from_start(cue, w.start), _from_start(cue, w.end), w.score) for w in cue.words] or None

    fields = {name: shared(name, pa.string()) for name in ("audio", "video", columns.LANG, columns.RECORDING)} | {
        "offset_s": pa.array([round(cue.start, 6) for cue in cues], from_pandas=True),
        "duration_s": pa.array([round(round(cue.end, 6) - round(cue.start, 6), 6) for cue in cues], from_pandas=True),
        "text": pa.array([cue.text for cue in cues], pa.string()),
        "speaker": pa.array([cue.speaker for cue in cues], pa.string()),
        "channel": pa.array([cue.channel for cue in cues], pa.string()),
        PHONES: pa.array([cue.phones for cue in cues], pa.string()),
        OVERLAP: pa.array([row.cue.overlap if row.shared.get("has_overlap") else None for row in rows]),
    }
    places = (columns.SOURCE_FILE, *MEDIA_DETAILS["audio"], *MEDIA_DETAILS["video"])
    details = {name: shared(name, pa.string()) for name in places} | {
        WORD_TIMES: pa.array(map(words, cues), _WORDS),
        columns.CONFIDENCE: pa.array([cue.confidence for cue in cues], pa.float64()),
        columns.MODEL_LABELLED: shared(columns.MODEL_LABELLED, pa.bool_()),
        columns.TIMED_TEXT: pa.repeat(True, len(rows)),
    }
    fields, details = ({n: c for n, c in each.items() if c.null_count < len(rows)} for each in (fields, details))
    return Records(
        tree.root,
        np.array([cue.line for cue in cues], np.int64),
        fields,
        details,
        {position: cue.problem for position, cue in enumerate(cues) if cue.problem},
        roles=_ROLES,
        root=tree.root,
        companions=list(dict.fromkeys(file for row in rows for file in row.shared["files"])),
    )


@dataclass
class TimedCorpus:
    """Turns the timed text of a tree's recordings into records, a row for each utterance."""

    pairing: Pairing
    found: Found
    has_text: bool = False
    """Whether any row so far has a transcript."""
    _notes: dict[str, list[str]] = field(default_factory=dict)
    """The files that each note is about."""

    def _note(self, file: str, note: str) -> None:
        self._notes.setdefault(note, []).append(file)

    def notes(self) -> list[str]:
        return [f"{listed(list(dict.fromkeys(files)))}: {note}." for note, files in self._notes.items()]

    def has_cues(self, recording: Utterance) -> bool:
        return any(file.suffix != ".json" or file.transcript for file in self.found.files.get(recording, ()))

    def take(self, wanted: list[Utterance], pairs: Pairs) -> list[Utterance]:
        """The recordings that are read by their timed text. `pairs` has their plain transcripts."""
        taken, source = [], self.pairing.source
        for recording in filter(self.found.files.__contains__, wanted):
            files, plain = self.found.files[recording], pairs.files.get(recording)
            is_json = any(file.name == plain and file.transcript for file in files)
            if source.timed_text or is_json or (plain is None and recording not in pairs.lines):
                taken += [recording] if self.has_cues(recording) else []
            elif (chosen := choose(files, source)) and replaces(chosen[0], plain and self.pairing.text_in(plain)):
                taken.append(recording)
            elif chosen:
                advice = f"`timed_text: {chosen[0].suffix[1:]}` on the source reads it instead"
                self._note(chosen[0].name, f"not read, since the media has a plain transcript too. {advice}")
        return taken

    def _cues(self, file: TimedFile, transcript: Transcript, turns: list[Cue], media: Location) -> list[Cue]:
        # A model or a diariser may find no speech. Empty subtitles were more likely never written.
        reason = NOT_SPEECH if file.suffix in (".json", ".rttm") else UNTRANSCRIBED
        cues = transcript.cues or [Cue(1).reject(reason, "the file has no cues")]
        for own in (cues, turns):
            number_channels(own, media)
        if transcript.are_words and transcript.cues:
            add_speakers(cues, turns)
            cues = group_words(cues)
        check_cues(cues)
        if seconds := length_of(media.path, media.member):
            if fit_to_end(cues, seconds, file.suffix in SUBTITLES, file.suffix == ".json"):
                self._note(file.name, "the last cue outlasts the recording, and is shortened to end with it")
            if any(cue.problem and cue.problem.reason == PAST_END for cue in cues):
                self._note(file.name, "cues lie past the recording's end. Check that its times fit this recording")
        if file.suffix == ".textgrid" and find_channels(cues, media):
            self._note(file.name, "each speaker has a channel of their own, and their rows take just that one")
        add_speakers(cues, turns)
        cues = settle_overlaps(cues, self.pairing.source.overlap == "merge")
        place_damaged(cues, seconds or 0)
        return sorted(cues, key=lambda cue: (cue.start, cue.line))

    def _rows(self, recording: Utterance, media: dict[str, str]) -> Iterator[_Row]:
        tree, files = self.pairing.tree, self.found.files[recording]
        file, *rivals = choose(files, self.pairing.source)
        name = media.get("audio") or media["video"]
        diarised = next((each for each in files if each.suffix == ".rttm" and file.suffix != ".rttm"), None)
        paths = [str(absolute(f"./{each.name}", tree.root)) for each in (file, diarised) if each]
        shared: dict[str, Any] = {**media, columns.RECORDING: nfc(name), columns.SOURCE_FILE: paths[0], "files": paths}
        for role, path in media.items() if tree.members else ():
            shared |= dict(zip(MEDIA_DETAILS[role], tree.members[path], strict=True))
        if rivals or not file.transcript:
            ending = file.name.rpartition("/")[2].removeprefix(recording.stem).lstrip(".")
            detail = (
                f"{listed([each.name for each in (file, *rivals)])} differ, and each could be the text of {name}. "
                f"Choose by their ending, as with `timed_text: {ending}` on the source, or name the files as the source"
            )
            yield _Row(Cue(1).reject("missing_transcript", detail), shared)
            return
        transcript = file.transcript.copy()
        turns = diarised.transcript.copy().cues if diarised and diarised.transcript else transcript.turns
        location = Location(*tree.members.get(name, (str(tree.root / name), None)))
        cues = self._cues(file, transcript, turns, location)
        self.has_text |= any(cue.text for cue in cues)
        if file.suffix == ".rttm" and not self.pairing.source.timed_text and not self.found.are_named:
            self._note(file.name, "each speaker's turn is a row. `timed_text: false` on the source keeps files whole")
        for note in transcript.notes:
            self._note(file.name, note)
        shared[columns.LANG] = transcript.lang or file.lang
        shared[columns.MODEL_LABELLED] = transcript.model_labelled or None
        shared["has_overlap"] = file.suffix == ".rttm" or self.pairing.source.overlap == "merge"
        shared["has_overlap"] |= all(cue.text is None for cue in cues)
        for cue in cues:
            if cue.speaker and file.suffix != ".stm" and _ANONYMOUS.fullmatch(cue.speaker):
                cue.speaker = f"{shared[columns.RECORDING]}/{cue.speaker}"
            yield _Row(cue, shared)

    def _orphans(self) -> Iterator[_Row]:
        for file in self.found.orphans:
            path = str(absolute(f"./{file.name}", self.pairing.tree.root))
            detail = "found no audio or video of its name, or several. `root:` on the source names the media's folder"
            for cue in (file.transcript and file.transcript.cues) or [Cue(1)]:
                yield _Row(cue.reject("no_media", detail), {columns.SOURCE_FILE: path, "files": [path]})

    def read(self, media: Mapping[Utterance, list[str]], with_orphans: bool = False) -> Iterator[Records]:
        """Yield batches of rows. `media` has the files of each recording to read."""
        rows = list(self._orphans()) if with_orphans else []
        for file in () if with_orphans else self.found.orphans:
            self._note(file.name, "some or all of the cues are not read, since no media has their recording's name")
        for recording, names in media.items():
            if len(rows) >= _BATCH_ROWS:
                yield _records(self.pairing.tree, rows)
                rows = []
            for paths in media_rows(recording, names):
                rows += self._rows(recording, paths)
            # Parsed cues take more memory than their rows.
            del self.found.files[recording]
        if rows:
            records = _records(self.pairing.tree, rows)
            records.notes += self.notes()
            yield records

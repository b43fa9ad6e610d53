"""What every kind of timed text is parsed into."""

import math
import re
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from prep.core.regex import Regex
from prep.sources.records import MALFORMED, NOT_SPEECH, UNTRANSCRIBED, Problem
from prep.text.markup import remove_markup

PAUSES = frozenset(
    ["", "sil", "sp", "pau", "h#", "<sil>", "<eps>", "<p:>", "<s>", "</s>", "!sil", "{sl}", "#", "_", "@"]
)
_NOTE = Regex(r"\[[^\[\]]*\]|\([^()]*\)|（[^（）]*）|【[^【】]*】")
_SPEECH_NOTE = Regex(
    r"(?i)inaudible|unintelligible|unclear|indistinct|indiscernible|cross-?talk|overlap|foreign|speak|talking|mumbl"
    r"|<unk>|\[unk\]|^spn$|^x{3,}$|\(\( *\)\)|\[__\]"
)
# Nothing lasts a month. Larger numbers are damage, or in another unit.
_LATEST = 30 * 86400


class Word(NamedTuple):
    """Times are seconds from the recording's start."""

    word: str
    start: float | None
    end: float | None
    score: float | None = None


@dataclass(slots=True)
class Cue:
    """A stretch of a recording: a subtitle, an interval, a word or a speaker's turn."""

    line: int
    start: float = math.nan
    end: float = math.nan
    text: str | None = None
    speaker: str | None = None
    channel: str | None = None
    """As the file names it, until it is known to be one of the recording's. Then its number from 0."""
    words: list[Word] = field(default_factory=list)
    phones: str | None = None
    confidence: float | None = None
    overlap: bool = False
    problem: Problem | None = None

    @property
    def has_span(self) -> bool:
        return 0 <= self.start < self.end < _LATEST

    def reject(self, reason: str, detail: str) -> "Cue":
        """Give it a problem, unless it has one."""
        self.problem = self.problem or Problem(reason, detail)
        return self


@dataclass
class Transcript:
    """The cues that one file has for one recording."""

    cues: list[Cue]
    are_words: bool = False
    """Each cue is a word."""
    turns: list[Cue] = field(default_factory=list)
    """Who speaks when, where that is told apart from the text."""
    lang: str | None = None
    model_labelled: bool = False
    notes: list[str] = field(default_factory=list)
    """Each ends a sentence that starts with the names of files."""

    def copy(self) -> "Transcript":
        """With cues of its own. One file may serve a recording in two formats."""
        return replace(self, cues=list(map(copy, self.cues)), turns=list(map(copy, self.turns)))


class Unparsable(ValueError):
    """A file's cues cannot be told apart."""

    def __init__(self, cause: str, line: int = 1) -> None:
        super().__init__(cause)
        self.line = line


def malformed(line: int, detail: str) -> Cue:
    return Cue(line).reject(MALFORMED, detail)


def lacks_words(text: str) -> Problem | None:
    """Return the problem of a cue that only notes a noise, or speech that nobody wrote down."""
    if text[:1].isalnum() and len(text) > 4 and text.isascii() and not text.startswith(("xxx", "XXX", "SPEAKER")):
        return None
    # `((words))` is a transcriber's best guess.
    rest = remove_markup(text if text.startswith("((") else _NOTE.sub("", text))
    if re.search(r"[^\W_]", rest) and not _SPEECH_NOTE.fullmatch(text) and text.lower() not in PAUSES:
        return None
    if _SPEECH_NOTE.search(text):
        return Problem(UNTRANSCRIBED, f"it marks speech and gives no words: {text}")
    return Problem(NOT_SPEECH, f"it has no words: {text}" if text else "it has no text")


def are_single_words(cues: list[Cue]) -> bool:
    """Whether nearly every cue is one short word. A Chinese sentence has no spaces either, but takes longer."""
    short = sum(" " not in (cue.text or "") and not cue.end - cue.start > 1 for cue in cues)
    return len(cues) > 2 and short >= 0.85 * len(cues) and all(len((cue.text or "").split()) < 4 for cue in cues)

"""NIST's STM (utterances), CTM (words) and RTTM (speakers' turns): columns parted by white space."""

from collections.abc import Callable
from itertools import takewhile

from prep.core.regex import Regex
from prep.sources.records import SKIPPED, UNTRANSCRIBED
from prep.sources.timed.cues import Cue, Transcript, Word, malformed

_STM_LABEL = Regex(r"<([^<>]*,[^<>]*|NA|[oO]|F\w_[MF]|)>")
_UNSCORED = "ignore_time_segment_in_scoring"
# A scorer accepts any of `{ um / uh / @ }`, in which @ stands for no word.
_ALTERNATIVES = Regex(r"\{ *(?:@ *|([^{}/]*))/[^{}]*\}")
# TED-LIUM numbers a word's pronunciation, as in `and(2)`, and ends a line with its id.
_UNSPOKEN = Regex(r"(?<=[^\W\d])\(\d\)(?!\S)|(?<!\S)\(\S+[-_]\d\S*\)$")
_NO_VALUE = ("na", "<na>", "null", "unknown")
# RTTM's other kinds of line.
_NO_TURN = Regex(r"(?i)SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P|SPKR-INFO")


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _given(cell: str) -> str | None:
    return None if cell.lower() in _NO_VALUE else cell


def _stm(line: int, cells: list[str]) -> tuple[str, Cue]:
    recording, channel, speaker, start, end, *words = cells
    text = " ".join(words[1:] if words and _STM_LABEL.fullmatch(words[0]) else words)
    if "{" in text or "(" in text:
        text = " ".join(_UNSPOKEN.sub("", _ALTERNATIVES.sub(r"\1", text)).split())
    cue = Cue(line, _number(start), _number(end), text, _given(speaker), channel)
    if text.lower() == _UNSCORED:
        cue.reject(SKIPPED if speaker.lower() == "inter_segment_gap" else UNTRANSCRIBED, f"it is marked {_UNSCORED}")
    return recording, cue


def _ctm(line: int, cells: list[str]) -> tuple[str, Cue]:
    recording, channel, offset, duration, word, *rest = cells
    start = _number(offset)
    end = round(start + _number(duration), 6)
    score = _number(rest[0]) if rest and _given(rest[0]) else None
    # The long form goes on with the word's type and its speaker.
    speaker = _given(rest[2]) if len(rest) > 2 else None
    # NeMo's aligner writes a whole segment as one word.
    word = _UNSPOKEN.sub("", word).replace("<space>", " ")
    words = [] if " " in word else [Word(word, start, end, score)]
    return recording, Cue(line, start, end, word, speaker, channel, words)


def _rttm(line: int, cells: list[str]) -> tuple[str, Cue] | None:
    if _NO_TURN.fullmatch(cells[0]):
        return None
    kind, recording, channel, offset, duration, _, _, *name = cells
    if kind.upper() != "SPEAKER" or not name:
        raise ValueError(kind)
    # A name with spaces in it takes several cells.
    start, speaker = _number(offset), _given(" ".join([name[0], *takewhile(str.isalpha, name[1:-2])]))
    return recording, Cue(line, start, round(start + _number(duration), 6), None, speaker, channel)


_LINES: dict[str, tuple[Callable[[int, list[str]], tuple[str, Cue] | None], str]] = {
    ".stm": (_stm, "RECORDING CHANNEL SPEAKER START END TEXT"),
    ".ctm": (_ctm, "RECORDING CHANNEL START DURATION WORD [CONFIDENCE]"),
    ".rttm": (_rttm, "SPEAKER RECORDING CHANNEL START DURATION <NA> <NA> NAME"),
}
SUFFIXES = tuple(_LINES)


def parse(text: str, suffix: str) -> dict[str, Transcript]:
    """Parse into a transcript for each recording. A bad line goes with the recording of the lines around it."""
    read, form = _LINES[suffix]
    recordings: dict[str, list[Cue]] = {}
    cues: list[Cue] = []
    is_alternative = False
    for number, line in enumerate(text.split("\n"), 1):
        if not (cells := line.split()) or cells[0].startswith((";;", "#")):
            continue
        if suffix == ".ctm" and cells[2:4] == ["*", "*"]:  # Of <ALT_BEGIN> a <ALT> b <ALT_END>, the first is read.
            is_alternative = "<ALT>" in cells
            continue
        try:
            if not is_alternative and (found := read(number, cells)):
                cues = recordings.setdefault(found[0], [] if recordings else cues)
                cues.append(found[1])
        except ValueError:
            cues.append(malformed(number, f"expected {form}, and found {line.strip()!r:.80}"))
    return {
        name: Transcript(own, are_words=suffix == ".ctm" and not any(" " in (cue.text or "") for cue in own))
        for name, own in (recordings or {"": cues}).items()
    }

"""SRT and WebVTT.

webvtt-py reads each cue's times and markup. The file is parted into cues here, since the library gives no line numbers
and passes over a damaged cue without a word.
"""

import html
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from webvtt import Caption
from webvtt.errors import MalformedCaptionError
from webvtt.models import Timestamp

from prep.core.regex import Regex
from prep.sources.timed.cues import Cue, Transcript, Unparsable, Word, are_single_words, malformed

# Also lines of times with a slip in them, which would otherwise pass for the text of the cue above.
_TIMES_LINE = Regex(r"\s*(-?\d+:\d+[:.,]\d\S*\s*([-–—=]*\s*>|[-–—,]*\s*\d+:\d+[:.,]\d)|\S*\d[:.,]\S*\s*-->|-->\s*\d)")
_TIMES = Regex(r"\s*([\d:.,]+)\s*[-–—]+ ?>\s*([\d:.,]+)(\s.*)?")
_ASIDE = Regex(r"(NOTE|STYLE|REGION)(\s|$)")
_STAMP = Regex(r"<((?:\d+:)?\d\d:\d\d\.\d{3})>")
_VOICE = Regex(r"<v(?:\.[^\s>]+)?\s+([^>]+)>")
# A ruby's reading repeats its word. The braces are SubStation's styles, which SRT files borrow with \N and \h.
_UNSPOKEN = Regex(r"<rt[^>]*>.*?(</rt>|(?=</ruby>))|\{\\[^{}]*\}|\{/?[ibu]\}|[\u200b\u200e\u200f\u202a-\u202e\ufeff]")
_NO_TAG = Regex(r"<(?!/?[A-Za-z][^<>]*>|\d+:[\d:.]+>)|<(?=(?i:unk|noise|inaudible|unintelligible)>)")
_TURN = Regex(r"^(?:(?:>>+|[-–—](?![\d-]))\s*)?(?:\[([^\[\]]{1,30})\]:\s*|((?i:speaker)[ _]?\w{1,2}):\s+)?")
_NAME = Regex(r"([A-Z][A-Z.'’-]+(?: [A-Z0-9#.'’-]+){0,2}):\s+")
# Seconds. Automatic captions show the finished line alone for a hundredth of a second.
_ADJACENT = 0.05
_LAST_WORD = 1.0


class _Block(NamedTuple):
    cue: Cue
    lines: list[str]
    """With their markup."""
    shown: list[str]


def _seconds(written: str) -> float:
    written = re.sub(r"^(\d+:\d+:\d+):(\d{3})$", r"\1.\2", written.replace(",", "."))
    whole, _, part = written.partition(".")
    return Timestamp.from_string(f"{whole}.{part[:3] or 0}").in_milliseconds() / 1000


def _plain(marked: str) -> str:
    if "<" in marked:
        marked = Caption(text=[_NO_TAG.sub("&lt;", re.sub(r"(?i)<br ?/?>", " ", marked))]).text
    words = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), marked).split()
    return " ".join(words).replace("[ __ ]", "[__]")  # YouTube's mark for a swear word


def _cue(number: int, line: str) -> Cue:
    try:
        if times := _TIMES.fullmatch(line):
            return Cue(number, _seconds(times[1]), _seconds(times[2]))
    except MalformedCaptionError:
        pass
    return malformed(number, f"expected times such as 00:01:02.500 --> 00:01:04.000, and found {line.strip()!r:.80}")


def _blocks(lines: list[str], starts: list[int], is_vtt: bool) -> Iterator[_Block]:
    for start, stop in pairwise([*starts, len(lines)]):
        body, lost = lines[start + 1 : stop], None
        # The next cue's number or name. A lone number under the times is what was said.
        if stop < len(lines) and len(body) > 1 and body[-1].strip():
            body = body[:-1] if not body[-2].strip() or (not is_vtt and body[-1].strip().isdigit()) else body
        for at in range(1, len(body)):
            if body[at - 1].strip() or not (line := body[at].strip()):
                continue
            is_number = line.isdigit() and any(map(str.strip, body[:at]))
            if is_number and "".join(body[at + 1 :]).strip():
                lost = malformed(start + at + 2, f"the cue {line} has no times")
            if is_number or (is_vtt and _ASIDE.match(line)):
                body = body[:at]
                break
        marked = [_UNSPOKEN.sub("", part) for line in body if line for part in line.replace("\\h", " ").split("\\N")]
        pairs = [(line, shown) for line in marked if (shown := _plain(line)) or "<v" in line]
        yield _Block(_cue(start + 1, lines[start]), [line for line, _ in pairs], [text for _, text in pairs if text])
        if lost:
            yield _Block(lost, [], [])


def _repeated(before: _Block, block: _Block) -> int:
    """How many of a cue's first lines stay on the screen from the cue before it."""
    count = len(block.shown)
    # A cue that moves on shows at least one new line, so two equal lines were said twice.
    is_next = block.cue.start - before.cue.end < _ADJACENT
    for lines in (*range(count - 1, 0, -1), *[count] * is_next):
        if block.shown[:lines] == before.shown[-lines:] and not any(map(_STAMP.search, block.lines[:lines])):
            return lines
    return 0


def _unrolled(blocks: list[_Block]) -> list[_Block] | None:
    """Rolling captions with each line once, in the cue that brings it. None for captions that do not roll."""
    repeats = [0, *(_repeated(*pair) for pair in pairwise(blocks))]
    rolls = sum(0 < count < len(block.shown) for count, block in zip(repeats, blocks, strict=True))
    has_echo = any(n and b.cue.end - b.cue.start < _ADJACENT for n, b in zip(repeats, blocks, strict=True))
    # One repeated line may be what was said, unless the words have times, as automatic captions give them.
    fewest = 1 if any(_STAMP.search(line) for block in blocks for line in block.lines) else 2
    if not has_echo and rolls < max(fewest, sum(len(block.shown) > 1 for block in blocks) / 2):
        return None
    fresh = [_Block(cue, lines[n:], shown[n:]) for n, (cue, lines, shown) in zip(repeats, blocks, strict=True)]
    # In YouTube's older captions a line's last word is still being said while the finished line is shown.
    for n, (before, block) in zip(repeats[1:], pairwise(fresh), strict=True):
        if n and not block.shown and _ADJACENT < block.cue.end - before.cue.end <= _LAST_WORD:
            before.cue.end = block.cue.end
    return [block for block in fresh if block.shown or block.cue.problem]


def _without_highlights(blocks: list[_Block]) -> list[_Block]:
    """Whisper's --highlight_words repeats a cue for each word, which it underlines."""
    kept = blocks[:1]
    for before, block in pairwise(blocks):
        is_same = block.shown == before.shown and abs(block.cue.start - kept[-1].cue.end) < _ADJACENT
        if is_same and block.lines != before.lines and "<u>" in "".join(block.lines + before.lines):
            kept[-1].cue.end = block.cue.end
        else:
            kept.append(block)
    return kept


def _words(cue: Cue, marked: str) -> list[Word]:
    """From the times inside a cue. Words that share one such time all get its span."""
    if len(parts := _STAMP.split(marked)) == 1:
        return []
    try:
        times = [cue.start, *map(_seconds, parts[1::2]), cue.end]
    except MalformedCaptionError:
        return []
    spans = zip(parts[::2], pairwise(times), strict=True)
    return [Word(word, start, end) for text, (start, end) in spans for word in _plain(text).split()]


def _fill(block: _Block, has_names: bool) -> Cue:
    """Give a cue its text, without the dashes and names that mark who speaks."""
    cue, marked = block.cue, " ".join(block.lines)
    names: list[str | None] = [html.unescape(name.strip()) for name in _VOICE.findall(marked)]
    texts: list[str] = []
    for line in block.shown:
        turn = _TURN.match(line)
        assert turn is not None
        name, line = turn[1] or turn[2], line[turn.end() :]
        if has_names and not name and (named := _NAME.match(line)):
            name, line = named[1], line[named.end() :]
        if name and texts and not names:
            names.append(None)
        names += [name] if name or (turn[0] and texts and "<v" not in marked) else []
        texts.append(line)
    cue.text, cue.speaker = " ".join(filter(None, texts)), names[0] if len(set(names)) == 1 else None
    cue.words = [word for word in _words(cue, marked) if word.word.strip(">-")]
    return cue


def _grow(cues: list[Cue]) -> bool:
    """Live captions show a line again with each new word. Leave each cue its new words, if these are such."""
    texts = [cue.text or "" for cue in cues]
    grown = [text.startswith(f"{before} ") for before, text in pairwise(texts)]
    if sum(grown) < max(2, len(cues) / 2):
        return False
    for cue, before, has_grown in zip(cues[1:], texts, grown, strict=False):
        cue.text = (cue.text or "")[len(before) + 1 :] if has_grown else cue.text
    return True


def _end_at_next(cues: list[Cue]) -> bool:
    """Some automatic captions show each line until the next but one starts. End those where the next starts."""
    stays = sum(
        one.start < two.start < one.end < two.end and abs(one.end - three.start) < _ADJACENT
        for one, two, three in zip(cues, cues[1:], cues[2:], strict=False)
    )
    if stays < max(2, (len(cues) - 2) / 3) or any(cue.speaker for cue in cues):
        return False
    for cue, after in pairwise(cues):
        cue.end = after.start if cue.start < after.start < cue.end else cue.end
    return True


def parse(text: str) -> Transcript:
    """Parse SRT or WebVTT. Rolling and growing captions give each word once."""
    lines, is_vtt = text.split("\n"), text.lstrip().startswith("WEBVTT")
    starts = [number for number, line in enumerate(lines) if _TIMES_LINE.match(line)]
    if not starts and text.strip() and not is_vtt:
        raise Unparsable("no line has a cue's times, such as 00:01:02,500 --> 00:01:04,000")
    header = "\n".join(lines[: starts[0]] if starts else lines)
    blocks = list(_blocks(lines, starts, is_vtt))
    blocks = _without_highlights(blocks) if "<u>" in text else blocks
    unrolled = _unrolled(blocks) if blocks else None
    # One WARNING: is more likely said than a name.
    named = [line for block in blocks for line in block.shown if _NAME.match(line.lstrip(">- "))]
    has_names = len(named) > 1 or any(line.startswith(">>") for line in named)
    cues = [_fill(block, has_names) for block in (blocks if unrolled is None else unrolled)]
    grows = _grow(cues)
    if any(cue.words for cue in cues):  # A line of one word has no time inside it.
        for cue in (cue for cue in cues if cue.text and " " not in cue.text and not cue.words):
            cue.words = [Word(cue.text or "", cue.start, cue.end)]
    rolls = unrolled is not None or grows or _end_at_next(cues)
    language = re.search(r"(?m)^Language: *(\S+)", header)
    return Transcript(
        cues,
        are_words=grows or (not rolls and are_single_words(cues)),
        lang=language[1] if language else None,
        model_labelled=rolls or ("Kind: captions" in header and any(cue.words for cue in cues)),
        notes=["the captions roll, so each line is read once, and the text counts as model-labelled"] * rolls,
    )

"""Praat's TextGrids, long and short: which tiers hold the text, and whose it is."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from prep.core.regex import Regex
from prep.sources.records import UNTRANSCRIBED
from prep.sources.tabular.cell_kinds import letters
from prep.sources.timed.cues import PAUSES, Cue, Transcript, Unparsable, Word, are_single_words, lacks_words
from prep.sources.timed.utterances import group_words

_KINDS = {
    "other": r"notes?|comments?|syll\w*|tones?|translat\w*|gloss\w*|pos|kan(-mau)?|mas|noises?|events?|misc|breaks?"
    r"|silences?|stress|pitch|prosody|morph\w*|lemmas?|vowels?|emotions?|lang(uage)?",
    "words": r"words?|wrd|ort-mau|tokens?|tokensalign|mots?|wort|wörter|palabras?",
    "phones": r"phones?|phonemes?|phonetic|phon|phn|phonalign|mau|ipa",
    "utterances": r"utt(erance)?s?|sentences?|text|trans(cript\w*)?|ort(ho\w*)?|phrases?|ipus?|speech|default",
}
_STRING = Regex(r'"(?:[^"]|"")*"')
_NUMBER = Regex(r"(?<![\w\[.])-?\d[\d.]*(?:e[-+]?\d+)?")
_CUT_SHORT = "the TextGrid has fewer tiers or intervals than it states, or a quote too few. Was it cut short?"


class _Tier(NamedTuple):
    name: str
    kind: str
    """One of `_KINDS`, `turns`, or `speaker` for a name that says nothing else."""
    speaker: str | None
    cues: list[Cue]


def _kind_and_speaker(name: str) -> tuple[str, str | None]:
    """Of a tier such as `words`, `anna - words`, `words_anna` or `anna`."""
    if re.fullmatch(r"(?i)speakers?|spk|turns?", name):
        return "turns", None
    if re.fullmatch(r"(?i)(tier ?\d*)?", name):
        return "utterances", None
    for form in ("(?:{})()", r"(?P<speaker>.+?)\s*[-_ :/@.]\s*(?:{})", r"(?:{})\s*[-_ :/@.]\s*(?P<speaker>.+)"):
        for kind, names in _KINDS.items():
            if found := re.fullmatch(form.format(names), name, re.IGNORECASE):
                return kind, found.groupdict().get("speaker")
    return "speaker", name


def _labels(text: str) -> Iterator[tuple[int, list[str]]]:
    """The line of each quoted string, and the numbers between it and the string before."""
    line, done = 1, 0
    for found in _STRING.finditer(text):
        line += text.count("\n", done, found.start())
        yield line, _NUMBER.findall(text[done : found.start()])
        line, done = line + found[0].count("\n"), found.end()


def _tiers(text: str) -> Iterator[_Tier]:
    """Parse the interval tiers. praatio gives no lines, loses minus signs and lets a file end early."""
    # It needs a long file's numbers without exponents, and no blank line but the header's.
    tidy = re.sub(r"(?m)(?<== )\d[\d.]*e[-+]?\d+(?= *$)", lambda number: f"{float(number[0]):.9f}", text)
    lines = [line.strip() for line in tidy.split("\n") if line.strip()]
    try:
        tiers = parseTextgridStr("\n".join([*lines[:2], "", *lines[2:], ""]), includeEmptyIntervals=True)["tiers"]
    except (PraatioException, ValueError, LookupError, AttributeError):
        raise Unparsable("this is no whole TextGrid in Praat's long or short text form") from None
    labels = list(_labels(text))[2:]
    stated = re.search(r"<exists>\D*(\d+)", text)
    if not stated or int(stated[1]) != len(tiers) or len(labels) != sum(2 + len(tier["entries"]) for tier in tiers):
        raise Unparsable(_CUT_SHORT, text.count("\n"))
    at = 0
    for tier in tiers:
        own = labels[at + 2 : (at := at + 2 + len(tier["entries"]))]
        if tier["class"] != "IntervalTier":
            continue
        # Before the first label stand the tier's start, end and size.
        if own and own[0][1][2:3] != [str(len(own))]:
            raise Unparsable(_CUT_SHORT, own[-1][0])
        kind, speaker = _kind_and_speaker(name := tier["name"].strip())
        cues = []
        for (line, numbers), (*_, label) in zip(own, tier["entries"], strict=True):
            try:
                start, end = map(float, numbers[-2:])
            except ValueError:
                raise Unparsable("the interval lacks its start or its end", line) from None
            if label.lower() not in PAUSES:
                cues.append(Cue(line, start, end, " ".join(label.split()), speaker))
        yield _Tier(name, kind, speaker, cues)


def _inside(parts: list[Cue], cues: list[Cue]) -> Iterator[tuple[Cue, list[Cue]]]:
    """Each cue, with the words or phones whose middle it holds."""
    parts = sorted(parts, key=lambda part: part.start + part.end)
    middles = [(part.start + part.end) / 2 for part in parts]
    for cue in cues:
        yield cue, parts[bisect_left(middles, cue.start) : bisect_left(middles, cue.end)]


def _says_the_same(tier: _Tier, known: list[_Tier]) -> bool:
    vocabulary = {letters(word) for each in known for cue in each.cues for word in (cue.text or "").split()}
    words = [letters(word) for cue in tier.cues for word in (cue.text or "").split()]
    return len(words) > len(tier.cues) and 2 * sum(word in vocabulary for word in words) > len(words)


def _utterances(tiers: list[_Tier], shared: list[_Tier], used: list[_Tier]) -> list[Cue]:
    """Make utterances of one speaker's tiers. `shared` name no speaker, and `used` gains the tiers that were read."""

    def first(*kinds: str) -> list[Cue]:
        tier = next((tier for tier in (*tiers, *shared) if tier.kind in kinds), None)
        used.extend([tier] if tier else [])
        return tier.cues if tier else []

    cues, words, phones = first("utterances", "speaker"), first("words"), first("phones")
    if not words and are_single_words(cues):
        cues, words = [], cues
    if not cues:
        cues, phones = group_words(words or phones), phones if words else []
    else:
        taken = set()
        for cue, inner in _inside(words, cues):
            cue.words = [Word(word.text or "", word.start, word.end) for word in inner]
            taken |= {word.line for word in inner}
        cues = cues if shared else cues + group_words([word for word in words if word.line not in taken])
    for cue, inner in _inside(phones, cues):
        cue.phones = " ".join(phone.text or "" for phone in inner) or None
    return cues


def _share_during(cues: list[Cue], others: list[Cue]) -> float:
    """The share of the cues' time in which one of the others lasts too."""
    times, steps = np.array(sorted(edge for cue in others for edge in ((cue.start, 1), (cue.end, -1)))).T
    so_far = np.append(0, np.cumsum(np.diff(times) * (np.cumsum(steps)[:-1] > 0)))
    spans = np.array([(cue.start, cue.end) for cue in cues])
    return float(np.diff(np.interp(spans, times, so_far)).sum() / max(np.diff(spans).sum(), 1e-9))


def _unread_speech(tiers: list[_Tier], read: list[Cue]) -> Iterator[Cue]:
    """The speech of the people whose tiers are not read, which the cues that it overlaps lack.

    A tier that only comments on what is read, such as a translation, lies mostly within it.
    """
    known = {cue.speaker for cue in read}
    for tier in tiers:
        if tier.speaker in known or tier.speaker is None or tier.kind not in ("speaker", "utterances", "words"):
            continue
        spoken = [cue for cue in tier.cues if not lacks_words(cue.text or "")]
        is_other_person = tier.kind != "speaker" and None not in known
        if is_other_person or (spoken and _share_during(spoken, read) < 0.5):
            known.add(tier.speaker)
            for cue in group_words(spoken) if tier.kind == "words" else spoken:
                yield cue.reject(UNTRANSCRIBED, f"it is speech of the tier {tier.name}, which is not read")


def parse(text: str, chosen: Collection[str] = ()) -> Transcript:
    """Parse a TextGrid. `chosen` names the tiers to read; by default their names decide."""
    tiers = every = list(_tiers(text))
    if chosen and not any(tier.name in chosen for tier in tiers):
        raise Unparsable(f"it has none of the source's `tiers`, only {', '.join(tier.name for tier in tiers)}")
    tiers = [tier for tier in tiers if tier.cues and (tier.name in chosen or not chosen)]
    tiers = [tier._replace(kind="utterances") if chosen and tier.kind == "other" else tier for tier in tiers]
    # Beside a tier of everybody's words, one with an unknown name may hold anything.
    known = [tier for tier in tiers if tier.speaker is None and tier.kind in ("words", "utterances")]
    by_speaker: dict[str | None, list[_Tier]] = {}
    for tier in tiers:
        is_doubtful = tier.kind == "speaker" and known and not chosen and not _says_the_same(tier, known)
        if tier.kind not in ("other", "turns") and not is_doubtful:
            by_speaker.setdefault(tier.speaker, []).append(tier)
    shared = by_speaker.pop(None) if len(by_speaker) > 1 and None in by_speaker else []
    used = [tier for tier in tiers if tier.kind == "turns"][:1]
    turns = [Cue(cue.line, cue.start, cue.end, speaker=cue.text) for tier in used for cue in tier.cues]
    cues: list[Cue] = []
    for speaker, own in by_speaker.items():
        # Two tiers of one name are two people's.
        twins = [tier for tier in own if tier.name == own[0].name]
        for group in [[tier] for tier in twins] if len(twins) > 1 else [own]:
            for cue in _utterances(group, shared, used):
                cue.speaker = speaker
                cues.append(cue)
    if cues:
        names = {tier.name for tier in used}
        cues += list(_unread_speech([tier for tier in every if tier.name not in names], cues))
    notes = []
    if left := [tier.name for tier in tiers if not any(tier is each for each in used)]:
        notes.append(f"the tier(s) {', '.join(left)} are not read. `tiers:` on the source names those to read")
    if cues and all(tier.kind in ("phones", "turns") for tier in used):
        notes.append("there is no tier of words, so the text is phones")
    return Transcript(cues or turns, turns=turns if cues else [], notes=notes)

"""Markup in transcripts: tags, notes on sounds, speakers' names and HTML entities. None of it is spoken."""

import html
import html.entities
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prep.core.regex import Regex

TAG = Regex(
    r"(</?[^\W\d][^<>\n\0]{0,40}>|\[[^\W\d][^\[\]\n\0]{0,40}\]|\{[^\W\d][\w-]{0,40}\}|\+\+[^\W\d][\w-]{0,40}\+\+)"
)
"""What a tokenizer takes as one label: <noise>, </unsure>, [background speech], {breath} or ++cough++."""
TAG_START = r"[<\[{+]"

_ENTITY = Regex(r"&(?:(?:amp|AMP);)*(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});")

# What transcribers and subtitlers write for a sound, or for speech that they could not make out.
_EVENT = r"""(?x)laugh(s|ing|ter|ed)?|chuckl(es?|ing)|giggl(es?|ing)|applause|applaud(s|ing)?|clap(s|ping)|cheer(s|ing)
    |cough(s|ing)?|sigh(s|ing)?|breath(s|es|ing)?|(in|ex)hal(es?|ing)|sniff(s|les|ing)?|sneez(es?|ing)|gasp(s|ing)?
    |groan(s|ing)?|grunt(s|ing)?|sob(s|bing)?|cr(ies|ying)|scream(s|ing)?|shout(s|ing)|whisper(s|ing)|yawn(s|ing)?
    |scoffs|mumbl(es|ing)|hum(s|ming)|sing(s|ing)|throat|(lip)?smack(s|ing)?|music|noises?|silence|sil|pauses?|static
    |beep(s|ing)?|bleep|ring(s|ing)|bark(s|ing)|knock(s|ing)|slams|footsteps|chatter(ing)?|cross-?talk|overlap(ping)?
    |inaudible|unintelligible|unclear|indistinct(ly)?|indiscernible|incomprehensible|hesitation|disfluency|foreign
    |snort(s|ing)?|stammer(s|ing)|stutter(s|ing)|swallow(s|ing)|gulps|moan(s|ing)|pant(s|ing)
    |whistl(es|ing)|snor(es|ing)|opens|closes|booing|interruption
    |click(s|ing)?|rustl(es|ing)|typing|buzz(es|ing)|creak(s|ing)|thud|gunshots?|sirens?
    |speak(s|ing)|sic|ph|phonetic|x{3,}
    |lachen|lacht|gelächter|beifall|applaus|musik|husten|hustet|seufzt|unverständlich|gelach|muziek|onverstaanbaar
    |rires?|applaudissements|musique|soupir|toux|bruits?|risas?|aplausos|música|ruido|ininteligible|risos|inaudível
    |risate|applausi|musica|śmiech|oklaski|muzyka|smích|potlesk|gülüşmeler|kahkahalar|alkış(lar)?|müzik|tawa|tertawa
    |смех|смеётся|смеется|аплодисменты|музыка|кашель|шум|неразборчиво|нрзб|сміх|оплески|γέλια|χειροκρότημα
    |ضحك|تصفيق|موسيقى|خنده|تشویق|موسیقی|צחוק|हँसी|हंसी|तालियाँ|संगीत|웃음|박수|음악
    |笑|笑い|笑い声|笑[声聲]|掌[声聲]|鼓掌|拍手|音[乐樂楽]|咳嗽?|噪音"""
# These may stand beside one of those in round brackets, which otherwise hold speech.
_DETAIL = r"""(?x)audience|crowd|all|both|man|woman|baby|child|people|dog|door|phone|bell|background
    |loud(ly)?|soft(ly)?|long|short
    |deep(ly)?|heav(y|ily)|quietly|nervous(ly)?|upbeat|dramatic|gentle|clear(s|ing)|lips?|play(s|ing)|continues|ends|and
    |from|mouse|paper|keyboard|in|language|speech|voices?|words?|english|french|spanish|german|s|sec|seconds?"""
_WORD = Regex(r"[^\W\d_](?:[^\W\d_]|[\u0900-\u0963]|-(?=talk))*")
_STYLES = "(?i:[ibusc]|em|strong|font|span|ruby|su[bp])"  # these may stand inside a word
_INLINE = Regex(rf"/?{_STYLES}(?:[ .].*)?|[\d:.]+")
_PLAIN_TAG = Regex(rf"<(?<!<<)/?(?!{_STYLES}>)[A-Za-z]\w{{0,40}}/?>")
_ELEMENT = Regex(r"""/?[^\W\d][\w.:-]*(?:\s+[\w:-]+\s*=.*)?\s*/?|(?:v|lang)[ .].*|\|.*\||/.*""")
_TIME = Regex(r"\d+:\d\d[\d:.,]*\s*-->.*|\d+:\d\d:\d\d[\d.,]*")
_INTRODUCES_SPEECH = ("said", "says", "asked", "is", "was", "this", "quote")
_SPEAKER = Regex(r"(?<![^\0\n])(?:SPEAKER|Speaker)[ _]?(?:\d{1,2}|[A-Z]):$")
_MAX_WORDS_OF_A_NOTE = 2


class Markup(NamedTuple):
    start: int
    end: int
    spoken: str = " "
    """What is left of it."""
    is_doubtful: bool = False
    """Only its brackets show that it is no speech."""


def decode_entities(text: str) -> str:
    """Decode `&amp;` and `&#39;`, even if escaped twice. AT&T has no semicolon, and stays."""
    return _ENTITY.sub(_character, text) if "&" in text else text


def find_markup(text: str) -> list[Markup]:
    """Find the markup in order, with no overlaps. The text may be several rows with NUL between them."""
    found = sorted(
        markup
        for first, pattern, read in _KINDS
        if first in text
        for match in re.finditer(pattern, text)
        for markup in read(match)
    )
    apart: list[Markup] = []
    for markup in found:
        if not apart or markup.start >= apart[-1].end:
            apart.append(markup)
    return apart


def remove_markup(text: str, doubtful: Counter[str] | None = None) -> str:
    """Remove the markup. `doubtful` counts the bracketed words that went with it and may have been spoken."""
    if "<" in text:  # the commonest kind, without a step in Python for each
        text = _PLAIN_TAG.sub(" ", text)
    parts: list[str] = []
    done = 0
    for start, end, spoken, is_doubtful in find_markup(text):
        parts += (text[done:start], spoken)
        done = end
        if is_doubtful and doubtful is not None:
            doubtful[text[start:end]] += 1
    return "".join([*parts, text[done:]]) if parts else text


def asides(text: str) -> list[str]:
    """The short phrases in round brackets. One that recurs is likely a note on a sound that is not listed here."""
    return re.findall(r"\([^\W\d][^()\d\0]{2,30}\)", text) if "(" in text else []


def outside_markup(text: str, change: Callable[[str], str]) -> str:
    """Apply `change` to each stretch of text between pieces of markup."""
    parts: list[str] = []
    done = 0
    for start, end, *_ in find_markup(text):
        parts += (change(text[done:start]), text[start:end])
        done = end
    return "".join([*parts, change(text[done:])])


def _character(match: re.Match[str]) -> str:
    for entity in (f"&{match[1]};", f"&{match[1].lower()};"):
        if match[1][0] == "#" or entity[1:] in html.entities.html5:
            return html.unescape(entity)
    return match[0].replace("&amp;", "&", 1) if match[0].startswith("&amp;") else match[0]


def _words(match: re.Match[str]) -> list[str]:
    return _WORD.findall(match[1].lower())


def _names_an_event(words: list[str]) -> bool:
    return any(re.fullmatch(_EVENT, word) for word in words)


def _whole(match: re.Match[str]) -> Iterator[Markup]:
    yield Markup(*match.span())


def _both_ends(match: re.Match[str]) -> Iterator[Markup]:
    yield from (Markup(match.start(), match.start() + 1), Markup(match.end() - 1, match.end()))


def _round(match: re.Match[str]) -> Iterator[Markup]:
    words = _words(match)
    if _names_an_event(words) and all(re.fullmatch(_EVENT, word) or re.fullmatch(_DETAIL, word) for word in words):
        yield Markup(*match.span())


def _square(match: re.Match[str]) -> Iterator[Markup]:
    words = _words(match)
    if laughed := re.fullmatch(r"laughter-(.+)", match[1]):  # Switchboard: a word that is said with a laugh
        yield Markup(*match.span(), f" {laughed[1]} ")
    elif _TIME.fullmatch(match[1]) or (_names_an_event(words) and len(words) <= 12):
        yield Markup(*match.span())
    elif words and len(match[1].split()) <= _MAX_WORDS_OF_A_NOTE and not match[1][0].isdigit():
        yield Markup(*match.span(), is_doubtful=not (match[1].isupper() or "_" in match[1]))


def _curly(match: re.Match[str]) -> Iterator[Markup]:
    if match[1].startswith("\\"):  # SubStation's styles
        yield Markup(*match.span(), "")
    elif re.match(r"[ACDEF] \w", match[1]):  # Switchboard: {F uh} has a code, and then speech
        yield Markup(match.start(), match.start() + 2)
    else:
        yield from _square(match)


def _angle(match: re.Match[str]) -> Iterator[Markup]:
    if _INLINE.fullmatch(match[1]) and (match[1][0].isalpha() or ":" in match[1] or match[1][0] == "/"):
        if " " not in match[1] or "=" in match[1]:
            yield Markup(*match.span(), "")
    elif _ELEMENT.fullmatch(match[1]) or (match[1][0].isalpha() and _names_an_event(_words(match))):
        yield Markup(*match.span())
    elif match.string.startswith(" [/", match.end()):  # CHAT: words that are then repeated
        return
    elif match[1][0].isalpha() and len(match[1].split()) <= _MAX_WORDS_OF_A_NOTE and "@" not in match[1]:
        yield Markup(*match.span(), is_doubtful=not match[1].isupper())


def _change_of_speaker(match: re.Match[str]) -> Iterator[Markup]:
    """Read the >> with which captions mark a new speaker, and the name that often follows."""
    words = (match[1] or "").split()
    is_name = words and words[0][0].isupper() and not any(word[0].islower() for word in words)
    is_speech = words and not (is_name and words[-1].lower() not in _INTRODUCES_SPEECH)
    yield Markup(match.start(), match.start(1) if is_speech else match.end())


def _speaker(match: re.Match[str]) -> Iterator[Markup]:
    if label := _SPEAKER.search(match.string, max(match.start() - 12, 0), match.end()):
        yield Markup(*label.span())


# A pattern that starts with one plain character passes over other text several times faster than an alternation.
# Each is compiled only once a text has that character.
_KINDS: list[tuple[str, str, Callable[[re.Match[str]], Iterator[Markup]]]] = [
    (pattern.removeprefix("\\")[0], pattern, read)
    for pattern, read in [
        (r"<(?<!<<)([^<>\s\0][^<>\n\0]{0,200})>", _angle),
        (r"\[\s*([^\[\]\s\0][^\[\]\n\0]{0,100})\]", _square),
        (r"\{\s*([^{}\s\0][^{}\n\0]{0,100})\}", _curly),
        (r"\(\(?([^()\n\0]{1,60})\)\)?", _round),
        (r"（([^（）\n\0]{1,20})）", _round),
        (r"【([^【】\n\0]{1,20})】", _round),
        (r"\*(?<!\w\*)([^*\n\0]{1,40})\*", _round),
        (r"\+\+(?<![\w+]\+\+)[^\W\d][\w-]{0,40}\+\+", _whole),
        (r"%(?<!\w%)(?i:hesitation)\b", _whole),
        (r"#(?<![^\s\0]#) [^#\d\0]+ #(?![^\s\0])", _both_ends),  # singing, or overlapping speech
        (r"&=[^\W\d][\w:]*", _whole),  # CHAT's &=laughs
        (r"\\N", _whole),  # SubStation's line break
        (r">>+(?: ?([\w.'’#-]+(?: [\w.'’#-]+){0,2}):(?!\d))?", _change_of_speaker),
        (r":(?:(?<=\d:)|(?<=[ _][A-Z]:))(?!\d)", _speaker),
    ]
]

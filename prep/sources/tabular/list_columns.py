"""Telling the columns of a list without a header from what they hold: the file, the transcript, the speaker."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from prep.core.regex import Regex
from prep.sources.paths import MEDIA, MEDIA_FILE
from prep.sources.tabular.cell_kinds import EMOTION, GENDER, NUMBER, UNSPACED, mostly

_SENTENCE_MARK = Regex(r"[.!?…]\W*$|[,。！？，、।؟]")
_INTEGER = Regex(r"[0-9]+")
_DIGIT_STRING = Regex(r"[0-9]+( [0-9]+)+")
_CODE = Regex(r"(?=.*[0-9_])[A-Za-z0-9_.#-]*[A-Za-z0-9]")
_OTHER_FILE = Regex(r"^[a-z]+://\S+$|^\S+\.(npy|npz|pt|txt|lab|json|TextGrid|png|jpg)$")
_IPA = Regex("[ˈˌːəɪʊɹɐɚɡʃʒ↑↓→]")
_KANA = Regex("[\u3040-\u30ff]{5,}")
_PINYIN = Regex(r"[a-zA-Z]+[0-5]")
# The codes that TTS toolkits use. All of ISO 639 would take too many speakers' initials for languages.
_LANGUAGE = Regex(
    r"(?i)(ar|bn|cs|da|de|el|en|es|fa|fi|fr|he|hi|hu|id|it|ja|jp|ko|kr|nl|no|pl|pt|ro|ru|sv|sw|ta|th|tr|uk|ur|vi|yue|zh)"
    r"([-_][a-z]{2,4})?"
)

_TESTED_VALUES = 32
MAY_BE_TIMES = "its numbers may be the start and the end or length of a segment"


class Naming(NamedTuple):
    names: tuple[str, ...]
    """`id` names the media file, unless there is an `audio` too."""
    has_sentences: bool = False
    """Whether the text is surely no column of labels."""
    doubt: str | None = None
    """Why the data does not settle the names."""


def _is_name(value: str) -> bool:
    """Whether a value is written as a speaker or a label is: one word, or a few with capitals."""
    if _SENTENCE_MARK.search(value):
        return False
    if UNSPACED.search(value):
        return len(value) <= 4
    words = value.split()
    return len(words) == 1 or (len(words) <= 3 and all(word[0].isupper() or word.isdigit() for word in words))


def _is_phonetic(value: str) -> bool:
    words = value.split()
    if UNSPACED.search(value):
        return False
    spelt_out = len(words) >= 4 and sum(map(len, words)) <= 2 * len(words)
    return spelt_out or bool(_IPA.search(value)) or 2 * len(_PINYIN.findall(value)) > len(words)


def _is_spelt_in_phones(value: str) -> bool:
    """Alone, `spk1` would pass for pinyin."""
    return " " in value and _is_phonetic(value)


@dataclass
class _Column:
    position: int
    cells: Sequence[str]

    @cached_property
    def values(self) -> list[str]:
        return list(filter(None, self.cells))

    def mostly(self, test: Callable[[str], object]) -> bool:
        return mostly(test, self.values[:: len(self.values) // _TESTED_VALUES + 1])

    def only(self, pattern: Regex) -> bool:
        return all(map(pattern.fullmatch, self.values))

    @cached_property
    def variety(self) -> float:
        """The share of values that are distinct."""
        return len(set(self.values)) / max(1, len(self.values))

    @cached_property
    def repeats(self) -> bool:
        return self.variety <= 0.5

    @property
    def spelling(self) -> list[str]:
        return [cell.casefold() for cell in self.cells]

    @cached_property
    def has_letters(self) -> bool:
        return any(re.search(r"[^\W\d_]", value) for value in self.values)

    @cached_property
    def is_latin(self) -> bool:
        return self.mostly(lambda value: 2 * len(re.findall("[A-Za-z]", value)) > len(re.findall(r"\w", value)))

    def is_part_of(self, keys: "_Column") -> bool:
        """Whether the files are named after these values, as they often are after their speakers."""
        pairs = [(cell, key) for cell, key in zip(self.cells, keys.cells, strict=True) if cell]
        return all(len(cell) > 1 and cell in re.split(r"[/\\_.-]", key)[:-1] for cell, key in pairs)


def _normalises(first: _Column, later: _Column) -> bool:
    """Whether the later column is the first with its numbers and abbreviations spelt out."""

    def agree(raw: str, spelt: str) -> bool:
        if raw == spelt:
            return True
        from rapidfuzz.fuzz import ratio

        words, letters = re.findall(r"[^\W\d_]+", raw.casefold()), re.sub(r"[\W\d_]+", "", spelt.casefold())
        if re.search(r"\d", raw) and 2 * sum(word in letters for word in words) >= len(words):
            return True
        is_in_kana = _KANA.fullmatch(letters) and UNSPACED.search(raw) and len(letters) >= len("".join(words))
        return bool(is_in_kana) or ratio("".join(words), letters) >= 60

    if later.mostly(_is_phonetic) and not first.mostly(_is_phonetic):
        return False
    pairs = [pair for pair in zip(first.cells, later.cells, strict=True) if all(pair)][:50]
    return 2 * sum(agree(*pair) for pair in pairs) >= len(pairs)


def _key_column(columns: list[_Column], is_known: Callable[[str], bool] | None) -> _Column | None:
    if named := [column for column in columns if column.mostly(MEDIA.search)]:
        return named[0]
    if is_known:
        hits = [len(set(filter(is_known, column.values))) for column in columns]
        if max(hits):
            return columns[hits.index(max(hits))]
    first = columns[0]
    is_key = first.position == 0 and first.mostly(re.compile(r"[^\t,;{\[]+").fullmatch) and first.variety >= 0.5
    return first if is_key else None


def _text_columns(free: list[_Column], keys: _Column) -> list[_Column]:
    """The columns that could be the transcript, narrowed by each test that leaves one."""
    tests: list[Callable[[_Column], bool]] = [
        lambda column: column.has_letters,
        lambda column: not column.only(_CODE),
        lambda column: not column.mostly(_is_name),
        lambda column: not any(map(column.only, (_LANGUAGE, GENDER, EMOTION))),
        lambda column: not column.mostly(_is_phonetic),
        lambda column: column.variety > 0.8 or (not column.repeats and column.mostly(_SENTENCE_MARK.search)),
        lambda column: not column.is_part_of(keys),
    ]
    for test in tests:
        free = list(filter(test, free)) or free
    return free


def _speaker_column(labels: list[_Column], keys: _Column) -> _Column | None:
    def is_speaker(column: _Column) -> bool:
        if column.position < keys.position:
            return column.repeats
        if column.only(_INTEGER) and max(map(len, column.values)) > 4:
            return column.repeats
        return column.variety < 0.9 or len(column.values) < 10

    named = [
        column
        for column in labels
        if column.only(_INTEGER)
        or (
            not (column.only(NUMBER) or column.mostly(_is_spelt_in_phones))
            and (column.repeats or column.mostly(_is_name))
        )
    ]
    in_names = [column for column in named if column.is_part_of(keys)]
    return next(iter(in_names or filter(is_speaker, named)), None)


def _may_be_times(numbers: list[_Column], keys: _Column) -> bool:
    """Whether numbers could be a start beside an end or a length, which would make each row a segment."""
    fractions = [column for column in numbers if not column.only(_INTEGER)]
    return len(fractions) > 1 or (len(numbers) > 1 and keys.variety < 0.8)


def name_columns(rows: Sequence[Sequence[str]], is_known: Callable[[str], bool] | None = None) -> Naming | None:
    """Name the columns of equally long rows. None if no column names files, or no other could be text.

    `is_known` says whether a value is the name of a media file that is there.
    """
    every = [_Column(position, cells) for position, cells in enumerate(zip(*rows, strict=True))]
    filled = [column for column in every if column.values]
    if not filled or not (keys := _key_column(filled, is_known)):
        return None
    names = {keys.position: "id"}
    is_file = re.compile(f"{MEDIA_FILE}|{_OTHER_FILE.pattern}").search
    free = [column for column in filled if column is not keys and not column.mostly(is_file)]
    if len(free) > 1 and free[0].position == 0 and free[0].variety == 1 and free[0].only(_CODE) and len(rows) > 1:
        names = {free.pop(0).position: "id", keys.position: "audio"}
    if not free:
        return None

    wordy = [column for column in free if column.has_letters and not column.only(_CODE)]
    pairs = (
        (first, later)
        for first, later in pairwise(wordy)
        if not (first.repeats and first.mostly(_is_name)) or first.spelling == later.spelling
    )
    raw, spelt = next((pair for pair in pairs if _normalises(*pair)), (None, None))
    text, *candidates = [spelt] if spelt else _text_columns(free, keys)
    names |= {text.position: "text"} | ({raw.position: "raw_text"} if raw else {})
    labels = [column for column in free if column.position not in names]
    for name, pattern in (("lang", _LANGUAGE), ("gender", GENDER), ("emotion", EMOTION)):
        if found := [column for column in labels if column.only(pattern)]:
            names[found[-1].position] = name
            labels.remove(found[-1])
    if speaker := _speaker_column(labels, keys):
        names[speaker.position] = "speaker"

    doubt = None
    if text.repeats and text.mostly(_is_name):
        candidates += [column for column in labels if column.only(_DIGIT_STRING) and not column.repeats]
    # A romanised reading or a translation follows the transcript, in another script.
    if candidates := [other for other in candidates if text.is_latin or not other.is_latin]:
        doubt = f"either column {text.position + 1} or column {candidates[0].position + 1} could be the transcript"
    elif (text.only(NUMBER) or text.only(_CODE)) and (text.repeats or len(free) > 1):
        doubt = f"column {text.position + 1} holds numbers or codes, and none holds words"
    elif _may_be_times([column for column in labels if column.only(NUMBER)], keys):
        doubt = MAY_BE_TIMES
    has_sentences = not text.mostly(_is_name) and text.mostly(re.compile(r"[^\W\d_]").search)
    return Naming(tuple(names.get(n, f"column_{n + 1}") for n in range(len(every))), has_sentences, doubt)

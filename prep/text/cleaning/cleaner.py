"""Transcript cleaning. Rows that share an orthography are cleaned together, a batch at a time, as one string."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.core import spill
from prep.text.batches import Texts, batches, null_mask, strings, utf8_bytes
from prep.text.case import to_lower, to_upper
from prep.text.cleaning.orthography import Orthography, orthography_of
from prep.text.cleaning.punctuation import END, STAND_IN, Stripper
from prep.text.cleaning.variants import respell, without_glyphs
from prep.text.markup import asides, decode_entities, find_markup, outside_markup, remove_markup

Form = Literal["NFC", "NFKC", "NFD", "NFKD"]
Languages = str | Sequence[str | None] | Texts | None
"""One for all rows, or each row's."""

_COMPOSED: dict[Form | None, Form] = {"NFD": "NFC", "NFKD": "NFKC"}
_MIXED_BYTES = 1 << 25  # rows in several languages are sorted this many bytes at a time
# NFKC would make 5½ into 51⁄2, and 10² into 102.
_AFTER_A_DIGIT = r"(?<=\d)(?:([¼-¾⅐-⅞])|⁻?[²³¹⁰⁴-⁹]+)"
# Punctuation that is typed for a letter, which the script around it gives away.
_TYPED_FOR_LETTERS = [
    ('"', '"(?<=[\u0591-\u05f2]")(?=[א-ת](?![א-ת]))', "״"),
    ("”", "”(?<=[\u0591-\u05f2]”)(?=[א-ת](?![א-ת]))", "״"),
    (":", ":(?<=[\u0905-\u094c]:)(?=[क-ह])", "ः"),
]
_CLICKS = {"||": "ǁ", "//": "ǁ", "|": "ǀ", "/": "ǀ", "!": "ǃ", "#": "ǂ", "=": "ǂ", "≠": "ǂ", "‡": "ǂ"}
_TYPED_CLICK = r"(?:\|\||//|[|!#=≠‡]|(?<!\w)/)(?=[^\W\d_])"


@dataclass(frozen=True)
class Cleaner:
    """Cleans transcripts with one set of `clean_text`'s options."""

    form: Form | None = "NFC"
    replacements: Sequence[tuple[re.Pattern[str], str]] = ()
    tags: Literal["remove", "keep", "text"] = "remove"
    case: Literal["lower", "upper", "keep"] = "lower"
    strip_punctuation: bool = True
    strip: str = ""
    keep: str = ""
    keep_signs: bool = True
    standard_spelling: bool = True
    apostrophe: str | None = None
    doubtful_tags: Counter[str] = field(default_factory=Counter, init=False)
    """Bracketed words that it has removed, and that may have been spoken."""
    kept_asides: Counter[str] = field(default_factory=Counter, init=False)
    """Bracketed words that it has kept, and that may be notes."""
    _strippers: dict[Orthography, Stripper] = field(default_factory=dict, init=False)

    def clean(self, texts: Texts, languages: Languages = None) -> pa.ChunkedArray:
        return spill.collect_column(self._cleaned(texts, languages), pa.string())

    def _cleaned(self, texts: Texts, languages: Languages) -> Iterator[pa.StringArray]:
        orthographies, choices = self._orthographies(languages)
        if len(orthographies) == 1:
            yield from self._clean_alike(texts, orthographies[0])
            return
        start = 0
        for part in batches(texts, _MIXED_BYTES):
            chosen = choices[start : start + len(part)]
            order = np.argsort(chosen, kind="stable")
            groups = np.split(order, np.cumsum(np.bincount(chosen))[:-1])
            done = [
                batch
                for rows, orthography in zip(groups, orthographies, strict=False)
                for batch in self._clean_alike(part.take(rows), orthography)
            ]
            places = np.empty_like(order)
            places[order] = np.arange(len(order))
            yield pa.concat_arrays(done).take(places)
            start += len(part)

    def _orthographies(self, languages: Languages) -> tuple[list[Orthography], np.ndarray]:
        """Return the distinct orthographies of the rows, and each row's position among them."""
        if languages is None or isinstance(languages, str):
            languages = [languages]
        column = languages if isinstance(languages, pa.Array | pa.ChunkedArray) else pa.array(languages, pa.string())
        column = column.cast(pa.string())
        values = pc.unique(column)
        numbered: dict[Orthography, int] = {}
        numbers = [numbered.setdefault(self._orthography(value), len(numbered)) for value in values.to_pylist()]
        if len(numbered) <= 1:
            return list(numbered) or [Orthography()], np.zeros(0, np.uint16)
        return list(numbered), np.array(numbers, np.uint16)[np.asarray(pc.index_in(column, values))]

    def _orthography(self, lang: str | None) -> Orthography:
        orthography = orthography_of(lang)
        if not self.standard_spelling:
            orthography = Orthography(casing=orthography.casing)
        return replace(orthography, apostrophe=self.apostrophe, after_o_or_g="") if self.apostrophe else orthography

    def _clean_alike(self, texts: Texts, orthography: Orthography) -> Iterator[pa.StringArray]:
        if orthography not in self._strippers:
            options = self.strip_punctuation, self.keep_signs, self.strip, self.keep
            self._strippers[orthography] = Stripper(orthography, *options)
        return (self._clean_batch(batch, self._strippers[orthography]) for batch in batches(texts))

    def _clean_batch(self, batch: pa.StringArray, strip: Stripper) -> pa.StringArray:
        text = _as_one(self._replaced(batch)) if self.replacements else decode_entities(_as_one(batch))
        if self.form and self.standard_spelling:
            text = without_glyphs(text).replace("+/-", "±")
        text = _normalized(text, _COMPOSED.get(self.form, self.form))
        if self.tags == "remove":
            text = remove_markup(text, self.doubtful_tags)
            self.kept_asides.update(asides(text))
        respelt = partial(self._respelt, orthography=strip.orthography)
        text = outside_markup(text, respelt) if self.tags == "keep" else respelt(text)
        if self.form in _COMPOSED:  # so that `strip` can name a mark
            text = _normalized(text, self.form)
        text = strip(text, [markup[:2] for markup in find_markup(text)] if self.tags == "keep" else ())
        # A change of case or a deletion can leave a letter and its mark apart.
        return _as_rows(_normalized(text, self.form), null_mask(batch))

    def _replaced(self, batch: pa.StringArray) -> pa.StringArray:
        # A replacement that names an entity must still find it.
        decode_last = any(re.search("&.+;", pattern.pattern) for pattern, _ in self.replacements)
        rows = strings(batch) if decode_last else list(map(decode_entities, strings(batch)))
        rows = [_normalized(row, self.form) for row in rows]
        for pattern, replacement in self.replacements:
            rows = [pattern.sub(replacement, row) for row in rows]
        return pa.array(list(map(decode_entities, rows)) if decode_last else rows, pa.string())

    def _respelt(self, text: str, orthography: Orthography) -> str:
        """Give each letter its one form, in the chosen case."""
        if self.standard_spelling and not text.isascii():
            for typed, pattern, letter in _TYPED_FOR_LETTERS:
                text = re.sub(pattern, letter, text) if typed in text else text
        if orthography.clicks:
            text = re.sub(_TYPED_CLICK, lambda typed: _CLICKS[typed[0]], text)
        if orthography.variants:
            text = respell(text, orthography.variants)
        if self.case == "keep":
            return text
        return (to_upper if self.case == "upper" else to_lower)(text, orthography.casing)


def normalize_column(texts: Texts, language: Languages = None) -> pa.ChunkedArray:
    """Clean as `clean_text` does by default, in one language or each row's. Scores and checks compare this form."""
    return Cleaner().clean(texts, language)


def _normalized(text: str, form: Form | None) -> str:
    if not form or text.isascii():
        return text
    if "K" in form:
        text = re.sub(_AFTER_A_DIGIT, lambda found: f"{' ' if found[1] else '^'}{found[0]}", text).replace("´", "’")
    # Row by row, because one doubtful mark makes Python take the whole string apart.
    return END.join(map(partial(unicodedata.normalize, form), text.split(END)))


def _as_one(batch: pa.StringArray) -> str:
    """Join a batch into one string, with `END` around each row."""
    if not utf8_bytes(batch)[0].all():
        batch = pc.replace_substring(batch, END, STAND_IN)
    rows = pa.ListArray.from_arrays([0, len(batch)], batch.fill_null("") if batch.null_count else batch)
    return f"{END}{pc.binary_join(rows, END)[0].as_py()}{END}"


def _as_rows(text: str, nulls: np.ndarray | None) -> pa.StringArray:
    """Undo `_as_one`."""
    data = text.encode()
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(END))
    offsets = (ends - np.arange(len(ends))).astype(np.int32)
    buffers = pa.py_buffer(offsets), pa.py_buffer(data.replace(END.encode(), b""))
    return pa.StringArray.from_buffers(
        len(ends) - 1, *buffers, None if nulls is None else pa.array(~nulls).buffers()[1]
    )

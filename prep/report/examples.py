"""Rows on the page, to read, look at and play."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow.compute as pc

from prep.checks.base import Corpus
from prep.core import columns
from prep.report.charts import ticks
from prep.report.findings import Report
from prep.report.markup import Content, Markup, data_url, tag
from prep.store.references import reference_columns
from prep.text.languages.codes import parse_language

Media = Callable[[int, str], np.ndarray]
"""From a row's position and `audio` or `video` to the array as users see it."""

_LONGEST_CLIP = 15.0
# Seconds of audio on a page, at 21 KB each. In between, the page takes about 2% of what the version's media does.
_MIN_AUDIO, _MAX_AUDIO, _MEDIA_BYTES_PER_SECOND = 100, 270, 1 << 20
_LONGEST_TEXT = 600


class Examples:
    """Draws rows for the page, within one budget of seconds of audio."""

    def __init__(self, report: Report, media: Media, rows: list[int]) -> None:
        """`rows` are all that will be shown, so that they can share the room for audio."""
        corpus = report.corpus
        self._corpus, self._media, self._short_source = corpus, media, report.short_source
        self._loaded = [
            name for name in (columns.AUDIO, columns.VIDEO) if name in reference_columns(corpus.rows.schema)
        ]
        size = sum(pc.sum(pc.struct_field(corpus.rows[name], "size")).as_py() or 0 for name in self._loaded)
        room = min(max(size / _MEDIA_BYTES_PER_SECOND, _MIN_AUDIO), _MAX_AUDIO)
        # The page of a version that is stored to be small must be small too.
        self._is_compact = columns.AUDIO in self._loaded and any(
            name in ("source", "opus")
            for name in pc.unique(pc.struct_field(corpus.rows[columns.AUDIO], "encoding")).to_pylist()
        )
        self._drawn: dict[int, Markup] = {}
        self._longest = _LONGEST_CLIP
        while np.fmin(corpus.seconds[rows], self._longest).sum() > room and self._loaded:
            self._longest *= 0.9

    @property
    def can_play(self) -> bool:
        return columns.AUDIO in self._loaded

    def show(self, row: int, detail: str = "", highlight: str = "", with_diff: bool = False, spelt: str = "") -> Markup:
        """Draw one row.

        `spelt` is what its labels spell: if that is not the transcript, it is shown too and takes the highlights.
        """
        value, lang = self._corpus.value, language_tag(self._corpus, row)
        place = self._short_source(value(columns.SOURCE_FILE, row) or "") + f":{value(columns.SOURCE_LINE, row)}"
        seconds = value(columns.DURATION, row)
        facts = [value(columns.SPLIT, row), f"{seconds:.2f} s" if seconds else None, place.removesuffix(":None")]
        text = value(columns.TEXT, row) or ""
        texts = {text: "", spelt or text: highlight}
        words = [tag("p.transcript", _marked(*each), dir="auto", lang=lang) for each in texts.items() if each[0]]
        if with_diff:
            words.append(tag("p.transcript.diff", _diff(self._corpus, row), dir="auto", lang=lang))
        about = tag(
            "div",
            tag("p.who", tag("code", value(columns.ID, row)[:200]), tag("span", " · ".join(filter(None, facts)))),
            tag("p.detail", f"{detail[0].upper()}{detail[1:_LONGEST_TEXT]}.") if detail else None,
            words,
        )
        if self._loaded and row not in self._drawn:  # a bad row is often in several findings
            self._drawn[row] = tag("div.media", self._previews(row))
        return tag("div.example", about, self._drawn.get(row))

    def _previews(self, row: int) -> Iterator[Content]:
        from prep.report import previews

        value = self._corpus.value
        if columns.VIDEO in self._loaded:
            video = self._media(row, columns.VIDEO)[: max(1, round(self._longest * value(columns.FPS, row)))]
            yield tag("img.strip", src=data_url("image/jpeg", previews.strip(video)), alt="Frames of the video")
        if columns.AUDIO in self._loaded:
            rate = value(columns.SAMPLE_RATE, row)
            samples = self._media(row, columns.AUDIO)[: round(self._longest * rate)]
            image = tag("img", src=data_url("image/jpeg", previews.spectrogram(samples)), alt="Spectrogram")
            is_cut = self._corpus.seconds[row] > self._longest
            scale = f"0 to {rate / 2000:g} kHz" + f" · first {self._longest:.1f} s" * bool(is_cut)
            marks = (tag("span", f"{khz:g}", style=f"bottom:{2e5 * khz / rate:.1f}%") for khz in ticks(rate / 2000, 5))
            yield tag("div.spectrogram", image, marks, tag("i"), tag("small", scale))
            # Coding would bury a quiet clip in its own noise, so it is stored loud and page.js turns it down again.
            gain = previews.headroom_db(samples)
            clip = previews.playable(samples * 10 ** (gain / 20) if gain else samples, rate, self._is_compact)
            source = data_url("audio/mpeg" if self._is_compact else "audio/wav", clip)
            name = f"Audio of {self._corpus.name_of(row)[:200]}"
            yield tag("audio", controls="", preload="metadata", aria_label=name, src=source)
            if gain:
                yield tag("label.gain", tag("input", type="checkbox", checked="", value=gain), f"Turn up by {gain} dB")


def language_tag(corpus: Corpus, row: int) -> str:
    """The row's language in BCP 47, by which a browser chooses glyphs and line breaks. Empty means unknown."""
    language = parse_language(str(corpus.value(columns.LANG, row) or "")) if corpus.has(columns.LANG) else None
    return "-".join(filter(None, [language.code, language.script, language.region])) if language else ""


def _marked(text: str, pattern: str) -> Iterator[Content]:
    """Yield the text with the pattern's matches highlighted. A long text is cut to the part with its first match."""
    spans = [found.span() for found in re.finditer(pattern, text) if found[0]] if pattern else []
    at = max(spans[0][0] - _LONGEST_TEXT // 2, 0) if spans and spans[0][1] > _LONGEST_TEXT else 0
    last = at + _LONGEST_TEXT
    yield "…" * bool(at)
    for start, end in spans:
        if start < last:
            yield text[at:start], tag("mark", text[start : (at := min(end, last))])
    yield text[at:last], "…" * (len(text) > last)


def _diff(corpus: Corpus, row: int) -> Iterator[Content]:
    from prep.report.diffs import word_diff

    legend = "Transcribed: ", tag("del", "only in the transcript"), " ", tag("ins", "only in the audio")
    yield tag("small", legend, lang="en", dir="ltr")
    for kind, words in word_diff(corpus, row, _LONGEST_TEXT):
        yield tag({"equal": "span", "missing": "del", "added": "ins"}[kind], words), " "

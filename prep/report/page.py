"""report.html: one file that needs no server and no network."""

import shlex
from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

import numpy as np

from prep.core import columns
from prep.report.examples import Examples, Media, language_tag
from prep.report.findings import EXAMPLES, Flagged, Report, seconds_of
from prep.report.markup import Content, Markup, tag
from prep.report.overview import overview
from prep.report.wording import length, plural, share

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; script-src 'sha256-{}'"
_PAIRS, _MISMATCHES, _TYPICAL = 2, 5, 2
_LISTED_ROWS, _LISTED_TEXT = 50, 80


def draw_page(report: Report, media: Media) -> bytes:
    """Draw the whole report as one HTML file."""
    chosen = [(item, item.worst(_example_count(item))) for item in report.flagged]
    # A corpus with nothing wrong is still worth a listen.
    typical = [] if chosen else sorted({len(report.corpus) * at // _TYPICAL for at in range(_TYPICAL)})
    shown = [row for item, rows in chosen for first in rows for row in _with_partner(item, first)]
    examples = Examples(report, media, shown + typical)
    findings = [_finding(report, item, rows, examples) for item, rows in chosen]
    sections = {"Findings": [_look_up(report), *findings] if findings else [], **overview(report)}
    sections["Some rows"] = [tag("section.card", _explore(report), map(examples.show, typical))] if typical else []
    anchors = {title: title.lower().replace(" ", "-") for title in sections if sections[title]}
    return _document(
        report.title,
        tag("nav", (tag("a", title, href=f"#{anchor}") for title, anchor in anchors.items())),
        _verdict(report),
        ((tag("h2", title, id=anchor), sections[title]) for title, anchor in anchors.items()),
    )


def draw_failure(title: str, message: str) -> bytes:
    return _document(title, None, tag("section.card.verdict.error", tag("h1", "No report"), tag("p", message)))


def _document(title: str, links: Content, *content: Content) -> bytes:
    style, script = (Markup(Path(__file__).with_suffix(suffix).read_text("utf-8")) for suffix in (".css", ".js"))
    digest = sha256(script.encode()).digest()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY.format(b64encode(digest).decode())),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{title}: data quality"),
        tag("style", style),
    )
    top = tag("header", tag("b", "prep"), tag("span", "Data-quality report"), tag("code", title), links, id="top")
    back = tag("a.up", "↑", href="#top", aria_label="Back to the top", title="Back to the top") if links else None
    page = tag("html", head, tag("body", tag("main", top, content), back, tag("script", script)), lang="en")
    return f"<!doctype html>\n{page}\n".encode()


def _example_count(item: Flagged) -> int:
    return _PAIRS if item.finding.partner else _MISMATCHES if _has_diff(item) else EXAMPLES


def _has_diff(item: Flagged) -> bool:
    return columns.MISMATCH in item.check.needs


def _with_partner(item: Flagged, row: int) -> list[int]:
    return [row, item.finding.partner(row)] if item.finding.partner else [row]


def _pill(item: Flagged) -> Markup:
    return tag(f"span.pill.{item.check.severity}", item.check.severity)


def _verdict(report: Report) -> Markup:
    corpus = report.corpus
    gravest = next((item.check.severity for item in report.flagged if item.check.severity != "note"), "clean")
    gravest = "error" if report.gaps else gravest
    touched = int(np.count_nonzero(report.touched))
    figures = [
        (f"{len(corpus):,}", "rows kept"),
        (length(seconds_of(corpus, np.ones(len(corpus), bool))), "in all"),
        (f"{len(report.rejected):,}", "rejected"),
        (share(touched, len(corpus)), "of kept rows have an error or warning"),
        (length(seconds_of(corpus, report.touched)), "in those rows"),
    ]
    advised = {"splits:": report.split_fixes(), "stages:": list(report.fixes())}
    return tag(
        f"section.card.verdict.{gravest}",
        tag("h1", report.verdict()),
        (tag("p.gap", gap) for gap in report.gaps),
        tag("div.figures", (tag("p", tag("b", figure), words) for figure, words in figures if figure)),
        (
            (tag("h3", "To fix them, put this under ", tag("code", key)), _lines(lines))
            for key, lines in advised.items()
            if lines
        ),
        tag("p.caption", leftover) if (leftover := report.left_to_mend()) else None,
        _summary(report) if report.flagged else None,
        _error_rates(report),
        _others(report),
    )


def _lines(lines: list[str]) -> Markup:
    spans = (tag("span.comment" if line.startswith("#") else "span", f"{line}\n") for line in lines)
    return tag("div.lines", tag("pre", spans), tag("button", "Copy", type="button", aria_live="polite"))


def _with_code(text: str) -> Content:
    return [tag("code", part) if at % 2 else part for at, part in enumerate(text.split("`"))]


def _explore(report: Report) -> Content:
    if not report.corpus.pipeline:
        words = "To search and play every row, build a version with `prep init` and `prep run`, then `prep explore` it."
        return tag("p", _with_code(words))
    words = "This page holds a few rows. To search, play and correct all of them, kept or rejected, run this."
    return tag("p", words, _with_code(" Add `--store DIR` unless the version is in `./build`.")), _lines(
        [f"prep explore {shlex.quote(report.title)}"]
    )


def _look_up(report: Report) -> Markup:
    name = "Find a listed row by its id or words"
    box = tag("input", type="search", placeholder=name, aria_label=name, dir="auto")
    return tag("section.card.lookup", _explore(report), box, tag("p.caption", role="status"), tag("ul.rows"))


def _summary(report: Report) -> Markup:
    def line(item: Flagged) -> Markup:
        link = tag("a", item.check.title, href=f"#{item.check.name}")
        sizes = (f"{item.count:,}", length(item.seconds))
        cells = tag("td", _pill(item)), tag("td", link), tag("td.desktop-only", tag("code", item.check.name))
        return tag("tr", cells, (tag("td.number", size) for size in sizes))

    names = (
        tag("th"),
        tag("th", "Finding"),
        tag("th.desktop-only", "Check"),
        tag("th.number", "Rows"),
        tag("th.number", "Time"),
    )
    grave = [line(item) for item in report.flagged if item.check.severity != "note"]
    notes = [line(item) for item in report.flagged if item.check.severity == "note"]
    if len(grave) > 1:
        sizes = f"{np.count_nonzero(report.touched):,}", length(seconds_of(report.corpus, report.touched))
        words = tag("td"), tag("td", "Together, each row counted once"), tag("td.desktop-only")
        grave.append(tag("tr.total", words, (tag("td.number", size) for size in sizes)))
    if notes:
        notes.insert(
            0,
            tag(
                "tr",
                tag("th"),
                tag("th", "Notes, which the figures above leave out", colspan=3),
                tag("th.desktop-only"),
            ),
        )
    return tag("table.summary", tag("tr", names), grave, notes)


def _error_rates(report: Report) -> Iterator[Markup]:
    if report.error_rates:
        from prep.report.labels import error_rate_table

        def line(kind: str, cells: list[str]) -> Markup:
            return tag("tr", tag(kind, cells[0]), (tag(f"{kind}.number", cell) for cell in cells[1:]))

        titles, lines = error_rate_table(report.error_rates)
        yield tag("h3", "The speech recogniser against the transcripts")
        yield tag("div.scrolls", tag("table", line("th", titles), (line("td", cells) for cells in lines)))
        yield tag("p.caption", "Over the kept rows. WER leaves out those whose words have no spaces between them.")


def _others(report: Report) -> Iterator[Markup]:
    if report.passed:
        yield tag("div.checks", tag("b", "Passed"), tag("p", (tag("code.passed", name) for name in report.passed)))
    if report.skipped:
        needs = report.skipped_by_need().items()
        skipped = (tag("li", f"without {what}: ", tag("code", ", ".join(names))) for what, names in needs)
        yield tag("div.checks", tag("b", "Not run"), tag("ul", skipped))
    if report.notes:
        notes = tag("ul", (tag("li", note[:600]) for note in report.notes[:100]))
        yield tag("details", tag("summary", f"{plural(len(report.notes), 'note')} from the run"), notes)


def _finding(report: Report, item: Flagged, rows: list[int], examples: Examples) -> Markup:
    finding, corpus = item.finding, report.corpus

    find_unknown = None
    if item.check.name == "unknown_tokens":
        from prep.report.unknowns import unknown_parts

        find_unknown = unknown_parts(corpus, report.files())

    def example(row: int) -> Markup:
        first, *partner = _with_partner(item, row)
        spelt, marks = find_unknown(first) if find_unknown else ("", finding.marks(first))
        shown = examples.show(first, finding.describe(first), marks, _has_diff(item), spelt)
        return tag("div.case", shown, map(examples.show, partner))

    splits = ", ".join(f"{count:,} in {split}" for split, count in item.splits.items())
    where = f"({splits})" if len(item.splits) > 1 else f"in {min(item.splits)}"
    extent = [f"{plural(item.count, 'row')} {where}", length(item.seconds)]
    advice = _with_code(item.check.advice)
    shown = {each for row in rows for each in _with_partner(item, row) if finding.mask[each]}
    return tag(
        f"section.card.finding.{item.check.severity}",
        tag("h3", _pill(item), item.check.title, tag("code", item.check.name)),
        tag("p.caption", " · ".join(filter(None, extent))),
        tag("p", advice, f" {finding.remark}"),
        (_lines([f"# {line.place[0].upper()}{line.place[1:]}:", line.text]) for line in item.lines),
        map(example, rows),
        _other_rows(report, item, shown, examples.can_play) if len(shown) < item.count else None,
        id=item.check.name,
    )


def _other_rows(report: Report, item: Flagged, shown: set[int], can_play: bool) -> Content:
    corpus, count = report.corpus, item.count - len(shown)
    first = np.flatnonzero(item.finding.mask)[: _LISTED_ROWS + len(shown)].tolist()
    rows = [row for row in first if row not in shown][:_LISTED_ROWS]

    def line(row: int) -> Markup:
        text = corpus.value(columns.TEXT, row) or ""
        words = tag("bdi", text[:_LISTED_TEXT] + "…" * (len(text) > _LISTED_TEXT), lang=language_tag(corpus, row))
        return tag(
            "li", tag("code", corpus.value(columns.ID, row)[:200]), f" {corpus.value(columns.SPLIT, row)} ", words
        )

    said = f"{len(shown)} of its {item.count:,} rows {'can be heard' if can_play else 'are shown'} here. "
    explore = (tag("code", "prep explore"), " opens them all, and ") if corpus.pipeline else None
    listing = f"The other {plural(count, 'row')}" if len(rows) == count else f"{len(rows)} of the other {count:,} rows"
    return (
        tag("p.caption.more", said, explore, tag("code", "prep report --csv"), " lists them all."),
        tag("details", tag("summary", listing), tag("ul.rows", map(line, rows))),
    )

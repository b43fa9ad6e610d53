"""The page's description of the corpus as a whole."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.buckets.bins import Bins
from prep.checks.audio import MOS, SCORES, SNR
from prep.checks.base import Corpus
from prep.checks.characters import rare_in
from prep.checks.transcripts import letters_per_second
from prep.core import columns
from prep.report import charts
from prep.report.findings import UNDRAWABLE, RejectionGroup, Report
from prep.report.markup import Content, Markup, tag, the_rest
from prep.report.wording import length, plural, share
from prep.text.batches import list_lengths

_GROUPS, _LISTED_GROUPS = 8, 990
_LOWEST = 3
_REASONS, _MOST_REASONS = 4, 40
_COMMON_CHARACTERS, _RARE_CHARACTERS = 160, 80
_OUTLIER_VALUES = ("input", "labels")
# The first release stored an outlier's lengths only in this sentence, and its versions must still be drawn.
_OUTLIER_SENTENCE = r"(?P<labels>\d+) labels for (?P<input>\d+(?:\.\d+)?(?:e[-+]\d+)?) "


def overview(report: Report) -> dict[str, list[Markup]]:
    """Draw the sections on the whole corpus, by their titles. One with nothing to show is empty."""
    corpus, rejections = report.corpus, report.rejections()
    lengths = list(_histograms(corpus))
    return {
        "Rows and hours": [
            tag(
                "div.cards",
                _funnel(report, rejections),
                _recordings(report),
                _rejected(report, rejections) if rejections else None,
            ),
            tag("div.cards.groups", _breakdowns(report)),
        ],
        "Training mix": _mix(report),
        "Lengths": [tag("div.cards", lengths), tag("div.cards.lead", _length_plot(report), _padding(report))]
        if lengths
        else [],
        "Predicted quality": [tag("div.cards", _quality(corpus))] if corpus.has(*SCORES) else [],
        "Alphabet": [_alphabet(corpus)] if corpus.has(columns.TEXT) and corpus.letters.counts else [],
    }


def _mix(report: Report) -> list[Markup]:
    draws, problem = report.draws
    if problem:
        return [tag("div.cards.groups", tag("section.card", tag("h3", UNDRAWABLE), tag("p", problem)))]
    if not draws:
        return []
    from prep.report.mix import mix_card

    return [tag("div.cards.groups", map(mix_card, draws))]


def _card(title: str, caption: str, *content: Content) -> Markup:
    return tag("section.card", tag("h3", title), tag("p.caption", caption), content)


def _funnel(report: Report, rejections: list[RejectionGroup]) -> Markup:
    read = sum(split["read"] for split in report.splits.values())
    lines, kinds = [("read", float(read), f"{read:,}")], ["plain"]
    for stage, reasons in groupby(rejections, lambda each: each["stage"]):
        counts = [(each["rows"], each["reason"]) for each in reasons]
        if rest := sum(count for count, _ in counts[_REASONS:]):
            counts[_REASONS:] = [(rest, "other reasons")]
        lines += [(f"{stage}: {reason}", count, f"−{count:,}") for count, reason in counts]
        kinds += ["lost"] * len(counts)
    kept = len(report.corpus)
    lines.append(("kept", kept, f"{kept:,}"))
    caption = f"{share(kept, read)} are kept." if kept < read else "No row was rejected."
    return _card("From read to kept", caption, charts.bars(lines, [*kinds, "kept"]))


def _recordings(report: Report) -> Markup | None:
    if not (splits := [split["recordings"] for split in report.splits.values() if "recordings" in split]):
        return None
    count, unmeasured, whole, kept, rest = (
        sum(split[name] for split in splits) for name in ("count", "unmeasured", "seconds", "kept", "not_speech")
    )
    reasons: Counter[str] = Counter()
    for split in splits:
        reasons.update(split["reasons"])
    lost = [(f"rejected: {reason}", seconds) for reason, seconds in reasons.most_common()] or [("rejected", 0)]
    lines = [("recorded", whole), ("not speech", rest), *lost, ("kept", kept)]
    caption = f"{share(kept, whole)} of {plural(count, 'recording')} is kept. What no row covers counts as not speech."
    caption += f" The length of {unmeasured:,} could not be read." * bool(unmeasured)
    kinds = ["plain", "plain", *["lost"] * len(lost), "kept"]
    return _card("From recorded to kept", caption, charts.bars([(*line, length(line[1])) for line in lines], kinds))


def _rejected(report: Report, rejections: list[RejectionGroup]) -> Markup:
    def example(row: dict[str, str]) -> Markup:
        place = f"{row['split']} · {report.short_source(row['source'])}"
        return tag("li", tag("p.who", tag("code", row["id"][:200]), tag("span", place)), row["detail"][:400])

    def reason(each: RejectionGroup) -> Markup:
        heading = tag("code", each["reason"][:200]), f" at {each['stage']}: {plural(each['rows'], 'row')}"
        return tag("details", tag("summary", heading), tag("ul.rejected", map(example, each["examples"])))

    others = [f"{each['rows']:,}\t{each['reason'][:80]}" for each in rejections[_MOST_REASONS:][:_LISTED_GROUPS]]
    rest = the_rest(plural(len(others), "more reason"), others) if others else None
    caption = "The first few for each reason." + " prep explore opens them all." * bool(report.corpus.pipeline)
    return _card("Rejected rows", caption, map(reason, rejections[:_MOST_REASONS]), rest)


def _breakdowns(report: Report) -> Iterator[Markup]:
    corpus = report.corpus
    is_timed = not np.isnan(corpus.seconds).all()
    weights = np.nan_to_num(corpus.seconds) if is_timed else None
    in_words = length if is_timed else lambda count: plural(int(count or 0), "row")
    nouns = {
        "split": columns.SPLIT,
        "source": columns.SOURCE_FILE,
        "language": columns.LANG,
        "speaker": columns.SPEAKER,
    }
    for noun, column in nouns.items():
        if not corpus.has(column):
            continue
        codes, values = report.sources if noun == "source" else corpus.groups(column)
        shorten = report.short_source if noun == "source" else str
        sizes = np.bincount(codes, weights)
        order = np.argsort(-sizes, kind="stable")
        listed, charted = order[: _GROUPS + _LISTED_GROUPS], _GROUPS + (len(order) == _GROUPS + 1)
        names = ["(none)" if name is None else shorten(name) for name in values.take(listed).to_pylist()]
        lines = [(name, size, in_words(size)) for name, size in zip(names, sizes[listed].tolist(), strict=True)]
        rest = None
        if others := [f"{words}\t{name[:200]}" for name, _, words in lines[charted:]]:
            if unlisted := len(order) - len(listed):
                others.append(f"and {unlisted:,} more, which prep query lists")
            rest = the_rest(f"The other {len(order) - charted:,} have {in_words(sizes[order[charted:]].sum())}", others)
        caption = f"{plural(len(order) - values.null_count, noun)}."
        yield _card(f"{'Hours' if is_timed else 'Rows'} by {noun}", caption, charts.bars(lines[:charted]), rest)


def _tokens(corpus: Corpus) -> np.ndarray:
    return list_lengths(corpus.rows[columns.LABELS])


def _histograms(corpus: Corpus) -> Iterator[Markup]:
    kinds: tuple[tuple[str, str, tuple[str, ...], Callable[[Corpus], np.ndarray]], ...] = (
        ("Duration", "seconds", (columns.DURATION,), lambda corpus: corpus.seconds),
        ("Tokens", "tokens", (columns.LABELS,), _tokens),
        ("Speaking rate", "letters a second", (columns.TEXT, columns.DURATION), letters_per_second),
    )
    for title, unit, needs, measure in kinds:
        values = measure(corpus) if corpus.has(*needs) else np.zeros(0)
        if len(values := values[(values > 0) & (values < np.inf)]):
            low, mean, high = (f"{round(float(value), 1):,g}" for value in (values.min(), values.mean(), values.max()))
            yield _card(title, f"From {low} to {high}, with a mean of {mean}.", charts.histogram(values, unit))


def _quality(corpus: Corpus) -> Iterator[Markup]:
    for title, unit, column in (("MOS", "1 (bad) to 5 (excellent)", MOS), ("SNR", "dB", SNR)):
        values = corpus.numbers(column)
        if not len(scored := np.flatnonzero(np.isfinite(values))):
            continue
        order = scored[np.argsort(values[scored], kind="stable")]
        low, tenth, median, high = values[order[[0, len(order) // 10, len(order) // 2, -1]]]
        caption = f"From {low:.1f} to {high:.1f}, with a median of {median:.1f}. Nine rows in ten reach {tenth:.1f}."
        caption += " Those under 0 are drawn at 0." * bool(low < 0)
        lowest = ", ".join(f"{corpus.name_of(row)[:200]} ({values[row]:.1f})" for row in order[:_LOWEST].tolist())
        chart = charts.histogram(np.maximum(values[scored], 0), unit)
        yield _card(title, caption, chart, tag("p.caption", f"The lowest: {lowest}."))


def _seconds_per_unit(report: Report) -> float:
    return (report.bins.token_seconds if report.bins else None) or 1.0


def _outside(bins: Bins, rows: np.ndarray, corpus: Corpus, tokens: np.ndarray) -> np.ndarray:
    """Select the rows that are too long, or have too many tokens, for every bin."""
    caps = np.full(len(bins), np.inf) if bins.outputs is None else bins.outputs
    most = np.append(np.maximum.accumulate(caps[::-1])[::-1], -1)
    return rows[tokens[rows] > most[np.searchsorted(bins.inputs, corpus.seconds[rows] - 1e-6)]]


def _outlier_lengths(rejected: pa.Table) -> np.ndarray:
    """Return (input length, labels) of each row that `estimate_buckets` rejected as an outlier."""
    rows = rejected.filter(pc.equal(rejected["reason"], "outlier"))
    if not len(rows):
        return np.zeros((0, 2))
    values = rows[columns.REJECTED_VALUES] if columns.REJECTED_VALUES in rows.column_names else pa.nulls(0)
    if not pa.types.is_struct(values.type) or not set(_OUTLIER_VALUES) <= {field.name for field in values.type}:
        values = pc.extract_regex(rows["detail"].cast(pa.string()), _OUTLIER_SENTENCE)
    pairs = pa.table({name: pc.struct_field(values, name).cast(pa.float64()) for name in _OUTLIER_VALUES}).drop_null()
    return np.column_stack([column.to_numpy() for column in pairs.columns])


def _length_plot(report: Report) -> Markup | None:
    corpus = report.corpus
    timed = (corpus.seconds > 0) & (corpus.seconds < np.inf)
    if not corpus.has(columns.LABELS) or not timed.any():
        return None
    tokens, scale, bins = _tokens(corpus), _seconds_per_unit(report), None
    legend, caption = [("cells", "kept rows")], "The stronger the colour, the more rows."
    if report.bins and report.bins.caps_audio:
        given = report.bins.bins
        bins = Bins(given.inputs * scale, given.outputs)
        legend.append(("bin", plural(len(bins), "bin")))
    points = {}
    if bins is not None and len(outside := _outside(bins, np.flatnonzero(timed & ~corpus.training), corpus, tokens)):
        points["unbinned"] = np.column_stack([corpus.seconds[outside], tokens[outside]])
        legend.append(("unbinned", f"{plural(len(outside), 'evaluation row')} outside every bin, kept"))
        caption += " Bins are fitted to the training rows, so an evaluation row may lie outside them all."
    if len(outliers := _outlier_lengths(report.rejected)):
        points["outlier"] = outliers * [scale, 1]
        legend.append(("outlier", f"{plural(len(outliers), 'outlier')}, rejected"))
    for item in report.flagged:
        if item.check.name == "speaking_rate":
            points["unlikely-rate"] = np.column_stack([corpus.seconds[item.finding.mask], tokens[item.finding.mask]])
            legend.append(("unlikely-rate", f"{item.count:,} at an unlikely rate, kept"))
    plot = charts.length_plot(corpus.seconds[timed], tokens[timed], bins, points)
    keys = tag("p.legend", (tag("span", tag(f"i.{kind}"), words) for kind, words in legend))
    return _card("Tokens against duration", caption, tag("div.wide", plot), keys)


def _padding(report: Report) -> Markup | None:
    corpus = report.corpus
    chosen = corpus.training & (corpus.seconds > 0)
    if not chosen.any():
        return None
    axes = {"input": corpus.seconds[chosen]}
    if corpus.has(columns.LABELS):
        axes["output"] = _tokens(corpus)[chosen]
    lines, kinds = [], []
    for axis, values in axes.items():
        lines.append((f"{axis}, one bin", 1 - float(values.mean()) / (float(values.max()) or 1)))
        kinds.append("plain")
        if report.bins and (padding := report.bins.padding.get(axis)) is not None:
            lines.append((f"{axis}, {plural(len(report.bins.bins), 'bin')}", padding))
            kinds.append("kept")
    caption = "The share of a batch that is wasted when each training row is padded to its bin's caps."
    caption += "" if report.bins else " The stage estimate_buckets fits bins that waste less."
    return _card("Padding", caption, charts.bars([(name, value, f"{value:.1%}") for name, value in lines], kinds))


def _alphabet(corpus: Corpus) -> Markup:
    counts = corpus.letters.counts
    rare = dict.fromkeys(rare_in(corpus))
    common = sorted((char for char in counts if char not in rare), key=lambda char: -counts[char])

    def key(char: str, kind: str) -> Markup:
        code = f"U+{ord(char):04X}"
        face = tag("b", _face(char)) if _face(char) else tag("em", "space" if char == " " else code)
        return tag(
            kind,
            face,
            tag("small", f"{count:,}" if (count := counts[char]) < 1e6 else f"{count / 1e6:,.1f} M"),
            title=f"{code} {unicodedata.name(char, '')}",
        )

    keys = [key(char, "li") for char in common[:_COMMON_CHARACTERS]]
    keys += [key(char, "li.rare") for char in list(rare)[:_RARE_CHARACTERS]]
    caption = f"The commonest come first. {len(rare) or 'None'} of them {'is' if len(rare) < 2 else 'are'} rare."

    def line(char: str) -> str:
        return f"{counts[char]:,}\tU+{ord(char):04X}  {_face(char)}" + "  (rare)" * (char in rare)

    others = [*common[_COMMON_CHARACTERS:], *reversed(list(rare)[_RARE_CHARACTERS:])]
    rest = the_rest(f"The other {len(others):,}", map(line, others)) if others else None
    return _card(plural(len(counts), "character"), caption, tag("ul.alphabet", keys), rest)


def _face(char: str) -> str:
    """Return a character as it can be shown alone, or "" if it is invisible."""
    return "◌" * (unicodedata.category(char)[0] == "M") + char if char.isprintable() and char != " " else ""

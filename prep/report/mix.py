"""The page's tables of the mix that training will draw."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from prep.buckets.mixing import RowWeights, epoch_size, mix_column, mixed_weights, read_mix
from prep.checks.base import Corpus
from prep.core import columns
from prep.core.distinct import first_rows, numbered
from prep.core.errors import PrepError
from prep.report.markup import Markup, tag, the_rest
from prep.report.wording import plural, share, short_paths

_LINES, _LISTED = 40, 1000
_HEADS = ("Rows", "Of rows", "Of draws", "Of drawn time", "Passes")


def mix_cards(corpus: Corpus, written: Mapping[str, Any] | None) -> Iterator[Markup]:
    """Yield the cards for the pipeline's `train.mix`, as `written`. There are none if every row comes once an epoch."""
    if not corpus.training.any():
        return
    try:
        mix = read_mix(written)
        wanted = {columns.WEIGHT, columns.MIX, columns.SOURCE_FILE, columns.LANG, mix and mix.by}
        names = [name for name in corpus.rows.column_names if name in wanted]
        if mix is not None:
            mix_column(corpus.rows, mix.by)
        rows = corpus.rows.select(names).filter(pa.array(corpus.training))
        found = mixed_weights(rows, mix)
    except PrepError as error:
        yield tag("section.card", tag("h3", "Training cannot draw this mix"), tag("p", str(error)))
        return
    if found is None:
        return
    seconds = np.nan_to_num(corpus.seconds[corpus.training])
    if columns.WEIGHT in names:
        codes, _ = numbered(rows[columns.MIX if columns.MIX in names else columns.SOURCE_FILE])
        files = [file or "" for file in rows[columns.SOURCE_FILE].filter(first_rows(codes)).to_pylist()]
        yield _card("source", codes, short_paths(files), found, seconds)
    for name in dict.fromkeys([mix.by if mix else columns.LANG, columns.LANG]):
        if name in names and rows[name].null_count < len(rows):
            codes, values = numbered(mix_column(rows, name))
            labels = ["(none)" if value is None else str(value) for value in values.to_pylist()]
            title = f"{name}, at temperature {mix.temperature:g}" if mix and name == mix.by else name
            yield _card(title, codes, labels, found, seconds)


def _card(title: str, codes: np.ndarray, labels: list[str], mixed: RowWeights, seconds: np.ndarray) -> Markup:
    weights, size = mixed.weights, epoch_size(*mixed)
    counts, drawn, time = (np.bincount(codes, values) for values in (None, weights, weights * seconds))

    def line(at: int) -> Markup:
        cells = (
            f"{counts[at]:,}",
            share(counts[at], len(codes)),
            share(drawn[at], 1),
            share(time[at], time.sum()) if time.any() else "",
            f"{drawn[at] * size / counts[at]:,.2f}",
        )
        return tag("tr", tag("td", labels[at][:200]), (tag("td.number", cell) for cell in cells))

    order = np.argsort(-drawn, kind="stable").tolist()
    caption = f"Passes says how often an epoch of {plural(size, 'draw')} goes through those rows."
    others = [f"{share(drawn[at], 1)}\t{labels[at][:80]}" for at in order[_LINES : _LINES + _LISTED]]
    summary = f"The draws of {len(others):,} more" + f", of {len(order):,} in all" * (len(order) > _LINES + _LISTED)
    rest = the_rest(summary, others) if others else None
    table = tag("table", tag("tr", tag("th"), (tag("th.number", head) for head in _HEADS)), map(line, order[:_LINES]))
    return tag(
        "section.card", tag("h3", f"Draws by {title}"), tag("p.caption", caption), tag("div.scrolls", table), rest
    )

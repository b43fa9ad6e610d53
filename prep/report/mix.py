"""The mix that training will draw, as figures and as the page's tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from prep.buckets.mixing import RowWeights, epoch_size, mix_column, mixed_weights, read_mix
from prep.checks.base import Corpus
from prep.core import columns
from prep.core.distinct import first_rows, numbered
from prep.report.markup import Markup, tag, the_rest
from prep.report.wording import plural, share, short_paths

SHOWN, _LISTED = 40, 1000
HEADS = ("Rows", "Of rows", "Of draws", "Of drawn time", "Passes")


class Share(NamedTuple):
    """Of one source, or of one value of a column."""

    name: str | None
    rows: int
    of_rows: float
    of_draws: float
    of_drawn_time: float | None
    passes: float
    """How often an epoch goes through these rows."""

    def cells(self) -> list[str]:
        """Its name, and a cell for each of `HEADS`."""
        parts = (self.of_rows, self.of_draws, self.of_drawn_time)
        shares = ("" if part is None else share(part, 1) for part in parts)
        return ["(none)" if self.name is None else self.name[:200], f"{self.rows:,}", *shares, f"{self.passes:,.2f}"]


class Draws(NamedTuple):
    by: str
    temperature: float | None
    epoch_draws: int
    shares: list[Share]
    """The most drawn first."""

    @property
    def title(self) -> str:
        return f"Draws by {self.by}" + (f", at temperature {self.temperature:g}" if self.temperature else "")

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"shares": [each._asdict() for each in self.shares]}


def mix_draws(corpus: Corpus, written: Mapping[str, Any] | None) -> Iterator[Draws]:
    """Yield the tables for the pipeline's `train.mix`, as `written`. It has none if every row comes once an epoch."""
    if not corpus.training.any():
        return
    mix = read_mix(written)
    wanted = {columns.WEIGHT, columns.MIX, columns.SOURCE_FILE, columns.LANG, mix and mix.by}
    names = [name for name in corpus.rows.column_names if name in wanted]
    if mix is not None:
        mix_column(corpus.rows, mix.by)
    rows = corpus.rows.select(names).filter(pa.array(corpus.training))
    if (found := mixed_weights(rows, mix)) is None:
        return
    seconds, size = np.nan_to_num(corpus.seconds[corpus.training]), epoch_size(*found)
    if columns.WEIGHT in names:
        codes, _ = numbered(rows[columns.MIX if columns.MIX in names else columns.SOURCE_FILE])
        files = [file or "" for file in rows[columns.SOURCE_FILE].filter(first_rows(codes)).to_pylist()]
        yield Draws("source", None, size, _shares(codes, short_paths(files), found, seconds, size))
    for name in dict.fromkeys([mix.by if mix else columns.LANG, columns.LANG]):
        if name in names and rows[name].null_count < len(rows):
            codes, values = numbered(mix_column(rows, name))
            labels = [None if value is None else str(value) for value in values.to_pylist()]
            temperature = mix.temperature if mix and name == mix.by else None
            yield Draws(name, temperature, size, _shares(codes, labels, found, seconds, size))


def _shares(
    codes: np.ndarray, labels: Sequence[str | None], mixed: RowWeights, seconds: np.ndarray, size: int
) -> list[Share]:
    counts, drawn, time = (np.bincount(codes, values) for values in (None, mixed.weights, mixed.weights * seconds))
    times = (time / time.sum()).tolist() if time.any() else [None] * len(time)
    shares = (
        Share(label, count, count / len(codes), part, of_time, part * size / count)
        for label, count, part, of_time in zip(labels, counts.tolist(), drawn.tolist(), times, strict=True)
    )
    return sorted(shares, key=lambda each: -each.of_draws)


def mix_card(draws: Draws) -> Markup:
    def line(each: Share) -> Markup:
        name, *cells = each.cells()
        return tag("tr", tag("td", name), (tag("td.number", cell) for cell in cells))

    shares = draws.shares
    caption = f"Passes says how often an epoch of {plural(draws.epoch_draws, 'draw')} goes through those rows."
    others = [f"{share(each.of_draws, 1)}\t{each.cells()[0][:80]}" for each in shares[SHOWN : SHOWN + _LISTED]]
    summary = f"The draws of {len(others):,} more" + f", of {len(shares):,} in all" * (len(shares) > SHOWN + _LISTED)
    rest = the_rest(summary, others) if others else None
    table = tag("table", tag("tr", tag("th"), (tag("th.number", head) for head in HEADS)), map(line, shares[:SHOWN]))
    return tag("section.card", tag("h3", draws.title), tag("p.caption", caption), tag("div.scrolls", table), rest)

"""Charts as inline SVG, whose size does not depend on the number of rows."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from prep.buckets.bins import Bins
from prep.report.markup import Content, Markup, tag
from prep.report.wording import plural

_LEFT, _RIGHT, _TOP, _BOTTOM = 42, 12, 18, 36
_BARS = 40
_CELLS = (72, 44)
_MAX_POINTS = 300
_SAMPLED = 100_000
_BATCH_ROWS = 1 << 20


def axis_step(span: float, parts: int) -> float:
    """Return the least of 1, 2, 5, 10 and so on that covers the span in so many parts."""
    power = 10.0 ** math.floor(math.log10(span / parts))
    return next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= parts)


def _short(number: float) -> str:
    return next(
        (f"{number / size:g}{sign}" for size, sign in ((1e6, "M"), (1e3, "k")) if number >= size), f"{number:g}"
    )


def _axis_limit(values: np.ndarray) -> float:
    """Choose where an axis ends, so that a few outliers do not flatten the rest."""
    sample = np.sort(values[:: len(values) // _SAMPLED + 1])
    return max(min(float(values.max()), 2 * float(sample[int(0.95 * len(sample))])), 1e-3)


class _Frame(NamedTuple):
    x_top: float
    y_top: float
    width: int
    height: int
    x_last: float = math.inf
    """Where the scale ends, if before the frame does."""

    def x(self, value: float) -> float:
        return round(_LEFT + min(value / self.x_top, 1) * (self.width - _LEFT - _RIGHT), 1)

    def y(self, value: float) -> float:
        return round(self.height - _BOTTOM - min(value / self.y_top, 1) * (self.height - _TOP - _BOTTOM), 1)

    def box(self, kind: str, xs: Sequence[float], ys: Sequence[float], *inside: Content, **more: float) -> Markup:
        left, top = self.x(xs[0]), self.y(ys[1])
        return tag(
            f"rect.{kind}", inside, x=left, y=top, width=self.x(xs[1]) - left, height=self.y(ys[0]) - top, **more
        )

    def draw(self, x_name: str, y_name: str, marks: Content) -> Markup:
        box = f"0 0 {self.width} {self.height}"
        return tag(
            "svg", self._axes(x_name, y_name), marks, viewBox=box, role="img", aria_label=f"{y_name} by {x_name}"
        )

    def _axes(self, x_name: str, y_name: str) -> Iterator[Markup]:
        for value in np.arange(0, self.y_top * 1.001, max(axis_step(self.y_top, 5), 1)).tolist():
            yield tag("line.grid", x1=_LEFT, x2=self.width - _RIGHT, y1=self.y(value), y2=self.y(value))
            yield tag("text", _short(value), x=_LEFT - 6, y=self.y(value) + 4, text_anchor="end")
        for value in np.arange(0, min(self.x_top, self.x_last) * 1.001, axis_step(self.x_top, 7)).tolist():
            yield tag("text", _short(value), x=self.x(value), y=self.y(0) + 15, text_anchor="middle")
        yield tag("text", x_name, x=self.x(self.x_top / 2), y=self.height - 4, text_anchor="middle")
        yield tag("text", y_name, x=2, y=9)


def histogram(values: np.ndarray, unit: str) -> Markup:
    """Draw a histogram of finite values that are not negative. Those beyond the axis get a labelled bar apart."""
    limit = _axis_limit(values)
    step = max(axis_step(limit, _BARS), 1 if values.dtype.kind == "i" else 0)
    bars = int(limit / step) + 1
    *counts, beyond = np.bincount(np.minimum(values / step, bars).astype(np.uint8), minlength=bars + 1).tolist()
    frame = _Frame((bars + 3 * bool(beyond)) * step, max(*counts, beyond), 360, 200, bars * step)

    def bar(kind: str, at: int, count: int, words: str) -> Markup:
        # One row in millions must still show.
        heights = (0, max(count, frame.y_top / 100))
        return frame.box(kind, (at * step, (at + 0.88) * step), heights, tag("title", words))

    marks = [
        bar("bar", at, count, f"{at * step:g} to {(at + 1) * step:g}: {plural(count, 'row')}")
        for at, count in enumerate(counts)
        if count
    ]
    if beyond:
        words = f"{plural(beyond, 'row')} beyond the axis, up to {round(float(values.max()), 1):,g}"
        x = frame.x((bars + 2.44) * step)
        marks += [
            tag("line.beyond", x1=x, x2=x, y1=_TOP - 4, y2=frame.y(0)),
            bar("beyond", bars + 2, beyond, words),
            tag("text.beyond", words, x=frame.x(frame.x_top), y=9, text_anchor="end"),
        ]
    return frame.draw(unit, "rows", marks)


def ticks(top: float, parts: int) -> list[float]:
    """Round numbers between 0 and `top`, without either."""
    step = axis_step(top, parts)
    return np.arange(step, 0.95 * top, step).tolist()


def length_plot(seconds: np.ndarray, tokens: np.ndarray, bins: Bins | None, points: dict[str, np.ndarray]) -> Markup:
    """Draw tokens against duration as a density.

    `bins` are in seconds, and `points` maps a kind of row to its pairs.
    """
    frame = _Frame(1.05 * _axis_limit(seconds), 1.3 * _axis_limit(tokens) + 1, 640, 380)
    wide, high = frame.x_top / _CELLS[0], max(frame.y_top // _CELLS[1], 1)
    shape = _CELLS[0], math.ceil(frame.y_top / high)
    counts = np.zeros(math.prod(shape), np.int64)
    for start in range(0, len(seconds), _BATCH_ROWS):
        part = slice(start, start + _BATCH_ROWS)
        cells = np.ravel_multi_index(
            ((seconds[part] / wide).astype(int), (tokens[part] / high).astype(int)), shape, "clip"
        )
        counts += np.bincount(cells, minlength=len(counts))
    marks = []
    shades = np.ceil(5 * np.log1p(counts) / np.log1p(counts.max())).reshape(shape)
    width, height = frame.x(wide) - frame.x(0), frame.y(0) - frame.y(high)
    for shade in range(1, 6):
        corners = (f"M{frame.x(x * wide)} {frame.y(y * high)}" for x, y in np.argwhere(shades == shade).tolist())
        outline = "".join(f"{corner}h{width:.1f}v-{height:.1f}h-{width:.1f}z" for corner in corners)
        marks.append(tag("path.cells", d=outline, opacity=0.15 + 0.17 * shade))
    if bins is not None:
        marks += _bin_outlines(frame, bins)
    for kind, pairs in points.items():
        for x, y in pairs[:: len(pairs) // _MAX_POINTS + 1].tolist():
            marks.append(
                tag(f"circle.{kind}", tag("title", f"{x:.2f} s, {y:.0f} tokens"), cx=frame.x(x), cy=frame.y(y), r=4)
            )
    if beyond := int(np.count_nonzero((seconds > frame.x_top) | (tokens > frame.y_top))):
        words = f"{plural(beyond, 'row')} beyond the axes, drawn at the edge"
        marks.append(tag("text.beyond", words, x=frame.x(frame.x_top), y=9, text_anchor="end"))
    return frame.draw("seconds", "tokens", marks)


def _bin_outlines(frame: _Frame, bins: Bins) -> Iterator[Markup]:
    tops = [frame.y_top] * len(bins) if bins.outputs is None else bins.outputs.tolist()
    left = right = bottom = 0.0
    for cap, top in zip(bins.inputs.tolist(), tops, strict=True):
        if cap > right:
            left, right, bottom = right, cap, 0.0
        yield frame.box("bin", (left, right), (bottom, top))
        bottom = top


def bars(rows: Sequence[tuple[str, float, str]], kinds: Sequence[str] = ()) -> Markup:
    """Draw a horizontal bar for each (name, size, size in words)."""
    top = max((size for _, size, _ in rows), default=0) or 1

    def line(at: int) -> Content:
        name, size, words = rows[at]
        fill = tag(f"i.{kinds[at]}" if kinds else "i", style=f"width:{100 * size / top:.1f}%")
        return tag("span.name", name[:200], title=name[:200]), tag("span.track", fill), tag("span.value", words)

    return tag("div.bars", map(line, range(len(rows))))

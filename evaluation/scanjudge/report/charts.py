"""Charts and slices of volumes as inline SVG. All text passes through `Markup.format`, which escapes it."""

import base64
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
from markupsafe import Markup

from scanjudge.core.types import Array
from scanjudge.io.grid import Plane

WIDTH = 520
_ROW = 30
_MOST_DOTS = 300
_BLUE_WHITE_ORANGE = np.array([[43, 108, 176], [255, 255, 255], [221, 107, 32]])


def svg(width: float, height: float, title: str, shapes: Iterable[Markup], kind: str = "chart") -> Markup:
    frame = Markup('<svg class="{}" viewBox="0 0 {:.5g} {:.5g}" role="img" aria-label="{}">{}</svg>')
    return frame.format(kind, width, height, title, Markup().join(shapes))


def _text(x: float, y: float, text: object, anchor: str = "middle", kind: str = "") -> Markup:
    return Markup('<text x="{:.1f}" y="{:.1f}" text-anchor="{}" class="{}">{}</text>').format(x, y, anchor, kind, text)


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> Markup:
    return Markup('<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}" class="{}"/>').format(x1, y1, x2, y2, kind)


def _dot(x: float, y: float, radius: float, title: str) -> Markup:
    dot = Markup('<circle cx="{:.1f}" cy="{:.1f}" r="{:.1f}" class="dot"><title>{}</title></circle>')
    return dot.format(x, y, radius, title)


def _axis(low: float, high: float, start: float, end: float) -> tuple[list[float], Callable[[float], float]]:
    """Round ticks that cover the range, and the map from a value to its place."""
    if high - low < 1e-9:
        low, high = min(low, 0), max(high, 1)
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 6)
    ticks = [step * n for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return ticks, lambda value: start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def _labels(names: Iterable[str]) -> tuple[list[str], float]:
    short = [name if len(name) <= 24 else name[:23] + "…" for name in names]
    return short, 22 + 7 * max(map(len, short))


def distributions(title: str, rows: Mapping[str, Mapping[str, float]]) -> Markup:
    """For each row: a dot per case, the quartiles as a box, and the median."""
    rows = {name: cases for name, cases in rows.items() if cases}
    if not rows:
        return Markup()
    everything = [value for cases in rows.values() for value in cases.values()]
    labels, left = _labels(rows)
    bottom = _ROW * len(rows) + 4
    ticks, x = _axis(min(everything), max(everything), left, WIDTH - 18)
    shapes = []
    for tick in ticks:
        shapes += [_line(x(tick), 0, x(tick), bottom, "grid"), _text(x(tick), bottom + 16, f"{tick:.4g}")]
    for n, (label, cases) in enumerate(zip(labels, rows.values(), strict=True)):
        y = _ROW * (n + 0.5) + 2
        low, median, high = np.quantile(list(cases.values()), [0.25, 0.5, 0.75])
        box = Markup('<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="20" rx="3" class="box"/>')
        shapes += [_text(left - 12, y + 4, label, "end", "label"), box.format(x(low), y - 10, x(high) - x(low))]
        ordered = sorted(cases, key=cases.__getitem__)
        shown = np.unique(np.linspace(0, len(ordered) - 1, _MOST_DOTS).round().astype(int))  # the extremes stay
        for k in shown:
            value = cases[ordered[k]]
            shapes.append(_dot(x(value), y + 12 * (k * 0.618 % 1 - 0.5), 2.8, f"{ordered[k]}: {value:.4g}"))
        shapes.append(_line(x(median), y - 10, x(median), y + 10, "median"))
    return svg(WIDTH, bottom + 24, title, shapes)


def lines(
    title: str, xs: Sequence[float], series: Mapping[str, Sequence[float]], x_title: str, width: float = WIDTH
) -> Markup:
    """`series` maps a CSS class to its values at `xs`."""
    return curves(title, [(kind, xs, values) for kind, values in series.items()], x_title, width)


def curves(
    title: str, series: Sequence[tuple[str, Sequence[float], Sequence[float]]], x_title: str, width: float = WIDTH
) -> Markup:
    """Each series is a CSS class, its x values and its y values. The y axis starts at zero."""
    left, bottom = 44, 170
    x_ticks, x = _axis(min(min(xs) for _, xs, _ in series), max(max(xs) for _, xs, _ in series), left, width - 20)
    y_ticks, y = _axis(0, max(max(values) for _, _, values in series), bottom, 10)
    shapes = [_text(x(t), bottom + 16, f"{t:.4g}") for t in x_ticks]
    shapes.append(_text((left + width - 20) / 2, bottom + 34, x_title))
    for t in y_ticks:
        shapes += [_line(left, y(t), width - 20, y(t), "grid"), _text(left - 8, y(t) + 4, f"{t:.3g}", "end")]
    for kind, xs, values in series:
        points = " ".join(f"{x(a):.1f},{y(b):.1f}" for a, b in zip(xs, values, strict=True))
        shapes.append(Markup('<polyline points="{}" class="series {}"/>').format(points, kind))
    return svg(width, bottom + 42, title, shapes)


class Ranked(Protocol):
    name: str
    rank_interval: list[int]
    rank_shares: list[float]


def rank_stability(entries: Sequence[Ranked]) -> Markup:
    """A blob per entry and rank, whose area is the share of resamples with that rank."""
    labels, left = _labels(entry.name for entry in entries)
    n = len(entries)
    step = min(70, 760 / n)
    bottom = _ROW * n + 4
    places = left + step * (np.arange(n) + 0.5)
    shapes = []
    for rank, x in enumerate(places, 1):
        shapes += [_line(x, 0, x, bottom, "grid"), _text(x, bottom + 16, rank)]
    for row, (label, entry) in enumerate(zip(labels, entries, strict=True)):
        y = _ROW * (row + 0.5) + 2
        low, high = np.asarray(entry.rank_interval) - 1
        shapes += [_text(left - 12, y + 4, label, "end", "label"), _line(places[low], y, places[high], y, "median")]
        for k, share in enumerate(entry.rank_shares):
            if share:
                shapes.append(_dot(places[k], y, 1 + 12 * math.sqrt(share), f"rank {k + 1}: {share:.1%}"))
    width = left + step * n + 10
    chart = svg(width, bottom + 42, "Rank stability", [*shapes, _text(left + step * n / 2, bottom + 34, "rank")])
    return Markup('<div style="max-width:{:.0f}px">{}</div>').format(1.15 * width, chart)


def heat(percent: float) -> str:
    """A background colour: blue below 100, orange above, on a logarithmic scale."""
    strength = min(1.0, abs(math.log2(max(percent, 1) / 100)) / 2)
    return f"rgba({'43,108,176' if percent < 100 else '221,107,32'},{0.7 * strength:.2f})"


def _runs(flags: Array) -> Iterable[tuple[int, int, int]]:
    """(row, start, length) of each run of true values."""
    rows, edges = np.nonzero(np.diff(flags, axis=1, prepend=False, append=False))
    return zip(rows[::2], edges[::2], edges[1::2] - edges[::2], strict=True)


def _outline(mask: Array) -> str:
    across = (f"M{x} {y}h{n}" for y, x, n in _runs(np.diff(mask, axis=0, prepend=False, append=False)))
    down = (f"M{x} {y}v{n}" for x, y, n in _runs(np.diff(mask.T, axis=0, prepend=False, append=False)))
    return "".join(across) + "".join(down)


def contours(plane: Plane, scan: Array | None = None) -> Markup:
    """Both outlines along the voxel edges, over the same slice of the `scan`, scaled to [0, 1], if there is one.

    Bit 0 of a pixel is the reference, bit 1 the prediction.
    """
    name, code, (row_mm, column_mm) = plane
    paths = [
        ("overlap", "".join(f"M{x} {y}h{n}v1h{-n}z" for y, x, n in _runs(code == 3))),
        ("outline reference", _outline(code & 1 > 0)),
        ("outline prediction", _outline(code & 2 > 0)),
    ]
    rows, columns = np.nonzero(code if code.any() else np.ones_like(code))
    ends = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]) * (column_mm, row_mm)
    side = 1.25 * float((ends[1] - ends[0]).max())
    left, top = ends.mean(axis=0) - side / 2
    drawn = Markup().join(Markup('<path class="{}" d="{}"/>').format(kind, path) for kind, path in paths)
    if scan is not None:
        drawn = _image(_levels(scan, (0, 1)), *scan.shape[::-1]) + drawn
    group = Markup('<g transform="translate({:.5g} {:.5g}) scale({:.5g} {:.5g})">{}</g>')
    moved = group.format(-left, -top, column_mm, row_mm, drawn)
    return svg(side, side, name, [moved], "slice" if scan is None else "slice scan")


def grey(plane: Plane, window: Sequence[float]) -> Markup:
    """Black at the window's lower end and white at its upper."""
    return _whole(plane, _levels(plane[1], window))


def difference(plane: Plane, limit: float) -> Markup:
    """Blue at -`limit`, white at 0 and orange at `limit`."""
    channels = [np.interp(plane[1], (-limit, 0, limit), ends) for ends in _BLUE_WHITE_ORANGE.T]
    return _whole(plane, np.stack(channels, axis=-1).round().astype(np.uint8))


def _levels(values: Array, window: Sequence[float]) -> Array:
    levels: Array = np.interp(values, window, (0, 255)).round().astype(np.uint8)
    return levels


def _whole(plane: Plane, pixels: Array) -> Markup:
    name, _, (row_mm, column_mm) = plane
    width, height = pixels.shape[1] * column_mm, pixels.shape[0] * row_mm
    return svg(width, height, name, [_image(pixels, width, height)], "slice")


def _image(pixels: Array, width: float, height: float) -> Markup:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    image = Markup('<image width="{:.5g}" height="{:.5g}" preserveAspectRatio="none" href="data:image/png;base64,{}"/>')
    return image.format(width, height, base64.b64encode(file.getvalue()).decode())

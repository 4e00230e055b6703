"""What pages draw: each `Chart`, which can also be a PDF, and slices of volumes as images."""

import base64
import io
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from scanjudge.core.types import Array
from scanjudge.io.grid import Plane
from scanjudge.report.canvas import BLUE, FONT_SIZE, INK, LINE, ORANGE, PALE_BLUE, SOFT, Chart, text_width, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDTH = 420  # a phone shows this at three quarters of its size, so that text keeps 9 px
_NAME_WIDTH, _SHORTEST_AXIS = 165, 240
_NAME_WIDTH_ON_PAPER, _TALLEST_ON_PAPER = 400, 670  # at the width of a text, this height fills a sheet
_LINE_HEIGHT = 16
_MOST_DOTS, _MOST_DOTS_IN_A_ROW = 1800, 300
_BLUE_WHITE_ORANGE = np.array([[43, 108, 176], [255, 255, 255], [221, 107, 32]])
_STYLES: dict[str, dict[str, Any]] = {
    "reference": {"color": BLUE, "linewidth": 2},
    "prediction": {"color": ORANGE, "linewidth": 2},
    "markers": {"color": ORANGE, "linewidth": 1.5, "marker": "o", "markersize": 6},
    "dots": {"color": BLUE, "linestyle": "", "marker": "o", "markersize": 4, "markeredgewidth": 0, "alpha": 0.6},
    "dashed": {"color": SOFT, "linewidth": 1.3, "linestyle": "--"},
    "dotted": {"color": SOFT, "linewidth": 1.3, "linestyle": ":"},
}
Series = tuple[str, Sequence[float], Sequence[float]]
Range = tuple[float, float]
Ticks = dict[float, str]


def round_ticks(low: float, high: float, length: float) -> Ticks:
    """They cover the range, and their labels fit side by side in that length."""
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        low, high = (min(low, 0), max(high, 0)) if high else (0, 1)
    power = math.floor(math.log10((high - low) / 6))
    for step in (factor * 10.0**power for factor in (1, 2, 5, 10, 20, 50)):
        numbers = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
        ticks = {step * n: f"{step * n:.11g}" for n in numbers}
        if len(ticks) <= 7 and (len(ticks) - 1) * (max(map(text_width, ticks.values())) + 14) <= length:
            return ticks
    return {end: ticks[end] for end in (min(ticks), max(ticks))}


def _doubling_ticks(first: float, high: float) -> Ticks:
    doublings = math.ceil(math.log2(max(high / first, 2)))
    stride = math.ceil(doublings / 6)
    places = [first * 2**n for n in range(0, doublings + stride, stride)]
    return {place: f"{place:g}" for place in [0, *places]}


def segments(
    axes: "Axes", start: tuple[Any, Any], end: tuple[Any, Any], colour: str, width: float, **style: Any
) -> None:
    """Lines from each (x, y) to each (x, y), as one path: an artist for each would take a hundred times as long."""
    x1, y1, x2, y2, gap = np.broadcast_arrays(*start, *end, np.nan)
    xs, ys = np.stack([x1, x2, gap], axis=-1).ravel(), np.stack([y1, y2, gap], axis=-1).ravel()
    style.setdefault("solid_capstyle", "butt")
    axes.plot(xs, ys, color=colour, linewidth=width, snap=False, scalex=False, scaley=False, **style)


def dots(axes: "Axes", xs: Array, ys: Array, colour: str, size: float, alpha: float = 1) -> None:
    """Each is a very short line with round ends, which takes a fifth of the bytes of a marker."""
    segments(axes, (xs, ys), (xs, ys + 1e-3), colour, size, solid_capstyle="round", alpha=alpha)


def by_row(
    title: str,
    names: Sequence[str],
    ticks: Callable[[float], Ticks],
    draw: Callable[["Axes", float, float], None],
    *,
    x_title: str = "",
    x_range: Range | None = None,
    grid: bool = True,
    numbered: bool = False,
    name_width: float = _NAME_WIDTH,
) -> Chart:
    """A row for each name, at y = 0, 1, ... from the top. A long name is wrapped and never cut.

    `ticks` is given the axis's length, and `draw` that and a row's height.
    """
    labels = [wrapped(name, name_width) for name in names]
    if numbered:
        labels = [[*label[:-1], f"{label[-1]} [{number}]"] for number, label in enumerate(labels, 1)]
    left = 16 + max(text_width(line) for label in labels for line in label)
    width = max(WIDTH, left + _SHORTEST_AXIS)
    heights = np.pad([_LINE_HEIGHT * len(label) for label in labels], 1, mode="edge")
    row_height = max((heights[1:] + heights[:-1]).max() / 2 + 5, 34 if len(names) <= 10 else 0)
    overhangs = [text_width(line) / 2 for label in ticks(width - left).values() for line in label.split("\n")]
    left, right = max(left, *overhangs), 6 if x_range else 6 + max(overhangs)
    length = width - left - right
    x_ticks = ticks(length)
    x_lines = wrapped(x_title, length) if x_title else []
    tick_lines = max(label.count("\n") + 1 for label in x_ticks.values())
    below = 10 + _LINE_HEIGHT * (tick_lines + len(x_lines))

    def draw_all(axes: "Axes") -> None:
        axes.set(xlim=x_range or (min(x_ticks), max(x_ticks)), ylim=(len(names) - 0.5, -0.5))
        axes.set_axis_off()  # its ticks take several times as long as plain text
        low, high = axes.get_xlim()
        bottom = len(names) - 0.5

        def write(text: str, x: float, y: float, line: float, **style: Any) -> None:
            baseline = y + (line * _LINE_HEIGHT + 0.35 * FONT_SIZE) / row_height
            axes.text(x, baseline, text, **style)

        for row, label in enumerate(labels):
            for n, line in enumerate(label):
                write(line, low - 10 * (high - low) / length, row, n - (len(label) - 1) / 2, ha="right")
        for x, tick in x_ticks.items():
            for n, line in enumerate(tick.split("\n")):
                write(line, x, bottom, n + 0.7, ha="center", color=SOFT)
        for n, line in enumerate(x_lines):
            write(line, (low + high) / 2, bottom, tick_lines + n + 0.85, ha="center", color=SOFT)
        if grid:
            segments(axes, (list(x_ticks), -0.5), (list(x_ticks), bottom), LINE, 0.8, zorder=0)
        draw(axes, length, row_height)

    height = row_height * len(names) + below + 4
    on_paper = None
    if height > _TALLEST_ON_PAPER and name_width < _NAME_WIDTH_ON_PAPER:
        style: dict[str, Any] = {"x_title": x_title, "x_range": x_range, "grid": grid, "numbered": numbered}
        on_paper = by_row(title, names, ticks, draw, **style, name_width=_NAME_WIDTH_ON_PAPER)
    return Chart(title, width, height, (left, below, right, 4), draw_all, on_paper)


def distributions(
    title: str, rows: Mapping[str, Mapping[str, float] | Collection[float]], x_title: str = ""
) -> Chart | str:
    """For each row of values: a dot per case, the quartiles as a box, and the median. Without values, nothing.

    Of very many cases, those at evenly spaced ranks get a dot, among them the lowest and the highest.
    """
    listed = {name: list(row.values() if isinstance(row, Mapping) else row) for name, row in rows.items()}
    ordered = {name: np.sort(values) for name, values in listed.items() if values}
    if not ordered:
        return ""
    lowest, q1, median, q3, highest = np.transpose([np.quantile(row, np.linspace(0, 1, 5)) for row in ordered.values()])
    most_dots = min(_MOST_DOTS_IN_A_ROW, max(_MOST_DOTS // len(ordered), 20))

    def draw(axes: "Axes", length: float, row_height: float) -> None:
        ys, half = np.arange(len(ordered)), min(0.38, 11 / row_height)
        shown = [
            row[np.unique(np.linspace(0, len(row) - 1, most_dots).round().astype(int))] for row in ordered.values()
        ]
        rng = np.random.default_rng(0)
        scattered = [y + half * rng.uniform(-0.7, 0.7, len(row)) for y, row in enumerate(shown)]
        segments(axes, (q1, ys), (q3, ys), PALE_BLUE, 2 * half * row_height)
        dots(axes, np.concatenate(shown), np.concatenate(scattered), BLUE, 5 if len(shown[0]) < 40 else 3, alpha=0.6)
        segments(axes, (median, ys - half), (median, ys + half), INK, 2)

    def ticks(length: float) -> Ticks:
        return round_ticks(lowest.min(), highest.max(), length)

    return by_row(title, list(ordered), ticks, draw, x_title=x_title)


def lines(
    title: str, xs: Sequence[float], series: Mapping[str, Sequence[float]], x_title: str, width: float = WIDTH
) -> Chart:
    """`series` maps a style to its values at `xs`."""
    return curves(title, [(style, xs, values) for style, values in series.items()], x_title, width)


def curves(
    title: str,
    series: Sequence[Series],
    x_title: str,
    width: float = WIDTH,
    *,
    x_range: Range = (math.inf, -math.inf),
    y_range: Range = (0, 0),
    log_from: float | None = None,
) -> Chart:
    """Each series is a style (reference, prediction, markers, dots, dashed or dotted), its x values and its y values.

    The axes cover the data and the ranges: give (0, 1) for a share. Beyond `log_from`, the x axis is logarithmic.
    """
    all_x, all_y = (np.concatenate([each[axis] for each in series], dtype=float) for axis in (1, 2))
    y_ticks = round_ticks(all_y.min(initial=y_range[0]), all_y.max(initial=y_range[1]), 300)
    left = 16 + max(map(text_width, y_ticks.values()))
    low, high = all_x.min(initial=x_range[0]), all_x.max(initial=x_range[1])
    x_ticks = _doubling_ticks(log_from, high) if log_from else round_ticks(low, high, width - left - 20)
    right = 6 + text_width(x_ticks[max(x_ticks)]) / 2
    x_lines = wrapped(x_title, width - left - right)
    below = 30 + _LINE_HEIGHT * len(x_lines)

    def draw(axes: "Axes") -> None:
        if log_from:
            axes.set_xscale("symlog", base=2, linthresh=log_from)
        for style, xs, ys in series:
            is_one_point = len(set(zip(xs, ys, strict=True))) == 1
            look: dict[str, Any] = {"marker": "o" if is_one_point else "", **_STYLES[style]}
            axes.plot(xs, ys, **look)
        axes.set_xticks(list(x_ticks), list(x_ticks.values()))
        axes.set_yticks(list(y_ticks), list(y_ticks.values()))
        axes.tick_params(pad=5)
        axes.set(xlim=(min(x_ticks), max(x_ticks)), ylim=(min(y_ticks), max(y_ticks)), xlabel="\n".join(x_lines))
        segments(axes, (list(x_ticks), min(y_ticks)), (list(x_ticks), max(y_ticks)), LINE, 0.8, zorder=0)
        segments(axes, (min(x_ticks), list(y_ticks)), (max(x_ticks), list(y_ticks)), LINE, 0.8, zorder=0)

    return Chart(title, width, 180 + below, (left, below, right, 10), draw)


def heat(percent: float) -> str:
    """A background colour: blue below 100, orange above, on a logarithmic scale."""
    strength = min(1.0, abs(math.log2(max(percent, 1) / 100)) / 2)
    return f"rgba({'43,108,176' if percent < 100 else '221,107,32'},{0.7 * strength:.2f})"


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
    frame = Markup('<svg class="slice" viewBox="0 0 {:.5g} {:.5g}" role="img" aria-label="{}">{}</svg>')
    return frame.format(width, height, name, _image(pixels, width, height))


def _image(pixels: Array, width: float, height: float) -> Markup:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    image = Markup('<image width="{:.5g}" height="{:.5g}" preserveAspectRatio="none" href="data:image/png;base64,{}"/>')
    return image.format(width, height, base64.b64encode(file.getvalue()).decode())

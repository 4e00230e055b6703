"""challengeR's views of a ranking (Wiesenfarth et al., 2021). Each has a row for each entry, the best at the top."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from scanjudge.ranking.views import Column, View
from scanjudge.report.canvas import BLUE, INK, LINE, ORANGE, SOFT, Chart
from scanjudge.report.charts import Ticks, by_row, distributions, dots, round_ticks, segments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHOD_LABELS = {
    "aggregate-then-rank": "score",
    "rank-then-aggregate": "case\nranks",
    "learn2reg": "rank\nscores",
    "test-then-rank": "tests",
    "pooled-ranks": "pooled\nranks",
    "normalised-sum": "scaled\nsum",
}
_MOST_WITH_P_VALUES = 5  # entries


def _counting(entries: int, length: float) -> Ticks:
    """From 1 on: every number, or every round one that has room."""
    step = next(step for step in (1, 2, 5, 10, 20, 50, 100, entries) if length * step / entries >= 24)
    return {n: str(n) for n in range(1, entries + 1) if n % step == 0 or (n == 1 and step > 2)}


def scores(column: Column) -> Chart:
    """The cases' distributions, or else each score with its interval."""
    names, x_title = column.view.names, f"{column.heading}, {column.better} is better"
    if column.case_values:
        chart = distributions(f"{column.name} by case", dict(zip(names, column.case_values, strict=True)), x_title)
        if isinstance(chart, Chart):
            return chart
    pairs = zip(column.scores, column.intervals, strict=True)
    low, high = np.transpose([interval or (score, score) for score, interval in pairs])
    rows = np.arange(len(names))

    def draw(axes: "Axes", length: float, row_height: float) -> None:
        segments(axes, (low, rows), (high, rows), INK, 1.5)
        dots(axes, np.array(column.scores), rows, BLUE, 9)

    return by_row(column.name, names, partial(round_ticks, low.min(), high.max()), draw, x_title=x_title)


def stability(view: View) -> Chart | None:
    """A blob for each entry and rank, whose area is the share of resamples with that rank, and the 95% interval."""
    entries = view.entries
    if len(entries) < 2 or entries[0].rank_interval is None:
        return None
    shares = np.array([entry.rank_shares for entry in entries])
    low, high = np.transpose(np.array([entry.rank_interval for entry in entries]))

    def draw(axes: "Axes", length: float, row_height: float) -> None:
        rows, ranks = np.nonzero(shares)
        largest = min(row_height - 4, 26, max(length / len(entries), 15))
        sizes = np.ceil(2 * largest * np.sqrt(shares[rows, ranks])) / 2
        for size in np.unique(sizes):
            dots(axes, ranks[sizes == size] + 1, rows[sizes == size], BLUE, size, alpha=0.7)
        everyone = np.arange(len(entries))
        segments(axes, (low, everyone), (high, everyone), INK, 1.2)

    ticks, x_range = partial(_counting, len(entries)), (0.4, len(entries) + 0.6)
    return by_row("Rank stability", view.names, ticks, draw, x_title="rank in a resample", x_range=x_range)


def significance(column: Column) -> Chart | None:
    """A cell is blue where the row's entry is significantly better than the column's."""
    entries = len(column.scores)
    if entries < 2:
        return None
    p = np.array(column.significance.p)
    rows, rivals = np.nonzero(~np.eye(entries, dtype=bool))
    beats = p[rows, rivals] < column.view.standings.judge.alpha

    def draw(axes: "Axes", length: float, row_height: float) -> None:
        half = 0.5 - min(0.15, entries / length)
        for cells, colour in ((beats, BLUE), (~beats, LINE)):
            xs, ys = rivals[cells] + 1, rows[cells]
            segments(axes, (xs - half, ys), (xs + half, ys), colour, row_height - 2)
        if entries <= _MOST_WITH_P_VALUES:
            for row, rival, is_blue in zip(rows.tolist(), rivals.tolist(), beats, strict=True):
                text = "<.001" if p[row, rival] < 0.001 else f"{p[row, rival]:.3f}".removeprefix("0")
                axes.text(rival + 1, row + 4 / row_height, text, ha="center", color="white" if is_blue else INK)

    return by_row(
        f"Significance map of {column.name}",
        column.view.names,
        partial(_counting, entries),
        draw,
        x_title=f"better in {column.name} than entry number",
        x_range=(0.5, entries + 0.5),
        grid=False,
        numbered=True,
    )


def methods(view: View) -> Chart | None:
    """A line for each entry through its rank under each method. It is orange if the rank changes.

    Tied entries share a place, so a dotted line leads there from each name.
    """
    by_method = view.ranks_by_method if len(view.entries) > 1 else {}
    if len(by_method) < 2:
        return None
    places = np.transpose([ranks - 1 for ranks in by_method.values()])
    rows, xs = np.arange(len(view.entries)), np.arange(len(by_method))
    moves = np.ptp(places, axis=1) > 0
    x_range = (-0.5, len(by_method) - 0.5)

    def draw(axes: "Axes", length: float, row_height: float) -> None:
        segments(axes, (x_range[0], rows), (0, places[:, 0]), SOFT, 1, linestyle=":")
        for ys, colour in ((places[~moves], SOFT), (places[moves], ORANGE)):
            segments(axes, (xs[:-1], ys[:, :-1]), (xs[1:], ys[:, 1:]), colour, 1.5)
            dots(axes, xs, ys, colour, 6)
        for row in rows.tolist():
            axes.text(x_range[1], row + 4 / row_height, str(row + 1), ha="right", color=SOFT)

    ticks: Ticks = {n: METHOD_LABELS[method] for n, method in enumerate(by_method)}
    x_title = "ranked by; the ranks are at the right"
    return by_row("Ranks by method", view.names, lambda _: ticks, draw, x_title=x_title, x_range=x_range)

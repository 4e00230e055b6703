"""challengeR's views of a ranking (Wiesenfarth et al., 2021). Each has a row for each entry, the best at the top."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from scanjudge.report.canvas import BLUE, INK, Chart
from scanjudge.report.charts import Ticks, by_row, dots, segments

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Ranked(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def rank_interval(self) -> list[int] | None: ...
    @property
    def rank_shares(self) -> list[float]: ...


def _counting(entries: int, length: float) -> Ticks:
    """From 1 on: every number, or every round one that has room."""
    step = next(step for step in (1, 2, 5, 10, 20, 50, 100, entries) if length * step / entries >= 24)
    return {n: str(n) for n in range(1, entries + 1) if n % step == 0 or (n == 1 and step > 2)}


def rank_stability(entries: Sequence[Ranked]) -> Chart:
    """A blob for each entry and rank, whose area is the share of resamples with that rank, and the 95% interval."""
    shares = np.array([entry.rank_shares for entry in entries])
    low, high = np.array([entry.rank_interval for entry in entries]).T

    def draw(axes: "Axes", length: float, row_height: float) -> None:
        rows, ranks = np.nonzero(shares)
        largest = min(row_height - 4, 26, max(length / len(entries), 15))
        sizes = np.ceil(2 * largest * np.sqrt(shares[rows, ranks])) / 2
        for size in np.unique(sizes):
            dots(axes, ranks[sizes == size] + 1, rows[sizes == size], BLUE, size, alpha=0.7)
        everyone = np.arange(len(entries))
        segments(axes, (low, everyone), (high, everyone), INK, 1.2)

    names, ticks = [entry.name for entry in entries], partial(_counting, len(entries))
    return by_row("Rank stability", names, ticks, draw, x_title="rank", x_range=(0.4, len(entries) + 0.6))

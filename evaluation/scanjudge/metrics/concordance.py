"""Harrell's concordance index (Harrell et al., 1982), in n log n steps for n cases."""

import numpy as np

from scanjudge.core.types import Array
from scanjudge.metrics.compiled import kernel


class Concordance:
    """The share of the comparable pairs in which the case with the earlier event has the higher risk.

    A pair is comparable if one case had the event, and the other's time is later, or equal with that case censored.
    Risks at most `tied_within` apart count one half. Both are as in scikit-survival and, at 0, in lifelines.
    A pair with a risk of NaN counts as wrong. Higher is better; NaN without a comparable pair.
    """

    def __init__(self, time: Array, event: Array, risk: Array, tied_within: float = 0.0) -> None:
        _, time_level = np.unique(time, return_inverse=True)
        sort_key = event - 2 * time_level  # the latest first, and at one time the censored first
        self._order = np.argsort(sort_key)
        is_new = np.diff(sort_key[self._order], prepend=2) != 0
        first_alike = np.maximum.accumulate(np.arange(len(time)) * is_new)
        # An event is comparable with the cases that stand before all events of its time.
        self._partners = np.where(event[self._order], first_alike, 0)
        self._levels, self._level_count = _risk_levels(risk[self._order], tied_within)

    def index(self, weights: Array) -> Array:
        """For each row of `weights[draw, case]`."""
        tree = np.empty(self._level_count + 1)
        rows = (row[self._order].astype(float, copy=False) for row in weights)
        return np.array([_index(row, self._partners, self._levels, tree) for row in rows])


def _risk_levels(risk: Array, tied_within: float) -> tuple[Array, int]:
    """For each case: its risk's place from 1, how many distinct risks are lower, and how many are lower or tied.

    All three are 0 for NaN. Also returns the number of distinct risks.
    """
    known = ~np.isnan(risk)
    distinct, places = np.unique(risk[known], return_inverse=True)
    levels = np.zeros((len(risk), 3), np.int32)
    lower_or_tied = _reach(distinct, tied_within)
    lower = len(distinct) - _reach(-distinct[::-1], tied_within)[::-1]
    levels[known] = np.column_stack([np.arange(1, len(distinct) + 1), lower, lower_or_tied]).astype(np.int32)[places]
    return levels, len(distinct)


def _reach(ascending: Array, tolerance: float) -> Array:
    """For each value, how many exceed it by at most `tolerance`, or not at all."""
    if not tolerance:
        return np.arange(1, len(ascending) + 1)
    reach = np.searchsorted(ascending, ascending + tolerance, side="right")
    # The sum is rounded otherwise than the difference, which is what decides.
    padded = np.append(ascending, np.inf)
    return np.asarray(reach - (padded[reach - 1] - ascending > tolerance) + (padded[reach] - ascending <= tolerance))


@kernel
def _index(weights: Array, partners: Array, levels: Array, tree: Array) -> float:
    """`tree` is a Fenwick tree of the partners' weights by their risk."""
    for node in range(len(tree)):
        tree[node] = 0.0
    added = 0
    added_weight = pairs = halves = 0.0
    for case in range(len(weights)):
        if partners[case] == 0 or weights[case] == 0:
            continue
        while added < partners[case]:
            weight = weights[added]
            added_weight += weight
            node = levels[added, 0]
            while weight != 0 and 0 < node < len(tree):
                tree[node] += weight
                node += node & -node
            added += 1
        pairs += weights[case] * added_weight
        for bound in range(1, 3):
            node = levels[case, bound]
            while node > 0:
                halves += weights[case] * tree[node]
                node -= node & -node
    return halves / (2 * pairs) if pairs > 0 else np.nan

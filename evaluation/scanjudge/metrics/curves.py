"""Scores sorted once, and the ROC and precision-recall curves that follow from them under any weights.

`weights[draw, item]` says how often each item counts: ones for the set itself, zeros and ones for a group of cases,
or the counts of a bootstrap resample. Results have one value per draw, and are NaN where they are undefined.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scanjudge.core.types import Array


def ratio(numerator: Array, denominator: Array, undefined: float = np.nan) -> Array:
    """The quotient, with `undefined` wherever the denominator is 0."""
    result = np.full(np.broadcast(numerator, denominator).shape, undefined)
    np.divide(numerator, denominator, out=result, where=denominator != 0)
    return result


def thinned(xs: Array, ys: Array) -> tuple[Array, Array]:
    """The points of a curve from 0 upwards, without those that a chart could not tell from the one before."""
    cells = np.array([np.rint(500 * each / (each.max() or 1)) for each in (xs, ys)])
    moved = np.diff(cells, prepend=-1).any(axis=0)
    return xs[moved], ys[moved]


@dataclass(frozen=True)
class Curve:
    """`true[draw, n]` positives and `false[draw, n]` negatives reach the n-th highest score; n = 0 is above all."""

    true: Array
    false: Array

    def auroc(self) -> Array:
        """The share of (positive, negative) pairs in the right order, ties counting one half."""
        area = (np.diff(self.false) * (self.true[:, 1:] + self.true[:, :-1])).sum(axis=1) / 2
        return ratio(area, self.true[:, -1] * self.false[:, -1])

    def precision(self) -> Array:
        return ratio(self.true, self.true + self.false, undefined=1.0)

    def average_precision(self, positives: Array) -> Array:
        """The sum of recall gained times precision, without interpolation. `positives` may count some never scored."""
        gains = (np.diff(self.true) * self.precision()[:, 1:]).sum(axis=1)
        return ratio(gains, positives)


@dataclass(frozen=True)
class SortedScores:
    """Items by falling score. The n-th distinct score belongs to `order[edges[n] : edges[n + 1]]`."""

    order: Array
    positive: Array  # in sorted order
    edges: Array

    @classmethod
    def of(cls, positive: Array, scores: Array) -> Self:
        order = np.argsort(scores)[::-1]
        falling, is_edge = scores[order], np.ones(len(scores) + 1, bool)
        is_edge[1:-1] = falling[1:] != falling[:-1]
        return cls(order, positive[order], np.flatnonzero(is_edge))

    def curve(self, weights: Array) -> Curve:
        in_order = weights.take(self.order, axis=1)
        true, either = np.zeros((2, len(weights), len(self.order) + 1))
        np.cumsum(in_order * self.positive, axis=1, out=true[:, 1:])
        np.cumsum(in_order, axis=1, out=either[:, 1:])
        return Curve(true.take(self.edges, axis=1), (either - true).take(self.edges, axis=1))

    def placements(self) -> Array:
        """For each item, the share of the other class that it is rightly ordered against (DeLong's components)."""
        true = np.concatenate([[0], np.cumsum(self.positive)])[self.edges]
        false = self.edges - true
        of_positive = 1 - (false[:-1] + false[1:]) / (2 * false[-1])
        of_negative = (true[:-1] + true[1:]) / (2 * true[-1])
        if len(self.edges) <= len(self.order):  # some scores are tied
            of_positive, of_negative = (np.repeat(share, np.diff(self.edges)) for share in (of_positive, of_negative))
        shares = np.empty(len(self.order))
        shares[self.order] = np.where(self.positive, of_positive, of_negative)
        return shares

"""95% intervals from a score's resamples.

Percentiles of the resamples cover too seldom where a score rests on few cases: they never leave the range of those
cases. So the resamples give the variance, skew and bias only, and the interval is built around the score itself.
SciPy is imported late, since scoring imports this module and needs none of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scanjudge.core.types import Array

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
FEWEST_CASES = 3
_TAIL = 0.025
_NORMAL_QUANTILE = 1.959964
_TRUSTED_FREEDOM = 12  # from here on, the variance of the cases is believed
_TRUSTED_FREEDOM_OF_HITS = 30
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Support:
    """How much data a score rests on."""

    cases: int  # that bear on it at all
    size: float  # a plain mean over so many cases would be as exact
    freedom: float  # of its variance
    hit_or_miss: bool = False  # each case is right or wrong, with nothing between

    @classmethod
    def of(cls, sizes: Sequence[int], hit_or_miss: bool = False) -> Self:
        """For a mean of means over sets of these sizes, such as the classes, by Satterthwaite's rule."""
        counts = np.array([size for size in sizes if size], float)
        if not counts.size:
            return cls(0, 1.0, 1.0)
        variances = 1 / counts
        freedom = variances.sum() ** 2 / (variances**2 / np.maximum(counts - 1, 1)).sum()
        return cls(int(counts.sum()), float(counts.size**2 / variances.sum()), float(freedom), hit_or_miss)

    def within(self, cases: int) -> Self:
        """Where the sets share their cases, as regions do, they say no more than that many cases can."""
        size = min(self.size, max(cases, 1))
        freedom = min(self.freedom, max(cases - 1, 1))
        return replace(self, cases=cases, size=float(size), freedom=float(freedom))

    def standard_error(self, draws: Array) -> float:
        """A resample varies a little less than a new test set would."""
        return float(np.std(draws)) * math.sqrt(1 + 1 / self.freedom)

    @property
    def doubt(self) -> float:
        """Few cases may agree by chance. Their variance is taken as at least this share of the largest possible."""
        if self.hit_or_miss:
            return float(self.freedom < _TRUSTED_FREEDOM_OF_HITS)
        return max(1 / self.freedom - 1 / _TRUSTED_FREEDOM, 0)


def interval(score: float, draws: Array, support: Support, bounds: Bounds = UNBOUNDED) -> list[float] | None:
    """It always holds `score`. None if the cases are too few to show how the score varies. NaN draws are dropped."""
    from scipy import special

    draws = draws[~np.isnan(draws)]
    if support.cases < FEWEST_CASES or draws.size < 2:
        return None
    # A declared bound that the data passes is only a penalty.
    lowest = bounds[0] if min(score, draws.min()) >= bounds[0] - _ROUNDING else -math.inf
    highest = bounds[1] if max(score, draws.max()) <= bounds[1] + _ROUNDING else math.inf
    width = highest - lowest
    error = support.standard_error(draws)
    quantile = float(special.stdtrit(support.freedom, 1 - _TAIL))
    varies = error > _ROUNDING * abs(score)
    if math.isfinite(width):
        shares = _of_share((score - lowest) / width, error / width, quantile, support)
        low, high = (lowest + width * share for share in shares)
    elif varies or support.freedom >= _TRUSTED_FREEDOM:
        low = score - _stretched(quantile * error, highest - score)
        high = score + _stretched(quantile * error, score - lowest)
    else:
        return None
    if varies:
        margin = quantile * error
        for_skew, for_bias = _shifts(score, draws, margin)
        # Of a share on few cases, the interval is already skewed, and Student's would often reach both bounds.
        is_cautious = math.isfinite(width) and support.doubt
        for shift in filter(None, [for_bias]) if is_cautious else (for_skew, for_bias):
            low, high = min(low, score - margin + shift), max(high, score + margin + shift)
        if for_bias < 0 and not support.doubt:  # noise has inflated the score, so the truth is hardly far above it
            high = score + margin
    return [float(min(max(low, lowest), score)), float(max(min(high, highest), score))]


def _shifts(score: float, draws: Array, margin: float) -> list[float]:
    """How far Student's interval would have to move for the draws' skew (Hall, 1992) and for their bias."""
    spread = float(draws.std())
    skew = float(np.mean(((draws - draws.mean()) / spread) ** 3))
    for_skew = margin * skew * (2 * _NORMAL_QUANTILE**2 + 1) / (6 * _NORMAL_QUANTILE)
    # Noise inflates a score such as ECE. The draws show 0.41 of that on average, and less where it is largest.
    for_bias = 4 * (score - float(draws.mean()))
    chance = 3 / math.sqrt(draws.size)  # what so many draws show by chance, in standard deviations
    return [for_skew * (abs(skew) > chance * math.sqrt(6)), for_bias * (abs(score - draws.mean()) > chance * spread)]


def _stretched(margin: float, distance: float) -> float:
    """Away from a bound at this distance, values such as HD95 have a long tail: the margin is on a log scale."""
    if not 0 < distance < math.inf:
        return margin
    return distance * math.expm1(min(margin / distance, 5.0))


def _of_share(share: float, error: float, quantile: float, support: Support) -> tuple[float, float]:
    """Clopper and Pearson's interval at the sample size that has this error (Korn and Graubard, 1998)."""
    from scipy import special

    at_lowest, at_highest = share < _ROUNDING, share > 1 - _ROUNDING
    size = min(support.size, support.freedom + 1)  # of a flawless AUROC, the rarer class
    if not (at_lowest or at_highest):
        of_one_case = share * (1 - share)
        variance = max(error**2, support.doubt * of_one_case / support.size)
        if variance < _ROUNDING**2:
            return share, share
        size = of_one_case / variance
        size = max(size * (_NORMAL_QUANTILE / quantile) ** 2, min(size, support.size))
    hits, misses = size * share, size * (1 - share)
    low = 0.0 if at_lowest else float(special.betaincinv(hits, misses + 1, _TAIL))
    high = 1.0 if at_highest else float(special.betaincinv(hits + 1, misses, 1 - _TAIL))
    return low, high

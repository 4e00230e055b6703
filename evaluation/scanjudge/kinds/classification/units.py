"""Whether a column could be a model's output in another unit, beside classes that may then be the true ones.

It is compared with the submitted classes alone, so a refusal tells nothing about the answers.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from scanjudge.core.types import Array
from scanjudge.io.tables import numbers_or_nan
from scanjudge.metrics.curves import ratio

_BY_CHANCE = 0.05


def could_be_output(cells: Sequence[str], marks: Array, classes: int) -> bool:
    """`marks[column, row]` are the submitted classes, as 0 or 1. A column that merely gives them again is no rival."""
    spellings = set(cells)
    if len(spellings) == classes < len(cells) and "" not in spellings:
        pairs = set(zip(cells, map(tuple, marks.T.tolist()), strict=True))
        return len(pairs) > classes  # other names for the classes, and other calls
    numbers = numbers_or_nan([cell.removesuffix("%") for cell in cells])
    known = ~np.isnan(numbers) & ~np.isnan(marks[0])
    if 2 * known.sum() <= len(cells):
        return False
    numbers = numbers[known]
    positive = marks[:, known] == 1
    if classes <= 2 and any(_threshold_gives(numbers, column) for column in positive):
        return False
    looks_like_logits = numbers.min() < 0 < numbers.max()
    return bool(looks_like_logits) or _separates(numbers, positive)


def _threshold_gives(numbers: Array, positive: Array) -> bool:
    return bool(positive.any() and not positive.all() and numbers[~positive].max() < numbers[positive].min())


def _separates(numbers: Array, positive: Array) -> bool:
    """A two-sided rank-sum test of each row of `positive`, with Bonferroni's correction."""
    _, places, ties = np.unique(numbers, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - ties / 2)[places]
    ranks -= ranks.mean()
    pairs = positive.sum(axis=1) * (~positive).sum(axis=1)
    variance = pairs * ranks.var() / max(len(ranks) - 1, 1)
    z = ratio(np.abs(positive @ ranks), np.sqrt(variance), undefined=0.0)
    return bool(z.max() > NormalDist().inv_cdf(1 - _BY_CHANCE / (2 * len(positive))))

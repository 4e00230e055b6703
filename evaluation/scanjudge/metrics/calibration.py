"""Probabilities against several raters. Arrays are flat, and are read a piece at a time to bound the memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from scanjudge.core.types import Array

_PIECE = 1 << 17


def pieces(voxels: int) -> Iterator[slice]:
    return (slice(start, start + _PIECE) for start in range(0, voxels, _PIECE))


@dataclass(frozen=True)
class Tally:
    """`voxels[n]` counts those that n raters mark, and `probability[n]` sums theirs. `squares` sums over all."""

    voxels: tuple[float, ...]
    probability: tuple[float, ...]
    squares: float

    @classmethod
    def of(cls, votes: Array, probability: Array, raters: int) -> Self:
        voxels, sums = np.zeros((2, raters + 1))
        squares = 0.0
        for piece in pieces(votes.size):
            places, chances = votes[piece].astype(np.intp), probability[piece].astype(np.float64)
            voxels += np.bincount(places, minlength=raters + 1)
            sums += np.bincount(places, chances, minlength=raters + 1)
            squares += float(np.square(chances).sum())
        return cls(tuple(voxels.tolist()), tuple(sums.tolist()), squares)

    def mean_probability(self, votes: slice) -> float | None:
        voxels = sum(self.voxels[votes])
        return sum(self.probability[votes]) / voxels if voxels else None

    @property
    def brier(self) -> float:
        """The mean of (probability - mark)^2 over voxels and raters, or 0 without voxels. Lower is better."""
        shares = np.linspace(0, 1, len(self.voxels))
        errors = self.squares - 2 * float(shares @ self.probability) + float(shares @ self.voxels)
        return max(errors, 0.0) / max(sum(self.voxels), 1)


def level_counts(votes: Array, probability: Array, raters: int, levels: Sequence[float]) -> Array:
    """For each rising level: the voxels that reach it by the raters' share, by the probability, and by both."""
    steps = np.array(levels, np.float32)  # so that a stored 0.7 reaches 0.7
    reached_by_votes = steps.searchsorted((np.arange(raters + 1) / raters).astype(np.float32), side="right")
    counts = np.zeros((3, len(levels) + 1), np.int64)
    for piece in pieces(votes.size):
        marked, predicted = reached_by_votes[votes[piece]], steps.searchsorted(probability[piece], side="right")
        counts += [
            np.bincount(n, minlength=len(levels) + 1) for n in (marked, predicted, np.minimum(marked, predicted))
        ]
    reaching: Array = counts.sum(axis=1, keepdims=True) - counts.cumsum(axis=1)
    return reaching[:, :-1].T


def most_probable(probabilities: Mapping[int, Array], piece: slice) -> tuple[Array, Array]:
    """Each voxel's label and its probability. Background, 0, has what the labels leave. The lowest wins a tie."""
    chances = {label: probabilities[label][piece].astype(np.float64) for label in sorted(probabilities)}
    highest = 1 - np.sum(list(chances.values()), axis=0)
    labels = np.zeros(highest.size, np.min_scalar_type(max(chances)))
    for label, chance in chances.items():
        labels[chance > highest] = label
        np.maximum(highest, chance, out=highest)
    return labels, highest


def calibration_error(raters: Sequence[Array], probabilities: Mapping[int, Array], bins: int) -> float:
    """The expected calibration error of the most probable label (Guo et al., 2017), as a mean over the raters.

    For one rater it is the sum over bins of |right voxels - their summed confidence|, over all voxels. A voxel's bin
    is floor(bins * confidence), so exactly 1 has its own, as in torchmetrics. Lower is better, and no voxels give 0.
    """
    gaps = np.zeros((len(raters), bins + 1))
    for piece in pieces(raters[0].size):
        labels, confidence = most_probable(probabilities, piece)
        places = (confidence * bins).astype(np.intp)
        for of_rater, rater in zip(gaps, raters, strict=True):
            of_rater += np.bincount(places, (rater[piece] == labels) - confidence, minlength=bins + 1)
    return float(np.abs(gaps).sum()) / max(len(raters) * raters[0].size, 1)


def normal_crps(mean: float, deviation: float, value: float) -> float:
    """The integral of (F(y) - [y > value])^2 for a normal CDF F (Gneiting et al., 2005), in the value's unit.

    Without a deviation it is the distance from the mean. Lower is better.
    """
    if not deviation:
        return abs(value - mean)
    z = (value - mean) / deviation
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return deviation * (z * math.erf(z / math.sqrt(2)) + 2 * density - 1 / math.sqrt(math.pi))

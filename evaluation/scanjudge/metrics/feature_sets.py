"""KID, and precision, recall, density and coverage, between two sets of feature rows; the CLIP score between two rows.

A score of sets is one costly pass over all pairs of rows, and then a cheap reduction that a resample can repeat.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import Array
from scanjudge.metrics.frechet import feature_rows


def _two_sets(reference: ArrayLike, prediction: ArrayLike, fewest: int) -> tuple[Array, Array]:
    real, generated = feature_rows(reference), feature_rows(prediction)
    if real.shape[1] != generated.shape[1]:
        raise ValueError(f"reference has {real.shape[1]} dimensions, prediction {generated.shape[1]}")
    if min(len(real), len(generated)) < fewest:
        raise ValueError(f"each side needs at least {fewest} samples, got {len(real)} and {len(generated)}")
    return real, generated


def mean_over_pairs(values: Array, times: Array | None = None) -> float:
    """The mean of a square table without its diagonal. `times` says how often each row counts, as in a resample."""
    times = np.ones(len(values)) if times is None else times
    same = times**2
    return float((times @ values @ times - same @ values.diagonal()) / (times.sum() ** 2 - same.sum()))


@dataclass(frozen=True)
class Kernels:
    """KID's kernel for every pair of rows."""

    within_reference: Array
    within_prediction: Array
    between: Array

    @classmethod
    def of(cls, reference: ArrayLike, prediction: ArrayLike) -> Kernels:
        real, generated = _two_sets(reference, prediction, 2)
        pairs = ((real, real), (generated, generated), (real, generated))
        return cls(*((a @ b.T / real.shape[1] + 1) ** 3 for a, b in pairs))

    def distance(self, reference_times: Array, prediction_times: Array, *, paired: bool = False) -> float:
        """Each row counts as often as its `times` say. A `paired` case drawn twice meets itself twice."""
        total = reference_times.sum()
        if paired:
            with_itself = np.average(self.between.diagonal(), weights=reference_times)
            between = (with_itself + (total - 1) * mean_over_pairs(self.between, reference_times)) / total
        else:
            between = reference_times @ self.between @ prediction_times / (total * prediction_times.sum())
        return (
            mean_over_pairs(self.within_reference, reference_times)
            + mean_over_pairs(self.within_prediction, prediction_times)
            - 2 * float(between)
        )


def kid(reference: ArrayLike, prediction: ArrayLike) -> float:
    """The kernel distance of Bińkowski et al. (2018) for (samples, dimensions) arrays; lower is better.

    With k(x, y) = (x·y/d + 1)³: the mean of k over distinct pairs of references, plus the same for predictions,
    less twice the mean over mixed pairs. It uses the whole sets, where torch-fidelity averages over subsets. It is
    unbiased, so it can be negative. Fewer than two samples raise.
    """
    kernels = Kernels.of(reference, prediction)
    return kernels.distance(*map(np.ones, kernels.between.shape))


class Prdc(NamedTuple):
    precision: float
    recall: float
    density: float
    coverage: float


@dataclass(frozen=True)
class Distances:
    """The Euclidean distance for every pair of rows."""

    within_reference: Array
    within_prediction: Array
    between: Array

    @classmethod
    def of(cls, reference: ArrayLike, prediction: ArrayLike) -> Distances:
        # Not through a matrix product, whose rounding would decide the ties between repeated rows.
        from scipy.spatial.distance import cdist, pdist, squareform

        real, generated = _two_sets(reference, prediction, 2)
        return cls(squareform(pdist(real)), squareform(pdist(generated)), cdist(real, generated))

    def scores(self, neighbours: int, reference_times: Array, prediction_times: Array) -> Prdc:
        """Each row counts as often as its `times` say. NaN if a side has no more distinct rows than `neighbours`."""
        real, generated = np.flatnonzero(reference_times), np.flatnonzero(prediction_times)
        if min(len(real), len(generated)) <= neighbours:
            return Prdc(np.nan, np.nan, np.nan, np.nan)
        real_times, generated_times = reference_times[real], prediction_times[generated]
        between = self.between[np.ix_(real, generated)]
        real_radii = _radii(self.within_reference[np.ix_(real, real)], real_times, neighbours)
        generated_radii = _radii(self.within_prediction[np.ix_(generated, generated)], generated_times, neighbours)
        in_real_ball = between < real_radii[:, None]
        return Prdc(
            precision=float(np.average(in_real_ball.any(axis=0), weights=generated_times)),
            recall=float(np.average((between < generated_radii).any(axis=1), weights=real_times)),
            density=float(np.average(real_times @ in_real_ball, weights=generated_times) / neighbours),
            coverage=float(np.average(in_real_ball.any(axis=1), weights=real_times)),
        )


def _radii(within: Array, times: Array, neighbours: int) -> Array:
    """How far each row's last neighbour is. A row that counts twice is not its own neighbour. Changes `within`."""
    np.fill_diagonal(within, np.inf)
    rows = np.arange(len(within))[:, None]
    nearest = np.argpartition(within, neighbours - 1, axis=1)[:, :neighbours]
    nearest = nearest[rows, np.argsort(within[rows, nearest], axis=1)]
    reached = np.cumsum(times[nearest], axis=1) >= neighbours
    return np.asarray(np.where(reached, within[rows, nearest], np.inf).min(axis=1))


def prdc(reference: ArrayLike, prediction: ArrayLike, *, neighbours: int = 5) -> Prdc:
    """Precision, recall, density and coverage (Naeem et al., 2020) for (samples, dimensions) arrays; higher is better.

    A row's ball reaches up to, but not including, its `neighbours`th nearest row of the same set. Precision is the
    share of predictions inside some reference's ball, and recall the share of references inside some prediction's.
    Density is the mean number of reference balls that hold a prediction, over `neighbours`; it can pass 1. Coverage
    is the share of reference balls that hold a prediction. Each side needs more samples than `neighbours`.
    """
    distances = Distances.of(reference, prediction)
    n, m = distances.between.shape
    if not 0 < neighbours < min(n, m):
        raise ValueError(f"neighbours must be at least 1 and fewer than {n} and {m} samples, got {neighbours}")
    return distances.scores(neighbours, np.ones(n), np.ones(m))


def clip_score(reference: ArrayLike, prediction: ArrayLike) -> float:
    """max(0, 100 cos) between two vectors, from 0 to 100; higher is better. A zero vector raises."""
    a, b = np.asarray(reference, np.float64), np.asarray(prediction, np.float64)
    if a.ndim != 1 or a.shape != b.shape:
        raise ValueError(f"expected two vectors of one length, got shapes {a.shape} and {b.shape}")
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    if not 0 < norms < np.inf:
        raise ValueError("an embedding is zero or not finite")
    return min(100.0, max(0.0, 100 * float(a @ b) / norms))

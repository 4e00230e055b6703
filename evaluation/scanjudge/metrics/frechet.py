"""The Fréchet distance between two sets of features, in float64 and without a general matrix root.

With covariances written as `F.T @ F`, the trace of the root of their product is the sum of the singular
values of `Fa @ Fb.T`. That holds at any rank, so fewer samples than dimensions need no special case.
"""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from scanjudge.core.types import Array


@dataclass(frozen=True)
class Gaussian:
    """`n` samples with this mean, whose centred rows have the same scatter matrix as `factor`'s."""

    n: int
    mean: Array
    factor: Array

    @classmethod
    def fit(cls, features: ArrayLike, times: Array | None = None) -> Gaussian:
        """`times` says how often each row counts, as in a resample."""
        rows = feature_rows(features)
        times = np.ones(len(rows)) if times is None else times
        mean = times @ rows / max(times.sum(), 1)
        return cls(int(times.sum()), mean, _compact((rows - mean) * np.sqrt(times)[:, None]))

    def joined(self, other: Gaussian) -> Gaussian:
        """As if fitted to both sets of samples (Chan, Golub and LeVeque)."""
        n, step = self.n + other.n, other.mean - self.mean
        if not (self.n and other.n):
            return self if self.n else other
        between = step * np.sqrt(self.n * other.n / n)
        return Gaussian(n, self.mean + step * other.n / n, _compact(np.vstack([self.factor, other.factor, between])))


class Moments:
    """Accumulates features in memory that does not depend on their number."""

    def __init__(self, dimensions: int) -> None:
        self._n = 0
        self._mean = np.zeros(dimensions)
        self._scatter = np.zeros((dimensions, dimensions), order="F")

    def add(self, features: ArrayLike) -> None:
        from scipy.linalg.blas import dsyrk

        rows = feature_rows(features)
        if not len(rows):
            return
        mean, n = rows.mean(axis=0), self._n + len(rows)
        step = mean - self._mean
        update = np.vstack([rows - mean, step * np.sqrt(self._n * len(rows) / n)])
        self._scatter = dsyrk(1.0, update.T, beta=1.0, c=self._scatter, overwrite_c=True)  # upper triangle only
        self._n, self._mean = n, self._mean + step * len(rows) / n

    def gaussian(self) -> Gaussian:
        return Gaussian(self._n, self._mean, _factorise(self._scatter))


def feature_rows(features: ArrayLike) -> Array:
    rows = np.asarray(features, np.float64)
    if rows.ndim != 2 or not np.isfinite(rows).all():
        raise ValueError(f"features must be a finite (samples, dimensions) array, got shape {rows.shape}")
    return rows


def _compact(rows: Array) -> Array:
    return _factorise(rows.T @ rows) if len(rows) > rows.shape[1] else rows


def _factorise(scatter: Array) -> Array:
    """Pivoted Cholesky, which stops at the numerical rank instead of taking roots of rounding noise."""
    from scipy.linalg.lapack import dpstrf

    upper, pivots, rank, _ = dpstrf(scatter)
    for column in range(rank):  # in place: at 2048 dimensions each copy is 34 MB
        upper[column + 1 : rank, column] = 0
    factor = np.empty((rank, len(scatter)))
    factor[:, pivots - 1] = upper[:rank]
    return factor


def gaussian_distance(reference: Gaussian, prediction: Gaussian, ridge: float = 0.0) -> float:
    from scipy.linalg import svdvals

    if min(reference.n, prediction.n) < 2:
        raise ValueError(f"a Fréchet distance needs two samples a side, got {reference.n} and {prediction.n}")
    if reference.mean.shape != prediction.mean.shape:
        raise ValueError(f"reference has {reference.mean.size} dimensions, prediction {prediction.mean.size}")
    # The factors are large, so the sums are scaled to covariances, not they.
    a, b, dof_a, dof_b = reference.factor, prediction.factor, reference.n - 1, prediction.n - 1
    traces = float(np.vdot(a, a) / dof_a + np.vdot(b, b) / dof_b)
    if ridge:
        dimensions = reference.mean.size
        diagonal = np.sqrt(ridge * traces / dimensions) * np.eye(dimensions)
        a, b = np.vstack([a, diagonal * np.sqrt(dof_a)]), np.vstack([b, diagonal * np.sqrt(dof_b)])
        traces *= 1 + 2 * ridge
    step = reference.mean - prediction.mean
    root_trace = svdvals((a @ b.T).T, overwrite_a=True).sum() / np.sqrt(dof_a * dof_b)
    distance = float(step @ step + traces - 2 * root_trace)
    # What is left of two equal sets is the rounding error of subtracting their traces.
    return distance if distance > 1e-11 * traces else 0.0


def frechet_distance(reference: ArrayLike, prediction: ArrayLike, *, ridge: float = 0.0) -> float:
    """|mean_R - mean_P|² + tr(C_R + C_P - 2 sqrt(C_R C_P)) for (samples, dimensions) arrays; lower is better.

    Covariances divide by N - 1. `ridge` adds that share of the mean variance (summed over both sides) to
    both diagonals, as VLM3D 2026 does with 1e-6. Identical sets give 0; fewer than two samples raise.
    """
    return gaussian_distance(Gaussian.fit(reference), Gaussian.fit(prediction), ridge)


def chunked_distance(reference: Array, prediction: Array, chunk_size: int, ridge: float) -> float:
    """The mean distance over consecutive chunks of paired rows. A lone last pair joins the chunk before it."""
    starts = range(chunk_size, len(reference) - 1, chunk_size)
    chunks = zip(np.split(reference, starts), np.split(prediction, starts), strict=True)
    return fmean(frechet_distance(*chunk, ridge=ridge) for chunk in chunks)

"""The Fréchet distance, KID, precision, recall, density and coverage of two sets of feature rows; the CLIP score.

All are in float64. KID and PRDC make one costly pass over all pairs of rows, then a reduction that a resample repeats.
"""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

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
    def fit(cls, features: ArrayLike, times: Array | None = None) -> Self:
        """`times` says how often each row counts, as in a resample."""
        rows = _feature_rows(features)
        times = np.ones(len(rows)) if times is None else times
        mean = times @ rows / max(times.sum(), 1)
        return cls(int(times.sum()), mean, _compact((rows - mean) * np.sqrt(times)[:, None]))

    def joined(self, other: Self) -> Self:
        """As if fitted to both sets of samples (Chan, Golub and LeVeque)."""
        n, step = self.n + other.n, other.mean - self.mean
        if not (self.n and other.n):
            return self if self.n else other
        between = step * np.sqrt(self.n * other.n / n)
        return type(self)(n, self.mean + step * other.n / n, _compact(np.vstack([self.factor, other.factor, between])))


class Moments:
    """Accumulates features in memory that does not depend on their number."""

    def __init__(self, dimensions: int) -> None:
        self._n = 0
        self._mean = np.zeros(dimensions)
        self._scatter = np.zeros((dimensions, dimensions), order="F")

    def add(self, features: ArrayLike) -> None:
        from scipy.linalg.blas import dsyrk

        rows = _feature_rows(features)
        if not len(rows):
            return
        mean, n = rows.mean(axis=0), self._n + len(rows)
        step = mean - self._mean
        update = np.vstack([rows - mean, step * np.sqrt(self._n * len(rows) / n)])
        self._scatter = dsyrk(1.0, update.T, beta=1.0, c=self._scatter, overwrite_c=True)  # upper triangle only
        self._n, self._mean = n, self._mean + step * len(rows) / n

    def gaussian(self) -> Gaussian:
        return Gaussian(self._n, self._mean, _factorise(self._scatter))


def _feature_rows(features: ArrayLike) -> Array:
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
    """With covariances `F.T @ F`, the trace of their product's root is the sum of the singular values of `Fa @ Fb.T`.

    That needs no general matrix root and holds at any rank, so fewer samples than dimensions are no special case.
    """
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
    """`|mean_R - mean_P|² + tr(C_R + C_P - 2 sqrt(C_R C_P))` for (samples, dimensions) arrays; lower is better.

    Covariances divide by N - 1. `ridge` adds that share of the mean variance (summed over both sides) to
    both diagonals, as VLM3D 2026 does with 1e-6. Identical sets give 0; fewer than two samples raise.
    """
    return gaussian_distance(Gaussian.fit(reference), Gaussian.fit(prediction), ridge)


def chunked_distance(reference: Array, prediction: Array, chunk_size: int, ridge: float) -> float:
    """The mean distance over consecutive chunks of paired rows. A lone last pair joins the chunk before it."""
    starts = range(chunk_size, len(reference) - 1, chunk_size)
    chunks = zip(np.split(reference, starts), np.split(prediction, starts), strict=True)
    return fmean(frechet_distance(*chunk, ridge=ridge) for chunk in chunks)


def _two_sets(reference: ArrayLike, prediction: ArrayLike) -> tuple[Array, Array]:
    real, generated = _feature_rows(reference), _feature_rows(prediction)
    if real.shape[1] != generated.shape[1]:
        raise ValueError(f"reference has {real.shape[1]} dimensions, prediction {generated.shape[1]}")
    if min(len(real), len(generated)) < 2:
        raise ValueError(f"each side needs at least 2 samples, got {len(real)} and {len(generated)}")
    return real, generated


def mean_over_pairs(values: Array, times: Array | None = None) -> float:
    """The mean of a square table without its diagonal. `times` says how often each row counts, as in a resample."""
    times = np.ones(len(values)) if times is None else times
    same = times**2
    return float((times @ values @ times - same @ values.diagonal()) / (times.sum() ** 2 - same.sum()))


@dataclass(frozen=True)
class _PairTables:
    within_reference: Array
    within_prediction: Array
    between: Array


class Kernels(_PairTables):
    """KID's kernel for every pair of rows."""

    @classmethod
    def of(cls, reference: ArrayLike, prediction: ArrayLike) -> Self:
        real, generated = _two_sets(reference, prediction)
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
        within = mean_over_pairs(self.within_reference, reference_times)
        within += mean_over_pairs(self.within_prediction, prediction_times)
        return within - 2 * float(between)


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


class Distances(_PairTables):
    """The Euclidean distance for every pair of rows."""

    @classmethod
    def of(cls, reference: ArrayLike, prediction: ArrayLike) -> Self:
        # Not through a matrix product, whose rounding would decide the ties between repeated rows.
        from scipy.spatial.distance import cdist, pdist, squareform

        real, generated = _two_sets(reference, prediction)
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

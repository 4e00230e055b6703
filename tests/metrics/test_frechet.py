import numpy as np
import pytest
from scipy import linalg

from scanjudge.metrics import clip_score, frechet_distance
from scanjudge.metrics.feature_sets import Gaussian, Moments, gaussian_distance


def samples(seed, n, dimensions):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, dimensions)) @ rng.normal(size=(dimensions, dimensions)) + rng.normal(size=dimensions)


def test_one_dimension():
    # Means 1 and 5, variances 2 and 18.
    assert frechet_distance([[0], [2]], [[2], [8]]) == pytest.approx(4**2 + (2**0.5 - 18**0.5) ** 2)


def test_against_the_general_matrix_root():
    a, b = samples(0, 200, 12), samples(1, 90, 12)
    ca, cb = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(ca + cb - 2 * linalg.sqrtm(ca @ cb).real)
    assert frechet_distance(a, b) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("n", [2, 7, 64, 300])
def test_streamed_joined_and_weighted_moments_agree_at_any_rank(n):
    a, b, moments = samples(0, n, 64) + 1e4, samples(1, n, 64) + 1e4, Moments(64)
    for part in np.array_split(a, 5):
        moments.add(part)
    expected, other = frechet_distance(a, b), Gaussian.fit(b)
    assert 0 < expected < np.inf
    assert gaussian_distance(moments.gaussian(), other) == pytest.approx(expected, rel=1e-8)
    assert gaussian_distance(Gaussian.fit(a[:1]).joined(Gaussian.fit(a[1:])), other) == pytest.approx(
        expected, rel=1e-8
    )
    times = 1 + np.arange(n) % 3
    assert gaussian_distance(Gaussian.fit(a, times), other) == pytest.approx(
        frechet_distance(np.repeat(a, times, 0), b), rel=1e-8
    )
    assert frechet_distance(a, a[::-1]) == gaussian_distance(moments.gaussian(), Gaussian.fit(a)) == 0


def test_a_collapsed_set_has_no_covariance():
    a = samples(0, 30, 5)
    assert frechet_distance(a, np.tile(a.mean(0), (30, 1))) == pytest.approx(np.trace(np.cov(a.T)))


def test_refusals():
    with pytest.raises(ValueError, match="two samples"):
        frechet_distance(samples(0, 1, 3), samples(1, 5, 3))
    with pytest.raises(ValueError, match="finite"):
        frechet_distance(samples(0, 4, 3) * np.nan, samples(1, 5, 3))
    with pytest.raises(ValueError, match="zero"):
        clip_score([0, 0], [1, 0])


def test_clip_score_is_clamped():
    assert [clip_score([2, 0], other) for other in ([3, 4], [-3, 4])] == [pytest.approx(60), 0]

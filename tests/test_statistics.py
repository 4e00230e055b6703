"""Tests and intervals against SciPy, against arithmetic, and in simulation."""

import itertools

import numpy as np
import pytest
from scipy import stats

from scanjudge.stats.bootstrap import draw_counts, interval
from scanjudge.stats.paired import holm, wilcoxon
from scanjudge.stats.ranks import kendall_tau, ranks


def counts(resamples, cases, seed=0):
    return draw_counts(np.random.default_rng(seed), resamples, np.zeros(cases))


@pytest.mark.parametrize("decimals", [1, 9])
def test_wilcoxon_on_resamples_against_scipy(decimals):
    merit, drawn = np.random.default_rng(0).random((3, 25)).round(decimals), np.vstack([np.ones(25), counts(6, 25)])
    p = wilcoxon(merit, drawn)
    for (n, row), (a, b) in itertools.product(enumerate(drawn.astype(int)), itertools.permutations(range(3), 2)):
        x, y = np.repeat(merit[a], row), np.repeat(merit[b], row)
        assert p[n, a, b] == pytest.approx(
            stats.wilcoxon(x, y, alternative="greater", method="approx", correction=True).pvalue
        )


def test_wilcoxon_by_hand():
    # Differences 1, -2, 3, 4, 0: ranks 1 + 3 + 4 = 8 of 10, against a mean of 5 and a variance of 7.5.
    p = wilcoxon(np.array([[1.0, -2, 3, 4, 0], [0] * 5, [0] * 5]), np.ones((1, 5)))[0]
    assert p[0, 1] == pytest.approx(stats.norm.sf((8 - 5 - 0.5) / 7.5**0.5))
    assert p[1, 2] == p[2, 1] == 1


def test_holm_by_hand():
    p = np.array([[1, 0.01, 0.011], [0.9, 1, 0.04], [0.8, 0.1, 1]])
    assert holm(p) == pytest.approx(np.array([[1, 0.06, 0.06], [1, 1, 0.16], [1, 0.3, 1]]))


def test_ranks_and_tau():
    assert ranks(np.array([0.3, 0.9, 0.1 + 0.2, 0.1])).tolist() == [2, 1, 2, 4]
    rankings = ranks(np.random.default_rng(0).integers(5, size=(20, 7)))
    assert kendall_tau(rankings[0], rankings) == pytest.approx(
        [stats.kendalltau(rankings[0], row)[0] for row in rankings]
    )


def test_strata_keep_their_sizes():
    drawn = draw_counts(np.random.default_rng(0), 50, np.array([0, 1, 0, 0, 1]))
    assert (drawn[:, [1, 4]].sum(axis=1) == 2).all()
    assert (drawn.sum(axis=1) == 5).all()
    assert len(np.unique(drawn, axis=0)) > 10


def test_interval_against_scipy():
    values = np.random.default_rng(0).beta(8, 2, 300)
    theirs = stats.bootstrap([values], np.mean, n_resamples=20_000, method="percentile", rng=1).confidence_interval
    ours = interval(counts(20_000, 300) @ values / 300, 300)
    assert ours == pytest.approx(list(theirs), abs=0.02 * (theirs.high - theirs.low))


@pytest.mark.parametrize(
    ("distribution", "cases"),
    [(stats.norm(), 10), (stats.beta(8, 2), 15), (stats.beta(8, 2), 100), (stats.lognorm(0.8), 60)],
)
def test_coverage_of_the_mean(distribution, cases):
    samples = distribution.rvs((2000, cases), random_state=0)
    bounds = np.array([interval(counts(1000, cases, n % 20) @ row / cases, cases) for n, row in enumerate(samples)])
    coverage = np.mean((bounds[:, 0] <= distribution.mean()) & (distribution.mean() <= bounds[:, 1]))
    print(f"coverage at {cases} cases of {distribution.dist.name}: {coverage:.3f}")
    assert 0.92 <= coverage <= 0.98


@pytest.mark.parametrize("cases", [8, 30])
def test_equal_entries_are_rarely_declared_better(cases):
    rng, runs = np.random.default_rng(0), 4000
    p = np.array(
        [wilcoxon(rng.beta(8, 2, cases) + rng.normal(0, 0.05, (2, cases)), np.ones((1, cases)))[0] for _ in range(runs)]
    )
    for false_claims in ((p[:, 0, 1] < 0.05).sum(), (p[:, 1, 0] < 0.05).sum()):
        print(f"false claims at {cases} cases: {false_claims / runs:.4f}")
        assert 0.02 * runs < false_claims <= stats.binom.ppf(0.99, runs, 0.05)

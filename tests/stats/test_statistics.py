"""Tests and intervals against SciPy, against arithmetic, and in simulation."""

import itertools

import numpy as np
import pytest
from scipy import stats

from scanjudge.stats.bootstrap import draw_counts
from scanjudge.stats.intervals import Support, interval
from scanjudge.stats.ranks import bootstrap_test, holm, kendall_tau, ranks, wilcoxon


def counts(resamples, cases, seed=0):
    return draw_counts([seed], resamples, cases)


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


def test_wilcoxon_on_four_tied_pairs_is_no_surer_than_the_exact_test():
    assert wilcoxon(np.array([[1.0] * 4, [0] * 4]), np.ones((1, 4)))[0, 0, 1] == 1 / 16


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
    drawn = draw_counts([0], 50, 5, strata=np.array([0, 1, 0, 0, 1]))
    assert (drawn[:, [1, 4]].sum(axis=1) == 2).all()
    assert (drawn.sum(axis=1) == 5).all()
    assert len(np.unique(drawn, axis=0)) > 10


def test_interval_against_scipy():
    values = np.random.default_rng(0).beta(8, 2, 300)
    theirs = stats.bootstrap([values], np.mean, n_resamples=20_000, method="percentile", rng=1).confidence_interval
    ours = interval(values.mean(), counts(20_000, 300) @ values / 300, Support.of([300]))
    assert ours == pytest.approx(list(theirs), abs=0.02 * (theirs.high - theirs.low))


@pytest.mark.parametrize(
    ("distribution", "cases"),
    [(stats.norm(), 10), (stats.beta(8, 2), 15), (stats.beta(8, 2), 100), (stats.lognorm(0.8), 60)],
)
def test_coverage_of_the_mean(distribution, cases):
    samples = distribution.rvs((2000, cases), random_state=0)
    drawn, support = [counts(1000, cases, seed) for seed in range(20)], Support.of([cases])
    bounds = np.array(
        [
            interval(row.mean(), drawn[n % 20] @ row / cases, support, distribution.support())
            for n, row in enumerate(samples)
        ]
    )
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


def test_a_patients_cases_are_drawn_together():
    drawn = draw_counts([0], 50, 5, patients=np.array(["a", "b", "a", "c", "b"]))
    assert np.array_equal(drawn[:, [0, 1]], drawn[:, [2, 4]])
    assert (drawn[:, [0, 1, 3]].sum(axis=1) == 3).all()


def test_sets_that_share_a_stratum_share_its_draws():
    first = draw_counts([0], 50, 5, strata=np.array(["real"] * 3 + ["one"] * 2))
    second = draw_counts([0], 50, 7, strata=np.array(["real"] * 3 + ["other"] * 4))
    assert np.array_equal(first[:, :3], second[:, :3])


@pytest.mark.parametrize("hits", [0, 2, 4, 5])
def test_few_hits_get_clopper_and_pearsons_interval(hits):
    values = (np.arange(5) < hits).astype(float)
    exact = stats.binomtest(hits, 5).proportion_ci()
    low, high = interval(hits / 5, counts(1000, 5) @ values / 5, Support.of([5], hit_or_miss=True), (0, 1))
    assert low <= exact.low + 1e-9 and high >= exact.high - 1e-9
    if hits in (0, 5):
        assert (low, high) == pytest.approx(tuple(exact))
    else:
        assert 0 < low < high < 1


def test_where_nothing_can_be_said_there_is_no_interval():
    assert interval(0.5, np.array([0.2, 0.5, 0.8]), Support.of([2]), (0, 1)) is None
    assert interval(3.0, np.full(100, 3.0), Support.of([4])) is None
    assert interval(3.0, np.full(100, np.nan), Support.of([40])) is None


@pytest.mark.parametrize("cases", [3, 8, 30])
def test_the_bootstrap_test_rarely_declares_an_equal_entry_better(cases):
    rng, runs, drawn, claims = np.random.default_rng(0), 1000, counts(500, cases), 0
    for _ in range(runs):
        values = rng.beta(8, 2, cases) + rng.normal(0, 0.05, (2, cases))
        claims += bootstrap_test(values.mean(axis=1), drawn @ values.T / cases, [Support.of([cases])] * 2)[0, 1] < 0.05
    assert claims <= stats.binom.ppf(0.99, runs, 0.05)


@pytest.mark.parametrize("resamples", [100, 1000])
def test_under_holm_the_bootstrap_test_finds_wide_leads_and_rarely_any_among_equals(resamples):
    rng, entries, cases, runs = np.random.default_rng(0), 8, 100, 300
    drawn = counts(resamples, cases)

    def significant(values):
        return (
            holm(bootstrap_test(values.mean(axis=1), drawn @ values.T / cases, [Support.of([cases])] * entries)) < 0.05
        )

    falling = rng.normal(-np.arange(entries)[:, None], 1, (entries, cases))
    assert (significant(falling) == np.triu(np.ones((entries, entries), bool), 1)).all()
    claims = sum(significant(rng.lognormal(0, 1, (entries, cases))).any() for _ in range(runs))
    assert claims <= stats.binom.ppf(0.99, runs, 0.05)

"""Harrell's C and the errors, against brute force and closed forms."""

import itertools

import numpy as np
import pytest
from sklearn import metrics as sklearn

from scanjudge.metrics.concordance import Concordance
from scanjudge.metrics.regression import kaplan_meier, mean_absolute_error, r_squared, root_mean_square_error


def pair_by_pair(time, event, risk, tied_within):
    credits = [
        0.5 if abs(risk[a] - risk[b]) <= tied_within else float(risk[a] > risk[b])
        for a, b in itertools.permutations(range(len(time)), 2)
        if event[a] and (time[b] > time[a] or (time[b] == time[a] and not event[b]))
    ]
    return np.mean(credits) if credits else np.nan


@pytest.mark.parametrize("tied_within", [0, 0.1, 0.3])
def test_c_under_weights_is_that_of_every_pair_of_the_repeated_cases(tied_within):
    rng = np.random.default_rng(0)
    for size in rng.integers(1, 20, 60):
        time, event = rng.integers(0, 6, size).astype(float), rng.random(size) < 0.6
        risk = np.where(rng.random(size) < 0.1, np.nan, rng.integers(-9, 9, size) / 10)
        weights = np.vstack([np.ones(size), rng.integers(0, 3, size)])
        drawn = [np.repeat(np.arange(size), row.astype(int)) for row in weights]
        expected = [pair_by_pair(time[each], event[each], risk[each], tied_within) for each in drawn]
        np.testing.assert_allclose(Concordance(time, event, risk, tied_within).index(weights), expected, atol=1e-12)


def test_errors_under_weights_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    reference = 1e6 + rng.normal(size=30)
    prediction = reference + rng.normal(size=30)
    weights = rng.integers(0, 3, (5, 30)).astype(float)
    for ours, theirs in (
        (mean_absolute_error, sklearn.mean_absolute_error),
        (root_mean_square_error, sklearn.root_mean_squared_error),
        (r_squared, sklearn.r2_score),
    ):
        expected = [theirs(reference, prediction, sample_weight=row) for row in weights]
        np.testing.assert_allclose(ours(reference, prediction, weights), expected, atol=1e-9)


def test_r2_of_cases_with_one_reference_is_undefined():
    reference = np.array([0.1, 0.1, 0.1, 7.3])
    assert np.isnan(r_squared(reference, reference, np.array([[3.0, 1, 2, 0], [0, 0, 0, 4]]))).all()


def test_kaplan_meier():
    times, shares = kaplan_meier(np.array([1.0, 2, 2, 3]), np.array([True, False, True, True]))
    assert times.tolist() == [0, 1, 2, 3]
    assert shares == pytest.approx([1, 3 / 4, 3 / 4 * 2 / 3, 0])
